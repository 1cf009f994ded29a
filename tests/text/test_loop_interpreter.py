"""The loop interpreter runs each kind of statement, and catches what would be undefined in generated code."""

import numpy as np
import pytest
from text.samples import DUMPS, edited

from tdsl.lowering.errors import Error
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.text.parser import parse

IMAGE = np.random.default_rng(0).integers(0, 256, (5, 11), np.uint8)
QUADS = np.arange(12, dtype=np.int32).reshape(3, 4) ** 2


def add_row_above(a):
    following = a + np.uint8(1)
    return np.vstack([following[:1], following[:-1]]) + np.pad(following, ((0, 0), (1, 0)))[:, :-1]


@pytest.mark.parametrize("width", [0, 1, 3, 4, 5, 11])
@pytest.mark.parametrize("threads", [1, 3])
def test_cached_rows_runs_and_sweeps(width, threads):
    a = IMAGE[::-1, :width]
    assert np.array_equal(run_kernel(parse(DUMPS["rows"]), [a], threads=threads)[0], add_row_above(a))


def test_too_few_slots_lose_a_row():
    [result] = run_kernel(parse(edited("rows", "slots=2", "slots=1")), [IMAGE])
    assert not np.array_equal(result, add_row_above(IMAGE))


def test_items_wait_for_each_other_at_a_barrier():
    expected = QUADS[:, ::-1] * QUADS.sum(axis=1, keepdims=True)
    assert np.array_equal(run_kernel(parse(DUMPS["groups"]), [QUADS])[0], expected)
    assert not np.array_equal(run_kernel(parse(edited("groups", "    barrier\n", "")), [QUADS])[0], expected)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("rows", "when(", "select(", "reads outside next, at offset -1"),
        ("rows", "r * a.stride0 + i", "r * W + i", "reads outside a"),
        ("rows", "y * W + x)", "y * W + x + 1)", "writes outside out"),
        ("rows", "for x from 0", "for x from 1", r"never writes out\[0, 0\]"),
        ("rows", "exact=false", "exact=true", "steps of 4 cannot sweep from 0 to 11"),
        ("rows", "until W", "until x", "a run goes from 0 to 0"),
        ("groups", "    barrier\n", "    if i < 2\n      barrier\n", "only some items"),
    ],
)
def test_faults_are_caught(name, old, new, message):
    with pytest.raises(Error, match=message):
        run_kernel(parse(edited(name, old, new)), [IMAGE if name == "rows" else QUADS])
