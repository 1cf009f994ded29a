"""Modules and kernels as Python objects."""

from __future__ import annotations

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_support import run_python

import tdsl

SOURCE = '''
def scale(x: f32[N], gain: f32 = 2.0, *, repeats: int = 1) -> f32[N * repeats]:
    """Scaled, then repeated."""
    return tile(x * gain, (repeats,))

def twice(x):
    return x + x
'''
X = np.arange(5, dtype=np.float32)


def test_kernels_have_signatures_and_docstrings():
    module = tdsl.compile(SOURCE)
    assert dir(module) == ["scale", "twice"]
    assert module.scale.__doc__ == "Scaled, then repeated."
    expected = "(x: f32[N], gain: f32 = 2.0, *, repeats: int = 1, out=None) -> f32[N * repeats]"
    assert str(inspect.signature(module.scale)) == expected
    assert_array_equal(module.scale(X), X * 2)
    assert {"policy", "out", "target"} <= inspect.signature(tdsl.ops.sub).parameters.keys()


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(tdsl.Error, match="did you mean twice"):
        tdsl.compile(SOURCE).twise  # noqa: B018
    with pytest.raises(tdsl.Error, match="did you mean tile"):
        tdsl.ops.tyle  # noqa: B018
    assert not hasattr(tdsl.ops, "_sides")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"target": "cuda"}, "the targets are"), ({"target": []}, "no target"), ({"threads": 0}, "threads must be")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tdsl.Error, match=message):
        tdsl.compile(SOURCE, **options)
    with pytest.raises(tdsl.Error, match=message):
        tdsl.ops.neg(X, **options)


def test_typed_functions_are_checked_by_every_compile():
    for _ in range(2):
        with pytest.raises(tdsl.Error, match="2:12"):
            tdsl.compile("def f(x: u8[N]):\n    return y")


def test_ir_source_and_explain():
    module = tdsl.compile(SOURCE)
    assert len({module.scale.ir(stage) for stage in ("tensor", "loop", "vector")}) == 3
    assert "tdsl_run" in module.scale.source()
    assert module.twice.source(X) != module.twice.source(X[::2])
    assert module.twice.explain(X).strip()
    with pytest.raises(tdsl.Error, match="generic"):
        module.twice.source()
    with pytest.raises(tdsl.Error, match="name of a stage"):
        module.scale.ir("assembly")


def test_a_notebook_shows_code_highlighted_and_escaped():
    html = tdsl.compile(SOURCE).scale.source()._repr_html_()
    assert "<span style=" in html
    assert "&lt;stdint.h&gt;" in html


def test_kernels_modules_and_operators_pickle(tmp_path):
    module = tdsl.compile(SOURCE)
    module.twice(X)
    (tmp_path / "all").write_bytes(pickle.dumps((module, module.twice, tdsl.ops.neg, X)))
    code = """
        import pickle
        module, twice, neg, x = pickle.load(open("all", "rb"))
        print(module.twice(x)[4], twice(x)[4], neg(x, target="interp")[4])
    """
    assert run_python(code, cwd=tmp_path) == "8.0 8.0 -4.0"


def test_the_decorator_compiles_a_python_function():
    @tdsl.kernel
    def halve(x: f32[N]):  # noqa: F821
        return x / 2

    assert_array_equal(halve(X), X / 2)
    line = inspect.currentframe().f_lineno
    with pytest.raises(tdsl.Error, match=f"test_interface.py:{line + 5}:"):

        @tdsl.kernel(target="interp")
        def wrong(x: u8[N]):  # noqa: F821
            return x + 300


def test_every_target_is_available_here():
    statuses = tdsl.targets()
    assert list(statuses) == ["cpu", "neon", "avx512", "avx2", "c", "opencl", "interp"]
    assert all(status.available for name, status in statuses.items() if not name.startswith("avx"))


def test_missing_tools_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("tdsl.backends.host.host.architecture", "x86_64")
    monkeypatch.setattr("tdsl.backends.runtime.toolchain.find_spec", lambda name: None)
    monkeypatch.delenv("CC", raising=False)
    assert "qemu-user" in tdsl.targets()["neon"].detail
    with pytest.raises(tdsl.Error, match="install gcc or clang"):
        tdsl.compile(SOURCE, target="c")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no-such-compiler" in tdsl.targets()["c"].detail


def test_a_cpu_without_avx2_gets_portable_code(monkeypatch):
    monkeypatch.setattr("tdsl.backends.host.host.architecture", "x86_64")
    monkeypatch.setattr("tdsl.backends.host.host.x86_extensions", frozenset({"popcnt"}))
    assert not tdsl.targets()["avx2"].available
    assert "intrin" not in tdsl.compile(SOURCE).scale.source()


@pytest.mark.parametrize("environment", [{"CC": "clang"}, {"PATH": ""}], ids=["clang", "zig"])
def test_other_compilers(environment):
    code = """
        x = np.arange(1 << 20, dtype=np.float32)
        assert (tdsl.compile("def f(x: f32[N]):\\n    return sqrt(x) + 1", threads=2).f(x) == np.sqrt(x) + 1).all()
        print(tdsl.api.targets.backend_for("cpu").detail)
    """
    assert ("clang" if "CC" in environment else "zig") in run_python(code, **environment)


def test_flags_that_the_compiler_refuses_are_the_users_error(monkeypatch):
    monkeypatch.setenv("TDSL_CFLAGS", "-fno-such-flag")
    with pytest.raises(tdsl.Error, match="TDSL_CFLAGS"):
        tdsl.compile(SOURCE).twice(X)


def test_a_schedule_on_a_python_function():
    @tdsl.kernel(target="interp")
    @tdsl.schedule(store="doubled")
    def stored(x):
        doubled = x * 2
        return doubled + 1

    x = np.int32([1, 2])
    assert stored(x).tolist() == [3, 5]
    assert "doubled" in stored.ir("loop", x)


def test_names_are_checked_at_once_in_a_typed_function_of_any_rank():
    body = "    for k, *rest in ((1, 2),):\n        y = tuple(v for v in (x, x))[k]\n    return (lambda z: {}(z, n))(y)"
    source = "def f(x: u8[...], n: int):\n" + body
    assert tdsl.compile(source.format("tile"), target="interp").f(np.uint8([7]), 2).tolist() == [7, 7]
    with pytest.raises(tdsl.Error, match=r"(?s)<source>:4:23.*did you mean tile\?"):
        tdsl.compile(source.format("tyle"))


def test_select_is_an_operator_and_keywords_get_suggestions():
    x = np.uint8([1, 9])
    assert tdsl.ops.select(x > 3, x, 0, target="interp").tolist() == [0, 9]
    with pytest.raises(tdsl.Error, match="did you mean policy"):
        tdsl.ops.add(x, x, polcy="wrap")
