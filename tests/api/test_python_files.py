"""Kernels in Python files: what they see of the file, and what a mistake looks like."""

import enum
import math
import pickle
import subprocess
import sys
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy import fft
from numpy import sqrt as root
from numpy.fft import irfft
from numpy.testing import assert_array_equal
from runtime_support import run_python
from scipy.special import softmax

import tdsl
from tdsl.language import N, W, cast, f32, pad, pi, u8

kernel = partial(tdsl.kernel, target="interp")
X = np.arange(1, 7, dtype=np.float32)
GAIN = 1.5


@kernel
def twice(img):
    return brighten(brighten(img))


@kernel
def brighten(img: "u8[W]"):
    """Made brighter."""
    return cast(cast(img, f32) * GAIN, u8)


def test_a_kernel_calls_one_that_is_defined_after_it():
    img = np.uint8([2, 100, 200])
    assert twice(img).tolist() == [4, 225, 255]
    assert brighten.__doc__ == "Made brighter."
    assert "1 pass" in tdsl.kernel(twice, target="neon").explain(img)


def test_what_a_kernel_sees():
    class Mode(enum.Enum):
        EDGE = "replicate"

    class Limits(NamedTuple):
        low: float
        high: float

    settings, limits = SimpleNamespace(gain=np.float32(2), mode=Mode.EDGE, unused=object()), Limits(2.0, 9.0)
    options, order, wide = {"scale": 3}, [7, 0, 3], np.dtype("float64")
    module = tdsl.compile("def halve(x): return x / 2\ndef shift(x, by=1): return x + by", target="interp")
    shift, ramp = module.shift, np.arange(8, dtype=">f4")[::-1]

    def helper(x):
        return root(x) * math.sin(pi / 2)

    @kernel
    def f(x):
        y = pad(x * settings.gain, 1, settings.mode).clip(limits.low, limits.high) + ramp
        return shift(module.halve(helper(y[order] * options["scale"]))).astype(wide)

    y = np.pad(X * 2, 1, "edge").clip(2, 9) + ramp
    assert_array_equal(f(X), (np.sqrt(y[order] * 3) / 2 + 1).astype(np.float64), strict=True)


def test_transforms_may_be_imported_by_name():
    @kernel
    def f(x):
        return irfft(fft.rfft(x))

    np.testing.assert_allclose(f(X), X, atol=1e-5)


def test_names_are_read_at_the_first_call_and_defaults_at_the_def():
    gain, table = 2, np.ones(6, np.float32)

    @kernel
    def f(x, offset=gain):
        return x * gain * table + offset

    gain = 3
    assert_array_equal(f(X), X * 3 + 2)
    gain, table[:] = 4, 0
    assert_array_equal(f(X[None]), X[None] * 3 + 2)


def test_annotations_see_the_enclosing_function():
    def make(element, channels):
        @kernel
        def f(x: "element[N, channels * 2]"):
            return x[0]

        return f

    assert make(np.int16, 1)(np.int16([[1, 2]])).tolist() == [1, 2]
    with pytest.raises(tdsl.Error, match="must be f32"):
        make(tdsl.f32, 1)(np.int16([[1, 2]]))


def test_pythons_type_hints_are_passed_over():
    @kernel
    def f(x: np.ndarray, size: tuple[int, int] = (1, 2), bias: "np.ndarray | None" = None) -> tuple[np.ndarray, float]:
        return x[: size[1]], float(x.sum()) if bias is None else bias

    assert [each.tolist() for each in f(X)] == [[1, 2], 21]


def test_a_kernel_of_the_first_release_keeps_its_meaning():
    """The file's `softmax`, `tile` and `H` were hidden from it then."""
    H, tile = 3, 64

    @kernel
    def f(x: "f32[H]"):
        return tile(softmax(x * 0), 2) * H

    assert_array_equal(f(X), np.ones(12))


def test_a_kernel_hides_the_librarys_name_and_a_plain_function_is_warned_of():
    def reverse(x):
        return x

    with pytest.warns(UserWarning, match="reverse is tdsl's own"):

        @kernel
        def f(x):
            return tile(reverse(x))

        @kernel
        def tile(x):
            return -x

        assert_array_equal(f(X), -X[::-1])


@pytest.mark.parametrize(
    ("value", "phrase"),
    [({1, 2}, "it is a set"), (np.zeros(3, complex), "complex128"), (np.ma.zeros(3), "masked"), (softmax, "scipy")],
)
def test_what_a_kernel_cannot_see(value, phrase):
    @kernel
    def f(x):
        return x + value

    with pytest.raises(tdsl.Error, match=rf"(?s)test_python_files.py.*value cannot be used in a kernel.*{phrase}"):
        f(X)


