"""Comparing what tdsl gives with what NumPy gives."""

import numpy as np

# Sums and chains of functions may differ from NumPy's by this much of their size.
TOLERANCES = {"float16": 4e-3, "float32": 4e-6, "float64": 1e-14}


def assert_agrees(result, expected):
    """The same types and shapes; the same integers, and floats within the tolerance."""
    if isinstance(expected, tuple | list):
        assert len(result) == len(expected)
        for pair in zip(result, expected):
            assert_agrees(*pair)
        return
    if type(expected) in (int, float):  # a kernel gives arrays, so a Python number has no type to keep
        expected = np.asarray(expected, result.dtype if isinstance(expected, int) else np.float32)
        result = result.astype(expected.dtype)
    expected = np.asarray(expected)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    tolerance = TOLERANCES.get(expected.dtype.name, 0)
    if not tolerance:
        np.testing.assert_array_equal(result, expected)
        return
    size = np.abs(expected[np.isfinite(expected)].astype(np.float64))
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * (np.median(size) if size.size else 0))
