"""Fusion: replace each read of a stage by its body, unless that repeats more work than memory would cost."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from math import inf, prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import cost, node_cost, typical, usual_nodes
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.analysis.strides import is_piecewise, is_seam
from tdsl.lowering.errors import Error
from tdsl.lowering.graph.epilogues import find_epilogues
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import rebuild
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import Label, attach, inherit
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.program import Program, Schedule, Stage, is_short, reductions_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.pieces import MANY_PIECES, choices
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.machine import Machine

# What it costs, in simple instructions an element, to put a value in memory and read it back.
ROWS_COST, GPU_STORE_COST = 7, 160
GPU_OPERAND_COST = 8  # the most that a contraction's tiles should do to each value that they load
# Copies of one stage may add this much code, whatever they save; a schedule may ask for up to the second limit.
MAX_COPIED_COST, MAX_SCHEDULED_COST = 400, 20_000
MAX_RARE_COST = 128  # the same for copies on a rare side, which save less
# A C compiler's time grows faster than a loop's length, and at this length memory costs next to nothing.
MAX_FUSED_COST = 600
# How often a value is taken to be reused along an axis that it does not depend on.
BROADCAST_REUSE = 64
GPU_BROADCAST_REUSE = 2  # there a small stage costs a whole launch, and a little arithmetic is free
GPU_TILE_SIDE = 64  # the results of a contraction that share one load of a factor
# A vector at a border costs about so many plain ones, and an image's row holds about so many elements.
BORDER_COST, TYPICAL_WIDTH = 16, 512
COPY_COST = 3
# The cases of two piecewise indices multiply when one is put into the other, and so does the time to prove things.
MAX_SEAMS = 40


class Site(NamedTuple):
    """A read, in the axes of the stage that will finally hold it."""

    holder: Stage
    node: Expr
    loops: Mapping[Expr, Expr]  # the holder's axes, then those of the reductions that the read lies in
    is_guarded: bool  # under a `when`, or part of a subscript
    is_rare: bool = False  # only on the rare side of a `rarely`


def inline(program: Program, machine: Machine) -> Program:
    """Leaves only results, reductions and the stages worth their memory. Readers are decided before what they read."""
    program = _share_result_axes(program)
    results = program.result_names
    costs, follows = _exclusive_costs(program), find_epilogues(program)
    only_once, conversions = _with_reductions(program) | follows.keys(), _conversions(program)
    sites: dict[str, dict[tuple[object, ...], Site]] = defaultdict(dict)
    bodies: dict[Expr, Expr] = {}
    fused: dict[str, dict[str, None]] = defaultdict(dict)
    sizes: dict[str, float] = defaultdict(float)
    kept = []

    def note_reads(within: Site) -> None:
        # Results of one shape share a loop, and so share the values they have in common.
        holder = within.holder
        loop = holder.shape if holder.name in results and not holder.reduction else holder.name
        for site in _sites_in(within):
            sites[site.node.attr][loop, site.node, site.is_guarded and site.node.attr in only_once, site.is_rare] = site

    for stage in reversed(program.stages):
        readers = list(sites[stage.name].values())
        counted = _sites_that_count(stage, readers, costs[stage.name])
        is_returned = not machine.is_gpu and len(readers) > 1 and any(_only_copies(s, results) for s in readers)
        inlined = _is_scheduled(stage, readers, costs[stage.name], program.schedule)
        if inlined is None and any(site.holder.tile for site in readers):
            inlined = False  # tiles read their operands from memory
        elif inlined is None and stage.name in only_once:
            is_once = len(counted) <= 1 and all(_is_computed_once(stage, site, machine) for site in readers)
            inlined = (
                is_once and stage.name not in results and all(_may_join(stage, s.holder, follows) for s in readers)
            )
        elif inlined is None and (stage.name in results or is_returned) and _subsamples_a_stage(stage, program):
            inlined = False  # with a second reader, that stage would be stored whole
        elif inlined is None:
            is_full = any(sizes[site.holder.name] > MAX_FUSED_COST for site in counted) and cost(stage.body) > 1
            converts = any(node.attr in conversions for node in stage.reads)
            is_cheap = _is_worth_repeating(stage, counted, costs[stage.name], converts, program, machine)
            inlined = is_cheap and (machine.is_gpu or not (is_full or _has_costly_seams(stage, readers)))
        for site in readers if inlined else ():
            sizes[site.holder.name] += 0 if site.is_rare else cost(stage.body)
            body = substitute(stage.body, dict(zip(stage.axes, site.node.args)))
            bodies[site.node] = attach(body, Label(stage.name, stage.line))
            fused[site.holder.name][stage.name] = None
            note_reads(site._replace(node=body))
        if stage.name in results or (readers and not inlined):
            kept.append(stage)
            for root in stage.body.args if _packs(stage, machine) else ():
                note_reads(Site(stage, root, {v: n for v, n in stage.extents.items() if root.uses(v)}, False))
            if not _packs(stage, machine):
                note_reads(Site(stage, stage.body, stage.extents, is_guarded=False))

    done: dict[Expr, Expr] = {}
    roots = [attach(stage.body, Label(stage.name, stage.line)) for stage in kept]
    for node in walk(*roots, operands=lambda node: (bodies[node],) if node in bodies else node.args):
        if node in bodies:
            done[node] = done[bodies[node]]
        else:
            done[node] = inherit(rebuild(node, [done[arg] for arg in node.args]), node)
    stages = (replace(s, body=done[s.body], fused=(*s.fused, *reversed(fused[s.name]))) for s in reversed(kept))
    return replace(program, stages=tuple(stages)).without_unread_stages()


def _packs(stage: Stage, machine: Machine) -> bool:
    """A CPU works out each distinct value of a contraction's operands once, whatever is inlined into them."""
    return stage.contracts and not machine.is_gpu


