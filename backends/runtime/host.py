"""What this machine's CPU has."""

import os
from functools import cache

from tdsl.backends.runtime.foreign import Library

ARCHITECTURE = os.uname().machine
AVX2_FEATURES = ("avx2", "fma", "f16c", "bmi2", "popcnt")

_AT_HWCAP = 16
_HWCAP_FP16 = 1 << 9 | 1 << 10  # scalar and vector arithmetic
_USUAL_CACHE_BYTES = 8 << 20


@cache
def features() -> frozenset[str]:
    if ARCHITECTURE == "aarch64":
        # Not /proc/cpuinfo, which under an emulator describes the machine beneath.
        bits = Library(None).function("getauxval", "unsigned long(*)(unsigned long)")(_AT_HWCAP)
        return frozenset({"fp16"} if bits & _HWCAP_FP16 == _HWCAP_FP16 else ())
    # What cpuid told the kernel, less what the kernel has not enabled.
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        flags = ""
    return frozenset(flags.split()).intersection(AVX2_FEATURES)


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
