"""Sums of bytes are exact with every operand at an end of its range, whichever instructions a machine has."""

import itertools

import numpy as np
import pytest

import tdsl
from tdsl.backends.host import host
from tdsl.backends.machines import CPUS

SOURCE = """
def f(u: u8[6, 72], s: s8[6, 72], v: u8[72, 16], t: s8[72, 16]):
    plain = (matmul(a, b, dtype=s32) for a, b in ((u, v), (s, v), (s, t)))
    return *plain, matmul(cast(u, s32) - 255, cast(t, s32) - 127)
"""
MACHINES = {
    "avx512": ("avx512", {}),
    "avx512 without vnni": ("avx512", {"TDSL_WITHOUT": "vnni"}),
    "avx2": ("avx2", {}),
    "neon": ("neon", {"TDSL_WITHOUT": "dotprod,i8mm"}),
    "neon with dotprod": ("neon", {"TDSL_QEMU_CPU": "neoverse-n1"}),
    "neon with i8mm": ("neon", {"TDSL_QEMU_CPU": "max"}),
}


def ends(dtype, count):
    """Rows that hold each pattern of the two ends, four terms long, over and over."""
    limits = np.iinfo(dtype)
    patterns = sorted(itertools.product((limits.min, limits.max), repeat=4), key=lambda each: len(set(each)))
    return np.tile(np.array(patterns[:count], dtype), 18)


@pytest.mark.parametrize("name", MACHINES)
def test_bytes_at_their_ends(name, monkeypatch):
    target, environment = MACHINES[name]
    if target != "neon" and not (host.architecture == "x86_64" and host.has(CPUS[target].base)):
        pytest.skip(f"{target} does not run here")
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    u, s, v, t = ends("u1", 6), ends("i1", 6), ends("u1", 16).T.copy(), ends("i1", 16).T.copy()
    results = tdsl.compile(SOURCE, target).f(u, s, v, t)
    pairs = [(u, v), (s, v), (s, t), (np.int32(u) - 255, np.int32(t) - 127)]
    for result, (a, b) in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(result, np.int32(a) @ np.int32(b), strict=True)
