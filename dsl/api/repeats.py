"""Calls like one that has already passed every check, which need only their arrays and numbers put in place."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdsl.api.arguments import Quantized
from tdsl.api.plans import Plan
from tdsl.backends.interface import Array, Backend
from tdsl.dtypes import QuantizedType, fits
from tdsl.frontend.interface import Formula, NumberFeed, Parameter, TensorFeed
from tdsl.lowering.ir.types import DType

_PYTHON_NUMBERS = (bool, int, float)
_NUMBERS = frozenset({*_PYTHON_NUMBERS, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
_FIXED = frozenset({str, type(None), DType, QuantizedType})


def describe(value: Any, is_on_device: Callable[[Any], bool], depth: int = 0) -> Any:
    """All that the checks look at, but for the values of numbers outside tuples.

    Raises `TypeError` for what has to be converted, and so is never repeated.
    """
    kind = type(value)
    if kind is np.ndarray and (flags := value.flags).aligned:
        return value.dtype, value.shape, value.strides, flags.writeable
    if kind in _FIXED:
        return value
    if kind in _NUMBERS:
        return (kind, repr(value)) if depth else kind  # by its text, because 0.0 == -0.0
    if kind is Quantized:
        return kind, value.dtype, describe(value.array, is_on_device)
    if (kind is tuple or kind is list) and depth < 2:
        return kind, *[describe(item, is_on_device, depth + 1) for item in value]
    if isinstance(value, np.dtype | type):
        return kind, value
    if is_on_device(value):
        return kind, value.dtype, value.shape, value.strides
    raise TypeError


def _unwrapped(value: Any) -> Any:
    return value.array if type(value) is Quantized else value


def is_direct(plan: Plan, parameters: Sequence[Parameter], args: Sequence[Any], inputs: Sequence[Array]) -> bool:
    """Whether the arguments are just the program's parameters, in order: the very arrays, or numbers of any value."""
    calling = plan.form.calling
    if calling.guards or len(args) != len(inputs):
        return False
    for parameter, value, array, feed in zip(parameters, args, inputs, calling.feeds):
        as_given = Formula("argument", (parameter.name,))
        is_own = feed == TensorFeed(parameter.name) or (isinstance(feed, NumberFeed) and feed.formula == as_given)
        if not (is_own and (value is array or (type(value) in (int, float) and array.dtype != np.float16))):
            return False
    return True


class Repeat:
    """A call's `values` are its arguments, for `parameters` in that order, and then `out`."""

    def __init__(self, plan: Plan, parameters: Sequence[Parameter], values: list[Any], inputs: list[Array]) -> None:
        self.plan = plan
        feeds, names = plan.form.calling.feeds, [parameter.name for parameter in parameters]
        given = {k: f for k, f in enumerate(feeds) if isinstance(f, TensorFeed) and f.argument in names}
        self._defaults = [None if k in given else array for k, array in enumerate(inputs)]
        # Each list says where its kind of value comes from and, unless it is only checked, where it goes.
        self._arrays, self._scalars = [], []
        for k, feed in given.items():
            if type(values[position := names.index(feed.argument)]) in _NUMBERS:
                self._scalars.append((position, k, plan.form.parameters[k].dtype))
            else:
                self._arrays.append((position, feed.path, k))
        self._numbers = [
            (position, parameter.name)
            for position, parameter in enumerate(parameters)
            if parameter.kind == "any" and type(values[position]) in _PYTHON_NUMBERS
        ]
        self._computed = [(k, feed.dtype.numpy) for k, feed in enumerate(feeds) if isinstance(feed, NumberFeed)]
        self._fixed = [
            (position, repr(values[position]))
            for position, parameter in enumerate(parameters)
            if parameter.kind not in ("any", "tensor") and type(values[position]) in _NUMBERS
        ]
        self._dispatcher = plan.variants.backend.dispatcher(self._run)

    def inputs(self, values: list[Any], backend: Backend) -> list[Array] | None:
        """An array for each of the program's parameters, or None if the numbers or the device need another plan."""
        for position, text in self._fixed:
            if repr(values[position]) != text:
                return None
        inputs = self._defaults.copy()
        for position, path, k in self._arrays:
            value = values[position]
            for step in path:
                value = value[step]
            inputs[k] = value.array if type(value) is Quantized else value
        for position, k, dtype in self._scalars:
            number = values[position]
            if not fits(number := number if type(number) in _PYTHON_NUMBERS else number.item(), dtype):
                return None
            inputs[k] = np.array(number, dtype.numpy)
        if self._numbers:
            numbers = self.plan.form.calling.numbers({name: values[position] for position, name in self._numbers})
            if numbers is None:
                return None
            for (k, stored), number in zip(self._computed, numbers):
                inputs[k] = np.array(number, stored)
        if backend.machine.is_gpu:
            on_device = list(filter(backend.owns, [*inputs, *_outputs(values[-1])]))
            if on_device and backend.for_arrays(on_device) is not self.plan.variants.backend:
                return None
        return inputs

    def call(self, inputs: list[Array], out: Any) -> Sequence[Array]:
        run = self._dispatcher.call if self._dispatcher else self._run
        return run(*inputs) if out is None else run(*inputs, out=_outputs(out))

    def _run(self, *inputs: Array, out: tuple[Array, ...] = ()) -> Sequence[Array]:
        results, route = self.plan.run(list(inputs), list(out))
        if self._dispatcher and not route.copied:
            self._dispatcher.learn(route.launch, inputs, out, returns_tuple=True)
        return results


def _outputs(out: Any) -> tuple[Array, ...]:
    return tuple(map(_unwrapped, out)) if type(out) is tuple else (_unwrapped(out),)
