"""The places where a stage is read, and how often each would compute it if it were inlined."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from math import inf, prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical, usual_nodes
from tdsl.lowering.analysis.strides import is_piecewise
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.program import Stage, is_short
from tdsl.lowering.machine import Machine

# How often a value is taken to be reused along an axis that it does not depend on.
BROADCAST_REUSE = 64
GPU_BROADCAST_REUSE = 2  # there a small stage costs a whole launch, and a little arithmetic is free
GPU_TILE_SIDE = 64  # the results of a contraction that share one load of a factor


class Site(NamedTuple):
    """A read, in the axes of the stage that will finally hold it."""

    holder: Stage
    node: Expr
    loops: Mapping[Expr, Expr]  # the holder's axes, then those of the reductions that the read lies in
    is_guarded: bool = False  # under a `when`, or part of a subscript
    is_rare: bool = False  # only on the rare side of a `rarely`


def sites_of(stage: Stage, machine: Machine) -> Iterator[Site]:
    """The reads in a stage's own body."""
    if _packs(stage, machine):
        for factor in stage.body.args:
            yield from sites_in(Site(stage, factor, {v: n for v, n in stage.extents.items() if factor.uses(v)}))
    else:
        yield from sites_in(Site(stage, stage.body, stage.extents))


def sites_in(within: Site) -> Iterator[Site]:
    """The reads in an expression that stands at this site."""

    def operands(node: Expr) -> list[Expr]:
        return [] if node.op == "reduce" else [arg for arg in node.args if arg.reads_memory]

    nodes = list(walk(within.node, operands=operands))
    guards = (arg for node in nodes if node.op in ("read", "when") for arg in operands(node))
    guarded = set(walk(*guards, operands=operands))
    usual = set() if within.is_rare else usual_nodes(within.node)
    for node in nodes:
        site = within._replace(node=node, is_guarded=within.is_guarded or node in guarded, is_rare=node not in usual)
        if node.op == "read":
            yield site
        elif node.op == "reduce":
            term, axis, extent = node.args
            yield from sites_in(site._replace(node=term, loops={**site.loops, axis: extent}))


def is_computed_once(stage: Stage, site: Site, machine: Machine) -> bool:
    """Whether the read takes each element at most once, from a place where a loop can go."""
    if site.is_guarded or _packs(site.holder, machine) or any(i.reads_memory for i in site.node.args):
        return False
    moves = all(site.node.uses(axis) or extent.equals(1) for axis, extent in site.loops.items())
    is_straight = not any(is_piecewise(node, axis) for node in walk(site.node) for axis in site.loops)
    return moves and is_straight and evaluations(stage, site, machine) <= 1


def evaluations(stage: Stage, site: Site, machine: Machine) -> float:
    """How often one read would evaluate each of the stage's elements."""
    node, extents = site.node, site.loops
    loops = [axis for axis, extent in extents.items() if not is_short(extent)]
    used = [node.uses(axis) for axis in loops]
    # A value is hoisted out of the inner loops that it does not depend on, but not out of the outer ones.
    reuse = GPU_BROADCAST_REUSE if machine.is_gpu else BROADCAST_REUSE
    skips_an_outer_loop = used != sorted(used, reverse=True)
    count = float(reuse if skips_an_outer_loop else 1)
    if machine.is_gpu and site.holder.contracts:
        count = max(prod(typical(extent) for axis, extent in extents.items() if not node.uses(axis)) / GPU_TILE_SIDE, 1)
    elif any(used):
        outside = takewhile(lambda item: item[0] is not loops[-1], extents.items())
        planes = prod(extent.attr for axis, extent in outside if is_short(extent) and not node.uses(axis))
        count *= 1 if machine.is_gpu and planes <= SHORT_AXIS else planes  # there one work-item takes them all
    for position, extent in zip(node.args, stage.shape):
        steps = {m[0]: abs(c) for m, c in index.terms(position).items() if len(m) == 1 and m[0] in extents}
        if position.reads_memory and len(stage.shape) < sum(used):
            count *= BROADCAST_REUSE  # a lookup table
        elif position.is_const and is_short(extent):
            count /= extent.attr
        elif steps:
            # The positions visited, over the length of the range that they lie in.
            lengths = {axis: max(typical(extents[axis]), 1) for axis in steps}
            reach = sum(step * (lengths[axis] - 1) for axis, step in steps.items()) + min(steps.values())
            count *= min(prod(lengths.values()) / reach, 1 if _packs(site.holder, machine) else inf)
        else:
            divisions = [n.args for n in walk(position) if n.op == "floordiv"]
            count *= max((b.attr for a, b in divisions if b.is_const and a.uses_any(loops)), default=1)
    return count


def _packs(stage: Stage, machine: Machine) -> bool:
    """A CPU works out each distinct value of a contraction's operands once, whatever is inlined into them."""
    return stage.contracts and not machine.is_gpu
