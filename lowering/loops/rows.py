"""Which axes of a tensor make up a row: a long axis, and the short ones after it, its channels."""

from collections.abc import Sequence

from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.layout import SHORT_ROW


def row_axis(shape: Sequence[Expr]) -> int | None:
    """The axis that a row starts at. None if the whole tensor is no more than channels."""
    channels = 1
    for axis in reversed(range(len(shape))):
        if not shape[axis].is_const or (channels := channels * shape[axis].attr) > SHORT_ROW:
            return axis
    return None