def _sites_in(within: Site) -> Iterator[Site]:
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
            yield from _sites_in(site._replace(node=term, loops={**site.loops, axis: extent}))


def _sites_that_count(stage: Stage, sites: list[Site], work: float) -> list[Site]:
    """Work that is repeated on a rare side costs only its code, so such reads count only if they are many."""
    usual = [site for site in sites if not site.is_rare]
    code = max(work, sum(map(node_cost, walk(stage.body))))  # its own rare sides are copied too
    return usual if (len(sites) - len(usual)) * code <= MAX_RARE_COST else sites


def _with_reductions(program: Program) -> set[str]:
    """The stages that hold a `reduce` expression, or that would with what only they read, element for element."""
    readers = Counter(name for stage in program.stages for name in {node.attr for node in stage.reads})
    found: dict[str, Stage] = {}
    for stage in program.stages:
        sources = [(found[n.attr], n) for n in stage.reads if n.attr in found and readers[n.attr] == 1]
        if reductions_in(stage.body) or any(s.shape == stage.shape and n.args == stage.axes for s, n in sources):
            found[stage.name] = stage
    return set(found)


def _conversions(program: Program) -> set[str]:
    """The cheap stages that make floats of narrower numbers, or read one that does. Each read of them does it anew."""
    found: set[str] = set()
    for stage in program.stages:
        body = stage.body
        widens = body.op == "cast" and body.dtype.is_float and body.args[0].dtype.bits < body.dtype.bits
        if (widens or any(node.attr in found for node in stage.reads)) and cost(body) <= COPY_COST:
            found.add(stage.name)
    return found


def _only_copies(site: Site, results: Collection[str]) -> bool:
    return site.holder.name in results and site.holder.body is site.node


def _may_join(stage: Stage, holder: Stage, follows: Mapping[str, str]) -> bool:
    """A contraction's epilogue stays apart from another's, and is not stored in a wider type than it has to be."""
    if stage.name not in follows or follows[stage.name] == follows.get(holder.name):
        return True
    return holder.name not in follows and holder.dtype.bits <= stage.dtype.bits


def _share_result_axes(program: Program) -> Program:
    results = program.result_names
    axes_of: dict[tuple[Expr, ...], tuple[Expr, ...]] = {}

    def renamed(stage: Stage) -> Stage:
        if stage.name not in results or stage.reduction:
            return stage
        axes = axes_of.setdefault(stage.shape, stage.axes)
        return replace(stage, axes=axes, body=substitute(stage.body, dict(zip(stage.axes, axes))))

    return program.map_stages(renamed)


def _exclusive_costs(program: Program) -> dict[str, float]:
    """Each stage's cost, with that of the stages that are read only once, by it."""
    reads = [stage.reads for stage in program.stages]
    counts = Counter(node.attr for nodes in reads for node in nodes)
    costs: dict[str, float] = {}
    passed_on: dict[str, float] = {}
    for stage, nodes in zip(program.stages, reads):
        below = sum(passed_on.get(node.attr, 0) for node in nodes if counts[node.attr] == 1)
        costs[stage.name] = cost(stage.body) + below
        passed_on[stage.name] = 0 if stage.reduces else max(costs[stage.name] - 1, 0)
    return costs


def _is_scheduled(stage: Stage, sites: list[Site], work: float, schedule: Schedule) -> bool | None:
    """Whether to inline the stage, if that is not a matter of cost."""
    if stage.name in schedule.inline:
        if stage.reduces:
            raise Error(f"cannot inline {stage.name}: it is a reduction", schedule.at)
        if len(sites) * work > MAX_SCHEDULED_COST:
            raise Error(f"cannot inline {stage.name}: its {len(sites)} copies would be too much code", schedule.at)
        return True
    is_placed = stage.origin or stage.place != "auto" or stage.name in (*schedule.store, *schedule.keep)
    return False if stage.reduction or is_placed else None