def test_functions_that_call_each_other_are_refused():
    @kernel
    def f(x):
        return g(x)

    @kernel
    def g(x):
        return f(x)

    with pytest.raises(tdsl.Error, match="calls the function that calls it"):
        f(X)


def test_a_list_argument_picks_and_a_tuple_indexes():
    f = tdsl.compile("def f(x, key): return x[key]", target="interp").f
    x = X.reshape(3, 2)
    assert_array_equal(f(x, (2, 0)), x[2, 0])
    assert_array_equal(f(x, [2, 0]), x[[2, 0]])


SCRIPT = """
import numpy as np, tdsl
from helpers import scaled
module = tdsl.compile("outer.tdsl")
GAIN, TABLE = {gain}, np.float32([{entry}] * 5 + [0])

@tdsl.kernel(target="interp")
def f(x):
    return module.g(scaled(x * GAIN + TABLE))

print(f(np.ones(6, np.float32))[0])
"""


def test_no_change_is_served_from_a_stale_cache(tmp_path):
    (tmp_path / "outer.tdsl").write_text("from inner import K\ndef g(x): return x + K")

    def run(gain=1, entry=0, scale=1, k=0):
        (tmp_path / "main.py").write_text(SCRIPT.format(gain=gain, entry=entry))
        (tmp_path / "helpers.py").write_text(f"SCALE = {scale}\ndef scaled(x):\n    return x * SCALE\n")
        (tmp_path / "inner.tdsl").write_text(f"K = {k}")
        return float(run_python("import runpy; runpy.run_path('main.py')", tmp_path, PYTHONDONTWRITEBYTECODE=1))

    assert [run(), run(gain=2), run(entry=2), run(scale=4), run(k=4)] == [1, 2, 3, 4, 5]


def test_a_kernel_pickles_with_what_it_sees(tmp_path):
    def make(gain):
        table = np.arange(256, dtype=np.uint8)[::-1]

        @kernel
        def f(img):
            return table[brighten(img)] * gain

        return f

    (tmp_path / "all").write_bytes(pickle.dumps([make(1), make(True), make(2)]))
    code = "import pickle; print(*(f(np.uint8([100]))[0] for f in pickle.load(open('all', 'rb'))))"
    assert run_python(code, tmp_path) == "105 105 210"


def test_the_languages_names_in_python():
    assert cast(X, u8, target="interp").dtype == np.uint8
    with pytest.raises(tdsl.Error, match="only in a kernel"):
        tdsl.language.compute((3,), abs)
    with pytest.raises(ImportError):
        from tdsl.language import tyle  # noqa: F401


MISTAKE = """import numpy as np, tdsl

@tdsl.kernel
def f(x):
    return tyle(x, 2)

def main():
    f(np.ones(3))

main()
"""


@pytest.mark.parametrize("runner", [[], ["-m", "IPython", "--colors=nocolor", "--quick"]], ids=["script", "IPython"])
def test_an_uncaught_error_shows_only_the_users_frames(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    (tmp_path / "mine.py").write_text(MISTAKE)
    run = subprocess.run([sys.executable, *runner, "mine.py"], cwd=tmp_path, capture_output=True, text=True)
    shown = run.stdout + run.stderr
    assert "in main" in shown and "mine.py:5:12: tyle is not defined" in shown and "did you mean tile?" in shown
    assert {name for name in shown.replace('"', " ").replace(":", " ").split() if name.endswith(".py")} == {
        str(tmp_path / "mine.py")
    }


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: tdsl.compile("def f(x: u8[N]): return y"),
        lambda: tdsl.compile("").g,
        lambda: tdsl.kernel(lambda x: x),
        lambda: tdsl.ops.tyle,
        lambda: tdsl.ops.add(X, X[:2]),
        lambda: tdsl.qasymm8(-1, 0),
        lambda: tdsl.Quantized(X, tdsl.qsymm8(1)),
        lambda: brighten(X),
        lambda: brighten.explain(X),
        lambda: brighten.ir("loop", X),
        lambda: brighten.source(X),
        lambda: brighten.tune(X),
        lambda: brighten.bind(img=X),
    ],
)
def test_every_entrance_hides_the_compilers_frames(mistake):
    with pytest.raises(tdsl.Error) as caught:
        mistake()
    assert {str(entry.path) for entry in caught.traceback} == {__file__}
    assert caught.value.__context__ is None
