"""Exported C, built as a user would build it and called through its header."""

import json
import platform
import re
import subprocess
from pathlib import Path

import cffi
import numpy as np
import pyopencl as cl
import pytest

from tdsl.command.main import main
from tdsl.dtypes import PLAIN_TYPES

EXAMPLES = Path(__file__).parents[2] / "examples"
STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]
HOST = "avx2" if platform.machine() == "x86_64" else "neon"
BAD_ARGUMENT, BAD_SHAPE, BAD_STRIDES, BAD_SCRATCH, OVERLAP = range(1, 6)

SOURCE = """\
def affine(int_: f32[H, W], new: f32[W], größe: f32):
    assert W != 13, "*/ #error unlucky ??/"
    return int_ * new + größe

def spread(scratch: s32[H, W]):
    total = reduce_sum(scratch, axis=0)
    return scratch[::-1] - total, reduce_sum(total)

def refill(buffer: u8[H, W]):
    return fill_border(buffer, 1, mode="replicate")

def helper(x):
    return x
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def export(source, target, folder, *more):
    assert main(["export", str(source), "--target", target, "-o", str(folder), *more]) == 0
    return folder / f"{source.stem}.c"


class Library:
    """Calls exported functions on NumPy arrays, with the declarations of their header."""

    def __init__(self, code, compiler):
        # With FMA on offer, a compiler would fuse unless the file forbids it.
        run(*compiler, *STRICT, "-shared", "-fPIC", code, "-o", code.with_suffix(".so"), "-lm")
        declarations = re.sub(r"#ifdef __cplusplus\n.*|#.*", "", code.with_suffix(".h").read_text())
        self.ffi = cffi.FFI()
        self.ffi.cdef(declarations)
        self.lib = self.ffi.dlopen(str(code.with_suffix(".so")))
        self.parts = []

    def query(self, name, shapes, rank, threads=1):
        shape, size = self.ffi.new("int64_t[]", rank), self.ffi.new("size_t *")
        return getattr(self.lib, f"my_kernels_{name}_query")(*shapes, shape, threads, size), tuple(shape), size[0]

    def call(self, name, *values, scratch=1 << 20, threads=None):
        ffi, arguments = self.ffi, []
        for x in values:
            if isinstance(x, np.ndarray):
                arguments.append(ffi.cast("void *", x.ctypes.data))
                strides = ffi.NULL if x.flags.c_contiguous else [s // x.itemsize for s in x.strides]
                arguments += [x.shape, strides] if x.ndim else []
            else:
                arguments += x if isinstance(x, tuple) else [x]

        @ffi.callback("void(void *, void (*)(void *, int), void *, int)")
        def backwards(context, work, job, parts):
            self.parts.append(parts)
            for part in reversed(range(parts)):
                work(job, part)

        pool = ffi.NULL if threads is None else ffi.new("tdsl_threads *", (threads, backwards, ffi.NULL))
        memory = np.full(scratch + 65, 0xA5, np.uint8)
        status = getattr(self.lib, f"my_kernels_{name}")(*arguments, ffi.from_buffer(memory[1:]), scratch, pool)
        assert memory[0] == 0xA5 and (memory[1 + scratch :] == 0xA5).all()
        return status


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
    (source := folder / "my-kernels.tdsl").write_text(SOURCE)
    return Library(export(source, target, folder), compiler.split())


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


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


def check_example(*command):
    img = np.random.default_rng(0).integers(0, 256, (401, 643), np.uint8)
    head = b"P5\n643 401\n255\n"
    p = np.pad(img, 1, mode="edge").astype(np.float32)
    rows = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    blurred = (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 16
    expected = np.clip(np.rint(img + (img - blurred) * np.float32(1.3)), 0, 255).astype(np.uint8)
    assert run(*command, input=head + img.tobytes()) == head + expected.tobytes()


def test_the_example_is_clean_under_sanitizers(tmp_path):
    code, program = export(EXAMPLES / "export/sharpen.tdsl", "c", tmp_path), tmp_path / "sharpen"
    sources = [f"-I{tmp_path}", EXAMPLES / "export/main.c", code]
    run("gcc", "-fsanitize=address,undefined", "-pthread", *sources, "-o", program, "-lm")
    check_example(program)


def test_the_example_cross_builds_and_runs_under_qemu(tmp_path):
    code, program = export(EXAMPLES / "export/sharpen.tdsl", "neon", tmp_path), tmp_path / "sharpen"
    sources = [f"-I{tmp_path}", EXAMPLES / "export/main.c", code]
    run("aarch64-linux-gnu-gcc", *STRICT, "-static", "-pthread", *sources, "-o", program, "-lm")
    check_example("qemu-aarch64", "-cpu", "cortex-a53", program)
    for compiler in (["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu"]):
        assembly = run(*compiler, *STRICT, "-S", code, "-o", "-")
        assert b"fmul" in assembly and not re.search(rb"\b(fmla|fmls|fmadd|fmsub)\b", assembly)


@pytest.mark.parametrize(("name", "target"), [("operators", HOST), ("fused", "neon"), ("pipelines", "c")])
def test_the_workloads_export_without_warnings(name, target, tmp_path):
    code = export(EXAMPLES / f"workloads/{name}.tdsl", target, tmp_path)
    cross = target == "neon"
    run("aarch64-linux-gnu-gcc" if cross else "gcc", *STRICT, "-fsyntax-only", code)
    run("clang", *["--target=aarch64-linux-gnu"] * cross, *STRICT, "-fsyntax-only", code)


@pytest.mark.parametrize(("stem", "names"), [("a", ["f", "f_query"]), ("size", ["t"]), ('a"b', ["f"])])
def test_names_that_c_cannot_take_are_refused(stem, names, tmp_path, capsys):
    (source := tmp_path / f"{stem}.tdsl").write_text("".join(f"def {f}(x: u8[N]):\n    return ~x\n" for f in names))
    assert main(["export", str(source), "-t", "c", "-o", str(tmp_path / "out")]) == 1
    assert "hint: rename" in capsys.readouterr().err and not (tmp_path / "out").exists()


def launch_as_described(code, name, arrays):
    guide = json.loads(code.with_suffix(".json").read_text())
    function, queue = guide["functions"][name], cl.CommandQueue(cl.create_some_context(interactive=False))
    program = cl.Program(queue.context, code.with_suffix(".cl").read_text()).build(guide["build_options"])
    sizes = {n: extent for p, x in zip(function["parameters"], arrays) for n, extent in zip(p["shape"], x.shape)}
    for key, formula in function["definitions"].items():
        sizes[key] = eval(formula, sizes)
    assert all(eval(requirement["test"], sizes) for requirement in function["requirements"])

    host = {p["name"]: x for p, x in zip(function["parameters"], arrays)}
    for result in function["results"]:
        host[result["name"]] = np.zeros([eval(n, sizes) for n in result["shape"]], PLAIN_TYPES[result["type"]].numpy)
    host |= {each["name"]: np.zeros(max(eval(each["bytes"], sizes), 1), np.uint8) for each in function["scratch"]}
    buffers = {key: cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for key, x in host.items()}
    for launch in function["launches"]:
        if groups := eval(launch["groups"], sizes):
            arguments = [x for key in launch["buffers"] for x in (buffers[key], np.int64(0))]
            arguments += [np.int64(eval(number, sizes)) for number in launch["numbers"]]
            size = launch["group_size"]
            cl.Kernel(program, launch["kernel"])(queue, (groups * size,), (size,), *arguments)
    for result in function["results"]:
        cl.enqueue_copy(queue, host[result["name"]], buffers[result["name"]])
    return [host[result["name"]] for result in function["results"]]


def test_opencl_runs_by_its_description_alone(tmp_path):
    (source := tmp_path / "k.tdsl").write_text(SOURCE)
    x = np.random.default_rng(0).integers(-99, 99, (37, 101), np.int32)
    out, total = launch_as_described(export(source, "opencl", tmp_path), "spread", [x])
    assert np.array_equal(out, x[::-1] - x.sum(axis=0)) and total == x.sum()
