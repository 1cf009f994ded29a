"""The nest that one launch covers, with as few loops as will do."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod

from tdsl.lowering.analysis.cost import cost, node_cost, typical, usual_nodes
from tdsl.lowering.analysis.facts import Facts, gaps, positive_part
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import le
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.program import Buffer, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.loops.flatten import locator, nest_of
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import merge, split_periods, unroll

Loops = dict[Expr, Expr]  # each variable with its extent, outermost first
WORTH_SHARING = 8  # instructions


def nest_for(stages: Sequence[Stage], buffers: Mapping[str, Buffer]) -> Nest:
    """For stages of one shape, which is taken not to be empty. The loops follow the first one's memory."""
    nests = [
        nest_of(stage, locator(buffers)).map(substitution(dict(zip(stage.extents, stages[0].extents))))
        for stage in stages
    ]
    loops = {variable: positive_part(extent) for variable, extent in nests[0].loops.items()}
    nest = Nest(loops, tuple(write for each in nests for write in each.writes))
    nest = unroll(nest, *(variable for variable, extent in loops.items() if extent.equals(1)))
    return _merged(split_periods(nest, Facts()))


def _merged(nest: Nest) -> Nest:
    """A constant border above and below does not keep rows apart: its test can be one of the merged position."""
    for outer, inner in itertools.pairwise(list(nest.loops)):
        flat_tests = Rewriter(partial(_tested_flat, outer, inner, nest.loops[inner]))
        nest = merge(nest.map(flat_tests), outer, inner) or nest
    return nest


def _tested_flat(outer: Expr, inner: Expr, width: Expr, node: Expr) -> Expr | None:
    """`0 <= y - 4` becomes `0 <= (y - 4) * W + x`."""
    if node.op not in ("lt", "le") or node.uses(inner) or not node.uses(outer) or node.reads_memory or not gaps(node):
        return None
    (gap,) = gaps(node)
    step = slope(gap, outer)
    if step is None or not (step.equals(1) or step.equals(-1)):
        return None
    return le(0, gap * width + (inner if step.equals(1) else width - 1 - inner))


def split_channels(loops: Mapping[Expr, Expr], most: int, keep: int = 1) -> tuple[Loops, Loops]:
    """The other loops, at least `keep` of them, and the short innermost ones that have up to `most` positions."""
    outer, channels = dict(loops), Loops()
    while len(outer) > keep and is_short(extent := list(outer.values())[-1]):
        if count_of(channels) * extent.attr > most:
            break
        channels = {outer.popitem()[0]: extent, **channels}
    return outer, channels


def shared_planes(nest: Nest) -> Loops:
    """Short outer loops whose positions read the same sectors of memory, or have much of their work in common."""
    outer, planes = split_channels(nest.loops, SHORT_AXIS)[0], Loops()
    inner = outer.popitem() if outer else None
    for variable, extent in reversed(outer.items()):
        if inner and is_short(extent) and count_of(planes) * extent.attr <= SHORT_AXIS:
            offsets = (node.args[0] for node in nest.loads)
            interleaves = any(0 < distance(at, variable, extent) < distance(at, *inner) <= SHORT_AXIS for at in offsets)
            common = sum(node_cost(n) for n in usual_nodes(*nest.values) if n.uses(inner[0]) and not n.uses(variable))
            planes |= {variable: extent} if interleaves or common > max(cost(*nest.values) / 2, WORTH_SHARING) else {}
    return planes


def count_of(short: Loops) -> int:
    return prod(extent.attr for extent in short.values())


def positions(short: Loops) -> Iterator[dict[Expr, Expr]]:
    for values in itertools.product(*(range(extent.attr) for extent in short.values())):
        yield dict(zip(short, map(const, values)))


def slope(offset: Expr, variable: Expr) -> Expr | None:
    line = index.linear(offset, variable)
    return line[0] if line else None


def distance(offset: Expr, variable: Expr, extent: Expr) -> float:
    """The elements that one step of a loop typically moves. A gather counts as staying put."""
    return abs(step_of(offset, variable, typical(extent)) or 0)


def is_gather(offset: Expr) -> bool:
    return any(node.dtype is not INDEX and node.dtype is not BOOL for node in walk(offset))
