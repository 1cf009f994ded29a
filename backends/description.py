"""How a kind of CPU is described: `x86/machines.py` and `arm/machines.py` hold the descriptions.

They are plain data, and import no IR, because a cached start reads them to learn what the CPU has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tdsl.backends.emit.rows import Row
from tdsl.lowering.machine import Machine


class Feature(NamedTuple):
    """Instructions that a CPU has or lacks as a whole."""

    name: str
    extensions: tuple[str, ...] = ()  # as gcc and clang name them. On x86 they are detected by these names too.
    zig: tuple[str, ...] = ()  # as zig names them, if it differs
    hwcaps: tuple[int, int] = (0, 0)  # on Arm, its bits in Linux's AT_HWCAP and AT_HWCAP2
    sysctl: str = ""  # and its name on macOS
    rows: Sequence[Row] = ()  # tried before the machine's own, and those of earlier features
    changes: Callable[[Machine], Machine] = lambda machine: machine  # what the passes should know

    def is_among(self, *hwcaps: int) -> bool:
        return all(present & needed == needed for present, needed in zip(hwcaps, self.hwcaps))


class Cpu(NamedTuple):
    """One target: what every such CPU has, and what some have besides."""

    machine: Machine
    architecture: str = ""  # empty for any
    isa: str = ""  # the module and class of its instructions, imported only to compile
    header: str = ""  # of its intrinsics
    base: Feature = Feature("")
    optional: tuple[Feature, ...] = ()
    stands_in_for: str = ""  # the target whose schedules it follows, where it has none of its own
    zig_cpu: str = "baseline"  # to which the features are added
    gcc_flags: tuple[str, ...] = ()
    gcc_flags_for_long_blocks: tuple[str, ...] = ()  # each takes the names of the functions that have any

    def having(self, *names: str) -> Machine:
        """The machine with these of the optional features."""
        chosen = [feature for feature in self.optional if feature.name in names]
        machine = self.machine._replace(features=tuple(feature.name for feature in chosen))
        for feature in chosen:
            machine = feature.changes(machine)
        return machine

    def features(self, machine: Machine) -> list[Feature]:
        """All that code for the machine may use."""
        return [self.base, *(feature for feature in self.optional if feature.name in machine.features)]

    def flags(self, machine: Machine, compiler: str) -> list[str]:
        """For "gcc", "clang" or "zig"."""
        features = self.features(machine)
        if compiler == "zig":
            # Left to itself, zig would build for the very CPU that it runs on.
            added = [name for feature in features for name in feature.zig or feature.extensions]
            return ["+".join([f"-mcpu={self.zig_cpu}", *added])]
        extensions = [name for feature in features for name in feature.extensions]
        if self.architecture == "aarch64" and extensions:
            flags = ["+".join(["-march=armv8.2-a", *extensions])]
        else:
            flags = [f"-m{name}" for name in extensions]
        return [*flags, *(self.gcc_flags if compiler == "gcc" else ())]
