"""Gathers: as a table lookup or an instruction where one applies, else a lane at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import or_

from tdsl.backends.emit.code import code, element
from tdsl.backends.emit.select import Recipe, Registers, Selector, same_as
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, bitcast, cast, le, minimum, splat
from tdsl.lowering.ir.expr import Expr, const, shuffle, walk
from tdsl.lowering.ir.types import INDEX, S32, U8, U32, DType

WORD_BYTES = 4


class Gathers:
    def __init__(self, selector: Selector, sizes: Mapping[str, Expr], nodes: Sequence[Expr]) -> None:
        """Notes which of a store's gathers differ only by a constant distance."""
        self.selector, self.sizes = selector, sizes
        self.columns: dict[tuple[str, Expr, Expr], set[int]] = defaultdict(set)
        for node in nodes:
            if node.op == "gather":
                scalar, vector = _row_of(node)
                base, column = index.split_constant(scalar)
                self.columns[node.attr, base, vector].add(column)

    def neighbours(self, node: Expr, width: int) -> tuple[Expr, Expr, int, list[int]]:
        """The scalar and vector offsets of the gather's block of columns, its place there, and the places in use."""
        scalar, vector = _row_of(node)
        base, column = index.split_constant(scalar)
        columns = {column, *self.columns.get((node.attr, base, vector), ())}
        first = column - (column - min(columns)) % width
        return base + first, vector, column - first, [k for k in range(width) if first + k in columns]

    def plan(self, node: Expr) -> Recipe | None:
        if node.op == "cast" and node.args[0].op == "gather" and node.args[0].dtype is U8 and node.dtype in (S32, U32):
            return self.byte_of_a_word(node.args[0], node.dtype)
        if node.op == "joined_bytes":
            inside = set(walk(node, operands=lambda below: () if below.op == "gather" else below.args))
            return self.selector.each_lane(node.args[0], lambda below: below not in inside and below.dtype is not INDEX)
        if node.op == "words":
            return Recipe([self.filled(node.args[0])], lambda offsets: self.words(node.attr, offsets))
        return self.plan_gather(node) if node.op == "gather" else None

    def plan_gather(self, node: Expr) -> Recipe:
        isa, dtype, (scalar, vector) = self.selector.isa, node.dtype, _row_of(node)
        positions, size = vector.args[0] if vector.op == "cast" else vector, self.sizes[node.attr]

        def at(distance: int) -> Expr:
            return self.selector.element(node.attr, dtype, scalar + distance)

        holds_whole_tables = size.is_const and size.attr > 0 and size.attr % 256 == index.content(scalar) % 256 == 0
        if positions.dtype is U8 and dtype.bits == 8 and holds_whole_tables:
            return Recipe(
                [positions], lambda registers: [isa.reinterpret(isa.look_up(at, r), dtype) for r in registers]
            )
        if isa.GATHER and dtype.itemsize == WORD_BYTES and fits(vector, S32):
            return Recipe(
                [self.filled(_low_words(vector))],
                lambda registers: [isa.reinterpret(isa.op(isa.GATHER, S32, at(0), r), dtype) for r in registers],
            )
        self.selector.by_lanes.append(node)
        return self.selector.each_lane(node, lambda operand: operand is not node and operand.dtype is not INDEX)

    def filled(self, offsets: Expr) -> Expr:
        """The spare lanes read what the last lane does."""
        spare = -offsets.lanes % self.selector.isa.lanes(offsets.dtype)
        return shuffle([offsets], [*range(offsets.lanes), *[offsets.lanes - 1] * spare]) if spare else offsets

    def words(self, memory: str, offsets: Registers) -> Registers:
        """Plain loads, which on many cores are faster than the gather instruction."""
        isa, array = self.selector.isa, self.selector.spilled(offsets, S32)
        starts = (element(memory, U8, code(f"@0[{k}]", INDEX, "int64_t", array)) for k in range(array.lanes))
        words = [code("tdsl_load32(&@0)", U32, "uint32_t", start) for start in starts]
        return [isa.join_words(words[k : k + isa.lanes(U32)]) for k in range(0, len(words), isa.lanes(U32))]

    def byte_of_a_word(self, node: Expr, dtype: DType) -> Recipe | None:
        """Neighbouring bytes, such as a pixel's channels, are gathered as one word and taken apart as vectors."""
        start, vector, place, places = self.neighbours(node, WORD_BYTES)
        if len(places) < 2 or not vector.reads_memory:
            return None
        self.selector.by_lanes.append(node)
        lanes, size = node.lanes, self.sizes[node.attr]
        parts = [
            cast(Expr("gather", U8, (splat(start + k, lanes) + vector,), node.attr, lanes), U32) << 8 * k
            for k in places
        ]
        word = Expr("joined_bytes", U32, (reduce(or_, parts),), None, lanes)
        # A word that would pass the end of the memory is read from further back.
        wanted = _low_words(splat(start, lanes) + vector)
        read = minimum(wanted, splat(cast(size - WORD_BYTES, S32), lanes))
        whole = Expr("words", U32, (read,), node.attr, lanes) >> bitcast((wanted - read) << 3, U32)
        word = apply("when", splat(le(WORD_BYTES, size) & le(size, S32.max), lanes), whole, word)
        return same_as(bitcast((word >> 8 * place if place else word) & 0xFF, dtype))


