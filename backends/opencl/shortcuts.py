"""A call like one that has passed every check goes straight to its launch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pyopencl.array import Array as DeviceArray

from tdsl.backends.interface import Array, Launch
from tdsl.backends.opencl.device import check_process
from tdsl.backends.opencl.launch import Call

_KEPT = 256
_EXACT_IN_F32 = 1 << 24


class Shortcuts:
    def __init__(self, general: Callable[..., Any]) -> None:
        self._general = general
        self._known: dict[Any, tuple[Call, list[tuple[int, np.dtype[Any], int, int]], bool]] = {}
        self.call: Callable[..., Any] = self._call

    def learn(self, launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array], returns_tuple: bool) -> None:
        assert isinstance(launch, Call)
        numbers = [(k, launch.operands[k].dtype) for k, value in enumerate(inputs) if type(value) in (int, float)]
        if (key := _key(inputs, outputs)) is not None:
            if len(self._known) >= _KEPT:
                self._known.clear()
            self._known[key] = launch, [(k, dtype, *_limits(dtype)) for k, dtype in numbers], returns_tuple

    def _call(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        check_process()
        outputs = () if out is None else out if type(out) is tuple else (out,)
        known = None if kwargs or (out is not None and not outputs) else self._known.get(_key(args, outputs))
        if known is None:
            return self._general(*args, **kwargs) if out is None else self._general(*args, out=out, **kwargs)
        launch, numbers, returns_tuple = known
        inputs = list(args)
        for k, dtype, low, high in numbers:
            if not low <= args[k] <= high:
                return self._general(*args, out=out)
            inputs[k] = np.array(args[k], dtype)
        results = launch(inputs, outputs or [None] * (len(launch.operands) - len(inputs)))
        return tuple(results) if returns_tuple else results[0]


def _key(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """All that the checks look at, or None if that is too much to say. Buffers and offsets decide what overlaps."""
    key: list[Any] = [len(inputs)]
    buffers = []
    for value in (*inputs, *outputs):
        kind = type(value)
        if kind is DeviceArray:
            key += (value.dtype, value.shape, value.strides, value.offset, value.queue or value.context)
            if outputs and value.base_data is not None:
                buffers.append(value.base_data.int_ptr)
                key.append(buffers.index(buffers[-1]))
        elif kind is np.ndarray and value.flags.aligned:
            key += (kind, value.dtype, value.shape, value.strides)
        elif kind is int or kind is float:
            key.append(kind)
        else:
            return None
    for value in outputs:
        if type(value) is not DeviceArray:
            return None
    return tuple(key)


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Of the numbers that need no closer look."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-_EXACT_IN_F32, _EXACT_IN_F32) if dtype.kind == "f" else (0, 1)
