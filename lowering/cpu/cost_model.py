"""What a nest would cost with its vectors along one loop or another, in simple instructions for each element."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import ceil, inf, prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import node_cost, typical_extent, usual_operands
from tdsl.lowering.analysis.strides import is_piecewise, step_of
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import BLOCK_BYTES, Machine

LANE_COST = 1.5  # of loading or storing an element by itself
SHUFFLED_COST = 3  # of a register whose lanes lie in some other pattern than memory's
# Of starting a row: of constant length, of any length, and one that is cut into runs or combined across its lanes.
FIXED_ROW_COST, ROW_COST, SEAMED_ROW_COST = 4, 20, 40
UNALIGNED_COST = 4  # of the stores at the ends of a row, which seldom fill their cache lines
CODE_COST = 1 / 300  # of each instruction written out, for the time that compiling takes
MAX_CODE = 1500
IDLE_SHARE, MOST_LANES = 1 / 3, 32
FEWEST_CHAINS = 8  # side by side; fewer would mostly wait for their own last multiply-add


class Access(NamedTuple):
    offset: Expr
    itemsize: int
    is_store: bool
    neighbours: int  # the accesses at constant distances from it, itself included


def accesses(nest: Nest) -> Iterator[Access]:
    places = [(node.attr[0], node.args[0], node.dtype, False) for node in nest.loads]
    places += [(write.memory, write.offset, write.value.dtype, True) for write in nest.writes]
    families = Counter((memory, split_constant(offset)[0]) for memory, offset, _, _ in places)
    for memory, offset, dtype, is_store in places:
        yield Access(offset, dtype.itemsize, is_store, families[memory, split_constant(offset)[0]])


def element_cost(nest: Nest, along: Expr, extent: Expr, channels: Mapping[Expr, Expr], machine: Machine) -> float:
    """With vectors along a loop of the nest or of a reduction in it, and the channels written out."""
    width, length = machine.vector_bytes or BLOCK_BYTES, typical_extent(extent)
    nodes = list(walk(*nest.roots, operands=usual_operands))
    totals = [node for node in nodes if node.op == "reduce"]
    terms = {
        total.args[1]: max(typical_extent(t.args[2]) for t in totals if t.args[1] is total.args[1]) for total in totals
    }
    repeats = {channel: each.attr for channel, each in channels.items()}
    code = sum(node_cost(node) * _times(node, repeats) for node in nodes)
    if (channels and code > MAX_CODE) or any(total.args[2].uses(along) for total in totals):
        return inf
    count = prod(repeats.values())
    if count >= SHORT_AXIS and any(total.attr == "chain" and total.args[2].equals(CHAIN) for total in totals):
        return inf  # their totals would not fit the registers
    if count > SHORT_AXIS and any(_is_tested_at_run_time(node, channels) for node in nodes):
        return inf
    repeats |= {axis: turns for axis, turns in terms.items() if axis is not along}

    def in_a_row(node: Expr, itemsize: int) -> int:
        """How many instructions stand for the node. What is the same all along a row is scalar."""
        return _times(node, repeats) * (ceil(length * itemsize / width) if node.uses(along) else 1)

    row: float = sum(node_cost(node) * in_a_row(node, node.dtype.itemsize) for node in nodes)
    outer = {variable: turns for variable, turns in nest.loops.items() if variable not in channels}
    for access in accesses(nest):
        extra = _access_cost(access, along, length, channels, width)
        if not totals and crossing_loop(access.offset, access.itemsize, along, outer):
            extra = min(extra, SHUFFLED_COST * access.itemsize / width)
        row += extra * length * _times(access.offset, repeats)
        row += in_a_row(access.offset, access.itemsize) + UNALIGNED_COST * count if access.is_store else 0
    if along in terms:
        row += SEAMED_ROW_COST * count * prod(turns for axis, turns in terms.items() if axis is not along)
    elif any(node.op == "when" and node.args[0].op == "eq" and node.args[0].uses(along) for node in nodes):
        row += SEAMED_ROW_COST * length  # each position is a run of its own
    elif any(is_piecewise(node, along) for node in nodes):
        row += SEAMED_ROW_COST
    else:
        row += FIXED_ROW_COST if extent.is_const else ROW_COST
    return row / (count if along in terms else count * length) + (CODE_COST * code / width if channels else 0)


def fills_vectors(nest: Nest, along: Expr, machine: Machine) -> bool:
    """Whether vectors along a short loop waste so little that writing it out would gain nothing."""
    extent, every = nest.loops[along], list(accesses(nest))
    others = [each for each in nest.loops if each is not along]
    # A seam that moves with another loop is the edge of a tile, which few rows meet.
    if not extent.is_const or any(is_piecewise(n, along) and not n.uses_any(others) for n in walk(*nest.roots)):
        return False
    if extent.attr >= FEWEST_CHAINS and _transposes_terms(nest, along):
        return True  # idle lanes cost no shuffles, and a factor that the rows share stays a scalar
    of_a_row = (node for node in walk(*nest.values) if node.uses_any(others) and not node.uses(along))
    if sum(map(node_cost, of_a_row)) > ROW_COST:
        return False  # scalar work, which rows side by side would do in vectors
    widest = max(node.dtype.itemsize for node in walk(*nest.values) if node.dtype is not INDEX or node in nest.values)
    lanes = min(max((machine.vector_bytes or BLOCK_BYTES) // widest, 1), MOST_LANES)
    is_full = extent.attr >= max(lanes, SHORT_AXIS) and -extent.attr % lanes <= IDLE_SHARE * extent.attr
    return is_full and all(step_of(access.offset, along, extent.attr) in (0, 1, None) for access in every)


def _transposes_terms(nest: Nest, along: Expr) -> bool:
    """Whether each position has a chain of multiply-adds along a row of its own."""
    chains = (node.args for node in walk(*nest.values) if node.op == "reduce" and node.args[0].op == "product")
    return any(
        step_of(factor.args[0], axis, 2) == 1 and (step_of(factor.args[0], along, 2) or 0) >= SHORT_AXIS
        for term, axis, _ in chains
        for factor in term.args
        if factor.op == "load"
    )


def _is_tested_at_run_time(node: Expr, channels: Mapping[Expr, Expr]) -> bool:
    """Whether writing the channels out would leave each with a guard of its own."""
    own = {channel.attr for channel in channels}
    return node.op == "when" and not node.args[0].free.isdisjoint(own) and not node.args[0].free <= own


def _times(node: Expr, repeats: Mapping[Expr, int]) -> int:
    return prod(turns for variable, turns in repeats.items() if node.uses(variable))


def crossing_loop(offset: Expr, itemsize: int, along: Expr, loops: Mapping[Expr, Expr]) -> Expr | None:
    """If a load jumps along the vector loop, another loop on which it does not."""
    steps = {each: abs(step_of(offset, each, typical_extent(extent)) or 0) for each, extent in loops.items()}
    near = (
        each for each, step in steps.items() if 1 <= step < BLOCK_BYTES / itemsize and typical_extent(loops[each]) > 1
    )
    return next(near, None) if steps.get(along, 0) > SHORT_AXIS else None


def _access_cost(access: Access, along: Expr, length: int, channels: Mapping[Expr, Expr], width: int) -> float:
    """Over and above that of neighbouring elements."""
    offset, register = access.offset, access.itemsize / width
    step = step_of(offset, along, length)
    inner = {channel: step_of(offset, channel, extent.attr) for channel, extent in channels.items()}
    if step is None or None in inner.values():
        return LANE_COST
    if step == 0:
        return 0
    is_dense, dense_step = True, 1
    for channel, extent in reversed(list(channels.items())):
        is_dense, dense_step = is_dense and inner[channel] == dense_step, dense_step * extent.attr
    if is_dense and step == dense_step:
        return 0
    near = [extent.attr for channel, extent in channels.items() if 0 < abs(inner[channel] or 0) < abs(step)]
    # Shuffles and transposes take memory a block at a time, whatever part of it is wanted.
    wasted = min(abs(step), BLOCK_BYTES / access.itemsize) / (prod(near) * access.neighbours)
    return min(LANE_COST, SHUFFLED_COST * register * max(wasted, 1))
