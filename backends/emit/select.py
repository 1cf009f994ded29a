"""Instruction selection: from an IR expression to the code for each of its registers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from tdsl.backends.emit.code import code, element, padded, ready
from tdsl.backends.emit.horizontal import horizontal
from tdsl.backends.emit.isa import Isa, stored_type
from tdsl.backends.emit.masks import PREDICATE_TYPES, blend, natural_mask
from tdsl.backends.emit.scalar import SCALAR, constant, ctype
from tdsl.backends.emit.table import Instruction, Table
from tdsl.lowering.errors import CompilerBug
from tdsl.lowering.ir.build import FALSE, apply, cast, in_pairs, ne, rebuild
from tdsl.lowering.ir.expr import Expr, const, load, shuffle, var, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.pattern import Bindings
from tdsl.lowering.ir.types import BOOL, F16, INDEX, S64, U8, DType
from tdsl.lowering.vector.expand import EXPAND

Registers = list[Expr]


class Recipe(NamedTuple):
    """How to get a node's registers from those of its operands."""

    operands: Sequence[Expr]
    build: Callable[..., Registers]


def same_as(other: Expr) -> Recipe:
    return Recipe([other], lambda registers: registers)


class Selector:
    """Tries the table's rows, then the plain expansions, and last of all scalar code for each lane."""

    def __init__(self, isa: Isa | None) -> None:
        self._isa = isa
        self.selected: dict[Expr, Registers] = {}
        self.used: set[Instruction] = set()  # so that a row's test can tell that it fired
        self.by_lanes: list[Expr] = []  # the operations that no vector instruction does
        self.plan_memory: Callable[[Expr], Recipe | None] = lambda node: None

    @property
    def isa(self) -> Isa:
        assert self._isa, "only a vector target has vectors"
        return self._isa

    @property
    def register_names(self) -> tuple[str, ...]:
        return self._isa.REGISTERS if self._isa else ()

    def start_over(self, plan_memory: Callable[[Expr], Recipe | None]) -> None:
        """For a new store, as how a load is done depends on its neighbours there."""
        self.selected, self.plan_memory = {}, plan_memory

    def scalar(self, node: Expr) -> Expr:
        return self.registers(node)[0]

    def element(self, memory: str, dtype: DType, offset: Expr) -> Expr:
        base, first = split_constant(offset)
        # With the constant added last, neighbouring elements share the rest of their address.
        whole = Expr("add", INDEX, (base, const(first))) if first and not base.is_const else offset
        return element(memory, dtype, self.scalar(whole))

    def registers(self, root: Expr) -> Registers:
        plans: dict[Expr, Recipe] = {}

        def operands(node: Expr) -> Sequence[Expr]:
            return () if node in self.selected else plans.setdefault(node, self.plan(node)).operands

        for node in walk(root, operands=operands):
            if node not in self.selected:
                built = plans[node].build(*(self.selected[operand] for operand in plans[node].operands))
                self.selected[node] = [inherit(register, node) for register in built]
        return self.selected[root]

    def plan(self, node: Expr) -> Recipe:
        if node.op == "carried":
            return Recipe((), lambda: list(map(self._as_register, self.variables(node))))
        if node.op == "ready":
            return Recipe((), lambda: list(node.args))
        special = self._plan_scalar(node) if node.lanes == 1 else self.plan_memory(node) or self._plan_vector(node)
        if special:
            return special
        for instruction, bindings in self._table_for(node).matching(node):
            self.used.add(instruction)
            return self._plan_row(node, instruction, bindings)
        plainer = (self.isa.masks.first(node) if node.lanes > 1 else None) or EXPAND.first(node)
        if plainer is not None:
            return same_as(plainer)
        if node.lanes == 1 or node.op not in OPS:
            raise CompilerBug(f"no instruction for {node!r}")
        self.by_lanes.append(node)
        return self.each_lane(node, lambda operand: operand is not node)

    def variables(self, node: Expr) -> Registers:
        if node.lanes == 1:
            return [Expr("variable", node.dtype, (), (node.attr, ctype(node.dtype)))]
        kind, lanes = self.isa.variable_type(node.dtype), self.isa.lanes(node.dtype)
        return [
            Expr("variable", node.dtype, (), (f"{node.attr}.{k}", kind), lanes) for k in range(self.isa.count(node))
        ]

    def _as_register(self, variable: Expr) -> Expr:
        if variable.lanes == 1 or variable.attr[1] == (kind := self.isa.register_type(variable.dtype)):
            return variable
        return self.isa.op(f"({kind})@0", variable.dtype, variable)

    def _table_for(self, node: Expr) -> Table:
        return self.isa.table if node.lanes > 1 else self._isa.scalar_table if self._isa else SCALAR

    def _plan_row(self, node: Expr, instruction: Instruction, bindings: Bindings) -> Recipe:
        table = self._table_for(node)
        pieces = instruction.row.code
        texts = [table.spell(text, instruction.dtype) for text in ([pieces] if isinstance(pieces, str) else pieces)]
        names = [name for name in bindings if name != "n"]
        count = 1 if node.lanes == 1 else self.isa.count(node)

        def register(k: int, operands: Mapping[str, Registers]) -> Expr:
            args: list[Expr] = []
            fields = {"n": str(bindings["n"].attr)} if "n" in bindings else {}
            for name, registers in operands.items():
                own, result = (each.dtype.bits * each.lanes for each in (bindings[name], node))
                parts = max(own // result, 1) if node.lanes > 1 else 1
                for part in range(parts):
                    fields[f"{name}{part}" if parts > 1 else name] = f"@{len(args)}"
                    args.append(registers[min(k * own // result + part, len(registers) - 1)])
            text = texts[k % len(texts)].format(**fields)
            if node.lanes == 1:
                return code(text, node.dtype, ctype(node.dtype), *args)
            return self.isa.op(text, node.dtype, *args)

        def build(*operands: Registers) -> Registers:
            return [register(k, dict(zip(names, operands))) for k in range(count)]

        return Recipe([bindings[name] for name in names], build)

    def _plan_scalar(self, node: Expr) -> Recipe | None:
        dtype = node.dtype
        if not node.args:
            return Recipe((), lambda: [constant(node.attr, dtype) if node.is_const else node])
        if node.op == "load" and dtype is BOOL:
            return same_as(ne(load(node.attr[0], U8, node.args[0]), 0))
        if node.op == "load":
            return Recipe(node.args, lambda at: [code("@0", dtype, ctype(dtype), element(node.attr[0], dtype, at[0]))])
        if node.op in ("when", "rarely"):
            attr = node.digest, ctype(dtype), node.op == "rarely"
            return Recipe(node.args, lambda test, a, b: [Expr("branch", dtype, (test[0], a[0], b[0]), attr)])
        if node.op == "any":
            return Recipe((), lambda: [self.any_lane(node.args)])
        if node.op == "lane":
            stored, text = stored_type(dtype), f"@0[{node.attr}]"
            return Recipe(node.args, lambda vector: [code(text, dtype, ctype(dtype), self.spilled(vector, stored))])
        if node.op == "shuffle" and dtype is BOOL:
            return same_as(ne(shuffle([cast(arg, U8) for arg in node.args], node.attr), 0))
        if node.op == "shuffle":
            return Recipe([shuffle(node.args, [*node.attr, None])], lambda pair: [self.isa.first_lane(pair[0], dtype)])
        return Recipe((), lambda: [horizontal(node, self)]) if node.op == "horizontal" else None

    def _plan_vector(self, node: Expr) -> Recipe | None:
        isa, dtype = self.isa, node.dtype
        count, native = isa.count(node), isa.lanes(dtype)
        if node.op == "bitcast":
            return Recipe(node.args, lambda registers: [isa.reinterpret(register, dtype) for register in registers])
        if node.op == "cast" and (rounded := self._in_singles(node.args[0])):
            return same_as(cast(rounded, dtype))
        if node.op == "mask" and node.args[0].op in OPS and node.args[0].args[-1].dtype is INDEX:
            return same_as(Expr("mask", dtype, (_without_indices(node.args[0]),), None, node.lanes))
        if node.op in OPS and INDEX in (dtype, node.args[-1].dtype):
            return same_as(_without_indices(node))
        dtype = S64 if dtype is INDEX else dtype
        if node.is_const:
            return Recipe(
                (), lambda: [isa.op(isa.SPLAT.replace("@0", isa.spell_lane(node.attr, dtype)), dtype)] * count
            )
        if node.op == "splat":
            return Recipe(node.args, lambda scalar: [isa.op(isa.SPLAT, dtype, scalar[0])] * count)
        if node.op == "vector":
            values = node.attr * native  # repeated, so that a short vector fills its register
            return Recipe((), lambda: [isa.constants(values[k * native :][:native], dtype) for k in range(count)])
        if node.op not in ("when", "rarely"):
            return None
        test, a, b = node.args

        def branches(taken: Registers, first: Registers, second: Registers) -> Registers:
            attr = node.digest, isa.register_type(dtype), node.op == "rarely"
            return [Expr("branch", dtype, (taken[0], x, y), attr, native) for x, y in zip(first, second)]

        if test.op == "splat":
            return Recipe([test.args[0], a, b], branches)
        if node.op == "when":
            raise CompilerBug(f"a vector guard must be the same in every lane: {node!r}")
        sides = [self._test_mask(test), blend(test, a, b), b]
        return Recipe(sides, lambda masks, *values: branches([self._any(masks)], *values))

    def _in_singles(self, node: Expr) -> Expr | None:
        """Arithmetic on f16 that has no instruction, expanded early so that a row can round it where it lies."""
        is_arithmetic = node.dtype is F16 and node.op in OPS and OPS[node.op].form == "same"
        return EXPAND.first(node) if is_arithmetic and not any(self.isa.table.matching(node)) else None

    def any_lane(self, tests: Sequence[Expr]) -> Expr:
        return self._any([register for test in tests for register in self.registers(self._test_mask(test))])

    def _test_mask(self, test: Expr) -> Expr:
        """It is clear in the spare lanes."""
        bits = natural_mask(test, self.isa.test_mask).dtype.bits
        return self.isa.test_mask(padded(test, 8 * self.isa.vector_bytes // bits, FALSE), bits)

    def _any(self, masks: Registers) -> Expr:
        kinds: dict[DType, Registers] = defaultdict(list)
        for each in masks:
            kinds[each.dtype if each.dtype in PREDICATE_TYPES.values() else U8].append(each)
        merged = [self.combine("or", [self.isa.reinterpret(r, kind) for r in kinds[kind]], kind) for kind in kinds]
        tests = [code(self.isa.table.spell(self.isa.ANY, each.dtype), BOOL, ctype(BOOL), each) for each in merged]
        return reduce(lambda a, b: code("@0 || @1", BOOL, ctype(BOOL), a, b), tests)

    def combine(self, op: str, registers: Registers, dtype: DType) -> Expr:
        values = [ready(register, dtype, self.isa.lanes(dtype)) for register in registers]
        return self.registers(in_pairs(op, values))[0]

    def spilled(self, registers: Registers, dtype: DType) -> Expr:
        store = self.isa.table.spell(self.isa.STORE + self.isa.KEEP_STORED, dtype)
        registers = [self.isa.reinterpret(register, dtype) for register in registers]
        return Expr("array", dtype, tuple(registers), (store, ctype(dtype)), len(registers) * self.isa.lanes(dtype))

    def each_lane(self, root: Expr, is_input: Callable[[Expr], bool]) -> Recipe:
        """Computes the root a lane at a time, from those vectors below it that count as its inputs."""
        isa, lane = self.isa, var(f"lane{root.digest % 9973}")

        def is_direct(node: Expr) -> bool:
            is_direct_load = node.op == "load" and len(node.args) == 1 and _is_even(node.attr[1])
            return is_direct_load or node.op in ("const", "splat", "vector")

        def is_selected(node: Expr) -> bool:
            return not is_direct(node) and (is_input(node) or node.op in ("load", "shuffle"))

        nodes = list(walk(root, operands=lambda node: () if is_direct(node) or is_selected(node) else node.args))
        inputs = list(filter(is_selected, nodes))

        def pick(values: Sequence[float], dtype: DType) -> Expr:
            if dtype is INDEX and _is_even(values):
                return lane * (values[1] - values[0]) + values[0]
            listed = ", ".join(constant(value, dtype).attr[0] for value in values)
            return ready(code(f"((const {ctype(dtype)}[]){{{listed}}})[@0]", dtype, ctype(dtype), lane), dtype)

        def build(*vectors: Registers) -> Registers:
            scalars: dict[Expr, Expr] = {}
            for node, registers in zip(inputs, vectors):
                stored = stored_type(node.dtype)
                value = ready(code("@0[@1]", stored, ctype(stored), self.spilled(registers, stored), lane), stored)
                scalars[node] = cast(value, node.dtype)
            for node in nodes:
                if node.op in ("const", "splat"):
                    scalars[node] = node.args[0] if node.args else Expr("const", node.dtype, (), node.attr)
                elif node.op == "vector":
                    scalars[node] = pick(node.attr, node.dtype)
                elif node.op == "load" and node not in scalars:
                    scalars[node] = load(node.attr[0], node.dtype, node.args[0] + pick(node.attr[1], INDEX))
                elif node not in scalars:
                    args = [scalars[arg] for arg in node.args]
                    scalars[node] = load(node.attr, node.dtype, args[0]) if node.op == "gather" else rebuild(node, args)
            dtype = stored_type(root.dtype)
            whole = isa.count(root) * isa.lanes(dtype)
            array = Expr("each", dtype, (lane, self.scalar(scalars[root])), (root.lanes, ctype(dtype)), whole)
            starts = range(0, root.lanes, isa.lanes(dtype))
            return [isa.op(isa.LOAD.replace("@0", f"@0[{k}]"), dtype, array) for k in starts]

        return Recipe([cast(node, U8) if node.dtype is BOOL else node for node in inputs], build)


def _is_even(values: Sequence[float]) -> bool:
    return len({b - a for a, b in pairwise(values)}) == 1


def _without_indices(node: Expr) -> Expr:
    """In a vector, an index is just an s64."""
    args = tuple(Expr("bitcast", S64, (a,), None, a.lanes) if a.dtype is INDEX else a for a in node.args)
    dtype = S64 if node.dtype is INDEX else node.dtype
    return apply(node.op, *args, dtype=dtype if OPS[node.op].form == "convert" else None)
