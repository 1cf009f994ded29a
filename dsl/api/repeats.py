"""Calls like one that has already passed every check, which need only their arrays put in place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tdsl.api.plans import Plan
from tdsl.backends.interface import Array, Backend
from tdsl.dtypes import QuantizedType
from tdsl.frontend.interface import Signature, TensorFeed
from tdsl.lowering.ir.types import DType

_PLAIN = frozenset({bool, int, float, str, type(None), DType, QuantizedType})


def describe(value: Any, is_on_device: Callable[[Any], bool]) -> Any:
    """All that the checks look at. Raises `TypeError` for what has to be converted, and so is never repeated."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.num
    if kind in _PLAIN:
        return kind, repr(value) if kind is float else value  # 0.0 == -0.0
    if is_on_device(value):
        return value.dtype, value.shape, value.strides
    if kind is tuple and all(type(item) is not tuple or tuple not in map(type, item) for item in value):
        return tuple([describe(item, is_on_device) for item in value])
    raise TypeError


class Repeat(NamedTuple):
    plan: Plan
    inputs: list[Array | None]  # the numbers, as arrays
    places: list[tuple[int, int]]  # for each array, its place among the inputs and among the call's values

    @staticmethod
    def of(
        plan: Plan, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: list[Array]
    ) -> "Repeat | None":
        names = [*(parameter.name for parameter in signature.parameters[: len(args)]), *kwargs]
        values, numbers, places = [*args, *kwargs.values()], list(inputs), []
        for k, feed in enumerate(plan.form.calling.feeds):
            if isinstance(feed, TensorFeed) and feed.argument in names:
                position = names.index(feed.argument)
                if values[position] is inputs[k]:
                    places.append((k, position))
                    numbers[k] = None
                elif type(values[position]) not in _PLAIN:
                    return None
        return Repeat(plan, numbers, places)

    def suits(self, values: list[Any], backend: Backend) -> bool:
        """Whether the arrays are on the same device as before. `values` ends with `out`."""
        on_device = list(filter(backend.owns, [*values, *values[-1]] if type(values[-1]) is tuple else values))
        return not on_device or backend.for_arrays(on_device) is self.plan.variants.backend

    def call(self, values: list[Any]) -> Any:
        inputs, out = self.inputs.copy(), values[-1]
        for k, position in self.places:
            inputs[k] = values[position]
        results = self.plan.run(inputs, [] if out is None else list(out) if type(out) is tuple else [out])[0]
        return tuple(results) if self.plan.form.calling.returns_tuple else results[0]
