"""A test for each instruction row at each of its types, derived from the row's pattern, and for every operation."""

from contextlib import suppress
from itertools import islice, product

import numpy as np
import pytest
from elementwise import assert_same_bits
from instances import AT, SAMPLES, IllTyped, inputs_of, instances, node_of, operand, samples, value

from tdsl.backends import cache
from tdsl.backends.cpu.generate import isa_of
from tdsl.backends.cpu.scalar import SCALAR
from tdsl.backends.cpu.select import Selector
from tdsl.backends.interface import Operand
from tdsl.backends.native.target import backend
from tdsl.lowering.ir.expr import const
from tdsl.lowering.ir.loops import For, Kernel, Nest, Store, Write
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.types import BOOL, BY_NAME, ELEMENT_TYPES
from tdsl.lowering.pipeline import Lowered

ATTEMPTS, EACH_ROW, EACH_LOOP = 2000, 3, 16
# Scalar code ends the rows of every target. `cpu` is AVX2 on the machines that have it.
TARGETS = {"scalar": "c", "scalar on neon": "neon", "cpu": "cpu", "neon": "neon", "neon with fp16": "neon"}


class Target:
    def __init__(self, name):
        self.backend = backend(TARGETS[name])
        self.isa = None if name.startswith("scalar") else isa_of(self.backend.machine.name)
        self.table, self.lanes = (self.isa.table, self.isa.vector_bytes) if self.isa else (SCALAR, 1)
        self.feature = "fp16" if name.endswith("fp16") else ""

    def selects(self, instruction, node):
        selector = Selector(self.isa, frozenset([self.feature]))
        selector.plan(node)
        return instruction in selector.used

    def check(self, nodes):
        """Runs them all as one kernel, with no pass in between to change them."""
        shape, offsets = (const(SAMPLES),), tuple(range(self.lanes))
        parameters = tuple(Buffer(name, dtype, shape) for name, dtype in inputs_of(*nodes).items())
        results = tuple(Buffer(f"result{k}", node.dtype, shape) for k, node in enumerate(nodes))
        stores = tuple(Store((Write(result.name, AT, node, offsets),)) for result, node in zip(results, nodes))
        loops = [For(AT, const(0), *shape, stores[k:][:EACH_LOOP], self.lanes) for k in range(0, len(nodes), EACH_LOOP)]
        nests = tuple(Nest("rows", (), const(0), (), (loop,)) for loop in loops)
        kernel = Kernel("rows", "vector", parameters, results, (), (), nests)
        library = self.backend.build(Lowered(self.backend.machine, [("rows", kernel)], {}))
        operands = [[Operand(b.dtype.numpy, (SAMPLES,), (1,)) for b in buffers] for buffers in (parameters, results)]
        launch = self.backend.load(cache.put(cache.key(library), library), 1).prepare(*operands, False)
        failures = []
        for node, got in zip(nodes, launch([samples(b.name, SAMPLES) for b in parameters], [None] * len(nodes))):
            try:
                assert_same_bits(np.asarray(got), value(node), node)
            except AssertionError as failure:
                failures.append(str(failure).splitlines()[0])
        assert not failures, "\n".join(failures)


@pytest.fixture(params=TARGETS)
def cpu(request, monkeypatch):
    if request.param.endswith("fp16"):
        monkeypatch.setenv("TDSL_QEMU_CPU", "neoverse-n1")
    return Target(request.param)


def test_every_row_is_selected_and_does_what_its_pattern_says(cpu):
    ops = dict.fromkeys(row.pattern.replace(".", "(").partition("(")[0] for row in cpu.table.rows)
    listed = [each for op in ops for by_type in cpu.table.instructions(op).values() for each in by_type]
    nodes, unused = [], []
    for instruction in (each for each in listed if each.row.feature == cpu.feature):
        tried = instances(instruction.pattern, [BY_NAME[instruction.pattern.dtype]], [cpu.lanes], ATTEMPTS)
        wanted = EACH_ROW if instruction.row.guard or instruction.pattern.head == "popcount" else 1
        # A row with no guard is run on whole operands, which take every value.
        tried = (node for node in tried if wanted > 1 or is_on_whole_operands(instruction.pattern, node))
        found = list(islice((node for node in tried if cpu.selects(instruction, node)), wanted))
        nodes += found
        unused += [] if found else [f"{instruction.row.pattern} at {instruction.dtype}"]
    cpu.check(nodes)
    assert not unused


def is_on_whole_operands(pattern, node):
    if pattern.args:
        return all(map(is_on_whole_operands, pattern.args, node.args))
    return node.op in ("load", "mask") or (node.is_const and pattern.head not in ("a", "b", "e", "t"))


def test_every_operation_works_on_every_type(cpu):
    nodes = []
    for (op, entry), source in product(OPS.items(), ELEMENT_TYPES):
        args = [operand(source, k, cpu.lanes) for k in range(entry.arity)]
        if entry.form == "choice":
            args = [operand(BOOL, 2, cpu.lanes), *args[:2]]
        if op == "rounding_shr":
            args[1] = const(3, source, cpu.lanes)
        # Only positions are counted, and `when` chooses on them alone.
        is_wanted = op not in ("when", "popcount") and (not cpu.feature or source.name == "f16")
        for dtype in ELEMENT_TYPES if is_wanted else ():
            with suppress(IllTyped):
                nodes.append(node_of(op, dtype, *args))
    cpu.check(nodes)
