"""A test for each instruction row at each of its types, derived from the row's pattern, and for every operation."""

from contextlib import suppress
from itertools import islice, product

import numpy as np
import pytest
from elementwise import assert_same_bits
from instances import AT, SAMPLES, IllTyped, inputs_of, instances, node_of, operand, samples, value

from tdsl.api.targets import backend_for
from tdsl.backends import cache
from tdsl.backends.emit.generate import isa_of
from tdsl.backends.emit.scalar import SCALAR
from tdsl.backends.emit.select import Selector
from tdsl.backends.interface import Operand
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime.target import status
from tdsl.lowering.ir.expr import const, read, walk
from tdsl.lowering.ir.loops import For, LoopProgram, Store, Task, Write
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL, BY_NAME, ELEMENT_TYPES, F16
from tdsl.lowering.pipeline import Lowered, lower

ATTEMPTS, EACH_ROW, EACH_LOOP = 2000, 4, 16
SHAPE = (const(SAMPLES),)
ON_DATA = [op for op in OPS if op not in ("when", "popcount")]  # those two work on positions
# Scalar code ends the rows of every target. Each optional feature has a turn of its own.
TABLES = [
    "c scalar",
    "neon scalar",
    *(f"{name} {part}" for name, cpu in CPUS.items() if cpu.isa for part in ("base", *(f.name for f in cpu.optional))),
]


class Target:
    def __init__(self, name, part):
        self.backend = backend_for(name)
        self.isa = isa_of(self.backend.machine)
        self.table, self.lanes = self.isa.scalar_table if self.isa else SCALAR, 1
        if part != "scalar":
            self.table, self.lanes = self.isa.table, self.isa.vector_bytes
        self.feature = next((feature for feature in CPUS[name].optional if feature.name == part), None)
        # The plain scalar rows have their own turn.
        self.rows = [row for row in self.table.rows if self.table is SCALAR or row not in SCALAR.rows]
        self.rows = self.feature.rows if self.feature else self.rows

    def selects(self, instruction, node):
        selector = Selector(self.isa)
        selector.plan(node)
        return instruction in selector.used

    def check(self, nodes):
        """Runs them all as one kernel, with no pass in between to change them."""
        stores = [Store((Write(f"result{k}", AT, node, tuple(range(self.lanes))),)) for k, node in enumerate(nodes)]
        bodies = [tuple(stores[k : k + EACH_LOOP]) for k in range(0, len(nodes), EACH_LOOP)]
        nests = tuple(Task("rows", (), const(0), (), (For(AT, const(0), *SHAPE, body, self.lanes),)) for body in bodies)
        kernel = LoopProgram("rows", "vector", *buffers(nodes), (), (), nests)
        check(nodes, self.backend, Lowered(self.backend.machine, [("rows", kernel)], {}))


def buffers(nodes):
    parameters = tuple(Buffer(name, dtype, SHAPE) for name, dtype in inputs_of(*nodes).items())
    return parameters, tuple(Buffer(f"result{k}", node.dtype, SHAPE) for k, node in enumerate(nodes))


def check(nodes, backend, lowered):
    built = backend.build(lowered)
    operands = [[Operand(buffer.dtype.numpy, (SAMPLES,), (1,)) for buffer in each] for each in buffers(nodes)]
    launch = backend.load(cache.put(cache.key(built), built), 1).prepare(*operands, False)
    failures = []
    for node, got in zip(nodes, launch([samples(name, SAMPLES) for name in inputs_of(*nodes)], [None] * len(nodes))):
        try:
            assert_same_bits(np.asarray(got), value(node), node)
        except AssertionError as failure:
            failures.append(str(failure).splitlines()[0])
    assert not failures, "\n".join(failures)


@pytest.fixture(params=TABLES)
def cpu(request, monkeypatch):
    name, part = request.param.split()
    others = [feature.name for feature in CPUS[name].optional if feature.name != part]
    monkeypatch.setenv("TDSL_WITHOUT", ",".join(others))
    monkeypatch.setenv("TDSL_QEMU_CPU", "cortex-a53" if part in ("base", "scalar") else "max")
    if name != "neon" and not (
        status(name).available and part in ("base", "scalar", *backend_for(name).machine.features)
    ):
        pytest.skip(f"this CPU cannot run {request.param}")
    return Target(name, part)


def test_every_row_is_selected_and_does_what_its_pattern_says(cpu):
    ops = dict.fromkeys(row.pattern.replace(".", "(").partition("(")[0] for row in cpu.rows)
    listed = [each for op in ops for by_type in cpu.table.instructions(op).values() for each in by_type]
    nodes, unused = [], []
    for instruction in (each for each in listed if each.row in cpu.rows):
        pattern = instruction.pattern
        if "cast" in pattern.head and pattern.args[0].dtype == pattern.dtype:
            continue  # a conversion to the same type is never built
        tried = instances(pattern, [BY_NAME[pattern.dtype]], [cpu.lanes], ATTEMPTS)
        wanted = EACH_ROW if instruction.row.guard or pattern.head == "popcount" else 1
        # A row with no guard is run on whole operands, which take every value.
        tried = (node for node in tried if wanted > 1 or is_on_whole_operands(pattern, node))
        found = list(islice((node for node in tried if cpu.selects(instruction, node)), wanted))
        nodes += found
        unused += [] if found else [f"{instruction.row.pattern} at {instruction.dtype}"]
    cpu.check(nodes)
    assert not unused


def is_on_whole_operands(pattern, node):
    if pattern.args:
        return all(map(is_on_whole_operands, pattern.args, node.args))
    return node.op in ("load", "mask") or (node.is_const and pattern.head not in ("a", "b", "e", "f", "t"))


def operations(ops, source, lanes):
    """Each on whole operands of one type, to every type that it can give."""
    for op, dtype in product(ops, ELEMENT_TYPES):
        args = [operand(source, k, lanes) for k in range(OPS[op].arity)]
        if OPS[op].form == "choice":
            args = [operand(BOOL, 2, lanes), *args[:2]]
        if op == "rounding_shr":
            args[1] = const(3, source, lanes)
        with suppress(IllTyped):
            yield node_of(op, dtype, *args)


def test_every_operation_works_on_every_type(cpu):
    types = [F16] if cpu.feature else ELEMENT_TYPES
    cpu.check([node for source in types for node in operations(ON_DATA, source, cpu.lanes)])


@pytest.mark.parametrize("source", ELEMENT_TYPES, ids=str)
def test_every_operation_of_the_language_works_on_opencl(source):
    nodes, opencl = list(operations(ON_DATA[: ON_DATA.index("sat_sub") + 1], source, 1)), backend_for("opencl")
    reads = substitution({n: read(n.attr[0], n.dtype, [AT]) for n in walk(*nodes) if n.op == "load"})
    stages = tuple(Stage(f"result{k}", (AT,), SHAPE, reads(node)) for k, node in enumerate(nodes))
    # Short vectors build in a third of the time.
    check(nodes, opencl, lower(Program("operations", *buffers(nodes), stages, (), Schedule(vector=2)), opencl.machine))
