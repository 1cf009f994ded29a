"""A rising function keeps order, so comparisons, min and max can work on the small integers under it.

Dequantizing is the usual such function. Whether it rises is settled by trying every input.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tdsl.lowering.interp.tensors import value_of
from tdsl.lowering.ir.build import apply
from tdsl.lowering.ir.expr import Expr, const, hole, read, reduction, walk
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.ir.types import BOOL
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import program_facts

MAX_STEPS = 8
EXTREMES = ("min", "max")


def compare_codes(program: Program, machine: Machine) -> Program:
    """A reduction to a least or greatest value may change type here; its readers then apply the function."""
    facts = program_facts(program)
    deferred: dict[str, tuple[Expr, Expr]] = {}
    fused: dict[str, Stage] = {}  # rising functions of a read, which their readers will apply only once
    only_compared = _only_compared(program)

    def is_extreme(op: str, extent: Expr) -> bool:
        return op in EXTREMES and facts.at_most(1, extent)

    def step(node: Expr) -> Expr | None:
        if node.op == "read" and (source := fused.get(node.attr)):
            return substitute(source.body, dict(zip(source.axes, node.args)))
        if node.op == "read" and node.attr in deferred:
            function, code = deferred[node.attr]
            return substitute(function, {code: read(node.attr, code.dtype, node.args)})
        if node.op == "reduce" and is_extreme(node.attr, node.args[2]) and (found := _rising_function(node.args[0])):
            return substitute(found[0], {hole(found[1].dtype): reduction(node.attr, found[1], *node.args[1:])})
        if node.op not in ("min", "max", "eq", "ne", "lt", "le"):
            return None
        first, second = map(_rising_function, node.args)
        if not first or not second or first[0] is not second[0]:
            return None
        (function, a), (_, b) = first, second
        if node.dtype is BOOL:
            return const(node.op in ("eq", "le"), BOOL) if a is b else apply(node.op, a, b)
        return substitute(function, {hole(a.dtype): apply(node.op, a, b)})

    stages = []
    for stage in program.stages:
        stage = stage.with_body(Rewriter(step)(stage.body))
        found = None if stage.name in program.result_names else _rising_function(stage.body)
        if found and found[1].op == "read" and stage.name in only_compared and not stage.reduction:
            fused[stage.name] = stage
            continue
        whole = stage.reduction
        if found and (is_extreme(whole.op, whole.extent) if whole else found[1].op in ("reduce", *EXTREMES)):
            deferred[stage.name] = found[0], hole(found[1].dtype)
            stage = stage.with_body(found[1])
        stages.append(stage)
    return replace(program, stages=tuple(stages))


def _only_compared(program: Program) -> set[str]:
    """The stages whose values go only into a min or a max, as those under a pooling window do."""
    used_otherwise = {*program.schedule.store, *program.schedule.keep}
    for stage in program.stages:
        users = (node for node in walk(*stage.roots) if (node.attr if node.op == "reduce" else node.op) not in EXTREMES)
        operands = (*stage.roots, *(arg for node in users for arg in node.args))
        used_otherwise.update(node.attr for node in operands if node.op == "read")
    return {stage.name for stage in program.stages if stage.place == "auto" and not stage.scans} - used_otherwise


def _rising_function(value: Expr) -> tuple[Expr, Expr] | None:
    """A float as a strictly rising function of a small integer: the function of `hole`, and the integer."""
    code = value
    for _ in range(MAX_STEPS if value.dtype.is_float else 0):
        operands = [arg for arg in code.args if not arg.is_const]
        if code.op not in OPS or len(operands) != 1:
            break
        code = operands[0]
    if not code.dtype.is_integer or code.dtype.bits > 16:
        return None
    function = substitute(value, {code: hole(code.dtype)})
    return (function, code) if _rises(function, hole(code.dtype)) else None


@lru_cache(maxsize=256)
def _rises(function: Expr, code: Expr) -> bool:
    codes = np.arange(code.dtype.min, code.dtype.max + 1).astype(code.dtype.numpy)
    values = value_of(function, {}, {code.attr: codes})
    return bool((values[:-1] < values[1:]).all())
