"""Running many expressions on tensors of any rank as one kernel, whose sizes are known only at the call."""

import functools

import numpy as np
import pytest
from conformance.reference import DTYPES

import tdsl

TYPE_NAMES = {np.dtype(numpy): name for name, numpy in DTYPES.items()}
compiled = functools.cache(tdsl.compile)


def noise(dtype, *shape):
    """Seeded values: the whole range of an integer type, or floats around zero."""
    random, dtype = np.random.default_rng(shape), np.dtype(DTYPES[dtype])
    if dtype.kind in "ui":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(random.random(shape) < 0.5 if dtype.kind == "b" else random.uniform(-4, 4, shape), dtype)


def kernel_of(expressions, target, operands):
    """An operand is an array, or (type, codes) if it is quantized. Axis 1 of `x` has the size `x1`."""
    typed = {
        key: value if isinstance(value, tuple) else (TYPE_NAMES[value.dtype], value) for key, value in operands.items()
    }
    parameters = ", ".join(
        f"{key}: {dtype}[{', '.join(f'{key}{axis}' for axis in range(array.ndim)) or '...'}]"
        for key, (dtype, array) in typed.items()
    )
    source = f"def f({parameters}):\n    return (\n" + "".join(f"        {e},\n" for e in expressions) + "    )\n"
    return functools.partial(compiled(source, target=target).f, *(array for _, array in typed.values()))


def check(expected, target="interp", atol=0, rtol=0, **operands):
    """Each expression must give its array, and off the interpreter the interpreter's bits too."""
    results = kernel_of(expected, target, operands)()
    for (expression, want), got in zip(expected.items(), results, strict=True):
        want = np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), expression
        if atol or rtol:
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol, err_msg=expression)
        else:
            np.testing.assert_array_equal(got, want, err_msg=expression)
    if target != "interp" and (atol or rtol):
        for expression, got, want in zip(expected, results, kernel_of(expected, "interp", operands)()):
            np.testing.assert_array_equal(got, want, err_msg=expression)


def check_refused(expression, message, **operands):
    """The error must be on the user's line, which is the third."""
    with pytest.raises(tdsl.Error, match=message) as caught:
        kernel_of([expression], "interp", operands)()
    assert ":3:" in str(caught.value)
