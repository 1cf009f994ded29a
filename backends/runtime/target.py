"""The targets that are built by a C compiler: `cpu`, and those of `machines.CPUS`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from tdsl.backends.cache import Entry, key
from tdsl.backends.description import Cpu, Feature
from tdsl.backends.host import host
from tdsl.backends.interface import Array, Backend, Dispatcher, Executable, Status
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime import dispatcher, released
from tdsl.backends.runtime.allocation import address_of
from tdsl.backends.runtime.launch import InProcess, NativeExecutable, Runner
from tdsl.backends.runtime.toolchain import Compiler, in_background, which, words
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import PORTABLE

if TYPE_CHECKING:
    from tdsl.lowering.ir.expr import Expr
    from tdsl.lowering.pipeline import Lowered

_VARIABLES = ("CC", "PATH", "TDSL_CFLAGS", "TDSL_QEMU_CPU", "TDSL_WITHOUT")  # that decide a back end

_in_process: list[InProcess] = []  # the one that all targets share, once it is loaded


class Native(Backend):
    """Kernels that run in this process."""

    def __init__(self, cpu: Cpu, compiler: Compiler, has: Callable[[Feature], bool]) -> None:
        usable = [feature.name for feature in cpu.optional if has(feature) and feature.name not in _unwanted()]
        self.machine, self.compiler, name = cpu.having(*usable), compiler, cpu.machine.name
        flags = [*cpu.flags(self.machine, compiler.family), *([] if cpu.isa else ["-O3"])]
        if cpu.architecture == "x86_64" and host.is_amd:
            flags.append("-DTDSL_PAGES_AHEAD=1")
        self._kernel_compiler = compiler.with_flags(*flags, *words("TDSL_CFLAGS"))
        portable = CPUS["c"].flags(PORTABLE, compiler.family)
        self._runtime_compiler = compiler.with_flags("-O1", *portable, *words("TDSL_CFLAGS"))
        self._header, self._needs_libc = cpu.header, not cpu.isa or bool(words("TDSL_CFLAGS"))
        self.fingerprint = key(self._kernel_compiler.fingerprint, host.architecture)
        self.detail = f"{name}{' with ' * bool(usable)}{', '.join(usable)}, built by {compiler.name}"
        self._warming: list[threading.Thread] = []

    def tuning_keys(self) -> list[str]:
        name, has_fp16 = self.machine.name, "fp16" in self.machine.features
        target = CPUS[name].stands_in_for or name
        return [
            name,
            released.fingerprint(target, has_fp16, self.compiler.command, words("TDSL_CFLAGS"), host.architecture),
        ]

    def warm_up(self) -> None:
        if not self._warming:
            self._warming.append(in_background(self._support))
            if self._header:
                self._warming.append(in_background(lambda: self._kernel_compiler.intrinsics(self._header)))

    def source(self, lowered: Lowered) -> str:
        from tdsl.backends.emit.generate import generate

        return generate(lowered.kernel, lowered.labels, self.machine)

    def by_lanes(self, lowered: Lowered) -> list[Expr]:
        from tdsl.backends.emit.generate import by_lanes

        return by_lanes(lowered.kernel, self.machine)

    def build(self, lowered: Lowered) -> bytes:
        from tdsl.backends.runtime.gcc_flags import flags_for

        source = self.source(lowered)
        for thread in self._warming[1:]:
            thread.join()
        compiler = self._kernel_compiler
        if compiler.family == "gcc":
            compiler = compiler.with_flags(*flags_for(source, CPUS[self.machine.name]))
        library = compiler.shared_library(source, self._header, self._needs_libc)
        for thread in self._warming:
            thread.join()
        return library

    def load(self, entry: Entry, threads: int | None) -> Executable:
        return NativeExecutable(self._runner(), entry, threads)

    def dispatcher(self, general: Callable[..., Any]) -> Dispatcher | None:
        runner = self._runner()
        extension = runner.extension if isinstance(runner, InProcess) else None
        return dispatcher.Shortcuts(extension, general) if extension else None

    def locate(self, array: Array) -> tuple[int, int]:
        return 0, _in_process[0].address_of(array) if _in_process else address_of(array)

    def _support(self) -> Entry:
        return self._runtime_compiler.support(["pool.c", "dispatch.c"], "-shared")

    def _runner(self) -> Runner:
        if not _in_process:
            _in_process.append(InProcess(self._support()))
        return _in_process[0]


class Emulated(Native):
    """NEON on another kind of CPU."""

    def __init__(self, compiler: Compiler, qemu: str) -> None:
        from tdsl.backends.runtime.emulator import Emulator, hwcaps

        command = [qemu, "-cpu", os.environ.get("TDSL_QEMU_CPU") or "cortex-a53"]
        present = hwcaps(command)
        super().__init__(CPUS["neon"], compiler, lambda feature: feature.is_among(*present))
        self.detail += f", emulated as {command[-1]}"
        self.emulator = Emulator(command, self._support)

    def _support(self) -> Entry:
        return self.compiler.support(["pool.c", "worker.c"])

    def _runner(self) -> Runner:
        return self.emulator


def status(name: str) -> Status:
    try:
        return Status(True, backend(name).detail)
    except Error as error:
        return Status(False, error.message)


def backend(name: str) -> Native:
    if name == "cpu":
        name = next(name for name, cpu in CPUS.items() if _runs_here(cpu) and name not in _unwanted())
    elif name != "neon" and not _runs_here(cpu := CPUS[name]):
        raise Error(f'the {name} target needs an x86-64 CPU with {", ".join(cpu.base.extensions)}: use target="cpu"')
    return _backend(name, *map(os.environ.get, _VARIABLES))


@cache
def _backend(name: str, *environment: str | None) -> Native:
    if _runs_here(CPUS[name]):
        return Native(CPUS[name], Compiler.for_host(), host.has)
    if not host.emulates_arm:
        raise Error(f'NEON code runs on Arm CPUs, or under an emulator that {host.name} lacks: use target="cpu"')
    compiler, qemu = which("aarch64-linux-gnu-gcc"), which("qemu-aarch64") or which("qemu-aarch64-static")
    if not (compiler and qemu):
        missing = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"] * (not compiler) + ["qemu-user"] * (not qemu)
        raise Error(f"to run NEON code on this CPU, install {' and '.join(missing)}")
    return Emulated(Compiler((compiler,)), qemu)


def _runs_here(cpu: Cpu) -> bool:
    return not cpu.architecture or (cpu.architecture == host.architecture and host.has(cpu.base))


def _unwanted() -> list[str]:
    """The features that are not to be used, and the targets that `cpu` is not to pick."""
    names = os.environ.get("TDSL_WITHOUT", "").lower().replace(",", " ").split()
    known = [name for cpu in CPUS.values() if cpu.isa for name in (cpu.machine.name, *(f.name for f in cpu.optional))]
    if unknown := [name for name in names if name not in known]:
        raise Error(f"TDSL_WITHOUT names {unknown[0]!r}, which is not one of {', '.join(known)}")
    return names
