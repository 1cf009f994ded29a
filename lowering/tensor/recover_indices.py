"""Integers that are made from positions alone become indices again, where constant sizes make them simple.

    x[cast(cast(j):s64 * 1280 // 640):index]      ->      x[j * 2]

So resampling by a whole factor is a strided read or a short pattern, and no longer a gather.
"""

from dataclasses import replace
from math import gcd

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, cast
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.machine import Machine

LONGEST_PERIOD = 16
LARGEST = 1 << 31  # so that no product of two wraps


def recover_indices(program: Program, machine: Machine) -> Program:
    """Stages that are left with nothing but such an index are written into their readers."""
    simple: dict[str, Stage] = {}

    def recovered(stage: Stage) -> Stage:
        has_positions = any(node.op == "cast" and node.args[0].dtype is INDEX for node in walk(stage.body))
        if not has_positions and not any(node.attr in simple for node in stage.reads):
            return stage
        stage = stage.with_body(_Recovery(stage, simple).rewrite(stage.body))
        is_placed = stage.origin or stage.name in (*program.schedule.store, *program.schedule.keep)
        if not stage.reduction and not is_placed and _index_of(stage.body) is not None:
            simple[stage.name] = stage
        return stage

    return replace(program, stages=tuple(map(recovered, program.stages))).without_unread_stages()


def _index_of(node: Expr) -> Expr | None:
    if not node.dtype.is_integer:
        return None
    if node.is_const:
        return const(int(node.attr)) if abs(node.attr) < LARGEST else None
    return node.args[0] if node.op == "cast" and node.args[0].dtype is INDEX and not node.reads_memory else None


class _Recovery:
    def __init__(self, stage: Stage, simple: dict[str, Stage]) -> None:
        self.simple, self.facts = simple, Facts().within({v: n for v, n in stage.extents.items() if n.is_const})
        self.rewrite = Rewriter(self.step)

    def step(self, node: Expr) -> Expr | None:
        if node.op == "read" and (stage := self.simple.get(node.attr)):
            return substitute(stage.body, dict(zip(stage.axes, node.args)))
        operations = ("add", "sub", "mul", "floordiv", "mod", "min", "max", "cast")
        if node.op not in operations or node.is_const or not node.dtype.is_integer or node.args[0].dtype is INDEX:
            return None
        operands = [each for each in map(self.exact, node.args) if each is not None]
        if len(operands) < len(node.args):
            return None
        if node.op in ("floordiv", "mod"):
            value = _divided(node.op, *operands)
        else:
            value = operands[0] if node.op == "cast" else apply(node.op, *operands)
        return None if value is None else cast(self.facts.simplify(value), node.dtype)

    def exact(self, node: Expr) -> Expr | None:
        """The index that an integer equals at every position."""
        if (value := _index_of(node)) is None:
            return None
        low, high = max(node.dtype.min, -LARGEST), min(node.dtype.max, LARGEST)
        return value if self.facts.at_most(low, value) and self.facts.at_most(value, high) else None


def _divided(op: str, a: Expr, b: Expr) -> Expr | None:
    """In lowest terms, unless that still repeats too seldom to be a pattern across lanes."""
    if not b.is_const or b.attr <= 0:
        return None
    moving, offset = index.split_constant(a)
    common = gcd(index.content(moving), b.attr)
    if b.attr // common > LONGEST_PERIOD:
        return None
    reduced = apply(op, moving // common + offset // common, const(b.attr // common))
    return reduced if op == "floordiv" else reduced * common + offset % common
