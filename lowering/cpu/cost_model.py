"""What a nest would cost with its vectors along one loop or another, in simple instructions for each element."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import ceil, prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import byte_cost, cost, typical_extent
from tdsl.lowering.analysis.strides import is_piecewise, step_of
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import BLOCK_BYTES, Machine

LANE_COST = 1.5  # of loading or storing an element by itself
SHUFFLED_COST = 3  # of a register whose lanes lie in some other pattern than memory's
# Of starting a row: of constant length, of any length, and one that is cut into runs or combined across its lanes.
FIXED_ROW_COST, ROW_COST, SEAMED_ROW_COST = 4, 20, 40
CODE_COST = 1 / 3000  # of each instruction written out, for the time that compiling takes
MAX_CODE = 1500


class Access(NamedTuple):
    offset: Expr
    itemsize: int
    neighbours: int  # the accesses at constant distances from it, itself included


def accesses(nest: Nest) -> Iterator[Access]:
    places = [(node.attr[0], node.args[0], node.dtype) for node in nest.loads]
    places += [(write.memory, write.offset, write.value.dtype) for write in nest.writes]
    families = Counter((memory, split_constant(offset)[0]) for memory, offset, _ in places)
    for memory, offset, dtype in places:
        yield Access(offset, dtype.itemsize, families[memory, split_constant(offset)[0]])


def element_cost(nest: Nest, along: Expr, extent: Expr, channels: Mapping[Expr, Expr], machine: Machine) -> float:
    """With vectors along a loop of the nest or of a reduction in it, and the channels written out."""
    width, length = machine.vector_bytes or BLOCK_BYTES, typical_extent(extent)
    count = prod(each.attr for each in channels.values())
    code = count * cost(*nest.values)
    nodes = list(walk(*nest.roots))
    if (channels and code > MAX_CODE) or any(node.op == "reduce" and node.args[2].uses(along) for node in nodes):
        return float("inf")
    work = byte_cost(*nest.values) / width
    work += sum(_access_cost(access, along, length, channels, width) for access in accesses(nest))
    lanes = width // max(node.dtype.itemsize if node.dtype not in (INDEX, BOOL) else 1 for node in nodes)
    idle_lanes = ceil(length / lanes) * lanes / length
    if any(node.op == "when" and is_piecewise(node.args[0], along) and node.args[0].op == "eq" for node in nodes):
        idle_lanes = lanes  # each position is a run of its own
    is_seamed = along not in nest.loops or any(is_piecewise(node, along) for node in nodes)
    row = SEAMED_ROW_COST if is_seamed else FIXED_ROW_COST if extent.is_const else ROW_COST
    repeats = max((typical_extent(n.args[2]) for n in nodes if n.op == "reduce" and along in nest.loops), default=1)
    return work * idle_lanes + row / (length * count * repeats) + code * CODE_COST * bool(channels) / lanes


def _access_cost(access: Access, along: Expr, length: int, channels: Mapping[Expr, Expr], width: int) -> float:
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
        return 0  # `byte_cost` counts a plain load
    near = [extent.attr for channel, extent in channels.items() if 0 < abs(inner[channel] or 0) < abs(step)]
    # Shuffles and transposes take memory a block at a time, whatever part of it is wanted.
    wasted = min(abs(step), BLOCK_BYTES / access.itemsize) / (prod(near) * access.neighbours)
    return min(LANE_COST, SHUFFLED_COST * register * max(wasted, 1))
