"""A call that has passed every check, kept so that later ones with its key only put their arrays in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tdsl.api.arguments import Arguments, Quantized, unwrapped
from tdsl.api.binding import Binding
from tdsl.api.function import CompiledFunction
from tdsl.api.outputs import OverlapFinder, check_outputs, have_same_cells, is_directly_writable
from tdsl.api.variants import Pair
from tdsl.backends.interface import Array, Invoker, Operand


class PreparedCall:
    """`outputs` are those of `plain_outputs`. Nothing is built before the call first runs."""

    def __init__(self, function: CompiledFunction, arguments: Arguments, outputs: Sequence[Any]) -> None:
        arrays = list(map(unwrapped, outputs))
        self.function = function.on_device_of(arguments.on_device + [x for x in arrays if type(x) is not np.ndarray])
        self.variants, shapes = self.function.variants(arguments)
        self.elaboration = elaboration = self.variants.elaboration
        self.packing = self.function.packing(elaboration)
        check_outputs(elaboration, shapes, outputs)

        inputs = elaboration.inputs(arguments) or []
        self.binding = Binding(elaboration, arguments.given, inputs)
        first_result, operands = len(inputs), [Operand.of(array) for array in (*inputs, *arrays)]
        shared = {k: operands[k] for k in (*self.binding.array_slots, *range(first_result, len(operands)))}
        self._find_overlaps = OverlapFinder(shared, first_result, self.variants.backend)
        self._overlaps = self._find_overlaps(inputs + arrays) if outputs else []

        # These results are computed aside, and then copied to `out`.
        self.copied = {
            k for k, array in enumerate(arrays) if not is_directly_writable(array, operands[first_result + k])
        }
        in_place = self._settle_overlaps(operands, first_result)
        self._inputs = operands[:first_result]
        self._results = [
            operands[first_result + k] if outputs and k not in self.copied else Operand.dense(port.dtype.numpy, shape)
            for k, (port, shape) in enumerate(zip(elaboration.results, shapes))
        ]
        self._invoker: Invoker | None = None
        self.operands = self._inputs + self._results
        self.variant = self.variants.choose(self.operands, in_place)
        self.shortcut: object = None  # by which a dispatcher repeats it

    def invoker(self) -> Invoker:
        if self._invoker is None:
            in_place = any(overlap.result - len(self._inputs) not in self.copied for overlap in self._overlaps)
            self._invoker = self.variants.executable(self.variant).prepare(self._inputs, self._results, in_place)
        return self._invoker

    def run(self, values: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Array] | None:
        """The results, or None if these numbers or overlaps are not the ones that it was prepared for."""
        inputs = self.binding.inputs(values)
        if inputs is None:
            return None
        invoker = self._invoker or self.invoker()
        if not outputs:
            return invoker(inputs, [None] * len(self._results))
        arrays = list(map(unwrapped, outputs)) if Quantized in map(type, outputs) else outputs
        if self._find_overlaps([*inputs, *arrays]) != self._overlaps:
            return None
        if not self.copied:
            return invoker(inputs, arrays)
        results = invoker(inputs, [None if k in self.copied else array for k, array in enumerate(arrays)])
        for k in sorted(self.copied):
            self.variants.backend.assign(arrays[k], results[k])
        return arrays

    def _settle_overlaps(self, operands: Sequence[Operand], first_result: int) -> tuple[Pair, ...]:
        """Adds to `copied` the results that may not be written where they overlap. Returns what needs a variant."""
        ports = self.elaboration.parameters + self.elaboration.results
        for k, j, start_together in self._overlaps:
            pair = (ports[k].name, ports[j].name)
            is_same = j < first_result and start_together and have_same_cells(operands[k], operands[j])
            verdict = self.variants.aliasing().get(pair) if is_same else None
            if verdict == "variant" and len(self._overlaps) == 1 and not self.copied:
                return (pair,)
            if verdict != "safe":
                self.copied.add(k - first_result)
        return ()
