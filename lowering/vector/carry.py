"""Turns `reduce` expressions into loops that carry their totals.

                                            let total = 0
    y@(i) = reduce(x@(r), r, N; add)   ->   for r from 0 to N step 64: total = total + horizontal(x@(r)[0..63]; add)
                                            y@(i) = total

A total that is a vector takes its terms in blocks. One that is a scalar takes them in vectors, where it can.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from math import ceil
from typing import NamedTuple

from tdsl.lowering.analysis.cost import byte_cost, cost, power_of_two_below, usual_nodes, usual_operands
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.build import bitcast, cast, ceil_div, in_pairs, lt, minimum, ne, select, splat
from tdsl.lowering.ir.expr import Expr, carried, const, load, shuffle, var, walk
from tdsl.lowering.ir.loops import Assign, Block, For, If, Let, LoopProgram, Memory, Node, Store, Task, Write, transform
from tdsl.lowering.ir.ops import SEQUENTIAL_OPS, is_ordered
from tdsl.lowering.ir.program import reductions_in
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import BOOL, F32, INDEX, S32, U8, U32, DType, integer
from tdsl.lowering.loops.reductions import STACK, Accumulator, Total
from tdsl.lowering.machine import BLOCK_BYTES, Machine
from tdsl.lowering.tensor.simplify import program_facts
from tdsl.lowering.vector.chains import in_sequence, with_small_pairs
from tdsl.lowering.vector.lanes import Lanes, NotVectorizable, constants
from tdsl.lowering.vector.searches import narrowed_search
from tdsl.lowering.vector.steps import MAX_LANES, counted, lies_a_size_apart, step_cost, transposed_terms

BLOCK_INSTRUCTIONS = 384
FEWEST_BY_BITS = 8  # vectors of floats whose extreme is found sooner from their bits
MOST_TERMS, MOST_UNORDERED_TERMS, MOST_VECTORS = 8, 4, 16  # in a block
TREE_COST = 2  # of bringing a register's neighbouring lanes together


def carry_totals(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Leaves no `reduce`."""
    carrier = _Carrier(machine, program_facts(program))

    def visit(node: Node) -> Node | Block:
        if not isinstance(node, Store) or not reductions_in(*(write.value for write in node.writes)):
            return node
        block, values = carrier.lowered([write.value for write in node.writes])
        return *block, Store(tuple(replace(write, value=value) for write, value in zip(node.writes, values)))

    def carried_in(task: Task) -> Task:
        # What threads cannot share is a few totals of blocks, unless its length is a constant.
        carrier.is_small = not task.shares and not task.work.is_const
        return transform(task, node=visit)

    program = replace(program, passes=tuple(carried_in(task) for task in program.passes if isinstance(task, Task)))
    stacks = (Memory(f"{STACK}{dtype}", dtype, const(size), "thread") for dtype, size in carrier.stack_sizes.items())
    return with_small_pairs(replace(program, memories=(*program.memories, *stacks)))


class _Blocks(NamedTuple):
    """Terms taken `length` at a time, from where the longer blocks stopped up to `stop`."""

    length: int
    stop: Expr
    trees: list[Expr]


