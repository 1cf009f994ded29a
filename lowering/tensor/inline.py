"""Fusion: replace each read of a stage by its body, wherever `inline_policy` finds that worth doing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tdsl.lowering.ir.build import rebuild
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import Label, attach, inherit
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.inline_policy import Policy
from tdsl.lowering.tensor.sites import Site, sites_in, sites_of


def inline(program: Program, machine: Machine) -> Program:
    """Leaves only results, reductions and the stages worth their memory. Readers are decided before what they read."""
    program = _share_result_axes(program)
    results, policy = program.result_names, Policy(program, machine)
    sites: dict[str, dict[tuple[object, ...], Site]] = defaultdict(dict)
    bodies: dict[Expr, Expr] = {}
    fused: dict[str, dict[str, None]] = defaultdict(dict)
    kept = []

    def note(found: Iterable[Site]) -> None:
        for site in found:
            holder, name = site.holder, site.node.attr
            # Results of one shape share a loop, and so share the values they have in common.
            loop = holder.shape if holder.name in results and not holder.reduction else holder.name
            sites[name][loop, site.node, site.is_guarded and name in policy.never_repeated, site.is_rare] = site

    for stage in reversed(program.stages):
        readers = list(sites[stage.name].values())
        is_inlined = policy.decide(stage, readers)
        for site in readers if is_inlined else ():
            body = substitute(stage.body, dict(zip(stage.axes, site.node.args)))
            bodies[site.node] = attach(body, Label(stage.name, stage.line))
            fused[site.holder.name][stage.name] = None
            note(sites_in(site._replace(node=body)))
        if stage.name in results or (readers and not is_inlined):
            kept.append(stage)
            note(sites_of(stage, machine))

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
