"""`explain` against the instructions that a call executes under qemu."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import tdsl

RANDOM = np.random.default_rng(0)
# An access to one element: a general or a scalar register, or one lane. The stack is the C compiler's business.
ONE_ELEMENT = re.compile(r"(ldu?r|stu?r)\w* [wbhs]\d+, \[(?!sp)|(ld|st)1 \{.*\}\[\d+\]")


def image(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def words(*shape):
    return RANDOM.integers(0, 999, shape, np.int32)


MIRROR = "def f(x: u8[H, W, C]): return x[:, ::-1]"
CALLS = {
    "a large mirror": (MIRROR, [image(30, 400, 3)], None),
    "a small mirror": (MIRROR, [image(8, 40, 3)], "do not fill a vector"),
    "rows that are too short": ("def f(x: u8[H, W]): return x[:, ::-1]", [image(300, 9)], "too short"),
    "rows that are long enough": ("def f(x: u8[H, W]): return x[:, ::-1]", [image(9, 320)], None),
    "a gather": ("def f(t: s32[N], i: s32[M]): return t[i]", [words(999), words(4000)], "t is gathered"),
    "a small strided view": ("def f(x: s32[N]): return x + 1", [words(8000)[::2]], "x is gathered"),
    "a large strided view": ("def f(x: s32[N]): return x + 1", [words(80_000)[::2]], None),
    "a transpose": ("def f(x: u8[H, W]): return transpose(x)", [image(144, 160)], None),
    "a scheduled transpose": (
        "@schedule(order=(1, 0))\ndef f(x: u8[H, W]): return x + 1",
        [image(64, 64)],
        "evenly spaced",
    ),
    "a sum of rows": ("def f(x: s32[H, W]): return reduce_sum(x, 1)", [words(16, 512)], None),
    "a narrow image": ("def f(x: u8[H, W]): return max_pool(x, 3, 1, 1)", [image(200, 2)], "scalar"),
}


@pytest.fixture
def neon_trace(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "benchmarks")
    return importlib.import_module("neon_trace")


@pytest.mark.parametrize("name", CALLS)
def test_slow_code_is_reported_just_where_it_runs(name, neon_trace):
    source, views, remark = CALLS[name]
    kernel = tdsl.compile(source, "neon", threads=1).f
    result = kernel(*views)
    trace = neon_trace.of_tdsl(kernel, views, np.empty_like(result))
    singles = sum(bool(ONE_ELEMENT.match(line)) for address in trace.path for line in trace.blocks[address])
    elements, report = max(result.size, views[-1].size), kernel.explain(*views)
    complaints = [line for line in report.splitlines() if line.strip().startswith(("scalar", "short"))]
    if remark:
        assert singles > elements / 4
        assert any(remark in line for line in complaints), report
    else:
        assert singles < elements / 16
        assert not complaints


def test_the_step_that_is_reported_is_one_that_runs():
    double = tdsl.compile("def f(x: u8[N]): return x + x", "neon").f
    assert "128 elements a step" in double.explain(image(1000))
    assert "16 elements a step" in double.explain(image(100))


def test_it_speaks_in_the_user_s_names_and_lines():
    source = "def f(x: u64[N], d: u64[N]):\n    ratio = x // d\n    return ratio + 1\n"
    assert "scalar (line 2): no vector floordiv from u64" in tdsl.compile(source, "neon").f.explain()
