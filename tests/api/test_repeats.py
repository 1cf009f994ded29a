"""A call like an earlier one skips most checks, and must still give what the first call would."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdsl

SOURCE = """
def echo(a: f32, b: f64, c: u8, d: s16, e: u64):
    return a, b, c, d, e

def plus(x, k):
    return x + k

def mixed(x, k, n: int, sign: float = 1.0):
    return tile(x, n) * (k + 1) * sign

def either(a="", b=""):
    return len(a) - len(b)

def adjusted(x: f32[N], k: f32):
    return activation(x, "leaky_relu", k), activation(x, "swish", a=k), softmax(x, beta=k)
"""
X, U = np.float32([1, -2, 3]), np.uint8([1, 2, 3])


@pytest.fixture(scope="module", params=["cpu", "interp"])
def module(request):
    return tdsl.compile(SOURCE, target=request.param)


def test_typed_numbers_may_change(module):
    types = (np.float32, np.float64, np.uint8, np.int16, np.uint64)
    for numbers in [
        (0.1, 0.1, 1, -1, 1),
        (-0.0, 1e300, 255, -32768, 2**63 - 1),
        (float("inf"), float("nan"), 0, 32767, 2**64 - 1),
        (3, 2**53 + 1, 7, 7, 7),
        (2**70, -5, True, np.int16(-3), np.uint64(9)),
    ] * 2:
        for results in (module.echo(*numbers), module.echo(**dict(zip("abcde", numbers)))):
            assert [x.tobytes() for x in results] == [kind(n).tobytes() for kind, n in zip(types, numbers)]


@pytest.mark.parametrize(("place", "misfit"), [(0, 1e39), (2, 256), (2, -1), (2, 1.0), (3, 2**64), (4, -1), (4, 2**64)])
def test_a_number_that_does_not_fit_is_still_refused(module, place, misfit):
    numbers = [0.5, 0.5, 1, 1, 1]
    for call in (module.echo, lambda *given: module.echo(**dict(zip("abcde", given)))):
        call(*numbers)
        with pytest.raises(tdsl.Error, match="cannot hold"):
            call(*numbers[:place], misfit, *numbers[place + 1 :])


def test_untyped_numbers_may_change(module):
    out = np.empty_like(U)
    for k in (1, 2, 255):
        assert module.plus(U, k, out=out) is out
        assert_array_equal(out, U + np.uint8(k))
        assert_array_equal(module.plus(X, k / 2), X + k / 2)
    for misfit in (256, 0.5):
        with pytest.raises(tdsl.Error, match="does not fit u8"):
            module.plus(U, misfit, out=out)


def test_compile_time_values_are_told_apart(module):
    for k, n, sign in [(1.0, 1, 0.0), (2.0, 1, -0.0), (3.0, 2, 0.0)] * 2:
        assert module.mixed(X, k, n, sign=sign).tobytes() == (np.tile(X, n) * (k + 1) * sign).tobytes()
    assert [module.either("b", "xyz"), module.either(b="xyz")] * 2 == [-2, -3] * 2


def test_quantized_wrappers_and_tuples():
    for scale, codes in [(0.5, U), (0.5, U + 1), (0.25, U)] * 2:
        x, out = tdsl.Quantized(codes, tdsl.qasymm8(scale, 0)), tdsl.Quantized(U.copy(), tdsl.qasymm8(scale, 0))
        assert_array_equal(tdsl.ops.dequantize(x), codes * scale)
        assert tdsl.ops.add(x, x).dtype == x.dtype
        assert tdsl.ops.add(x, x, out=out) is out
        assert_array_equal(out.array, codes * 2)
        assert_array_equal(tdsl.ops.concatenate([codes, U]), [*codes, *U])


def test_an_overlap_is_still_noticed():
    memory = np.arange(8, dtype=np.uint8)
    for out in (np.empty(4, np.uint8), np.empty(4, np.uint8), memory[1:5]):
        assert_array_equal(tdsl.ops.reverse(memory[:4], axis=0, out=out), [3, 2, 1, 0])


def test_settings_of_operators_may_be_run_time_numbers(module):
    for k in (0.25, -2.0):
        leaky, swish, softmax = module.adjusted(X, k)
        assert_array_equal(leaky, np.where(X > 0, X, X * k))
        assert_allclose(swish, X / (1 + np.exp(-k * X)), rtol=1e-5)
        assert_allclose(softmax, np.exp(k * X) / np.exp(k * X).sum(), rtol=1e-5)


def test_the_collector_is_left_as_it_was():
    with pytest.raises(tdsl.Error):
        tdsl.compile("def f(x: u8[N]): return x + 0.5")
    assert gc.isenabled()
