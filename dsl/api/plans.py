"""How calls with one set of shapes and strides are run: which variant, and which results go through a copy."""

from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tdsl.api.arguments import Quantized, as_numpy
from tdsl.api.forms import Form, Shape
from tdsl.api.variants import Variant, Variants
from tdsl.backends.interface import Array, Backend, Launch, Operand
from tdsl.dtypes import as_type
from tdsl.lowering.errors import Error

MAX_RESULT_ELEMENTS = 1 << 40

# For each result and each parameter or earlier result that it may overlap: their positions among the operands, and
# whether they start at the same address.
Overlaps = tuple[tuple[int, int, bool], ...]


class Route(NamedTuple):
    launch: Launch
    copied: tuple[int, ...]  # the results that are computed aside and then copied to `out`


def outputs_of(out: Any, backend: Backend) -> list[Array]:
    """The arrays of an `out=`."""
    if isinstance(out, tuple) and not out:
        raise Error("out is an empty tuple")
    if isinstance(out, list):
        raise Error("out must be an array, or a tuple of them for several results, not a list")
    arrays = []
    for value in out if isinstance(out, tuple) else (out,):
        array = value.array if isinstance(value, Quantized) else value
        if not backend.owns(array):
            array = as_numpy(array, "out", writable=True)
            if not array.flags.writeable:
                raise Error("out is read-only")
        arrays.append(array)
    return arrays


class Plan:
    def __init__(
        self, variants: Variants, form: Form, shapes: list[Shape], inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        self.variants, self.form = variants, form
        _check_results(form, shapes, outputs)
        self._inputs = [_operand(array) for array in inputs]
        self._outputs = [_operand(array) for array in outputs]
        self._dense = [Operand.dense(result.dtype.numpy, shape) for result, shape in zip(form.results, shapes)]
        # Each result with each operand before it, and the distances between which they overlap.
        spans = {k: operand.span for k, operand in enumerate(self._inputs + self._outputs) if 0 not in operand.shape}
        self._neighbours = [
            (k, j, spans[k][0] - spans[j][1], spans[k][1] - spans[j][0])
            for j, k in combinations(spans, 2)
            if k >= len(inputs)
        ]
        self._unwritable = {k for k, array in enumerate(outputs) if not _is_directly_writable(array, self._outputs[k])}
        self._routes: dict[Overlaps, Route] = {}

    def run(self, inputs: list[Array], outputs: list[Array]) -> tuple[Sequence[Array], Route]:
        overlaps = self.overlaps(inputs, outputs) if outputs else ()
        route = self._routes.get(overlaps)
        if route is None:
            variant, copied, in_place = self.choose(overlaps)
            executable = self.variants.executable(self.form, variant)
            launch = executable.prepare(self._inputs, self._written(copied), in_place)
            route = self._routes[overlaps] = Route(launch, copied)
        if not outputs:
            return route.launch(inputs, [None] * len(self._dense)), route
        if not route.copied:
            return route.launch(inputs, outputs), route
        results = route.launch(inputs, [None if k in route.copied else array for k, array in enumerate(outputs)])
        for k in route.copied:
            self.variants.backend.assign(outputs[k], results[k])
        return outputs, route

    def overlaps(self, inputs: list[Array], outputs: list[Array]) -> Overlaps:
        places = list(map(self.variants.backend.locate, inputs + outputs))
        found = []
        for k, j, least, most in self._neighbours:
            (home, address), (other_home, other) = places[k], places[j]
            if home == other_home and least < other - address < most:
                found.append((k, j, address == other))
        return tuple(found)

    def choose(self, overlaps: Overlaps) -> tuple[Variant, tuple[int, ...], bool]:
        """The variant, the results to copy, and whether any result is written in place."""
        form, count = self.form, len(self._inputs)
        operands, ports = self._inputs + self._outputs, form.parameters + form.results
        copied, special = set(self._unwritable), []
        for k, j, same_start in overlaps:
            pair = (ports[k].name, ports[j].name)
            is_same = j < count and same_start and _same_cells(operands[k], operands[j])
            verdict = self.variants.aliasing(form).get(pair) if is_same else None
            if verdict == "variant" and len(overlaps) == 1 and not copied:
                special.append(pair)
            elif verdict != "safe":
                copied.add(k - count)
        in_place = any(k - count not in copied for k, _, _ in overlaps)
        variant = self.variants.choose(form, self._inputs + self._written(tuple(copied)), tuple(special))
        return variant, tuple(sorted(copied)), in_place

    def _written(self, copied: tuple[int, ...]) -> list[Operand]:
        return [self._dense[k] if k in copied else operand for k, operand in enumerate(self._outputs)] or self._dense


def _operand(array: Array) -> Operand:
    return Operand(array.dtype, tuple(array.shape), tuple(int(s) // array.dtype.itemsize for s in array.strides))


def _same_cells(a: Operand, b: Operand) -> bool:
    same_steps = all(extent == 1 or s == t for extent, s, t in zip(a.shape, a.strides, b.strides))
    return a.dtype.itemsize == b.dtype.itemsize and a.shape == b.shape and same_steps


def _is_directly_writable(array: Array, operand: Operand) -> bool:
    """Aligned, and certain not to hold one cell twice."""
    if 0 in operand.shape:
        return True
    reach = 0
    for stride, extent in sorted((abs(s), extent) for s, extent in zip(operand.strides, operand.shape) if extent > 1):
        if stride == 0:
            raise Error("out is a broadcast view, so several results would land in one place")
        if stride <= reach:
            return False
        reach += stride * (extent - 1)
    return not isinstance(array, np.ndarray) or array.flags.aligned


def _check_results(form: Form, shapes: list[Shape], outputs: Sequence[Array]) -> None:
    if outputs and len(outputs) != len(shapes):
        expected = f"a tuple of {len(shapes)} arrays" if len(shapes) > 1 else "one array"
        raise Error(f"out must be {expected}, but it has {len(outputs)}")
    for k, (result, shape) in enumerate(zip(form.results, shapes)):
        if not 0 <= min(shape, default=0) <= prod(filter(None, shape)) <= MAX_RESULT_ELEMENTS:
            raise Error(f"a result of shape {shape} is outside the limit of 2^40 elements")
        name = f"out[{k}]" if len(shapes) > 1 else "out"
        if outputs and outputs[k].dtype != result.dtype.numpy:
            raise Error(f"{name} must be {result.dtype}, not {as_type(outputs[k].dtype)}")
        if outputs and outputs[k].shape != shape:
            raise Error(f"{name} must have shape {shape}, not {outputs[k].shape}")
