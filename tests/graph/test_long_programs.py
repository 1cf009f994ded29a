"""Kernels that serve several passes, and the arena."""

import re
import sys
import threading

import numpy as np
import pytest
from export_support import HOST, Library, export, saved
from numpy.testing import assert_array_equal

import tdsl
from tdsl.command.main import main
from tdsl.lowering import progress
from tdsl.lowering.graph.arena import plan_arena
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.text.parser import parse

SOURCE = """
@schedule(store=["a", "b", "c", "d", "e"])
def f(x: s32[N, 8]):
    a = x[::-1] * load("w.npz", "a")
    b = a[::-1] * load("w.npz", "b")
    c = b[::-1] * load("w.npz", "c")
    d = c[::-1] * load("w.npz", "d")
    e = d[::-1] * load("w.npz", "e")
    return e[::-1] + b
"""
RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.integers(-9, 9, 8, np.int32) for name in "abcde"}
X = RANDOM.integers(-99, 99, (19, 8), np.int32)
EXPECTED = X * np.prod([*WEIGHTS.values()], 0) + X * WEIGHTS["a"] * WEIGHTS["b"]


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "w.npz", **WEIGHTS)
    return saved(tmp_path, SOURCE)


def test_like_passes_share_a_kernel(source, target):
    f = tdsl.compile(source, target=target).f
    assert_array_equal(f(X), EXPECTED)
    if target not in ("interp", "opencl"):
        assert "6 passes of 3 distinct kernels" in f.explain(X)
        assert "by the kernel of b" in f.explain(X)


def test_a_slot_is_used_again_only_when_its_tensor_is_dead(source):
    f = tdsl.compile(source).f
    assert sorted(slot.names for slot in plan_arena(f._lowered(X).kernel)) == [("a", "c", "e"), ("b",), ("d",)]
    assert "arena: 1,920 bytes for 5 stored tensors" in f.explain(X)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_calls_survive_a_dump(source, target):
    kernel = parse(tdsl.compile(source, target=target).f.ir("vector", X))
    verify(kernel)
    assert len(kernel.calls) > len(kernel.passes)
    assert_array_equal(run_kernel(kernel, [X])[0], EXPECTED)


def test_exported_code_shares_kernels_and_scratch(source, tmp_path):
    library, out = Library(export(source, HOST, tmp_path), ["gcc"]), np.empty_like(X)
    _, _, scratch = library.query("f", [X.shape], 2)
    assert scratch < 4 * X.nbytes
    assert library.call("f", X, out, scratch=scratch) == 0
    assert_array_equal(out, EXPECTED)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_bench_times_each_pass(source, target, capsys):
    assert main(["bench", str(source), "-t", target, "--passes", "N=19"]) == 0
    lines = re.findall(r"([\d.]+)%  (\w+) \(line (\d)\): s32\[N, 8\]", capsys.readouterr().out)
    assert list(dict.fromkeys(line[1:] for line in lines))[:2] == [("a", "4"), ("b", "5")]
    assert 99 < sum(float(share) for share, *_ in lines) < 101


def test_a_long_compile_shows_progress_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.001)
    monkeypatch.setenv("TERM", "xterm")
    with progress.shown():
        assert "tdsl progress" not in [thread.name for thread in threading.enumerate()]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    said = ""
    with progress.shown():
        progress.report("folding")
        while "folding" not in said:
            said += capsys.readouterr().err
    assert re.search(r"\r +\r$", capsys.readouterr().err)
