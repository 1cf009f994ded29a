"""What compiled code may take for granted about an array's strides, as plain data. Strides count elements."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import NamedTuple

# A last axis whose size is a constant up to this is part of the row, like the channels of a pixel.
SHORT_AXIS = 16

# Last axes with up to so many elements in all may be written out, so that vectors run across such rows.
SHORT_ROW = 128

# A call gets code for its own short sizes and its strides if some stage has this many positions.
LARGE_CALL = 1 << 15

# Up to this stride one vector of memory holds several elements, so that knowing the stride saves loads.
SMALL_STRIDE = 16

# The layouts that small calls share, best first:
# - dense: C order with no gaps.
# - pitched: rows with no gaps, at any distance from each other.
# - columns: the first axis has no gaps, as in a transposed array.
# - strided: anything.
COARSE_LAYOUTS = ("dense", "pitched", "columns", "strided")


class Stride(NamedTuple):
    """A number, times the extents of some axes."""

    factor: int
    axes: tuple[int, ...] = ()

    def of(self, shape: Sequence[int]) -> int:
        return self.factor * prod(shape[axis] for axis in self.axes)


Layout = tuple[Stride | None, ...]  # for each axis; None where the stride is a run-time value


def packed_axes(name: str, rank: int, short_last_axis: bool) -> list[int]:
    """The axes of a coarse layout whose strides follow from the shape, fastest first."""
    backwards = list(reversed(range(rank)))
    row = backwards[: 1 + short_last_axis]
    return {"dense": backwards, "pitched": row, "columns": backwards[-1:], "strided": []}[name]


@cache
def named_layout(name: str, rank: int, short_last_axis: bool = False) -> Layout:
    packed = packed_axes(name, rank, short_last_axis)
    return tuple(Stride(1, tuple(packed[: packed.index(axis)])) if axis in packed else None for axis in range(rank))


def describes(layout: Layout, shape: Sequence[int], strides: Sequence[int]) -> bool:
    axes = zip(layout, shape, strides)
    return 0 in shape or all(
        known is None or extent == 1 or known.of(shape) == stride for known, extent, stride in axes
    )


def coarse_layout(shape: Sequence[int], strides: Sequence[int], short_last_axis: bool) -> Layout:
    """The best of the coarse layouts that describes an array."""
    layouts = (named_layout(name, len(shape), short_last_axis) for name in COARSE_LAYOUTS)
    return next(layout for layout in layouts if describes(layout, shape, strides))


def exact_layout(shape: Sequence[int], strides: Sequence[int]) -> Layout:
    """All that is worth knowing of an array's strides, and that the same view of a larger array would share.

    `x[:, ::-1]` of a dense `[H, W, C]` has the strides `(W * C, -C, 1)`, and `x[::2, ::2, 0]` has `(None, 6)`.
    """
    if 0 in shape:
        return named_layout("dense", len(shape))
    layout: list[Stride | None] = [None] * len(shape)
    packed: Stride | None = Stride(1)  # the stride of the next axis, if it leaves no gap
    for axis in _fastest_first(shape, strides):
        stride = strides[axis]
        if shape[axis] == 1:
            known = packed
        elif packed and abs(stride) == packed.of(shape):
            known = Stride(packed.factor if stride > 0 else -packed.factor, packed.axes)
        else:
            known = Stride(stride) if abs(stride) <= SMALL_STRIDE else None
        layout[axis] = known
        if known != Stride(0):
            packed = known and Stride(abs(known.factor), (*known.axes, axis))
    return tuple(layout)


def _fastest_first(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """An axis of one element has no stride to speak of, so it follows the axis after it, as in C order."""
    distances, distance = {}, 0
    for axis in reversed(range(len(shape))):
        distances[axis] = distance if shape[axis] == 1 else abs(strides[axis])
        distance = distances[axis] or distance
    return sorted(distances, key=distances.__getitem__)
