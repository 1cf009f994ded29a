"""From tensors to flat memory: offsets, and a stage as a nest."""

from collections.abc import Callable, Mapping, Sequence

from tdsl.lowering.analysis.strides import magnitude
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.index import weighted_sum
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.rewrite import Rewriter, substitution
from tdsl.lowering.loops.nest import Nest

Locator = Callable[[str, Sequence[Expr]], Expr]  # the offset of an element of the tensor with this name


def buffers_of(program: Program) -> dict[str, Buffer]:
    """How every tensor would be laid out whole."""
    scratch = [Buffer(stage.name, stage.dtype, stage.shape) for stage in program.stages]
    return {buffer.name: buffer for buffer in (*scratch, *program.parameters, *program.results)}


def flat_offset(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    """The offset of an element, in which the quotients and remainders of a reshape cancel."""
    offset = weighted_sum((i * stride, 1) for i, stride in zip(indices, buffer.strides))
    nested = walk(*indices, operands=_holders_of_remainders)
    remainders = [node for node in nested if node.op == "mod"]
    # That of the slowest axis goes first, as it holds the quotient of the next. If its own quotient stays, as that of
    # an image does in a batch of planes, it is written out only so that the next can cancel.
    trial = offset
    for remainder in sorted(remainders, key=lambda node: -node.depth):
        a, b = remainder.args
        whole = substitution({remainder: a - a // b * b})(trial)
        if a // b not in walk(whole):
            offset = trial = whole
        elif a.op == "floordiv" and a // b in walk(trial):
            trial = whole
    return offset


def _holders_of_remainders(node: Expr) -> Sequence[Expr]:
    return node.args if node.op in ("add", "sub") else node.args[:1] if node.op == "mod" else ()


def locator(buffers: Mapping[str, Buffer]) -> Locator:
    return lambda name, indices: flat_offset(buffers[name], indices)


def flattener(locate: Locator) -> Rewriter:
    """Turns reads into loads."""
    return Rewriter(
        lambda node: load(node.attr, node.dtype, locate(node.attr, node.args)) if node.op == "read" else None
    )


def nest_of(stage: Stage, locate: Locator) -> Nest:
    """With the loops in the order of the memory that they write. A `Stage.reduction` is left to the caller."""
    position = [axis + start for axis, start in zip(stage.axes, stage.origin)] if stage.origin else stage.axes
    write = Write(stage.name, locate(stage.name, position), flattener(locate)(stage.body))
    order = sorted(zip(stage.axes, stage.shape), key=lambda loop: magnitude(write.offset, loop[0]), reverse=True)
    return Nest(dict(order), (write,))
