"""What x86 kernels ask the cache for ahead of time."""

import re
import subprocess

import numpy as np
import pytest

import tdsl
from tdsl.backends.emit.prefetches import READ_AHEAD
from tdsl.backends.host import host

WRITES = re.compile(r"__builtin_prefetch\(\(const char \*\)&(\w+)\[")
READS = re.compile(r"tdsl_read_ahead\(&(\w+)\[")


def source(text, target="avx2"):
    return tdsl.compile(text, target).f.source()


def test_results_are_written_ahead_and_kept_rows_are_not():
    text = source("def f(x: f32[H, W]):\n    y = exp(x)\n    return y[:-2] + y[1:-1] + y[2:]\n")
    assert set(WRITES.findall(text)) == {"result"}


def test_a_row_that_every_row_reads_is_not_read_ahead():
    assert set(READS.findall(source("def f(x: f32[H, W], bias: f32[W]): return exp(x + bias)"))) == {"x"}


def test_neon_leaves_it_to_the_hardware():
    assert "prefetch" not in source("def f(x: f32[N]): return x + 1", "neon")


@pytest.mark.parametrize("columns", [slice(None), slice(3, 200), slice(1, -1)])
def test_streamed_rows_of_any_length_are_exact(monkeypatch, columns):
    monkeypatch.setattr(host, "last_level_cache_bytes", 0)
    kernel = tdsl.compile("def f(x: u8[H, W]): return pad(x, 3, 'replicate')").f
    for width in (210, 511, 515, 1500):
        x = np.random.default_rng(width).integers(0, 256, (9, width), np.uint8)[:, columns]
        np.testing.assert_array_equal(kernel(x), np.pad(x, 3, "edge"))


def test_rows_that_are_read_backwards_ask_for_the_next():
    asks = "__builtin_prefetch(&x["
    assert asks in source("def f(x: f32[H, W]): return x[:, ::-1]")
    assert asks not in source("def f(x: f32[H, W]): return x[::-1]")
    assert asks not in source("def f(x: f32[W], y: f32[H, W]): return x[::-1] + y")
    assert "prefetch" not in source("def f(x: f32[H, W]): return x[:, ::-1]", "neon")


@pytest.mark.parametrize("pages", [1, 8])
def test_a_page_or_eight_are_read_ahead_each_line_once(pages, tmp_path):
    program = f"""#include <stdint.h>
    #include <stdio.h>
    #define TDSL_PAGES_AHEAD {pages}
    #define __builtin_prefetch(line, ...) printf("%ld ", (long)(line))
    {READ_AHEAD}
    int main(void) {{ for (long at = 0; at < 4096 * {pages}; at += 128) tdsl_read_ahead((void *)at, 2); }}"""
    subprocess.run(["gcc", "-x", "c", "-", "-o", tmp_path / "lines"], input=program, text=True, check=True)
    lines = sorted(map(int, subprocess.check_output(tmp_path / "lines").split()))
    assert lines == list(range(4096 * pages, 2 * 4096 * pages, 64))


def test_a_result_with_gaps_is_not_streamed_out_of_line(monkeypatch):
    monkeypatch.setattr(host, "last_level_cache_bytes", 0)
    kernel = tdsl.compile("def f(x: s32[N, 16]): return x + 1, x - 1").f
    x = np.arange(16 * 9001, dtype=np.int32).reshape(-1, 16)
    for start in range(16):
        dense, pitched = np.zeros_like(x), np.zeros(20 * 9001 + 16, np.int32)[start:][: 20 * 9001].reshape(-1, 20)
        kernel(x, out=(dense, pitched[:, :16]))
        np.testing.assert_array_equal(dense, x + 1)
        np.testing.assert_array_equal(pitched, np.pad(x - 1, ((0, 0), (0, 4))))


def test_the_streamed_steps_that_end_a_row_each_move_on(monkeypatch):
    monkeypatch.setattr(host, "last_level_cache_bytes", 0)
    kernel = tdsl.compile("def f(x: s32[H, W]): return x[:, 1:] - x[:, :-1], x[:, 1:] + 1").f
    for width in range(289, 417, 16):
        x = np.random.default_rng(width).integers(0, 999, (9, width), np.int32)
        np.testing.assert_array_equal(kernel(x), (np.diff(x), x[:, 1:] + 1))


def test_one_page_is_read_ahead_only_where_there_is_arithmetic_to_hide_it():
    assert "TDSL_PAGES_AHEAD > 1" in source("def f(x: f32[N], y: f32[N]): return x - y")
    assert "TDSL_PAGES_AHEAD > 1" not in source("def f(x: f32[N]): return exp(x)")
