"""Where each parameter of a program comes from, in calls that have one key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tdsl.api.arguments import Quantized
from tdsl.api.elaboration import Elaboration
from tdsl.api.scalars import NUMBERS, PYTHON_NUMBERS, as_python, scalar_array
from tdsl.backends.interface import Array
from tdsl.dtypes import fits
from tdsl.frontend.interface import Formula, NumberFeed, Parameter, TensorFeed
from tdsl.lowering.ir.types import F16


class Binding:
    """It is made from one call, whose `given` values made `inputs`: an array for each of the program's parameters.

    Below, a position is among a call's values, and a slot among the program's parameters.
    """

    def __init__(
        self, elaboration: Elaboration, given: Sequence[tuple[Parameter, Any]], inputs: Sequence[Array]
    ) -> None:
        self._calling = elaboration.calling
        positions = {parameter.name: position for position, (parameter, _) in enumerate(given)}
        self._presets = list(inputs)  # defaults
        self._arrays, self._scalars, self._computed = [], [], []
        for slot, (feed, port) in enumerate(zip(self._calling.feeds, elaboration.parameters)):
            if isinstance(feed, NumberFeed):
                self._computed.append((slot, feed))
            elif isinstance(feed, TensorFeed) and feed.argument in positions:
                position, self._presets[slot] = positions[feed.argument], None
                if type(given[position][1]) in NUMBERS:
                    self._scalars.append((position, slot, port.dtype))
                else:
                    self._arrays.append((position, feed.path, slot))
        self._untyped_numbers = {
            parameter.name: position
            for position, (parameter, value) in enumerate(given)
            if parameter.kind == "any" and type(value) in PYTHON_NUMBERS
        }

    @property
    def array_slots(self) -> list[int]:
        """Those that the caller's own memory fills."""
        return [slot for _, _, slot in self._arrays]

    def inputs(self, values: Sequence[Any]) -> list[Array] | None:
        """An array for each of the program's parameters, or None if the numbers do not suit the program."""
        inputs = self._presets.copy()
        for position, path, slot in self._arrays:
            value = values[position]
            for step in path:
                value = value[step]
            inputs[slot] = value.array if type(value) is Quantized else value
        for position, slot, dtype in self._scalars:
            if not fits(number := as_python(values[position]), dtype):
                return None
            inputs[slot] = scalar_array(number, dtype)
        if self._untyped_numbers:
            numbers = self._calling.numbers(
                {name: values[position] for name, position in self._untyped_numbers.items()}
            )
            if numbers is None:
                return None
            for (slot, feed), number in zip(self._computed, numbers):
                inputs[slot] = scalar_array(number, feed.dtype)
        return inputs

    def direct_slots(self, values: Sequence[Any]) -> dict[int, int] | None:
        """By position, the slot that each value fills just as it is. None if an array has to be unpacked first.

        The inputs that are left follow from the other values alone.
        """
        slots = {position: slot for position, _, slot in self._arrays}
        if any(type(values[position]) is not np.ndarray for position in slots) or not all(map(_is_stable, values)):
            return None
        if any(type(value) is np.ndarray for position, value in enumerate(values) if position not in slots):
            return None  # its elements are compile-time values
        numbers = list(self._scalars)
        # An untyped number that reaches the program in any other way than once, unchanged, cannot vary.
        as_given = {Formula("argument", (name,)): position for name, position in self._untyped_numbers.items()}
        formulas = [feed.formula for _, feed in self._computed]
        if not self._calling.guards and len(set(formulas)) == len(formulas) and set(formulas) <= as_given.keys():
            numbers += [(as_given[feed.formula], slot, feed.dtype) for slot, feed in self._computed]
        return slots | {
            at: slot for at, slot, dtype in numbers if type(values[at]) in (int, float) and dtype is not F16
        }


def _is_stable(value: Any) -> bool:
    """A list may hold something else by the next call."""
    return type(value) is not list and (type(value) is not tuple or all(map(_is_stable, value)))