def _is_computed_once(stage: Stage, site: Site, machine: Machine) -> bool:
    """Whether the read takes each element at most once, from a place where a loop can go."""
    if site.is_guarded or _packs(site.holder, machine) or any(i.reads_memory for i in site.node.args):
        return False
    moves = all(site.node.uses(axis) or extent.equals(1) for axis, extent in site.loops.items())
    is_straight = not any(is_piecewise(node, axis) for node in walk(site.node) for axis in site.loops)
    return moves and is_straight and _evaluations(stage, site, machine) <= 1


def _is_worth_repeating(
    stage: Stage, sites: list[Site], work: float, converts: bool, program: Program, machine: Machine
) -> bool:
    body = stage.body
    if (own := _seams(body)) and any(own * _seams(site.node) > MAX_SEAMS for site in sites):
        return False
    if cost(body) <= 1 and not any(arg.reads_memory for node in stage.reads for arg in node.args):
        return True  # it only moves data, so whatever it reads is decided in its turn
    converts_a_read = body.op in ("cast", "sat_cast") and body.args[0].op == "read"
    if converts_a_read and body.dtype.is_integer and fits(body.args[0], body.dtype):
        return True  # stored, it would take more room and lose its range
    is_an_operand = all(site.holder.contracts for site in sites)
    if is_an_operand and body.dtype.is_integer and (body.op == "sub" or _borders_or_converts(body)):
        return True  # a contraction takes the offset out of its sum, and multiplies the narrow codes
    if is_an_operand and machine.is_gpu and _borders_or_converts(body):
        return True  # a border or a conversion costs next to nothing beside a tile's load
    has_window = len({node.attr for node in stage.reads}) < len(stage.reads)
    if machine.is_gpu and has_window and any(site.holder.contracts for site in sites):
        return False
    if machine.is_gpu and work > GPU_OPERAND_COST and any(map(_is_shared_operand, sites)):
        return False
    repeats = sum(_evaluations(stage, site, machine) for site in sites)
    # If no element is computed twice, what the stage reads is better judged in its own turn.
    copied = cost(body) if round(repeats, 3) <= 1 else work
    if (len(sites) - 1) * copied > MAX_COPIED_COST * (8 if machine.is_gpu else 1):
        return False
    # Neighbouring rows of a result are computed together, and share some repeated work, but too little conversion.
    in_results = {site.holder.name for site in sites} <= program.result_names and not converts
    budget = GPU_STORE_COST if machine.is_gpu else 2 * ROWS_COST if in_results else ROWS_COST
    is_trivial = work <= 2 and (machine.is_gpu or repeats < BROADCAST_REUSE)
    return is_trivial or (repeats - 1) * work <= budget


def _is_shared_operand(site: Site) -> bool:
    """Each tile that needs it would work it out again, for each tap of a window."""
    unused = (extent for axis, extent in site.loops.items() if not site.node.uses(axis))
    return site.holder.contracts and not all(map(is_short, unused))


def _subsamples_a_stage(stage: Stage, program: Program) -> bool:
    own = {parameter.name for parameter in program.parameters}
    positions = (position for node in stage.reads if node.attr not in own for position in node.args)
    return any(abs(step) > 1 for each in positions for m, step in index.terms(each).items() if m and m[0] in stage.axes)


def _borders_or_converts(body: Expr) -> bool:
    if body.op == "when":
        return not body.args[0].reads_memory and cost(*body.args[1:]) <= 2
    return body.op in ("cast", "sat_cast") and body.args[0].op == "read"


def _seams(root: Expr) -> int:
    """The clamps, tests and divisions of positions in it, counting as one those that differ only by a distance."""
    nodes = (node for node in walk(root) if is_seam(node) and any(part.op == "var" for part in walk(node)))
    return len({(node.op, node.depth) for node in nodes})


def _has_costly_seams(stage: Stage, sites: list[Site]) -> bool:
    """Whether the stage's borders and joins cost its readers more than copying its rows would."""
    k, sites = row_axis(stage.shape), [site for site in sites if not site.holder.contracts]
    if k is None or not sites:
        return False
    if len(choices(stage.body)) > MANY_PIECES and stage.body.args[0].uses_any(stage.axes[: k + 1]):
        return True
    if not any(is_piecewise(node, stage.axes[k]) for node in walk(stage.body)):
        return False
    taps: dict[Expr, int] = {}
    for site in sites:
        position = site.node.args[k]
        reduced = [n for axis, n in site.loops.items() if position.uses(axis) and axis not in site.holder.axes]
        if reduced and not position.uses_any(site.holder.axes):
            return True  # a reduction's loop is not cut into runs
        taps[position] = prod(map(typical, reduced))
    if len(stage.shape) == 1 and all(count == 1 for count in taps.values()):
        return False
    width = stage.shape[k].attr if stage.shape[k].is_const else TYPICAL_WIDTH
    reads = sum(taps[site.node.args[k]] for site in sites) / len({site.node.args[k + 1 :] for site in sites})
    return (sum(taps.values()) - 1) * reads * BORDER_COST > COPY_COST * width


def _evaluations(stage: Stage, site: Site, machine: Machine) -> float:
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
