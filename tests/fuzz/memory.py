"""Arrays in awkward layouts, with a page that faults right before or right after them."""

import ctypes
import mmap

import numpy as np

LAYOUTS = ("pitched", "columns", "flipped", "mirrored", "spaced", "repeated")
FILLER = 0xA5

_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


def _strides(shape, layout):
    """In elements."""
    strides, step = [0] * len(shape), 2 if layout == "spaced" else 1
    for k in range(len(shape)) if layout == "columns" else reversed(range(len(shape))):
        step += 5 * (layout == "pitched" and k == 0 and len(shape) > 1)
        strides[k], step = step, step * max(shape[k], 1)
    if shape and layout in ("flipped", "mirrored"):
        strides[0 if layout == "flipped" else -1] *= -1
    return strides


class Guarded:
    """`array` touches the guard page at its end or at its start. A `repeated` one has stride 0 where values allow."""

    def __init__(self, values, layout="dense", at_end=True):
        strides = [stride * values.itemsize for stride in _strides(values.shape, layout)]
        for k in range(values.ndim) if layout == "repeated" and values.size else ():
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