class _Carrier:
    def __init__(self, machine: Machine, facts: Facts) -> None:
        self.machine, self.facts, self.serials, self.is_small = machine, facts, count(), False
        self.stack_sizes: Counter[DType] = Counter()
        self.in_use: Counter[DType] = Counter()  # by the reductions that this one lies in

    def stack(self, dtype: DType, size: int) -> tuple[str, Expr]:
        self.in_use[dtype] += size
        self.stack_sizes |= self.in_use
        return f"{STACK}{dtype}", const(self.in_use[dtype] - size)

    def lowered(self, roots: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        """Statements, and what the roots are after them. Reductions of one length share a loop."""
        block: Block = ()
        while nodes := reductions_in(*roots):
            outer = self.in_use.copy()
            if usual := list(filter(usual_nodes(*roots).__contains__, nodes)):
                group = [node for node in usual if _loop_of(node) == _loop_of(usual[0])]
                if group[0].attr in SEQUENTIAL_OPS:
                    statements, values = in_sequence(group, f"total{next(self.serials)}", self.lowered, self.machine)
                elif len(group) == 1 and (search := self.search(group[0])):
                    statements, values = search
                else:
                    statements, values = self.loop(group)
            else:
                choices = (n for n in walk(*roots, operands=usual_operands) if n.op == "rarely")
                group = [next(choice for choice in choices if reductions_in(choice.args[1]))]
                statements, values = self.branch(group[0])
            block, roots = block + statements, list(map(substitution(dict(zip(group, values))), roots))
            self.in_use = outer
        return block, list(roots)

    def search(self, node: Expr) -> tuple[Block, list[Expr]] | None:
        if self.is_small or not (narrowed := narrowed_search(node, self.serials, self.facts, self.machine)):
            return None
        statements, values = self.loop([narrowed[1]])
        return narrowed[0] + statements, values

    def branch(self, choice: Expr) -> tuple[Block, list[Expr]]:
        """For a `rarely` with reductions on its rare side, whose loops are short code and run only when needed."""
        test, rare, usual = choice.args
        held = carried(f"choice{next(self.serials)}", choice.dtype, choice.lanes)
        was_small, self.is_small = self.is_small, True
        statements, (rare,) = self.lowered([rare])
        self.is_small = was_small
        is_needed = ne(_horizontal("max", cast(test, U8)), 0) if test.lanes > 1 else test
        mend = Assign((held,), (select(test, rare, held),))
        return (Let((held,), (usual,)), If(is_needed, (*statements, mend))), [held]

    def loop(self, group: Sequence[Expr]) -> tuple[Block, list[Expr]]:
        name, extent = f"total{next(self.serials)}", group[0].args[2]
        axis = var(f"{name}.term")
        terms = [substitute(node.args[0], {node.args[1]: axis}) for node in group]
        totals = [Total(node.attr, node.dtype, node.lanes) for node in group]
        lengths, trees = self.in_vectors(terms, totals, axis) or self.one_by_one(terms, totals, axis)
        accumulator = Accumulator(name, totals, self.stack)
        if extent.is_const:
            done = const(extent.attr // lengths[0] * lengths[0])
            blocks = [_Blocks(lengths[0], done, trees(lengths[0]))] if done.attr > 0 else []
            rest = (
                [substitute(tree, {axis: done}) for tree in trees(extent.attr - done.attr)]
                if extent.attr > done.attr
                else None
            )
        else:
            blocks, rest = self.cascade(lengths, trees, totals, axis, extent), None
        body: Block = ()
        start = const(0)
        vectors = [each for each in blocks if all(map(_is_extreme, each.trees))]
        if vectors:
            in_lanes = Accumulator(f"{name}.lanes", [each._replace(lanes=lengths[-2]) for each in totals], self.stack)
            folded = [
                each._replace(trees=[_folded(tree, lengths[-2], self.machine) for tree in each.trees])
                for each in vectors
            ]
            across = [_horizontal(total.op, value) for total, value in zip(totals, in_lanes.values)]
            body = *in_lanes.start(), *self.loops(folded, in_lanes, axis, start), *accumulator.finish(start, across)
            start = vectors[-1].stop
        body += self.loops(blocks[len(vectors) :], accumulator, axis, start)
        inner, rest = self.lowered(rest) if rest else ((), None)
        block = *accumulator.start(), *body, *inner, *accumulator.finish(blocks[-1].stop if blocks else start, rest)
        return block, accumulator.values

    def loops(self, blocks: Sequence[_Blocks], accumulator: Accumulator, axis: Expr, start: Expr) -> Block:
        body: Block = ()
        for length, stop, values in blocks:
            inner, values = self.lowered(values)
            body += (For(axis, start, stop, (*inner, *accumulator.add(values, axis, length)), length),)
            start = stop
        return body

    def cascade(
        self, lengths: list[int], trees: Callable[[int], list[Expr]], totals: list[Total], axis: Expr, extent: Expr
    ) -> list[_Blocks]:
        """Blocks of each length in turn. If loads can stop short, the shortest vectors take what is left."""
        blocks = [_Blocks(length, extent // length * length, trees(length)) for length in lengths]
        if len(blocks) > 1 and all(tree.op == "horizontal" for tree in blocks[-2].trees):
            length, left = lengths[-2], extent - axis
            if vectors := counted([tree.args[0] for tree in blocks[-2].trees], axis, length, left):
                padded = [_horizontal(total.op, _padded(vector, total, left)) for total, vector in zip(totals, vectors)]
                return [*blocks[:-2], _Blocks(length, ceil_div(extent, length) * length, padded)]
        return blocks

    def one_by_one(
        self, terms: list[Expr], totals: list[Total], axis: Expr
    ) -> tuple[list[int], Callable[[int], list[Expr]]]:
        def trees(length: int) -> list[Expr]:
            copies = [substitution({axis: axis + k}) for k in range(length)]
            return [in_pairs(total.op, [copy(term) for copy in copies]) for total, term in zip(totals, terms)]

        is_any_ordered = any(is_ordered(total.op, total.dtype) for total in totals)
        work = max(cost(*terms), byte_cost(*terms) * totals[0].lanes / (self.machine.vector_bytes or 1), 1)
        most = 1 if reductions_in(*terms) else MOST_TERMS if is_any_ordered else MOST_UNORDERED_TERMS
        most = max(most, transposed_terms(terms, axis)) if most > 1 else most
        return sorted({power_of_two_below(min(BLOCK_INSTRUCTIONS / work, most)), 1}, reverse=True), trees

    def in_vectors(
        self, terms: list[Expr], totals: list[Total], axis: Expr
    ) -> tuple[list[int], Callable[[int], list[Expr]]] | None:
        if not self.machine.vector_bytes or totals[0].lanes > 1 or reductions_in(*terms):
            return None

        def trees(length: int) -> list[Expr]:
            lanes = Lanes(axis, length)
            vectors = [lanes.vector((term,)) for term in terms]
            if lanes.assumed_small or any(map(lies_a_size_apart, walk(*vectors))):
                raise NotVectorizable("its terms lie far apart")
            if length > native and self.machine.vector_bytes > BLOCK_BYTES:  # NEON parts channels as it loads them
                vectors = _interleaved(terms, totals, lanes, native) or vectors
            return [_horizontal(total.op, vector) for total, vector in zip(totals, vectors)]

        sizes = [node.dtype.itemsize for node in walk(*terms) if node.uses(axis) and node.dtype not in (BOOL, INDEX)]
        native = self.machine.vector_bytes // min(sizes, default=totals[0].dtype.itemsize)
        with suppress(NotVectorizable):
            one = Store(tuple(Write("", axis, tree.args[0], tuple(range(native))) for tree in trees(native)))
            ordered_bytes = sum(native * total.dtype.itemsize for total in totals if is_ordered(total.op, total.dtype))
            work = step_cost(one, axis, self.machine) + TREE_COST * ordered_bytes / self.machine.vector_bytes
            vectors = power_of_two_below(min(BLOCK_INSTRUCTIONS / work, MOST_VECTORS, MAX_LANES // native))
            counts = {1} if self.is_small else {vectors, ceil(vectors / 4), 1}
            return [*(native * count for count in sorted(counts, reverse=True)), 1], trees
        return None


def _interleaved(terms: list[Expr], totals: list[Total], lanes: Lanes, left: int) -> list[Expr] | None:
    """Vectors with the terms' totals. A pixel's channels are combined as they lie, until so many pixels are `left`."""
    (op, dtype, _), channels = totals[0], len(terms)
    if channels == 1 or len(set(totals)) > 1 or is_ordered(op, dtype) or lanes.count % left:
        return None
    source, wide = lanes.vector(tuple(terms)), dtype
    if source.op == "cast" and op == "add" and (narrow := source.args[0].dtype).is_integer and narrow.bits < dtype.bits:
        source, wide = source.args[0], integer(2 * narrow.bits, narrow.is_signed)
    if source.op != "load" or source.attr[1] != tuple(range(source.lanes)):
        return None
    part = tuple(range(channels * left))
    parts = (load(source.attr[0], source.dtype, source.args[0] + k, part) for k in range(0, source.lanes, len(part)))
    combined = in_pairs(op, [cast(each, wide) for each in parts])
    return [cast(shuffle([combined], part[k::channels]), dtype) for k in range(channels)]


def _loop_of(node: Expr) -> tuple[object, ...]:
    """Reductions for which this is equal can share a loop."""
    return node.args[2], node.lanes > 1, node.attr in SEQUENTIAL_OPS and (node.attr, node.args[1])


def _horizontal(op: str, vector: Expr) -> Expr:
    return Expr("horizontal", vector.dtype, (vector,), op) if vector.lanes > 1 else vector


def _is_extreme(tree: Expr) -> bool:
    """The least or greatest can be kept for each lane until the end. Sums have an order, or instructions that widen."""
    return tree.op == "horizontal" and tree.attr in ("min", "max") and tree.dtype not in (BOOL, INDEX)


def _folded(tree: Expr, lanes: int, machine: Machine) -> Expr:
    """A `horizontal` that stops at so many lanes."""
    (vector,) = tree.args
    parts = [shuffle([vector], range(k, k + lanes)) for k in range(0, vector.lanes, lanes)]
    if tree.dtype is F32 and not machine.has_float_extremes and len(parts) >= FEWEST_BY_BITS:
        # Both extremes, and a NaN of either sign, are among these three extremes of the bits.
        ways = ("min", S32), ("max", S32), ("max", U32)
        parts = [bitcast(in_pairs(op, [bitcast(part, bits) for part in parts]), F32) for op, bits in ways]
    return in_pairs(tree.attr, parts)


def _padded(vector: Expr, total: Total, count: Expr) -> Expr:
    """With the lanes from `count` on made to change nothing."""
    if total.op == "add" and vector.dtype.is_integer:
        if vector.op == "load" and len(vector.args) > 1:
            return vector
        if vector.op == "cast" and vector.args[0].dtype.is_integer:
            return cast(_padded(vector.args[0], total._replace(dtype=vector.args[0].dtype), count), vector.dtype)
    lanes = vector.lanes
    dtype = integer(vector.dtype.bits, vector.dtype.bits > 8)
    is_wanted = lt(constants(range(lanes), dtype), splat(cast(minimum(count, lanes), dtype), lanes))
    return select(is_wanted, vector, total._replace(lanes=lanes).nothing)
