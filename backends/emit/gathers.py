"""Gathers whose offsets come from vectors: as a table lookup, as an instruction, or from each lane's own address.

Neighbours, such as a pixel's channels or the two sides of an interpolation, are read together.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

from tdsl.backends.emit.offsets import clamp_tests, lane_values, low_words, row_of, unclamped, unclamped_lanes
from tdsl.backends.emit.select import Recipe, Registers, Selector, same_as
from tdsl.lowering.analysis.ranges import fits, range_of
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, bitcast, cast, le, lt, minimum, splat
from tdsl.lowering.ir.expr import Expr, const, shuffle, walk
from tdsl.lowering.ir.types import BOOL, INDEX, S32, U8, U32, DType
from tdsl.lowering.vector.lanes import constants

WORD_BYTES = 4


class Gathers:
    """Plans the gathers of one store. On the way it makes nodes of its own:

    | op | args | |
    |---|---|---|
    | `rows` | offsets | A gather that the router does, as each lane's offset is a scalar and a constant. |
    | `words` | offsets | The u32 at each of these offsets in bytes. |
    | `by_lanes` | vector | The vector, in a loop over its lanes. For code that seldom runs. |
    """

    def __init__(self, selector: Selector, sizes: Mapping[str, Expr], gathers: Iterable[Expr]) -> None:
        self.selector, self.sizes = selector, sizes
        # The column of each gather, among those that are a constant distance apart unless a subscript is clamped.
        self.families: dict[tuple[str, int, Expr], dict[Expr, int]] = defaultdict(dict)
        for node in gathers:
            base, column = index.split_constant(unclamped(node.args[0]))
            self.families[node.attr, node.lanes, base][node] = column

    def family(self, node: Expr) -> dict[Expr, int]:
        """With their distances from the first. A gather that is not sure to be needed is alone."""
        family = self.families.get((node.attr, node.lanes, index.split_constant(unclamped(node.args[0]))[0]), {})
        if node not in family:
            return {node: 0}
        return {member: family[member] - min(family.values()) for member in sorted(family, key=family.__getitem__)}

    def plan(self, node: Expr) -> Recipe | None:
        if node.op == "cast" and node.args[0].op == "gather" and node.args[0].dtype is U8 and node.dtype in (S32, U32):
            return self.byte_of_a_word(node.args[0], node.dtype)
        if node.op == "by_lanes":
            inside = set(walk(node, operands=lambda below: () if below.op == "gather" else below.args))
            return self.selector.each_lane(node.args[0], lambda below: below not in inside and below.dtype is not INDEX)
        if node.op == "words":
            return self.words(node.args[0], *node.attr)
        if node.op != "gather":
            return None
        return self.look_up(node) or self.by_instruction(node) or self.by_rows(node)

    def look_up(self, node: Expr) -> Recipe | None:
        isa, dtype, (scalar, vector) = self.selector.isa, node.dtype, row_of(node)
        positions, size = vector.args[0] if vector.op == "cast" else vector, self.sizes[node.attr]
        holds_whole_tables = size.is_const and size.attr > 0 and size.attr % 256 == index.content(scalar) % 256 == 0
        if positions.dtype is not U8 or dtype.bits != 8 or not holds_whole_tables:
            return None

        def at(distance: int) -> Expr:
            return self.selector.element(node.attr, dtype, scalar + distance)

        return Recipe([positions], lambda registers: [isa.reinterpret(isa.look_up(at, r), dtype) for r in registers])

    def by_instruction(self, node: Expr) -> Recipe | None:
        """Subscripts that serve one row after another are a resampling, so those of a register are likely near."""
        isa, (scalar, vector) = self.selector.isa, row_of(node)
        is_wanted = len(self.family(node)) == 1 or (isa.PICKS_FROM_TWO and not scalar.is_const)
        if not (isa.GATHER and node.dtype.itemsize == WORD_BYTES and is_wanted):
            return None
        if not fits(vector, S32):
            return self.if_small(node) if range_of(vector)[0] >= -1 and range_of(vector)[1] <= U32.max else None
        code = isa.GATHER if scalar.is_const else isa.GATHER_NEAR
        return self.gathered(code, node.attr, node.dtype, scalar, low_words(vector), node.dtype)

    def if_small(self, node: Expr) -> Recipe:
        """Offsets that could just pass 31 bits, such as an s32 plus 1, do not unless the array is huge."""
        (scalar, vector), size, lanes = row_of(node), self.sizes[node.attr], node.lanes
        narrow = Expr("gather", node.dtype, (splat(scalar, lanes) + cast(low_words(vector), INDEX),), node.attr, lanes)
        is_small = splat(lt(0, size) & le(size - scalar, S32.max), lanes)
        return same_as(apply("when", is_small, narrow, Expr("by_lanes", node.dtype, (node,), None, lanes)))

    def gathered(self, code: str, memory: str, stored: DType, start: Expr, offsets: Expr, dtype: DType) -> Recipe:
        isa, selector = self.selector.isa, self.selector
        spare = -offsets.lanes % isa.lanes(S32)
        # The spare lanes read what the last lane does.
        filled = shuffle([offsets], [*range(offsets.lanes), *[offsets.lanes - 1] * spare]) if spare else offsets

        def build(registers: Registers) -> Registers:
            first = selector.element(memory, stored, start)
            bounds = [selector.scalar(bound) for bound in (start, self.sizes[memory])] if "@2" in code else []
            return [isa.reinterpret(isa.op(code, S32, first, register, *bounds), dtype) for register in registers]

        return Recipe([filled], build)

    def by_rows(self, node: Expr) -> Recipe:
        """Each lane reads a short row, of which the family's gathers are the columns."""
        self.selector.by_lanes.append(node)
        family, lanes, size = self.family(node), node.lanes, self.sizes[node.attr]
        picks = [min(k, lanes - 1) for k in range(self.selector.isa.count(node) * self.selector.isa.lanes(node.dtype))]
        offsets = [member.args[0] for member in family]
        tests = clamp_tests(offsets)
        # Where there is other code to fall back on, a huge array can have that too.
        starts = unclamped_lanes(offsets) if tests else lane_values(offsets[0])
        columns = _rows(node, starts, [(pick, column) for column in family.values() for pick in picks])
        if tests:
            apart = [Expr("by_lanes", node.dtype, (member,), None, lanes) for member in family]
            joined = shuffle(apart, [k * lanes + pick for k in range(len(family)) for pick in picks])
            is_irregular = Expr("any", BOOL, tuple(tests)) | lt(S32.max, size) | le(size, 0)
            columns = apply("when", splat(is_irregular, joined.lanes), joined, columns)
        first, count = list(family).index(node) * self.selector.isa.count(node), self.selector.isa.count(node)
        return Recipe([columns], lambda registers: registers[first : first + count])

    def words(self, offsets: Expr, memory: str, may_be_near: bool) -> Recipe:
        isa, lanes = self.selector.isa, offsets.lanes
        if may_be_near:
            return self.gathered(isa.GATHER_WORDS_NEAR, memory, U8, const(0), offsets, U32)
        picks = [(lane, byte) for lane in range(lanes) for byte in range(WORD_BYTES)]
        rows = _rows(Expr("gather", U8, (), memory), lane_values(cast(offsets, INDEX)), picks)
        return Recipe([rows], lambda registers: [isa.reinterpret(register, U32) for register in registers])

    def byte_of_a_word(self, node: Expr, dtype: DType) -> Recipe | None:
        """Neighbouring bytes, such as a pixel's channels, are gathered as one word and taken apart as vectors."""
        (scalar, vector), family = row_of(node), self.family(node)
        columns = [column for member, column in family.items() if row_of(member)[1] is vector]
        place = (family[node] - columns[0]) % WORD_BYTES
        places = [k for k in range(WORD_BYTES) if family[node] - place + k in columns]
        may_be_near = bool(self.selector.isa.GATHER_WORDS_NEAR) and not scalar.is_const
        if (len(places) < 2 and not may_be_near) or not vector.reads_memory:
            return None
        self.selector.by_lanes += [] if may_be_near else [node]
        start, lanes, size = scalar - place, node.lanes, self.sizes[node.attr]
        parts = [
            cast(Expr("gather", U8, (splat(start + k, lanes) + vector,), node.attr, lanes), U32) << 8 * k
            for k in places
        ]
        word = Expr("by_lanes", U32, (reduce(or_, parts),), None, lanes)
        # A word that would pass the end of the memory is read from further back.
        wanted = low_words(splat(start, lanes) + vector)
        read = minimum(wanted, splat(cast(size - WORD_BYTES, S32), lanes))
        whole = Expr("words", U32, (read,), (node.attr, may_be_near), lanes) >> bitcast((wanted - read) << 3, U32)
        word = apply("when", splat(le(WORD_BYTES, size) & le(size, S32.max), lanes), whole, word)
        return same_as(bitcast((word >> 8 * place if place else word) & 0xFF, dtype))


def _rows(like: Expr, starts: Sequence[Expr], picks: Sequence[tuple[int, int]]) -> Expr:
    """Of the same memory. Each lane picks a start, and a distance from it."""
    rows, distances = zip(*picks)
    return Expr("rows", like.dtype, (shuffle(starts, rows) + constants(distances, INDEX),), like.attr, len(picks))
