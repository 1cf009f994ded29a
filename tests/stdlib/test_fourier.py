import numpy as np
import pytest
from export_support import HOST, Library, export, saved
from structural import check, check_refused, noise

import tdsl

ALL = """
def f(re, im, axis: int):
    return *fft(re, im, axis), *ifft(re, im, axis), *rfft(re, axis), irfft(re, im, re.shape[axis], axis)
"""


def transforms(re, im, axis):
    z, n = re.astype(float) + 1j * im, re.shape[axis]
    spectra = np.fft.fft(z, axis=axis), np.fft.ifft(z, axis=axis), np.fft.rfft(z.real, axis=axis)
    return [*(part for spectrum in spectra for part in (spectrum.real, spectrum.imag)), np.fft.irfft(z, n, axis)]


def assert_close(results, expected, dtype):
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (dtype, want.shape)
        assert np.linalg.norm(got - want) <= 3 * np.finfo(dtype).eps * np.linalg.norm(want)


@pytest.mark.parametrize("n", [1, 2, 3, 12, 17, 18, 400, 1001, 2048])
def test_lengths(n):
    re, im = noise("f32", 2, 5, n)
    assert_close(tdsl.compile(ALL, target="interp").f(re, im, -1), transforms(re, im, -1), np.float32)


@pytest.mark.parametrize(("dtype", "n", "result"), [("f64", 40, "f8"), ("f16", 8, "f4"), ("s16", 20, "f4")])
def test_types_along_a_middle_axis(dtype, n, result):
    re, im = noise(dtype, 2, 3, n, 5)
    assert_close(tdsl.compile(ALL, target="interp").f(re, im, 1), transforms(re, im, 1), result)


def test_irfft_fits_its_terms_to_the_length():
    re, im = noise("f32", 2, 10)
    expected = {f"irfft(re, im, {n})": np.fft.irfft(re + 1j * im, n) for n in (None, 6, 25, 40)}
    check(expected | {"fft(re, 0)[1]": np.fft.fft(re).imag}, atol=1e-5, re=re, im=im)


def test_the_same_bits_on_every_target(target):
    x = noise("f32", 5, 40)
    spectrum = np.fft.rfft(x)
    check({"rfft(x)[0]": spectrum.real, "rfft(x)[1]": spectrum.imag}, target, atol=1e-5, x=x)


def test_a_named_length_is_compiled_for_each_value():
    kernel = tdsl.compile("def f(x: f32[T, N]): return rfft(x)[0]", target="interp").f
    for shape in (2, 8), (3, 6), (4, 8):
        np.testing.assert_allclose(kernel(noise("f32", *shape)), np.fft.rfft(noise("f32", *shape)).real, atol=1e-5)
    assert kernel.ir("tensor", noise("f32", 2, 8)) == kernel.ir("tensor", noise("f32", 9, 8))
    with pytest.raises(tdsl.Error, match=r"(?s):1:.*length of an FFT, N, which is not known.*N=512"):
        kernel.ir()


def test_an_export_fixes_the_length(tmp_path):
    source, x = saved(tmp_path, "def f(x: f32[T, N]): return sort(rfft(x)[0][:, :3])"), noise("f32", 5, 12)
    result = np.zeros((5, 3), np.float32)
    assert Library(export(source, HOST, tmp_path, "N=12"), ["gcc"]).call("f", x, result) == 0
    np.testing.assert_allclose(result, np.sort(np.fft.rfft(x).real[:, :3]), atol=1e-5)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("rfft(x[:0], 0)", "empty axis"),
        ("fft(x, cast(x, f64))", "one type"),
        ("irfft(x, x, 0)", "at least 1"),
        ("ifft(x, x, 2)", "axis 2"),
    ],
)
def test_refusals(expression, message):
    check_refused(expression, message, x=noise("f32", 3, 4))
