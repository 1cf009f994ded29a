"""Runs one call of AArch64 code under qemu, and says which instructions it executed and what llvm-mca makes of them."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from workloads import Array

from tdsl.backends.runtime.target import backend

COMPILER, EMULATOR, ANALYZER, DECODER = "aarch64-linux-gnu-gcc", "qemu-aarch64", "llvm-mca-19", "llvm-mc-19"
TRIPS = 20  # that llvm-mca simulates of each loop

Block = tuple[str, ...]  # instructions that run one after another


class Trace(NamedTuple):
    blocks: dict[str, Block]  # by address
    path: list[str]

    @property
    def instructions(self) -> int:
        return sum(len(self.blocks[address]) for address in self.path)

    def loops(self) -> Counter[Block]:
        """Each way round a loop, with its number of trips. An outer loop has what its inner ones leave."""
        trips: Counter[Block] = Counter()
        entered: list[str] = []
        for address in self.path:
            if address in entered:
                start = entered.index(address)
                trips[tuple(line for each in entered[start:] for line in self.blocks[each])] += 1
                del entered[start:]
            entered.append(address)
        return trips

    def cycles(self, core: str) -> float:
        trips = self.loops()
        regions = "".join("\n".join(["# LLVM-MCA-BEGIN", *loop, "# LLVM-MCA-END\n"]) for loop in trips)
        # Where a branch leads makes no difference here, and llvm-mca would charge 100 cycles for any call.
        regions = re.sub(r"(?m)^((?:b|bl|b\.\w+|[ct]bn?z|adrp?) .*)#0x\w+$", r"\1.", regions)
        regions = re.sub(r"(?m)^bl(r?) ", r"b\1 ", regions).replace("\nret\n", "\nbr x30\n")
        options = [
            f"-mcpu={core}",
            "-mtriple=aarch64",
            f"-iterations={TRIPS}",
            "-json",
            "-all-views=0",
            "-summary-view",
        ]
        found = json.loads(subprocess.check_output([ANALYZER, *options], input=regions, text=True))["CodeRegions"]
        return float(sum(each["SummaryView"]["TotalCycles"] * n for each, n in zip(found, trips.values())) / TRIPS)


def _offsets(arrays: Sequence[Array]) -> list[int]:
    """Where each starts in the program's memory, and then where the free part does."""
    return list(accumulate((-(-array.nbytes // 64) * 64 for array in arrays), initial=0))


def _place(array: Array, arrays: Sequence[Array]) -> str:
    return f"memory + {next(at for each, at in zip(arrays, _offsets(arrays)) if np.may_share_memory(each, array))}"


@functools.cache
def _decoded(line: str) -> str:
    """qemu shows newer instructions as bytes."""
    if not line.startswith(".byte") or not shutil.which(DECODER):
        return line
    command = [DECODER, "--disassemble", "-triple=aarch64", "-mattr=+all"]
    return " ".join(subprocess.check_output(command, input=line[5:], text=True).splitlines()[-1].split())


def _run(source: str, library: tuple[str, bytes], arrays: Sequence[Array]) -> Trace:
    """`source` defines `call` for neon_driver.c. The arrays are left as it leaves them."""
    offsets = _offsets(arrays)
    memory = b"".join(array.tobytes().ljust(stop - at, b"\0") for array, at, stop in zip(arrays, offsets, offsets[1:]))
    with tempfile.TemporaryDirectory() as scratch:
        folder, driver = Path(scratch), Path(__file__).with_name("neon_driver.c")
        (folder / library[0]).write_bytes(library[1])
        (folder / "call.c").write_text(f"#include <stdint.h>\n#include <stdlib.h>\n{source}")
        subprocess.check_call([COMPILER, "-O2", "-no-pie", driver, "call.c", folder / library[0], "-lm"], cwd=folder)
        command = [EMULATOR, "-cpu", "neoverse-n1", "-d", "in_asm,exec,nochain", "-D", "log", "a.out"]
        environment = {"QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu", **os.environ}
        memory = subprocess.check_output(command, input=memory, cwd=folder, env=environment)
        log = (folder / "log").read_text()
    for array, at in zip(arrays, offsets):
        array[...] = np.ndarray(array.shape, array.dtype, memory, at)
    blocks = {
        address: tuple(_decoded(" ".join(line.split()[2:])) for line in text.splitlines())
        for text, address in re.findall(r"(?m)^IN:.*\n(0x0*(\w+):.*\n(?:0x.*\n)*)", log)
    }
    counted = log.split("] mark\n")[1]
    return Trace(blocks, re.findall(r"(?m)^Trace .*?\[\w+/0*(\w+)/", counted)[:-1])


def of_tdsl(kernel: Any, inputs: Sequence[Array], result: Array) -> Trace:
    """The library that tdsl itself builds, with its check of the shapes, on one thread."""
    in_place = any(result is each for each in inputs)
    arrays = [*inputs] if in_place else [*inputs, result]
    frame = [str(int(in_place))]
    for array in (*inputs, result):
        strides = [stride // array.itemsize for stride in array.strides]
        frame += [f"(intptr_t)({_place(array, arrays)})", *map(str, (*array.shape, *strides))]
    source = f"""
        typedef void task(const int64_t *, char *, char *, const int64_t *, const int64_t *);
        int tdsl_measure(int64_t *, int64_t *);
        void tdsl_run(const int64_t *, char *, void *, void *);
        static void serial(char *local, task *run, int64_t *frame, char *shared, int rank, int64_t *extents) {{
            run(frame, shared, local, (int64_t[8]){{0}}, extents);
        }}
        void call(char *memory) {{
            int64_t frame[] = {{{", ".join(frame)}, 0}}, scratch[2];
            char *shared = memory + {_offsets(arrays)[-1]};
            if (tdsl_measure(frame, scratch)) abort();
            tdsl_run(frame, shared, serial, shared + scratch[0]);
        }}"""
    return _run(source, ("kernel.so", backend("neon").build(kernel._lowered(*inputs, out=result))), arrays)


def of_halide(code: bytes, views: Sequence[Array], arrays: Sequence[Array]) -> Trace:
    """`code` is an object file with a function named `pipeline`, of these views of the arrays."""
    buffers = []
    for view in views:
        axes = [f"{{0, {extent}, {stride // view.itemsize}}}" for extent, stride in zip(view.shape, view.strides)]
        element = f"{{{'iuf'.index(view.dtype.kind)}, {8 * view.itemsize}, 1}}"
        shape = f"{view.ndim}, (int32_t[][4]){{{', '.join(reversed(axes))}}}"
        buffers.append(f"&(buffer){{{{0}}, {_place(view, arrays)}, 0, {element}, {shape}}}")
    source = f"""
        typedef struct {{ uint8_t kind, bits; uint16_t lanes; }} type;
        typedef struct {{ void *device[2]; char *host; uint64_t flags; type type; int rank; void *axes, *end; }} buffer;
        int pipeline({", ".join(["buffer *"] * len(buffers))});
        void *halide_malloc(void *context, size_t size) {{ return malloc(size); }}
        void halide_free(void *context, void *block) {{ free(block); }}
        void call(char *memory) {{ if (pipeline({", ".join(buffers)})) abort(); }}"""
    return _run(source, ("pipeline.o", code), arrays)
