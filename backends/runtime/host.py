"""What this machine's CPU has."""

import os
from functools import cache

from tdsl.backends.description import Feature
from tdsl.backends.runtime.foreign import Library

ARCHITECTURE = os.uname().machine

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_USUAL_CACHE_BYTES = 8 << 20


def has(feature: Feature) -> bool:
    if ARCHITECTURE == "aarch64":
        # Not /proc/cpuinfo, which under an emulator describes the machine beneath.
        getauxval = Library(None).function("getauxval", "unsigned long(*)(unsigned long)")
        return feature.is_among(getauxval(_AT_HWCAP), getauxval(_AT_HWCAP2))
    return x86_extensions().issuperset(feature.extensions)


@cache
def x86_extensions() -> frozenset[str]:
    """What cpuid told the kernel, less what the kernel has not enabled."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        flags = ""
    return frozenset(flags.replace("_", "").split())


@cache
def last_level_cache_bytes() -> int:
    for index in (3, 2):
        try:
            with open(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size", encoding="ascii") as file:
                return int(file.read().strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return _USUAL_CACHE_BYTES


def cpu_count() -> int:
    """The CPUs that this process may run on, or fewer if its container has a quota."""
    return min(len(os.sched_getaffinity(0)), _quota())


@cache
def _quota() -> int:
    try:
        with open("/sys/fs/cgroup/cpu.max", encoding="ascii") as file:
            allowed, period = map(int, file.read().split())
    except (OSError, ValueError):
        return 1 << 16
    return -(-allowed // period)
