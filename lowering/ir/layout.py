"""The few memory layouts that code is compiled for.

- `dense`: C order with no gaps.
- `pitched`: rows with no gaps, at any distance from each other.
- `columns`: the first axis has no gaps, as in a transposed array.
- `strided`: anything.
"""

from collections.abc import Sequence

LAYOUTS = ("dense", "pitched", "columns", "strided")

# A last axis whose size is a constant up to this is part of the row, like the channels of a pixel.
SHORT_AXIS = 16


def packed_axes(layout: str, rank: int, short_last_axis: bool) -> list[int]:
    """The axes whose strides follow from the shape, fastest first. The others' strides are run-time values."""
    backwards = list(reversed(range(rank)))
    row = backwards[: 1 + short_last_axis]
    return {"dense": backwards, "pitched": row, "columns": backwards[-1:], "strided": []}[layout]


def classify(shape: Sequence[int], strides: Sequence[int], short_last_axis: bool) -> str:
    """The best layout that describes an array. Strides count elements."""

    def fits(layout: str) -> bool:
        step = 1
        for axis in packed_axes(layout, len(shape), short_last_axis):
            if shape[axis] != 1 and strides[axis] != step:
                return False
            step *= shape[axis]
        return True

    return "dense" if 0 in shape else next(filter(fits, LAYOUTS))
