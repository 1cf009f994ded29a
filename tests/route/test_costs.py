"""Common patterns take no more instructions than a programmer would write, and what is done by lanes is reported."""

import re

import numpy as np
import pytest
from guarded_stores import NUMBER, Case, function

from tdsl.backends.emit.generate import isa_of
from tdsl.backends.emit.select import Selector
from tdsl.backends.machines import CPUS
from tdsl.lowering.ir.build import cast, splat
from tdsl.lowering.ir.expr import Expr, const, load, shuffle
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.types import F32, INDEX, S64, U8
from tdsl.lowering.vector.lanes import constants

MACHINES = {"avx2": CPUS["avx2"].machine, "avx512": CPUS["avx512"].having("vbmi"), "neon": CPUS["neon"].machine}
# A half that is inserted straight from memory is one instruction with its load.
FREE = re.compile(r"reinterpret|_cast|_setr_|_mm512_set_|_mm_loadu|broadcast_i64x4|tdsl_")


def read(dtype, offsets, first=0):
    return load("x", dtype, const(first), tuple(map(int, offsets)))


def in_rows(vectors):
    return [Write("out", const(1000 * k), vector, tuple(range(vector.lanes))) for k, vector in enumerate(vectors)]


def split(dtype, lanes, count):
    return in_rows([read(dtype, range(0, lanes * count, count), channel) for channel in range(count)])


def merged(dtype, lanes, count):
    planes = [read(dtype, range(lanes), 1000 * channel) for channel in range(count)]
    return in_rows([shuffle(planes, (k % count * lanes + k // count for k in range(lanes * count)))])


def transposed(dtype, lanes, count):
    rows = splat(NUMBER, lanes) * constants(range(lanes), INDEX)
    return in_rows([Expr("gather", dtype, (rows + column,), "x", lanes) for column in range(count)])


def repeated(dtype, lanes, count):
    return in_rows([read(dtype, np.arange(lanes * count) // count)])


def selected(writes, target):
    selector, arrays = Selector(isa_of(MACHINES[target])), np.zeros(1 << 16, writes[0].value.dtype.numpy)
    return function("store", Case(writes, {"x": arrays}, arrays), selector), selector.by_lanes


# The most instructions, loads and stores among them, on avx2, avx512 and neon.
CEILINGS = [
    (split, U8, 3, (18, 15, 4)),
    (split, F32, 3, (15, 15, 4)),
    (split, U8, 4, (24, 16, 5)),
    (split, F32, 8, (40, 40, 32)),
    (split, U8, 16, (112, 96, 96)),
    (merged, U8, 3, (18, 15, 4)),
    (merged, F32, 3, (18, 15, 4)),  # on avx2, shuffles in blocks are more but quicker
    (merged, F32, 8, (40, 40, 32)),
    (transposed, U8, 16, (112, 144, 96)),
    (transposed, F32, 4, (20, 28, 16)),
    (repeated, U8, 3, (9, 9, 7)),
]


@pytest.mark.parametrize("pattern, dtype, count, ceilings", CEILINGS)
def test_a_common_pattern_is_as_short_as_by_hand(pattern, dtype, count, ceilings):
    counts = []
    for target, machine in MACHINES.items():
        source, by_lanes = selected(pattern(dtype, machine.vector_bytes // dtype.itemsize, count), target)
        calls = re.findall(r"\b(?:_mm|v)\w+(?=\()", source)
        counts.append(sum(not FREE.search(call) for call in calls))
        assert not by_lanes
    assert all(0 < found <= ceiling for found, ceiling in zip(counts, ceilings)), counts


@pytest.mark.parametrize("target", MACHINES)
def test_what_is_done_a_lane_at_a_time_is_reported(target):
    row, sparse = read(S64, range(16)), tuple(range(0, 1600, 100))
    cases = {
        "load": in_rows([read(S64, sparse)]),
        "write": [Write("out", const(0), row, sparse)],
        "gather": in_rows([Expr("gather", S64, (cast(row, INDEX),), "x", 16)]),
        "floordiv": in_rows([row // read(S64, range(16), 16)]),
    }
    for op, writes in cases.items():
        assert [node.op for node in selected(writes, target)[1]] == [op]
    assert not selected(in_rows([read(S64, range(17)) // 7]), target)[1]
