"""Vectors divided by a scalar that only the call knows, against Python's integers."""

import numpy as np
import pytest
from conformance.reference import DTYPES
from elementwise import INTEGERS

import tdsl


def awkward(dtype, random):
    """The limits, small numbers, every power of two with its neighbours, and numbers of every length."""
    limits = np.iinfo(dtype)
    powers = [(1 << k) + step for k in range(limits.bits + 1) for step in (-1, 0, 1)]
    drawn = [int.from_bytes(random.bytes(8)) >> k for k in range(64 - limits.bits, 64)]
    values = {sign * value for value in (*powers, *drawn, *range(12)) for sign in (1, -1)}
    return sorted(value for value in values if limits.min <= value <= limits.max)


@pytest.mark.parametrize("target", ["cpu", "avx2", "neon"])
def test_every_integer_type_is_divided_by_a_scalar_in_vectors(target):
    if not tdsl.targets()[target].available and target == "avx2":
        pytest.skip("this CPU cannot run avx2")
    random = np.random.default_rng(0)
    values = {name: np.array(awkward(DTYPES[name], random), DTYPES[name]) for name in INTEGERS}
    parameters = ", ".join(f"x_{name}: {name}[N_{name}], d_{name}: {name}[D_{name}]" for name in values)
    results = ", ".join(f"x_{name} {op} d_{name}[:, None]" for name in values for op in ("//", "%"))
    kernel = tdsl.compile(f"def f({parameters}):\n    return {results}\n", target=target).f
    arguments = [array for x in values.values() for array in (np.resize(x, max(len(x), 200)), x)]
    assert "no vector" not in str(kernel.explain(*arguments))
    got = iter(kernel(*arguments))
    for x, divisors in zip(arguments[::2], arguments[1::2]):
        exact = [[divmod(a, d) if d else (0, 0) for a in x.tolist()] for d in divisors.tolist()]
        wrapped = (np.array(exact, object) % (1 << 64)).astype(np.uint64).astype(x.dtype)
        assert np.array_equal(next(got), wrapped[..., 0]), x.dtype
        assert np.array_equal(next(got), wrapped[..., 1]), x.dtype
