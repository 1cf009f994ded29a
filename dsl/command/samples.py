"""Random inputs that suit a program, for the parameters that the user left out."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from tdsl.lowering.errors import Error
from tdsl.lowering.interp.tensors import shape_of, value_of
from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.program import Program, size_sources
from tdsl.lowering.ir.types import DType

STYLES = ("plain", "edges", "bits")
# On and either side of the lengths of vectors and of unrolled steps, and some that most tests on sizes pass.
_AWKWARD = (0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 24, 31, 32, 33, 60, 63, 64, 65, 66, 96, 127, 128, 130, 256, 259, 1030)
_AWKWARD_ELEMENTS = 1 << 17
_TIMED_ELEMENTS = 1 << 21
_TRIES = 500


def random_array(dtype: DType, shape: Sequence[int], style: str, rng: np.random.Generator) -> Array:
    """`plain` values are what real data looks like, `edges` are each type's extremes, and `bits` are any pattern."""
    if style == "edges":
        return np.asarray(rng.choice(_edges(dtype), shape), dtype.numpy)
    if not dtype.is_float:
        return np.asarray(rng.integers(dtype.min, dtype.max, shape, dtype.numpy, endpoint=True))
    if style == "plain":
        return np.asarray(rng.normal(0, 2, shape), dtype.numpy)
    return np.asarray(rng.integers(0, 1 << dtype.bits, shape, f"u{dtype.itemsize}")).view(dtype.numpy)


def _edges(dtype: DType) -> Array:
    if not dtype.is_float:
        near = {limit + step for limit in (dtype.min, 0, dtype.max // 2, dtype.max) for step in (-1, 0, 1)}
        return np.array(sorted(value for value in near if dtype.min <= value <= dtype.max), dtype.numpy)
    info = np.finfo(dtype.numpy)
    magnitudes = [0, 0.5, 1, 1.5, 2.5, 127.5, 255.5, 32768, info.max, info.tiny, info.smallest_subnormal, np.inf]
    return np.array([*magnitudes, *(-float(x) for x in magnitudes), np.nan], dtype.numpy)


def timing_sizes(ir: Program | LoopProgram, fixed: Mapping[str, int]) -> dict[str, int]:
    """Equal sizes that give the largest parameter about two million elements."""
    names = [size.attr for size in size_sources(ir.parameters)]
    for side in (1 << power for power in range(21, -1, -1)):
        sizes = dict.fromkeys(names, side) | dict(fixed)
        if _largest(ir, sizes) <= max(_TIMED_ELEMENTS, 4 * _largest(ir, dict.fromkeys(names, 1) | dict(fixed))):
            break
    if fault := _fault(ir, sizes):
        raise _no_sizes(fault, names)
    return sizes


def awkward_sizes(
    ir: Program | LoopProgram, fixed: Mapping[str, int], rng: np.random.Generator
) -> Iterator[dict[str, int]]:
    """Small sizes, without end, for which the program's requirements hold."""
    names = [size.attr for size in size_sources(ir.parameters)]
    limit = max(_AWKWARD_ELEMENTS, 64 * _largest(ir, dict.fromkeys(names, 1) | dict(fixed)))
    fault: Any = "the inputs would be too large"
    while True:
        for attempt in range(_TRIES):
            # Later tries draw on fewer values, which helps where sizes must be equal or there are many.
            pool = rng.choice(_AWKWARD, 1 + attempt % 3) if attempt > _TRIES // 2 else _AWKWARD
            sizes = {name: int(rng.choice(pool)) for name in names} | dict(fixed)
            if _largest(ir, sizes) <= limit and not (fault := _fault(ir, sizes)):
                yield sizes
                break
        else:
            raise _no_sizes(fault, names)


def _largest(ir: Program | LoopProgram, sizes: Mapping[str, int]) -> int:
    return max((prod(shape_of(buffer.shape, sizes)) for buffer in ir.parameters), default=0)


def _fault(ir: Program | LoopProgram, sizes: Mapping[str, int]) -> str | None:
    if any(extent < 0 for buffer in ir.parameters for extent in shape_of(buffer.shape, sizes)):
        return "a size would be negative"
    return next((each.message for each in ir.requirements if not value_of(each.test, sizes)), None)


def _no_sizes(fault: str, names: list[str]) -> Error:
    hint = f"give the inputs, or values for {', '.join(names)}"
    return Error(f"cannot choose sizes for random inputs: {fault}", hint=hint)
