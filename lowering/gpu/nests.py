"""The nest that one launch covers, with as few loops as will do."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, product
from math import prod

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.analysis.facts import Facts, gaps, positive_part
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import le
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.program import Buffer, Stage, is_short
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.loops.flatten import locator, nest_of
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import merge, split_periods, unroll

Loops = dict[Expr, Expr]  # each variable with its extent, outermost first


def nest_for(stages: Sequence[Stage], buffers: Mapping[str, Buffer]) -> Nest:
    """For stages of one shape, which is taken not to be empty. The loops follow the first one's memory."""
    nests = [
        nest_of(stage, locator(buffers)).map(substitution(dict(zip(stage.axes, stages[0].axes)))) for stage in stages
    ]
    loops = {variable: positive_part(extent) for variable, extent in nests[0].loops.items()}
    nest = Nest(loops, tuple(write for each in nests for write in each.writes))
    nest = unroll(nest, *(variable for variable, extent in loops.items() if extent.equals(1)))
    return _merged(split_periods(nest, Facts()))


def _merged(nest: Nest) -> Nest:
    """A constant border above and below does not keep rows apart: its test can be one of the merged position."""
    for outer, inner in pairwise(list(nest.loops)):
        flat_tests = Rewriter(partial(_tested_flat, outer, inner, nest.loops[inner]))
        nest = merge(nest.map(flat_tests), outer, inner) or nest
    return nest


def _tested_flat(outer: Expr, inner: Expr, width: Expr, node: Expr) -> Expr | None:
    """`0 <= y - 4` becomes `0 <= (y - 4) * W + x`."""
    if node.op not in ("lt", "le") or node.uses(inner) or node.reads_memory or not gaps(node):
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


def count_of(short: Loops) -> int:
    return prod(extent.attr for extent in short.values())


def positions(short: Loops) -> Iterator[dict[Expr, Expr]]:
    for values in product(*(range(extent.attr) for extent in short.values())):
        yield dict(zip(short, map(const, values)))


def slope(offset: Expr, variable: Expr) -> Expr | None:
    line = index.linear(offset, variable)
    return line[0] if line else None


def distance(offset: Expr, variable: Expr, extent: Expr) -> float:
    """The elements that one step of a loop typically moves. A gather counts as staying put."""
    return abs(step_of(offset, variable, typical(extent)) or 0)


def is_gather(offset: Expr) -> bool:
    return any(node.dtype is not INDEX and node.dtype is not BOOL for node in walk(offset))
