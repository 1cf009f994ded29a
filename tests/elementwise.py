"""Running many elementwise expressions as one kernel, and the values to run them on."""

import numpy as np
from conformance.reference import DTYPES

import tdsl

INTEGERS = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"]


def evaluate(expressions, target="interp", **operands):
    """Each expression's result, by its text. An operand is a vector, or (type, codes) if it is quantized."""
    names = {np.dtype(numpy): name for name, numpy in DTYPES.items()}
    typed = {key: value if isinstance(value, tuple) else (names[value.dtype], value) for key, value in operands.items()}
    parameters = ", ".join(f"{key}: {dtype}[N]" for key, (dtype, _) in typed.items())
    source = f"def f({parameters}):\n    return {', '.join(expressions)}\n"
    results = tdsl.compile(source, target=target).f(*(array for _, array in typed.values()))
    return dict(zip(expressions, results if len(expressions) > 1 else [results]))


def assert_same_bits(got, expected, label):
    """All NaNs count as one."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), label
    bits = f"u{got.itemsize}"
    wrong = (got.view(bits) != expected.view(bits)) & ~((got != got) & (expected != expected))
    at = wrong.argmax()
    assert not wrong.any(), f"{label}: {wrong.sum()} wrong; at {at} got {got[at]!r}, expected {expected[at]!r}"


def assert_results(expected, target="interp", **operands):
    for expression, got in evaluate(list(expected), target, **operands).items():
        assert_same_bits(got, np.asarray(expected[expression]), expression)


def pairs(a, b):
    return np.repeat(a, len(b)), np.tile(b, len(a))


def every_value(name):
    dtype = np.dtype(DTYPES[name])
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def awkward_integers(name, seed=0):
    limits = np.iinfo(DTYPES[name])
    sizes = [0, 1, 2, 3, 7, 127, 128, 255, 1 << limits.bits // 2, limits.max // 2, limits.max - 1, limits.max]
    values = {sign * size for size in [*sizes, -limits.min] for sign in (1, -1)}
    chosen = np.array(sorted(value for value in values if limits.min <= value <= limits.max), limits.dtype)
    return np.append(chosen, np.random.default_rng(seed).integers(limits.min, limits.max, 6, limits.dtype))


def awkward_floats(name):
    limits = np.finfo(DTYPES[name])
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1000.3, limits.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], limits.dtype)
