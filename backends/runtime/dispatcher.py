"""The Python side of `dispatch.c`: describes calls that have succeeded, so that C can repeat them."""

import sys
from array import array as words
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tdsl.backends.host.foreign import Library
from tdsl.backends.interface import Array, Example, Invoker, Operand

_MAX_VALUES = 32  # of a call's arguments and results, and of a kernel's
_SHORTCUTS_KEPT = 8
_ARRAY, _NUMBER, _FIXED = range(3)


class Extension(NamedTuple):
    """The functions that `dispatch.c` gives to Python."""

    make_dispatch: Callable[[list[Any]], Callable[..., Any]]
    address_of: Callable[[Array], int]
    launch: Callable[..., int]


def extension(runtime: Library) -> Extension | None:
    """None in a Python whose objects `dispatch.c` cannot read."""
    if sys.implementation.name != "cpython" or _has_another_abi() or sys.byteorder != "little":
        return None
    found: list[Any] = []
    arguments = (found, np.empty((2, 3), np.float32), np.ndarray, tuple, float, sys.intern("out"))
    start = runtime.function("tdsl_start_dispatch", "void(*)(size_t, size_t, size_t, size_t, size_t, size_t)")
    start(*map(id, arguments))
    return Extension(*found) if found else None


class Shortcuts:
    """The front of a function's prepared calls: the few that were used last."""

    def __init__(self, functions: Extension, general: Callable[..., Any]) -> None:
        self._state: list[Any] = [general]
        self._address_of = functions.address_of
        self.call = functions.make_dispatch(self._state)

    def shortcut(self, invoker: Invoker, example: Example) -> object:
        native: Any = invoker
        keywords, values, slots, inputs, outputs, returns_tuple = example
        if max(len(native.operands), len(values) + len(outputs)) > _MAX_VALUES:
            return None
        presets = {slot: array for slot, array in enumerate(inputs) if slot not in slots.values()}
        shortcut = [len(values), len(inputs), len(native.allocators), bool(outputs), returns_tuple]
        shortcut += [self._address_of(presets[slot]) if slot in presets else 0 for slot in range(len(inputs))]

        given = [*values, *outputs]
        slots = {**slots, **{len(values) + k: len(inputs) + k for k in range(len(outputs))}}
        # Empty arrays may share an address without overlapping.
        starts = [self._address_of(x) if type(x) is np.ndarray and x.size else object() for x in given]
        for k, (keyword, value) in enumerate(zip([*keywords, *[None] * len(outputs)], given)):
            same_as = sum(1 << j for j in range(k) if starts[j] == starts[k])
            shortcut += [id(keyword) if keyword else 0, slots.get(k, 0), same_as]
            shortcut += _expected(value, native.operands[slots[k]] if k in slots else None)
        # The shortcut holds the addresses of all these, and of the kernel's code.
        kept = (invoker, keywords, presets, [value for k, value in enumerate(values) if k not in slots])
        return words("q", shortcut).tobytes(), native.plan, *native.allocators, kept

    def promote(self, shortcut: object) -> None:
        if shortcut not in self._state:
            self._state.insert(1, shortcut)
            del self._state[1 + _SHORTCUTS_KEPT :]


def _expected(value: Any, operand: Operand | None) -> list[int]:
    """The fields of an `expected` from its `kind` on."""
    if operand is None:
        return [_FIXED, id(value), 0, 0, 0, 0]
    if type(value) is np.ndarray:
        return [_ARRAY, 0, ord(value.dtype.char), value.ndim, *operand.span, *value.shape, *value.strides]
    return [_NUMBER, id(type(value)), ord(operand.dtype.char), 0, *_whole_range(operand.dtype)]


def _whole_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """As far as a 64-bit word can say."""
    return (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)) if dtype.kind in "iu" else (0, 1)


def _has_another_abi() -> bool:
    """Objects are laid out differently in debug and free-threaded builds. Before 3.14, Windows has no `abiflags`."""
    return bool(getattr(sys, "abiflags", "")) or "free-threading" in sys.version
