"""Arrays in awkward layouts, with a page that faults right before or right after them."""

import ctypes
import mmap
from typing import NamedTuple

import numpy as np

FILLER = 0xA5

_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


class Step(NamedTuple):
    """One axis of a layout. A layout lists them from the fastest, and is empty for C order with no gaps."""

    axis: int
    step: int = 1  # as in a slice
    gap: int = 0  # elements before the step is applied

    def __repr__(self):
        return f"Step{tuple(self)}"


def random_layout(draft, rank):
    """A dense array, with some of these done to it: permuted, cropped, strided and reversed."""
    axes = list(reversed(range(rank)))
    axes = draft.pick(axes, axes, axes, axes[::-1], draft.random.sample(axes, rank))
    steps, gaps = (1,) * 9 + (-1, -1, -1, 2, 2, 3, -2, -3, 4, 7, 16, 17), (0,) * 6 + (1, 5)
    reach, layout = 1, []
    for axis in axes:
        step = draft.pick(*steps) if reach < 6 else draft.pick(1, -1)
        layout.append(Step(axis, step, draft.pick(*gaps) if layout else 0))
        reach *= abs(step)
    return tuple(layout)


def _strides(shape, layout):
    """In elements."""
    strides, span = [0] * len(shape), 1
    for axis, step, gap in layout or map(Step, reversed(range(len(shape)))):
        strides[axis] = (span + gap) * step
        span = abs(strides[axis]) * max(shape[axis], 1)
    return strides


class Guarded:
    """`array` touches the guard page at its end or at its start. With `repeats` it has stride 0 where values allow."""

    def __init__(self, values, layout=(), at_end=True, repeats=False):
        strides = [stride * values.itemsize for stride in _strides(values.shape, layout)]
        for k in range(values.ndim) if repeats and values.size else ():
            if np.broadcast_to(values.take([0], k), values.shape).tobytes() == values.tobytes():
                strides[k] = 0
        reaches = [stride * (extent - 1) for stride, extent in zip(strides, values.shape)] if values.size else []
        length = sum(map(abs, reaches)) + values.itemsize * bool(values.size)
        room = -(-max(length, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
        for guard in (0, mmap.PAGESIZE + room):
            assert _mprotect(pages.ctypes.data + guard, mmap.PAGESIZE, 0) == 0
        self.bytes = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
        self.bytes[:] = FILLER
        first = (room - length) * at_end - sum(reach for reach in reaches if reach < 0)
        self.array = np.ndarray(values.shape, values.dtype, self.bytes, first, strides)
        self.array[...] = values

    def is_untouched_outside(self):
        """This wipes the array."""
        bits = self.array.view(f"u{self.array.itemsize}")
        bits[...] = int.from_bytes([FILLER] * self.array.itemsize)
        return bool((self.bytes == FILLER).all())
