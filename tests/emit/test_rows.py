"""A test for each instruction row at each of its types, derived from the row's pattern, and for every operation."""

from contextlib import suppress
from itertools import cycle, islice, product

import numpy as np
import pytest
from elementwise import assert_same_bits
from instances import AT, SAMPLES, IllTyped, inputs_of, instances, node_of, operand, samples, value

from tdsl.api.targets import backend_for
from tdsl.backends import cache
from tdsl.backends.emit.generate import isa_of
from tdsl.backends.emit.loads import Loads
from tdsl.backends.emit.masks import mask
from tdsl.backends.emit.scalar import SCALAR
from tdsl.backends.emit.select import Selector
from tdsl.backends.host import host
from tdsl.backends.interface import Operand
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime.target import Native
from tdsl.backends.runtime.toolchain import Compiler
from tdsl.lowering.ir.build import apply, cast, lt, select
from tdsl.lowering.ir.expr import Expr, const, load, read, shuffle, walk
from tdsl.lowering.ir.loops import For, LoopProgram, Store, Task, Write
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL, BY_NAME, ELEMENT_TYPES, F16, F32, F64, S8, S16, S32, U8
from tdsl.lowering.pipeline import Lowered, lower

ATTEMPTS, EACH_ROW, EACH_LOOP = 2000, 4, 16
SHAPE = (const(SAMPLES),)
ON_DATA = [op for op in OPS if op not in ("when", "popcount")]  # those two work on positions
# Scalar code ends the rows of every target. Each optional feature has a turn of its own.
TABLES = [
    "c scalar",
    "neon scalar",
    "avx2 scalar",
    *(f"{name} {part}" for name, cpu in CPUS.items() if cpu.isa for part in ("base", *(f.name for f in cpu.optional))),
]


class Target:
    def __init__(self, name, part):
        cpu = CPUS[name]
        self.feature = next((feature for feature in cpu.optional if feature.name == part), None)
        is_emulated = name == "neon" and host.architecture != "aarch64"
        self.runs = name == "c" or is_emulated or (host.has(cpu.base) and host.has(self.feature or cpu.base))
        self.backend = backend_for(name) if self.runs else Native(cpu, Compiler.for_host(), lambda feature: True)
        self.isa = isa_of(self.backend.machine)
        self.table, self.lanes = self.isa.scalar_table if self.isa else SCALAR, 1
        if part != "scalar":
            self.table, self.lanes = self.isa.table, self.isa.vector_bytes
        # The plain scalar rows have their own turn.
        self.rows = [row for row in self.table.rows if self.table is SCALAR or row not in SCALAR.rows]
        self.rows = self.feature.rows if self.feature else self.rows

    def selects(self, instruction, node):
        selector = Selector(self.isa)
        selector.plan(node)
        return instruction in selector.used

    def check(self, nodes):
        check(nodes, self.backend, self.lowered(nodes))

    def lowered(self, nodes):
        """Them all as one kernel, with no pass in between to change them."""
        stores = [Store((Write(f"result{k}", AT, node, tuple(range(self.lanes))),)) for k, node in enumerate(nodes)]
        bodies = [tuple(stores[k : k + EACH_LOOP]) for k in range(0, len(nodes), EACH_LOOP)]
        nests = tuple(Task("rows", (), const(0), (), (For(AT, const(0), *SHAPE, body, self.lanes),)) for body in bodies)
        kernel = LoopProgram("rows", "vector", *buffers(nodes), (), (), nests)
        lowered = Lowered(self.backend.machine, [("rows", kernel)], {})
        if not self.runs:
            self.backend.build(lowered)
            pytest.skip("it builds, but this CPU cannot run it")
        return lowered


