"""A call like an earlier one skips most checks, and must still give what the first call would."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtime_support import run_python

import tdsl

SOURCE = """
def echo(a: f32, b: f64, c: u8, d: s16, e: u64):
    return a, b, c, d, e

def plus(x, k):
    return x + k

def mixed(x, k, n: int, sign: float = 1.0):
    return tile(x, n) * (k + 1) * sign

def scaled(x: f32[N], k: f32, n: int, sign: float = 1.0, bias: f32 = 0):
    return tile(x, n) * k * sign + bias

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


def test_keywords_and_compile_time_values_are_repeated_without_python(monkeypatch):
    kernel, out = tdsl.compile(SOURCE).scaled, np.empty(6, np.float32)
    calls = [
        (lambda k: kernel(X, k, 2), 2, 1),
        (lambda k: kernel(X, k, 3), 3, 1),
        (lambda k: kernel(n=2, k=k, x=X, out=out), 2, 1),
        (lambda k: kernel(X, k, n=2, sign=-1.0), 2, -1),
        (lambda k: kernel(X, k, 2, bias=0.0), 2, 1),
    ]
    for k in (0.5, 3.0):
        for call, n, sign in calls:
            assert_array_equal(call(k), np.tile(X, n) * k * sign)
        monkeypatch.setattr("tdsl.api.keys.CallKeys.of", None)


def test_a_list_may_change_between_calls():
    kernel, repeats = tdsl.compile("def f(x: f32[N], repeats: tuple): return tile(x, repeats)").f, [1]
    for repeats[0] in (1, 1, 2):
        assert_array_equal(kernel(X, repeats), np.tile(X, repeats))


def test_calls_that_leave_the_dispatcher_are_not_prepared_again(monkeypatch):
    kernel = tdsl.compile(SOURCE).plus
    for _ in range(2):
        for length in range(1, 30):
            assert_array_equal(kernel(np.ones(length, np.float32), 1.0), np.full(length, 2))
        monkeypatch.setattr("tdsl.api.prepared.PreparedCall.__init__", None)


def test_subnormal_arguments_survive_a_thread_that_flushes_them():
    code = """
        import ctypes
        module = tdsl.compile("def typed(k: f32): return k\\ndef untyped(x, k): return x * k")
        one, small = np.ones((), np.float32), np.float32(-1e-40)
        calls = [module.typed, lambda k: module.untyped(one, k)] * 2
        for call in calls:
            call(1.0), call(np.float32(1))
        # The C library's floating-point environment, with the bits that flush subnormals.
        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        word, bits = (7, 0x8040) if os.uname().machine == "x86_64" else (0, 1 << 24)
        environment[word] |= bits
        libm.fesetenv(environment)
        assert np.float32(1e-40).tobytes() == bytes(4)
        print(*{call(k).tobytes().hex() for call in calls for k in (-1e-40, small)})
    """
    assert run_python(code) == np.float32(-1e-40).tobytes().hex()
