"""Exporting, building and calling C as a user would."""

import json
import platform
import re
import subprocess
from base64 import b64decode
from pathlib import Path

import cffi
import numpy as np
import pyopencl as cl

from tdsl.command.main import main
from tdsl.dtypes import PLAIN_TYPES

EXAMPLES = Path(__file__).parents[1] / "examples"
STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]
HOST = "avx2" if platform.machine() == "x86_64" else "neon"
BAD_ARGUMENT, BAD_SHAPE, BAD_STRIDES, BAD_SCRATCH, OVERLAP, UNSUPPORTED_CPU, UNSUPPORTED_DEVICE = range(1, 8)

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


def saved(folder, text, stem="my-kernels"):
    (source := folder / f"{stem}.tdsl").write_text(text)
    return source


def export(source, target, folder, *more):
    assert main(["export", str(source), "--target", target, "-o", str(folder), *more]) == 0
    return folder / f"{source.stem}.c"


def declarations(code):
    return re.sub(r"#ifdef __cplusplus\n.*|#.*", "", code.with_suffix(".h").read_text())


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


class Library:
    """Calls exported functions on NumPy arrays, with the declarations of their header."""

    def __init__(self, code, compiler):
        # With FMA on offer, a compiler would fuse unless the file forbids it.
        run(*compiler, *STRICT, "-shared", "-fPIC", code, "-o", code.with_suffix(".so"), "-lm")
        self.ffi = cffi.FFI()
        self.ffi.cdef(declarations(code))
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


def launch_as_described(code, name, arrays):
    """A whole host for the OpenCL export's JSON file."""
    guide = json.loads(code.with_suffix(".json").read_text())
    function, context = guide["functions"][name], cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    program = cl.Program(context, code.with_suffix(".cl").read_text()).build(guide["build_options"])
    sizes = {n: extent for p, x in zip(function["parameters"], arrays) for n, extent in zip(p["shape"], x.shape)}
    for key, formula in function["definitions"].items():
        sizes[key] = eval(formula, sizes)
    assert all(eval(requirement["test"], sizes) for requirement in function["requirements"])

    host = {p["name"]: x for p, x in zip(function["parameters"], arrays)}
    host |= {p["name"]: np.frombuffer(b64decode(p["values"]), "u1") for p in function["parameters"] if "values" in p}
    for result in function["results"]:
        host[result["name"]] = np.zeros([eval(n, sizes) for n in result["shape"]], PLAIN_TYPES[result["type"]].numpy)
    host |= {each["name"]: np.zeros(max(eval(each["bytes"], sizes), 1), np.uint8) for each in function["scratch"]}
    buffers = {key: cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for key, x in host.items()}

    def enqueue(launches):
        for launch in launches:
            if "steps" in launch:
                for step in range(eval(launch["steps"], sizes)):
                    sizes[launch["step"]] = step
                    enqueue(launch["launches"])
            elif groups := eval(launch["groups"], sizes):
                arguments = [x for key in launch["buffers"] for x in (buffers[key], np.int64(0))]
                arguments += [np.int64(eval(number, sizes)) for number in launch["numbers"]]
                size = launch["group_size"]
                cl.Kernel(program, launch["kernel"])(queue, (groups * size,), (size,), *arguments)

    enqueue(function["launches"])
    for result in function["results"]:
        cl.enqueue_copy(queue, host[result["name"]], buffers[result["name"]])
    return [host[result["name"]] for result in function["results"]]
