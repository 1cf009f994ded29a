"""Exported C, built as a user would build it and called through its header."""

import subprocess

import numpy as np
import pytest
from export_support import (
    BAD_ARGUMENT,
    BAD_SCRATCH,
    BAD_SHAPE,
    BAD_STRIDES,
    EXAMPLES,
    HOST,
    OVERLAP,
    SOURCE,
    STRICT,
    Library,
    export,
    floats,
    run,
    saved,
)

from tdsl.command.main import main

WIDEST = "avx512+vbmi+vnni" if HOST == "avx2" else "neon+fp16+dotprod+i8mm"


@pytest.fixture(
    scope="module",
    params=[
        (HOST, "gcc"),
        (HOST, "clang -std=c11 -pedantic"),
        ("c", "gcc -march=native"),
        ("c", "clang -march=native"),
    ],
    ids=" ".join,
)
def library(request, tmp_path_factory):
    (target, compiler), folder = request.param, tmp_path_factory.mktemp("export")
    return Library(export(saved(folder, SOURCE), target, folder), compiler.split())


@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (3, 7), (9, 70)])
def test_results_are_exact_for_dense_and_pitched_tensors(library, shape):
    x, row = floats(*shape), floats(shape[1])
    expected = x * row + np.float32(0.3)
    assert library.query("affine", [x.shape, row.shape], 2)[:2] == (0, shape)
    out = np.zeros_like(x)
    assert library.call("affine", x, row, 0.3, out) == 0 and np.array_equal(out, expected)
    padded = np.zeros((shape[0], shape[1] + 3), np.float32)
    assert library.call("affine", x[::-1], row, 0.3, padded[:, 1:-2]) == 0
    assert np.array_equal(padded, np.pad(expected[::-1], ((0, 0), (1, 2))))
    assert library.call("affine", x, row, 0.3, x) == 0 and np.array_equal(x, expected)


def test_scratch_threads_and_several_results(library):
    x = np.random.default_rng(0).integers(-99, 99, (1500, 1001), np.int32)
    out, total = np.zeros_like(x), np.zeros((), np.int32)
    status, _, size = library.query("spread", [x.shape], 2, threads=3)
    assert status == 0 and size > 0
    assert library.call("spread", x, out, total, scratch=size - 1, threads=3) == BAD_SCRATCH
    assert library.call("spread", x, out, total, scratch=size, threads=3) == 0 and max(library.parts) == 3
    assert np.array_equal(out, x[::-1] - x.sum(axis=0)) and total == x.sum()


def test_a_border_is_filled_in_place(library):
    buffer = np.arange(240, dtype=np.uint8).reshape(6, 40)
    expected = np.pad(buffer[1:-1, 1:-1], 1, mode="edge")
    assert library.call("refill", buffer, buffer) == 0 and np.array_equal(buffer, expected)


def test_refusals_leave_the_result_alone(library):
    x, row, whole, null = floats(4, 6), floats(6), np.zeros((8, 13), np.float32), library.ffi.NULL
    out, odd = whole[:4, :6], np.zeros(97, np.uint8)[1:].view(np.float32).reshape(4, 6)
    refusals = [
        (BAD_SHAPE, x, row[:5], out),
        (BAD_SHAPE, x, row, out[:3]),
        (BAD_SHAPE, floats(8, 13), floats(13), whole),
        (BAD_SHAPE, (null, [-4, 6], null), row, out),
        (BAD_SHAPE, (null, [2**62, 6], null), row, out),
        (BAD_STRIDES, np.asfortranarray(x), row, out),
        (BAD_STRIDES, x, row, np.broadcast_to(out[0], (4, 6))),
        (BAD_ARGUMENT, (null, [4, 6], null), row, out),
        (BAD_ARGUMENT, (null, null, null), row, out),
        (BAD_ARGUMENT, odd, row, out),
        (OVERLAP, whole[1:5, :6], row, out),
        (OVERLAP, x, out[2], out),
    ]
    assert [library.call("affine", a, b, 1.0, result) for _, a, b, result in refusals] == [r[0] for r in refusals]
    assert library.call("affine", x, row, 1.0, out, threads=0) == BAD_ARGUMENT
    assert library.call("spread", out.view(np.int32), out.view(np.int32), np.zeros((), np.int32)) == OVERLAP
    assert not whole.any()


def test_two_files_link_into_a_cxx_program_and_need_only_libc(tmp_path):
    for stem, body in (("up", "x + 1"), ("down", "x - 1")):
        (source := tmp_path / f"{stem}.tdsl").write_text(f"def main(x):\n    return {body}\n")
        run("gcc", *STRICT, "-c", export(source, "c", tmp_path, "s32[]"), "-o", tmp_path / f"{stem}.o")
    symbols = run("nm", "--extern-only", "--format=just-symbols", tmp_path / "up.o").decode().split()
    assert set(symbols) - {"memcmp", "memset", "memcpy", "__stack_chk_fail"} == {"up_main", "up_main_query"}
    (tmp_path / "use.cc").write_text("""#include "up.h"
#include "down.h"
#include "up.h"
int main() {
    int32_t a, b;
    return up_main(5, &a, nullptr, 0, nullptr) || down_main(5, &b, nullptr, 0, nullptr) || a != 6 || b != 4;
}""")
    run("g++", *STRICT, "-pedantic", "use.cc", "up.o", "down.o", "-o", "use", cwd=tmp_path)
    run(tmp_path / "use")
    refused = subprocess.run(["gcc", "-Ofast", "-fsyntax-only", tmp_path / "up.c"], capture_output=True, text=True)
    assert "without -ffast-math" in refused.stderr


@pytest.mark.parametrize(
    ("name", "targets"), [("operators", f"{WIDEST} {HOST}"), ("fused", "neon"), ("pipelines", "c --small")]
)
def test_the_workloads_export_without_warnings(name, targets, tmp_path):
    first, *more = targets.split()
    flags = [word if word.startswith("-") else f"--target={word}" for word in more]
    code, cross = export(EXAMPLES / f"workloads/{name}.tdsl", first, tmp_path, *flags), first == "neon"
    run("aarch64-linux-gnu-gcc" if cross else "gcc", *STRICT, "-fsyntax-only", code)
    run("clang", *["--target=aarch64-linux-gnu"] * cross, *STRICT, "-fsyntax-only", code)


@pytest.mark.parametrize(
    ("stem", "names"), [("a", ["f", "f_query"]), ("size", ["t"]), ('a"b', ["f"]), ("a", ["set_weights"])]
)
def test_names_that_c_cannot_take_are_refused(stem, names, tmp_path, capsys):
    (source := tmp_path / f"{stem}.tdsl").write_text("".join(f"def {f}(x: u8[N]):\n    return ~x\n" for f in names))
    assert main(["export", str(source), "-t", "c", "--weights", "beside", "-o", str(tmp_path / "out")]) == 1
    assert "hint: rename" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("stem", "name"), [("run", "part"), ("is", "shape"), ("a", "set_weights")])
def test_a_function_may_be_named_like_the_support_code(stem, name, tmp_path):
    source = saved(tmp_path, f"def {name}(x: u8[N]):\n    return ~x\n", stem)
    run("gcc", *STRICT, "-fsyntax-only", export(source, "c", tmp_path))
