"""The key of a call: all that its checks look at, but for its arrays' addresses and its run-time numbers' values."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tdsl.api.arguments import MAX_NESTING, Quantized
from tdsl.api.scalars import NUMBERS
from tdsl.backends.interface import Backend
from tdsl.dtypes import QuantizedType
from tdsl.frontend.interface import Signature
from tdsl.lowering.ir.types import DType

_THEIR_OWN_KEYS = frozenset({str, type(None), DType, QuantizedType})


class NotPlain(Exception):
    """A value has to be converted or refused first, as a PyTorch tensor or an enumeration has."""


class CallKeys:
    def __init__(self, signature: Signature, backend: Backend) -> None:
        self._describe_on_device = backend.describe
        static = {k: p.name for k, p in enumerate(signature.parameters) if p.kind not in ("any", "tensor")}
        self._static = {*static, *static.values()}  # by position and by name

    def of(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Hashable:
        describe, fixed, static = self._describe, self._describe_fixed, self._static
        key: list[Any] = [len(args), None if out is None else self._describe_output(out)]
        for position, value in enumerate(args):
            key.append(
                fixed(value) if position in static else type(value) if type(value) in NUMBERS else describe(value)
            )
        for name, value in kwargs.items():
            key += name, fixed(value) if name in static else type(value) if type(value) in NUMBERS else describe(value)
        return tuple(key)

    def _describe_fixed(self, value: Any) -> object:
        """An array for a compile-time parameter counts by its values."""
        return (value.dtype, value.shape, value.tobytes()) if type(value) is np.ndarray else self._describe(value)

    def _describe(self, value: Any, depth: int = 0) -> object:
        kind = type(value)
        if kind is np.ndarray and value.flags.aligned:
            return value.dtype, value.shape, value.strides
        if kind in _THEIR_OWN_KEYS:
            return value
        if described := self._describe_on_device(value):
            return described
        if kind in NUMBERS:
            return kind, repr(value)  # by its text, because 0.0 == -0.0
        if kind is Quantized and type(value.array) not in NUMBERS:
            return kind, value.dtype, self._describe(value.array)
        if (kind is tuple or kind is list) and depth < MAX_NESTING:
            return kind, *[self._describe(item, depth + 1) for item in value]
        if isinstance(value, np.dtype | type):
            return kind, value
        raise NotPlain

    def _describe_output(self, out: Any, is_whole: bool = True) -> object:
        kind = type(out)
        if kind is np.ndarray:
            return out.dtype, out.shape, out.strides, (flags := out.flags).aligned, flags.writeable
        if kind is Quantized:
            return kind, out.dtype, self._describe_output(out.array)
        if kind is tuple and is_whole:
            return kind, *[self._describe_output(item, is_whole=False) for item in out]
        if described := self._describe_on_device(out):
            return described
        raise NotPlain
