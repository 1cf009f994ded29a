"""Memory for results. Fresh pages cost more than most kernels do, so large blocks are used again."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tdsl.backends.host.foreign import ffi
from tdsl.backends.interface import Operand
from tdsl.lowering.machine import CACHE_LINE

_LARGE_BYTES = 1 << 22  # below this, malloc reuses memory well enough
_SPARE_BYTES = 1 << 29

# Blocks that no array uses, each with its aligned part. Only atomic operations touch it.
_spare: deque[memoryview] = deque(maxlen=4)


def allocator(operand: Operand) -> Callable[[], Any]:
    """A function that makes dense arrays of this type and shape."""
    size = prod(operand.shape) * operand.dtype.itemsize
    if size < _LARGE_BYTES:
        return partial(np.empty, operand.shape, operand.dtype)
    return partial(_large, operand, size)


def _large(operand: Operand, size: int) -> Any:
    block = _take(size)
    # NumPy makes this array the base of every view, so it dies with the last of them.
    owner = np.frombuffer(block, operand.dtype, size // operand.dtype.itemsize)
    weakref.finalize(owner, _give_back, block).atexit = False
    return owner.reshape(operand.shape)


def _take(size: int) -> memoryview:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            block = _spare.pop()
            if size <= len(block) <= size + size // 4:
                return block
            _spare.appendleft(block)
    memory = np.empty(size + CACHE_LINE, np.uint8)  # NumPy asks for huge pages
    start = -address_of(memory) % CACHE_LINE
    return memory.data[start : start + size]


def _give_back(block: memoryview) -> None:
    _spare.append(block)
    with suppress(IndexError):
        while sum(map(len, list(_spare))) > _SPARE_BYTES:
            _spare.popleft()


def address_of(array: Any) -> int:
    if array.flags.c_contiguous:
        return int(ffi.cast("intptr_t", ffi.from_buffer(array)))  # several times quicker than the general way
    return int(array.__array_interface__["data"][0])
