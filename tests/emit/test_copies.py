"""Copies of a row that lie end to end may be stored as one vector."""

import numpy as np
import pytest
from fuzz.memory import Guarded, Step

import tdsl


@pytest.mark.parametrize(
    ("dtype", "length", "copies"),
    [("u1", 33, 4), ("u1", 34, 2), ("u1", 47, 3), ("u1", 63, 8), ("i2", 35, 2), ("f2", 41, 4), ("?", 33, 4)],
)
def test_copies_of_an_odd_row(dtype, length, copies):
    kernel = tdsl.compile(f"def f(x): return tile(x, (1, {copies}))", threads=1).f
    rows = np.random.default_rng(0).integers(0, 99, (1100, length)).astype(dtype)
    for at_end in (False, True):
        x = Guarded(rows, (Step(1), Step(0)), at_end).array
        np.testing.assert_array_equal(kernel(x), np.tile(rows, (1, copies)))


def test_avx2_stores_them_a_whole_number_of_words_apart():
    source = tdsl.compile("def f(x: u8[N, 33]): return tile(x, (1, 4))", "avx2").f.source()
    assert source.count("_mm256_storeu_si256(") == 4
    assert "tdsl_store8(&result" not in source
