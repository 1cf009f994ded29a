"""Stores made by hand: built many to a C file, run between pages that fault, and checked against NumPy."""

import mmap
import subprocess
from typing import NamedTuple

import numpy as np

from tdsl.api.targets import backend_for
from tdsl.backends.emit.code import Writer
from tdsl.backends.emit.generate import isa_of, preamble
from tdsl.backends.emit.names import Names
from tdsl.backends.emit.scalar import ctype
from tdsl.backends.emit.select import Selector
from tdsl.backends.emit.statements import Statements
from tdsl.backends.machines import CPUS
from tdsl.lowering.ir.expr import const, var
from tdsl.lowering.ir.loops import Store
from tdsl.lowering.ir.types import ELEMENT_TYPES

NUMBER = var("n")  # known only at run time
FILLER = 0xA5
ROOM = 16 * mmap.PAGESIZE

# Runs each store twice: with its memories right after a guard page, and right before one.
MAIN = f"""
#include <stdio.h>
#include <sys/mman.h>
static char *rooms[8];
static void run(void (*store)(char **, int64_t), int64_t n, int count, const int *sizes) {{
    for (int at_end = 0; at_end < 2; at_end++) {{
        char *at[8];
        for (int k = 0; k < count; k++) {{
            at[k] = rooms[k] + at_end * ({ROOM} - sizes[k]);
            if (fread(at[k], 1, sizes[k], stdin) != (size_t)sizes[k]) __builtin_trap();
        }}
        store(at, n);
        fwrite(at[0], 1, sizes[0], stdout);
        fflush(stdout);
    }}
}}
int main(void) {{
    for (int k = 0; k < 8; k++) {{
        rooms[k] = (char *)mmap(0, 3 * {ROOM}, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + {ROOM};
        mprotect(rooms[k], {ROOM}, PROT_READ | PROT_WRITE);
    }}
"""


class Case(NamedTuple):
    """A store to `out`, and what that should then hold. Elements that are masked must stay as they were."""

    writes: tuple
    inputs: dict
    expected: np.ndarray
    number: int = 0


def function(name, case, selector):
    names = Names()
    arrays = {"out": case.expected, **case.inputs}
    sizes = {memory: const(array.size) for memory, array in arrays.items()}
    statements = Statements(Writer(names), selector, sizes, {}, set(), set(), set())
    for k, (memory, array) in enumerate(arrays.items()):
        kind = ctype(next(dtype for dtype in ELEMENT_TYPES if dtype.numpy == array.dtype))
        statements.writer.line(f"{kind} *{names.of(memory)} = ({kind} *)frame[{k}];")
    head = f"static __attribute__((noinline)) void {name}(char **frame, int64_t {names.of(NUMBER.attr)}) {{"
    statements.block((Store(tuple(case.writes)),))
    return "\n".join([head, *statements.writer.lines, "}"])


def check(cases, target, folder):
    """Gives the C."""
    backend = backend_for(target)
    machine, selector = backend.machine, Selector(isa_of(backend.machine))
    functions = "\n".join(function(f"store{k}", case, selector) for k, case in enumerate(cases))
    calls, fed = [], b""
    for k, case in enumerate(cases):
        memories = [bytes([FILLER]) * case.expected.nbytes, *(array.tobytes() for array in case.inputs.values())]
        sizes = ", ".join(str(len(memory)) for memory in memories)
        calls.append(f"run(store{k}, {case.number}, {len(memories)}, (int[]){{{sizes}}});")
        fed += 2 * b"".join(memories)
    (folder / "stores.c").write_text("\n".join([preamble(machine, functions), functions, MAIN, *calls, "}"]))
    flags = ["-O1", "-static", "-ffp-contract=off", *CPUS[machine.name].flags(machine, "clang")]
    subprocess.run([*backend.compiler.command, *flags, "stores.c", "-o", "stores", "-lm"], cwd=folder, check=True)
    emulator = ["qemu-aarch64"] if hasattr(backend, "emulator") else []
    output = subprocess.run([*emulator, folder / "stores"], input=fed, stdout=subprocess.PIPE).stdout
    start = 0
    for k, case in enumerate(cases):
        bits = f"u{case.expected.itemsize}"
        untouched = np.frombuffer(bytes([FILLER]) * case.expected.nbytes, bits)
        expected = np.where(np.ma.getmaskarray(case.expected), untouched, np.ma.getdata(case.expected).view(bits))
        for _ in range(2):
            assert start < len(output), f"store{k} faults: {case.writes}"
            got, start = np.frombuffer(output, bits, expected.size, start), start + expected.nbytes
            assert got.tolist() == expected.tolist(), f"store{k}: {case.writes}"
    return functions
