"""Linux."""

import os
from collections.abc import Iterator
from functools import cached_property

from tdsl.backends.description import Feature
from tdsl.backends.host.foreign import Library
from tdsl.backends.host.system import System

_AT_HWCAP, _AT_HWCAP2 = 16, 26


class Linux(System):
    name = "Linux"
    emulates_arm = True

    def __init__(self, root: str = "") -> None:
        self._root = root  # the folder that holds /proc and /sys

    def _has_on_arm(self, feature: Feature) -> bool:
        # Not /proc/cpuinfo, which under an emulator describes the machine beneath.
        getauxval = Library(None).function("getauxval", "unsigned long(*)(unsigned long)")
        return feature.is_among(getauxval(_AT_HWCAP), getauxval(_AT_HWCAP2))

    @cached_property
    def x86_extensions(self) -> frozenset[str]:
        """What the CPU told the kernel, less what the kernel has not enabled."""
        flags = next((line for line in self._lines("/proc/cpuinfo") if line.startswith("flags")), "")
        return frozenset(flags.replace("_", "").split())

    def cpu_count(self) -> int:
        return min([len(os.sched_getaffinity(0)), *self._quotas])

    @cached_property
    def _quotas(self) -> list[int]:
        """The limits, in CPUs, of this process's control groups and of those that hold them."""
        limits = []
        for line in self._lines("/proc/self/cgroup"):
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # versions 1 and 2
            names = ["cpu" if controllers else "", *filter(None, group.split("/"))]
            for depth in range(len(names)):
                folder = "/".join(["/sys/fs/cgroup", *names[: depth + 1]])
                numbers = [word for file in files for text in self._lines(f"{folder}/{file}") for word in text.split()]
                if len(numbers) == 2 and numbers[0].isdecimal():
                    limits.append(-(-int(numbers[0]) // int(numbers[1])))
        return limits

    def _largest_cache(self) -> int:
        sizes = (line for k in (3, 2) for line in self._lines(f"/sys/devices/system/cpu/cpu0/cache/index{k}/size"))
        return int(next(sizes, "0").removesuffix("K")) << 10

    def link_arguments(self, needs_libc: bool) -> list[str]:
        """Linking the C library is slow, and the process has it already."""
        return ["-pthread", "-ldl", "-lm"] if needs_libc else ["-nostdlib", "-lgcc"]

    def _default_fenv(self) -> int:
        return -1

    def _lines(self, path: str) -> Iterator[str]:
        """A missing file has none."""
        try:
            with open(self._root + path, encoding="utf-8", errors="replace") as lines:
                yield from (line.strip() for line in lines)
        except OSError:
            return
