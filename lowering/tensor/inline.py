"""Fusion: replace each read of a stage by its body, unless that repeats more work than memory would cost."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import takewhile
from math import prod

from tdsl.lowering.analysis.cost import cost
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import rebuild
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import Label, attach, inherit
from tdsl.lowering.ir.program import Program, Stage, is_short, reads_in
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine

# What it costs, in simple instructions an element, to put a value in memory and read it back.
ROWS_COST, STORE_COST, GPU_STORE_COST = 7, 40, 160
# Copies of one stage may add this much code, whatever they save; a schedule may ask for up to the second limit.
MAX_COPIED_COST, MAX_SCHEDULED_COST = 400, 20_000
# A C compiler's time grows faster than a loop's length, and at this length memory costs next to nothing.
MAX_FUSED_COST = 600
# How often a value is taken to be reused along an axis that it does not depend on.
BROADCAST_REUSE = 64
GPU_BROADCAST_REUSE = 2  # there a small stage costs a whole launch, and a little arithmetic is free

# A read, in the axes of the stage that will finally hold it.
Site = tuple[Stage, Expr]


def inline(program: Program, machine: Machine) -> Program:
    """Leaves only results, reductions and the stages worth their memory. Readers are decided before what they read."""
    program = _share_result_axes(program)
    results = program.result_names
    costs = _exclusive_costs(program)
    sites: dict[str, dict[tuple[object, Expr], Site]] = defaultdict(dict)
    bodies: dict[Expr, Expr] = {}
    fused: dict[str, dict[str, None]] = defaultdict(dict)
    sizes: dict[str, float] = defaultdict(float)
    kept = []

    def note_reads(holder: Stage, body: Expr) -> None:
        # Results of one shape share a loop, and so share the values they have in common.
        loop = holder.shape if holder.name in results and not holder.reduction else holder.name
        for node in reads_in(body):
            sites[node.attr][loop, node] = holder, node

    for stage in reversed(program.stages):
        readers = list(sites[stage.name].values())
        inlined = _should_inline(stage, readers, costs[stage.name], program, machine)
        is_full = any(sizes[holder.name] > MAX_FUSED_COST for holder, _ in readers) and cost(stage.body) > 1
        inlined = inlined and (not is_full or machine.is_gpu or stage.name in program.schedule.inline)
        for holder, node in readers if inlined else ():
            sizes[holder.name] += cost(stage.body)
            body = substitute(stage.body, dict(zip(stage.axes, node.args)))
            bodies[node] = attach(body, Label(stage.name, stage.line))
            fused[holder.name][stage.name] = None
            note_reads(holder, body)
        if stage.name in results or (readers and not inlined):
            kept.append(stage)
            note_reads(stage, stage.body)

    done: dict[Expr, Expr] = {}
    roots = [attach(stage.body, Label(stage.name, stage.line)) for stage in kept]
    for node in walk(*roots, operands=lambda node: (bodies[node],) if node in bodies else node.args):
        if node in bodies:
            done[node] = done[bodies[node]]
        else:
            done[node] = inherit(rebuild(node, [done[arg] for arg in node.args]), node)
    stages = (replace(s, body=done[s.body], fused=(*s.fused, *reversed(fused[s.name]))) for s in reversed(kept))
    return replace(program, stages=tuple(stages)).without_unread_stages()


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
        passed_on[stage.name] = 0 if stage.reduction else max(costs[stage.name] - 1, 0)
    return costs


def _should_inline(stage: Stage, sites: list[Site], work: float, program: Program, machine: Machine) -> bool:
    schedule, body = program.schedule, stage.body
    if stage.name in schedule.inline:
        if stage.reduction:
            raise Error(f"cannot inline {stage.name}: it is a reduction", schedule.at)
        if len(sites) * work > MAX_SCHEDULED_COST:
            raise Error(f"cannot inline {stage.name}: its {len(sites)} copies would be too much code", schedule.at)
        return True
    if stage.reduction or stage.origin or stage.place != "auto" or stage.name in (*schedule.store, *schedule.keep):
        return False
    if cost(body) <= 1 and not any(arg.reads_memory for node in stage.reads for arg in node.args):
        return True  # it only moves data, so whatever it reads is decided in its turn
    converts_a_read = body.op in ("cast", "sat_cast") and body.args[0].op == "read"
    if converts_a_read and body.dtype.is_integer and fits(body.args[0], body.dtype):
        return True  # stored, it would take more room and lose its range
    if (len(sites) - 1) * work > MAX_COPIED_COST * (8 if machine.is_gpu else 1):
        return False
    repeats = sum(_evaluations(stage, *site, machine) for site in sites)
    has_rows = sum(not is_short(extent) for extent in stage.shape) > 1
    # Neighbouring rows of a result are computed together, and share some of what is repeated.
    in_results = {holder.name for holder, _ in sites} <= program.result_names
    rows_cost = 2 * ROWS_COST if in_results else ROWS_COST
    budget = GPU_STORE_COST if machine.is_gpu else rows_cost if has_rows else STORE_COST
    is_trivial = work <= 2 and (machine.is_gpu or repeats < BROADCAST_REUSE)
    return is_trivial or (repeats - 1) * work <= budget


def _evaluations(stage: Stage, holder: Stage, node: Expr, machine: Machine) -> float:
    """How often one read would evaluate each of the stage's elements."""
    loops = [axis for axis, extent in holder.extents.items() if not is_short(extent)]
    used = [node.uses(axis) for axis in loops]
    # A value is hoisted out of the inner loops that it does not depend on, but not out of the outer ones.
    reuse = GPU_BROADCAST_REUSE if machine.is_gpu else BROADCAST_REUSE
    skips_an_outer_loop = used != sorted(used, reverse=True)
    count = float(reuse if skips_an_outer_loop else 1)
    if any(used):
        outside = takewhile(lambda item: item[0] is not loops[-1], holder.extents.items())
        count *= prod(extent.attr for axis, extent in outside if is_short(extent) and not node.uses(axis))
    for position, extent in zip(node.args, stage.shape):
        if position.reads_memory and len(stage.shape) < sum(used):
            count *= BROADCAST_REUSE  # a lookup table
        elif position.is_const and is_short(extent):
            count /= extent.attr
        elif steps := [abs(c) for m, c in index.terms(position).items() if len(m) == 1 and m[0].op == "var"]:
            count /= min(steps)
        else:
            divisions = [n.args for n in walk(position) if n.op == "floordiv"]
            count *= max((b.attr for a, b in divisions if b.is_const and a.uses_any(loops)), default=1)
    return count