def buffers(nodes):
    loads = {node.attr[0]: node for node in walk(*nodes) if node.op == "load"}
    for node in (node for node in walk(*nodes) if node.op == "load"):
        loads[node.attr[0]] = max(loads[node.attr[0]], node, key=lambda each: each.lanes)
    parameters = tuple(Buffer(k, x.dtype, (const(SAMPLES * x.lanes // nodes[0].lanes),)) for k, x in loads.items())
    return parameters, tuple(Buffer(f"result{k}", node.dtype, SHAPE) for k, node in enumerate(nodes))


def run(nodes, backend, lowered, inputs):
    built = backend.build(lowered)
    operands = [
        [Operand(buffer.dtype.numpy, (buffer.shape[0].attr,), (1,)) for buffer in each] for each in buffers(nodes)
    ]
    launch = backend.load(cache.put(cache.key(built), built), 1).prepare(*operands, False)
    return launch(inputs, [None] * len(nodes))


def check(nodes, backend, lowered):
    failures = []
    for node, got in zip(nodes, run(nodes, backend, lowered, [samples(name, SAMPLES) for name in inputs_of(*nodes)])):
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
    if name != "neon" and CPUS[name].architecture not in ("", host.architecture):
        pytest.skip(f"this machine has no compiler for {name}")
    return Target(name, part)


def test_every_row_is_selected_and_does_what_its_pattern_says(cpu):
    ops = dict.fromkeys(row.pattern.replace(".", "(").partition("(")[0] for row in cpu.rows)
    listed = [each for op in ops for by_type in cpu.table.instructions(op).values() for each in by_type]
    nodes, unused = [], []
    for instruction in (each for each in listed if each.row in cpu.rows and not has_its_own_test(each.row)):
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
    if nodes:
        cpu.check(nodes)
    assert not unused


def has_its_own_test(row):
    return row.pattern.startswith("dot") or ".P" in row.pattern or is_by_lane(row)


def assert_all_used(cpu, nodes, rows):
    selector = Selector(cpu.isa)
    selector.start_over(Loads(selector, {}, nodes).plan)
    for node in nodes:
        selector.registers(node)
    used = {(each.row, each.dtype.name) for each in selector.used}
    assert not [(row.pattern, name) for row in rows for name in row.types.split() if (row, name) not in used]


@pytest.mark.parametrize("cpu", ["avx512 base"], indirect=True)
def test_predicates_are_combined_and_carried_between_widths(cpu):
    def on(dtype):
        return [operand(dtype, k, cpu.lanes) for k in range(3)]

    nodes = []
    for dtype, other in zip(ELEMENT_TYPES[1:], cycle([F64, U8, F32, S16, U8])):
        (a, b, e), (x, y, _), flags = on(dtype), on(other), operand(BOOL, 2, cpu.lanes)
        comparisons = [node_of(op, BOOL, a, b) for op in ("eq", "ne", "lt", "le")]
        tests = [*comparisons, *(node_of("and", BOOL, flags, test) for test in comparisons)]
        tests += [node_of(op, BOOL, ~lt(x, y), flags | lt(e, a)) for op in ("and", "or", "xor")]
        tests += [node_of(op, BOOL, a & b, const(0, dtype, cpu.lanes)) for op in ("eq", "ne") if dtype.is_integer]
        tests.append(node_of("select", BOOL, flags, lt(x, y), lt(a, b)))
        nodes += [node_of("select", dtype, test, e, b) for test in tests]
        nodes += [select(lt(a, b), e, 0), mask(lt(a, b), dtype.bits)]
    cpu.check(nodes)
    assert_all_used(cpu, nodes, [row for row in cpu.rows if ".P" in row.pattern])


@pytest.mark.parametrize("cpu", [name for name in TABLES if not name.endswith(("scalar", "fp16"))], indirect=True)
def test_dot_products_are_exact_at_the_extremes(cpu):
    lanes, random = cpu.lanes, np.random.default_rng(0)
    inputs = {"e": (S32, 1), "u": (U8, 4), "v": (U8, 4), "s": (S8, 4), "t": (S8, 4), "x": (S16, 2), "y": (S16, 2)}
    arrays, loads = {}, {}
    for name, (dtype, group) in inputs.items():
        extremes = random.choice([dtype.min, dtype.max], SAMPLES * group // 2)
        arrays[name] = np.append(extremes, random.integers(dtype.min, dtype.max, extremes.size)).astype(dtype.numpy)
        loads[name] = load(name, dtype, AT * group, tuple(range(lanes * group)))
    e, u, v, s, t, x, y = loads.values()
    exact = {loads[name]: array.astype(np.int64) for name, array in arrays.items()}
    exact |= {u >> 1: exact[u] >> 1, const(1, U8, u.lanes): 1, const(1, S8, u.lanes): 1}
    pairs = [(u, v), (u, s), (s, t), (x, y), (u >> 1, s), *((a, const(1, a.dtype, a.lanes)) for a in (u, s))]
    nodes = [Expr("dot", S32, (e, a, b), None, lanes) for a, b in pairs]
    for (a, b), got in zip(pairs, run(nodes, cpu.backend, cpu.lowered(nodes), [arrays[n] for n in inputs_of(*nodes)])):
        expected = exact[e] + (exact[a] * exact[b]).reshape(SAMPLES, -1).sum(1)
        assert np.array_equal(got, expected.astype(np.int32)), (a, b)
    if cpu.feature:
        assert_all_used(cpu, nodes, [row for row in cpu.rows if row.pattern.startswith("dot") and not is_by_lane(row)])


def is_by_lane(row):
    return "repeat" in row.pattern


@pytest.mark.parametrize("cpu", ["neon base", "neon dotprod", "neon i8mm"], indirect=True)
def test_a_factor_may_be_one_lane_of_a_register(cpu):
    lanes, random = cpu.lanes, np.random.default_rng(0)
    inputs = {"e": (S32, 1), "u": (U8, 4), "s": (S8, 4), "x": (S16, 1), "f": (F32, 1), "d": (F64, 1)}
    arrays = {k: random.integers(-128, 128, SAMPLES * n).astype(t.numpy) for k, (t, n) in inputs.items()}
    e, u, s, x, f, d = (load(k, t, AT * n, tuple(range(lanes * n))) for k, (t, n) in inputs.items())

    def repeated(vector):
        """The second lane or group of each step, and its values."""
        name, group = vector.attr[0], vector.lanes // lanes
        register = load(name, vector.dtype, vector.args[0], tuple(range(16 // vector.dtype.itemsize)))
        values = np.int64(arrays[name]).reshape(-1, lanes, group)[:, 1:2].repeat(lanes, 1)
        return shuffle([register], [group + lane % group for lane in range(vector.lanes)]), values.ravel()

    def whole(vector):
        return vector, np.int64(arrays[vector.attr[0]])

    cases = {}
    for first, second in ((whole, repeated), (repeated, whole)):
        for left, right in ((u, u), (u, s), (s, s), (x, x), (f, f), (d, d)):
            (a, ours), (b, theirs), total = first(left), second(right), left if left.dtype.is_float else e
            if left.lanes > lanes:
                node = Expr("dot", S32, (e, a, b), None, lanes)
            else:
                node = apply("fma", a, b, total) if total is left else e + cast(a, S32) * cast(b, S32)
            cases[node] = whole(total)[1] + (ours * theirs).reshape(SAMPLES, -1).sum(1)
    nodes = list(cases)
    for node, got in zip(nodes, run(nodes, cpu.backend, cpu.lowered(nodes), [arrays[n] for n in inputs_of(*nodes)])):
        assert np.array_equal(got, cases[node]), node
    assert_all_used(cpu, nodes, list(filter(is_by_lane, cpu.rows)))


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


@pytest.mark.parametrize(
    "cpu", [name for name in TABLES if name.endswith(("c scalar", "n scalar", "base", "fp16"))], indirect=True
)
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
