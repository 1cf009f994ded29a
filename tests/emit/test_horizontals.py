"""Reductions along a row, where the lanes of registers are combined with each other."""

import numpy as np
import pytest
from conformance.reference import DTYPES
from elementwise import INTEGERS

import tdsl

WIDENED = [("u8", "u32"), ("u8", "s32"), ("s8", "s32"), ("u16", "s32"), ("s16", "s32"), ("s16", "u32"), ("u32", "s64")]


@pytest.mark.parametrize("target", ["cpu", "neon"])
def test_sums_and_extremes_of_every_integer_type(target):
    random, limits = np.random.default_rng(0), {name: np.iinfo(DTYPES[name]) for name in INTEGERS}
    rows = {name: random.integers(t.min, t.max, (3, 651), t.dtype, endpoint=True) for name, t in limits.items()}
    for name, array in rows.items():
        array[0], array[1] = limits[name].min, limits[name].max
    expected = {
        f"reduce_{op}(x_{name}, axis=1)": getattr(x, op)(1) for name, x in rows.items() for op in ("min", "max")
    }
    for name, wide in WIDENED:
        text = f'reduce_sum(cast(x_{name}, {wide}, policy="wrap"), axis=1)'
        expected[text] = rows[name].astype(DTYPES[wide]).astype(np.int64).sum(1)
    parameters = ", ".join(f"x_{name}: {name}[H, W]" for name in rows)
    kernel = tdsl.compile(f"def f({parameters}):\n    return {', '.join(expected)}\n", target=target).f
    for text, got in zip(expected, kernel(*rows.values())):
        assert got.tolist() == expected[text].astype(got.dtype).tolist(), text
