"""The Python side of `dispatch.c`: describes calls that have succeeded, so that C can repeat them."""

import sys
from array import array as words
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tdsl.backends.interface import Array, Launch
from tdsl.backends.runtime.allocation import address_of
from tdsl.backends.runtime.foreign import Library
from tdsl.backends.runtime.launch import NativeLaunch

_MAX_OPERANDS = 32
_SHORTCUTS_KEPT = 8


@cache
def maker(runtime: Library) -> Callable[[list[Any]], Callable[..., Any]] | None:
    """What makes dispatch functions, or None in a Python whose objects `dispatch.c` cannot read."""
    if sys.implementation.name != "cpython" or sys.abiflags or sys.byteorder != "little":
        return None
    found: list[Any] = []
    arguments = (found, np.empty((2, 3), np.float32), np.ndarray, tuple, float, sys.intern("out"))
    start = runtime.function("tdsl_start_dispatch", "void(*)(size_t, size_t, size_t, size_t, size_t, size_t)")
    start(*map(id, arguments))
    return found[0] if found else None


class Shortcuts:
    def __init__(self, make: Callable[[list[Any]], Callable[..., Any]], general: Callable[..., Any]) -> None:
        self._state: list[Any] = [general]
        self.call = make(self._state)

    def learn(self, launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array], returns_tuple: bool) -> None:
        assert isinstance(launch, NativeLaunch)
        if len(launch.operands) > _MAX_OPERANDS:
            return
        arrays = [*inputs, *outputs]
        # Empty arrays may share an address without overlapping.
        addresses = [address_of(x) if outputs and isinstance(x, np.ndarray) and x.size else object() for x in arrays]
        shortcut = [len(inputs), len(launch.allocators), bool(outputs), returns_tuple]
        for k, (array, operand) in enumerate(zip(arrays, launch.operands)):
            if isinstance(array, np.ndarray):
                same_as = sum(1 << j for j, address in enumerate(addresses[:k]) if address == addresses[k])
                shortcut += [0, ord(array.dtype.char), array.ndim, *operand.span, same_as, *array.shape, *array.strides]
            else:
                shortcut += [id(type(array)), ord(operand.dtype.char), 0, *_whole_range(operand.dtype), 0]
        # The launch itself is there to keep the kernel loaded.
        self._state.insert(1, (words("q", shortcut).tobytes(), launch.plan, *launch.allocators, launch))
        del self._state[1 + _SHORTCUTS_KEPT :]


def _whole_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """As far as a 64-bit word can say."""
    return (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)) if dtype.kind in "iu" else (0, 1)
