"""The loops that a program's stages will run, and the sizes that shape each of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from math import inf
from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, const, load, walk
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage, is_outer_product
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.flatten import buffers_of, flat_offset
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import merge_all, reorder
from tdsl.lowering.machine import PORTABLE
from tdsl.lowering.sequences.detach import detach_sequences
from tdsl.lowering.tensor.inline import inline
from tdsl.lowering.tensor.simplify import simplify

ROWS_WEIGHT, TRANSPOSED_ROWS_WEIGHT = 8, 2  # so that only a tile or two of rows count as short


class Loop(NamedTuple):
    """Every expression here is a function of sizes alone."""

    extent: Expr
    strides: tuple[Expr, ...]  # how far a step moves in each tensor, where a size decides that
    periods: tuple[Expr, ...]  # the sizes by which its position is divided
    reduces: bool


def fused(program: Program) -> Program:
    """Its scans and scatters are left detached."""
    return simplify(inline(detach_sequences(replace(program, schedule=Schedule()), PORTABLE), PORTABLE), PORTABLE)


def resampled_sizes(program: Program) -> list[tuple[str, int]]:
    """Each size along which a stage of constant length gathers by positions alone, with that length."""
    buffers, found = buffers_of(program), []
    from_data = {parameter.name for parameter in program.parameters}
    for stage in program.stages:
        from_data |= {stage.name} if any(node.attr in from_data for node in stage.reads) else set()
        lengths = {axis: extent.attr for axis, extent in zip(stage.axes, stage.shape) if extent.is_const}
        for node in stage.reads:
            for subscript, extent in zip(node.args, buffers[node.attr].shape):
                parts = list(walk(subscript))
                is_computed = any(part.dtype is not INDEX for part in parts)
                if (
                    extent.op == "size"
                    and is_computed
                    and not any(p.op == "read" and p.attr in from_data for p in parts)
                ):
                    found += [(extent.attr, length) for axis, length in lengths.items() if subscript.uses(axis)]
    return list(dict.fromkeys(found))


def group_widths(program: Program) -> list[Expr]:
    """The sizes by which contractions divide their results into groups."""
    stages = fused(program).stages if any(stage.contracts for stage in program.stages) else ()
    nodes = (node for stage in stages if stage.contracts for node in walk(stage.body))
    divisions = (node.args for node in nodes if node.op == "floordiv" and node.dtype is INDEX)
    return list(_of_sizes(width for position, width in divisions if position.op == "var"))


def inner_loops(program: Program) -> list[list[Loop]]:
    """For each stage that is left after fusion, its loops from the innermost out. Dense axes are one loop."""
    program = fused(program)
    buffers = buffers_of(program)
    constants = {each.name for each in program.constants}
    loops = [_contraction_loops(s, constants) if s.contracts else _loops(s, buffers) for s in program.stages]
    sums = [stage for stage in program.stages if stage.reduction and is_outer_product(stage.body, stage.axes)]
    loops += [_contraction_loops(stage, constants) for stage in sums]
    return loops + [_carry_loops(stage) for stage in program.detached if stage.following]


def _carry_loops(carry: Stage) -> list[Loop]:
    """Whichever of them is short decides what is in registers."""
    return [Loop(extent, (), (), reduces=True) for extent in carry.all_extents]


def _contraction_loops(stage: Stage, constants: set[str]) -> list[Loop]:
    """Its terms and columns shape its tiles wherever they are short, and its rows where they are very few."""
    a, b = stage.body.args
    kept = dict(zip(stage.axes, stage.shape))
    own = [[extent for axis, extent in kept.items() if x.uses(axis) and not y.uses(axis)] for x, y in ((a, b), (b, a))]
    if not all(own):
        own = [[const(1)], list(stage.shape[-1:])]
    rows, columns = map(product, own)
    summed = [extent for axis, extent in stage.extents.items() if axis not in kept]
    batch = product(stage.shape) // (rows * columns)
    # Where both run along their terms, either may give the columns, and the shorter should.
    reads = [
        x for x in (a, b) if x.op == "read" and x.attr not in constants and x.args and not x.args[-1].uses_any(kept)
    ]
    weight = TRANSPOSED_ROWS_WEIGHT if len(reads) == 2 else ROWS_WEIGHT
    runs = [_last_run(stage.axes, kept, a, b), *(_last_run(x.args, kept, a, b) for x in (a, b) if x.op == "read")]
    deciding = (Loop(extent, (), (), reduces=True) for extent in (*summed, columns, (rows - 1) * weight, *runs))
    return [*deciding, Loop(batch, (), (), reduces=False)]


def _last_run(subscripts: Sequence[Expr], kept: Mapping[Expr, Expr], a: Expr, b: Expr) -> Expr:
    """The rows or the columns that lie side by side in a tensor, such as one plane of a batch of images."""
    axes = takewhile(lambda axis: axis in kept and a.uses(axis) != b.uses(axis), reversed(subscripts))
    _, run = next(groupby(axes, key=a.uses), (False, ()))
    return product(kept[axis] for axis in run)


def _loops(stage: Stage, buffers: Mapping[str, Buffer]) -> list[Loop]:
    reduced = stage.reduction.axis if stage.reduction else None
    nest = _nest(stage, buffers)
    nest = merge_all(reorder(nest, _outermost_first(nest, reduced)))
    offsets = [nest.writes[0].offset, *(node.args[0] for node in nest.loads)]
    divisions = [node.args for node in walk(*nest.roots) if node.op in ("floordiv", "mod") and node.dtype is INDEX]
    return [
        Loop(
            extent,
            _of_sizes(stride for offset in offsets for stride in _strides(offset, variable)),
            _of_sizes(divisor for position, divisor in divisions if position.uses(variable)),
            variable is reduced,
        )
        for variable, extent in reversed(list(nest.loops.items()))
    ]


def _nest(stage: Stage, buffers: Mapping[str, Buffer]) -> Nest:
    def as_load(node: Expr) -> Expr | None:
        return load(node.attr, node.dtype, flat_offset(buffers[node.attr], node.args)) if node.op == "read" else None

    loops = {variable: extent for variable, extent in stage.extents.items() if not extent.equals(1)}
    flat = Rewriter(as_load, {variable: const(0) for variable in stage.extents if variable not in loops})
    offset = flat_offset(buffers[stage.name], [flat(axis) for axis in stage.axes])
    return Nest(loops, (Write(stage.name, offset, flat(stage.body)),))


def _outermost_first(nest: Nest, reduced: Expr | None) -> list[Expr]:
    """The order in which the stage lies in memory. A reduction goes around the axes that it strides over."""

    def distance(offset: Expr, variable: Expr) -> float:
        """A stride that is left to run time lies outside the packed axes."""
        strides = _strides(offset, variable)
        is_free = any(node.op == "var" for node in walk(*strides))
        return inf if is_free else max((abs(typical(stride)) for stride in strides), default=0)

    own = [variable for variable in nest.loops if variable is not reduced]
    own.sort(key=lambda variable: -distance(nest.writes[0].offset, variable))
    if reduced is None or reduced not in nest.loops:
        return own
    offsets = [node.args[0] for node in nest.loads]
    inside = [v for v in own if any(0 < distance(offset, v) < distance(offset, reduced) for offset in offsets)]
    return [*(variable for variable in own if variable not in inside), reduced, *inside]


def _strides(offset: Expr, variable: Expr) -> list[Expr]:
    """What multiplies the variable, or anything that is made from it, such as its clamped value."""
    return [
        product(factor for factor in monomial if not factor.uses(variable)) * abs(coefficient)
        for monomial, coefficient in index.terms(offset).items()
        if any(factor.uses(variable) for factor in monomial)
    ]


def _of_sizes(candidates: Iterable[Expr]) -> tuple[Expr, ...]:
    """Leaves out the constants, and whatever depends on a position, a run-time stride or data."""
    varying = [each for each in dict.fromkeys(candidates) if each.free and not each.reads_memory]
    return tuple(each for each in varying if all(node.op != "var" for node in walk(each)))
