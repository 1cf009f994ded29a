"""Constant tensors: lists, files and bound parameters."""

import pickle

import numpy as np
import pytest
from frontend_support import elaborate, run
from numpy.testing import assert_array_equal

import tdsl
from tdsl.lowering.interp.tensors import run_program
from tdsl.lowering.text.parser import parse
from tdsl.lowering.text.printer import dump

rng = np.random.default_rng(0)
X, CODES = rng.standard_normal((9, 3), np.float32), rng.integers(0, 256, (9, 40, 3), np.uint8)


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("x * [0.3, 0.6, 0.1]", X, X * np.float32([0.3, 0.6, 0.1])),
        ("(1, 2, 3) - x", CODES, np.uint8([1, 2, 3]) - CODES),
        ("x < [[9], [200]] * 20", CODES, np.uint8([[9], [200]] * 20) > CODES),
        ("select(x > 0, x, [1, 2, inf])", X, np.where(X > 0, X, np.float32([1, 2, np.inf]))),
        ("x * [x[0, 0], 1, x.shape[0] * 1.0]", X, X * np.float32([X[0, 0], 1, 9])),
        ("array([k * k % 256 for k in range(256)], u8)[x]", CODES, CODES * CODES),
        ("array([[1, 2], [3, 4]])", X, np.int32([[1, 2], [3, 4]])),
        ("array([pi, nan, -inf])", X, np.float32([np.pi, np.nan, -np.inf])),
        ("array([2**64 - 1], u64)", X, np.uint64([2**64 - 1])),
        ("array([True, False])", X, np.array([True, False])),
        ("array([], u8)", X, np.uint8([])),
        ("dequantize(array([0.5, 1.26], qsymm8(0.5)))", X, np.float32([0.5, 1.5])),
        ("x[[0, 2]]", X, X[[0, 2]]),
        ("x[(0, 2)]", X, X[0, 2]),
        ("x[[k for k in (8, 0, -2)] + [1]]", X, X[[8, 0, -2, 1]]),
    ],
)
def test_lists(expression, x, expected):
    assert_array_equal(run(f"def f(x): return {expression}", x), expected, strict=True)


@pytest.fixture
def folder(tmp_path):
    np.savez(tmp_path / "w.npz", gamma=np.arange(256, dtype=np.uint8)[::-1], scale=np.arange(1, 41, dtype=">f4"))
    (tmp_path / "model.tdsl").write_text(
        'GAMMA = load("w.npz", "gamma")\n'
        "def f(img: u8[H, 40, 3]):\n"
        '    scale = load("w.npz", "scale")\n'
        "    weights = sqrt(scale / reduce_max(scale))\n"
        "    return cast(GAMMA[img[..., [2, 1, 0]]], f32) * weights[:, None] + [0.5, 0.25, scale[1]]\n"
    )
    return tmp_path


EXPECTED = (255 - CODES[..., ::-1]) * np.sqrt(np.arange(1, 41, dtype="f4") / 40)[:, None] + np.float32([0.5, 0.25, 2])


def test_constants_on_every_target(folder, target):
    f = tdsl.compile(folder / "model.tdsl", target=target).f
    for _ in range(3):  # later calls take shorter paths
        assert_array_equal(f(CODES), EXPECTED, strict=True)


def test_what_depends_only_on_constants_is_done_once_and_dumps(folder, monkeypatch):
    monkeypatch.chdir(folder)
    program, *_ = elaborate((folder / "model.tdsl").read_text())
    text = dump(program)
    assert "sqrt" not in text and "reduce" not in text.replace("reduce_max", "")
    assert [len(p.values or b"") for p in program.parameters] == [0, 256, 160]
    again = parse(text)
    assert again == program
    assert_array_equal(run_program(again, [CODES])[0], EXPECTED)


def test_a_changed_file_is_seen(folder):
    before = tdsl.compile(folder / "model.tdsl", target="interp").f
    pickled = pickle.dumps(before)
    (folder / "generic.tdsl").write_text('def f(x): return load("w.npz", "gamma")[x]')
    not_yet_called = tdsl.compile(folder / "generic.tdsl", target="interp").f
    np.savez(folder / "w.npz", gamma=np.zeros(256, np.uint8), scale=np.ones(40, np.float32))
    assert tdsl.compile(folder / "model.tdsl", target="interp").f(CODES)[0, 0].tolist() == [0.5, 0.25, 1]
    with pytest.raises(tdsl.Error, match="has changed"):
        pickle.loads(pickled)
    with pytest.raises(tdsl.Error, match="has changed"):
        not_yet_called(CODES)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ('load("none.npz", "a")', "none.npz: No such file"),
        ('load("w.npz", "gama")', "did you mean gamma?"),
        ('load("w.npz")', "takes the name of an array"),
        ('load("cut.npz", "gamma")', "cut.npz: it is damaged"),
        ('load("objects.npy")', "objects.npy: it is damaged, or holds something other than arrays"),
        ('load("complex.npy")', "complex.npy: tdsl has no type for NumPy's complex128"),
        ('load("w" + ".np" + "z", "gamma")', "written out in full"),
    ],
)
def test_a_bad_file_is_named(call, phrase, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "cut.npz").write_bytes((folder / "w.npz").read_bytes()[:300])
    np.save("objects.npy", np.array([{}]))
    np.save("complex.npy", np.ones(2, complex))
    with pytest.raises(tdsl.Error) as caught:
        run(f"def f(): return {call}")
    assert phrase in str(caught.value)


def test_bind():
    source = "def f(x: f32[N, C], w: f32[C], gain: f32, n: int = 1): return tile(x * (exp(w) * gain), (n, 1))"
    f, x, w = tdsl.compile(source).f, np.tile(X, 4), np.tile(X[0], 4)
    expected, bound = f(x, w, 2.0, 2), f.bind(w=w).bind(gain=2.0, n=2)
    w[:] = 0
    assert_array_equal(bound(x), expected)
    assert_array_equal(pickle.loads(pickle.dumps(bound))(x), expected)
    assert_array_equal(f.bind(w=w)(x, 3.0), x * 3)
    assert "fma" not in bound.ir("tensor")

    @tdsl.kernel(target="interp")
    def outer(x):
        return -bound(x)

    assert_array_equal(outer(x), -expected)
    for mistake, phrase in [(dict(v=w), "no parameter v"), (dict(w=x), "of rank 1"), (dict(n=0.5), "compile-time int")]:
        with pytest.raises(tdsl.Error, match=phrase):
            f.bind(**mistake)(x, **{name: v for name, v in dict(w=w, gain=1.0).items() if name not in mistake})


def test_the_code_does_not_grow_with_a_constant():
    f = tdsl.compile("def f(i: s32[N], table): return table[i]").f
    small, large = (f.bind(table=np.arange(n, dtype=np.float32)).source(np.int32([1])) for n in (1000, 1_000_000))
    assert abs(len(large) - len(small)) < 200