def even_offsets(gather: Expr) -> list[tuple[Expr, int]]:
    """Each lane's offset as a base and a constant, if they are sums of multiples of scalars. Otherwise none."""
    scalar, vector = _row_of(gather)
    base, column = index.split_constant(scalar)
    return [(start, column + distance) for start, distance in _rows(base, vector)]


@lru_cache(maxsize=64)
def _rows(base: Expr, vector: Expr) -> list[tuple[Expr, int]]:
    """The columns of a block share them."""
    return [index.split_constant(base + row) for row in _lane_values(vector) or ()]


def _row_of(gather: Expr) -> tuple[Expr, Expr]:
    """A gather's offsets as a scalar plus a vector."""
    scalar, vector = const(0), gather.args[0]
    while vector.op == "add" and (steady := [arg for arg in vector.args if arg.op in ("splat", "const")]):
        scalar += steady[0].args[0] if steady[0].args else steady[0].attr
        vector = vector.args[1 if vector.args[0] is steady[0] else 0]
    return scalar, vector


def _low_words(offsets: Expr) -> Expr:
    """The low 32 bits of a vector of indices, computed in 32 bits."""
    if offsets.op in ("add", "sub", "mul"):
        return apply(offsets.op, *map(_low_words, offsets.args))
    if offsets.op == "splat":
        return splat(cast(offsets.args[0], S32), offsets.lanes)
    if offsets.op == "vector":
        return Expr("vector", S32, (), tuple(map(S32.wrap, offsets.attr)), offsets.lanes)
    return cast(offsets.args[0] if offsets.op == "cast" and not offsets.args[0].dtype.is_float else offsets, S32)


def _lane_values(vector: Expr) -> list[Expr] | None:
    """Each lane of a vector of indices that is made of scalars and constants alone."""
    lanes: dict[Expr, list[Expr]] = {}
    for node in walk(vector, operands=lambda node: () if node.op == "splat" or node.lanes == 1 else node.args):
        if node.dtype is not INDEX:
            return None
        if node.lanes == 1:
            lanes[node] = [node]
        elif node.op in ("splat", "const"):
            lanes[node] = [node.args[0] if node.args else const(node.attr)] * node.lanes
        elif node.op == "vector":
            lanes[node] = [const(value) for value in node.attr]
        elif node.op == "shuffle":
            offered = [lane for arg in node.args for lane in lanes[arg]]
            lanes[node] = [offered[pick] for pick in node.attr]
        elif node.op in ("add", "sub", "mul"):
            lanes[node] = [apply(node.op, *args) for args in zip(*(lanes[arg] for arg in node.args))]
        else:
            return None
    return lanes[vector]
