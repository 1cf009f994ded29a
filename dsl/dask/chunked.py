"""Kernels on Dask arrays: each chunk of the results is one call on a window of the inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import dask.array
import numpy as np

from tdsl.api.arguments import Arguments, Place, with_arrays
from tdsl.api.compiling import COMPILING
from tdsl.api.function import CompiledFunction
from tdsl.api.outputs import each_of
from tdsl.dask.halo import CannotSplit, Range, Split
from tdsl.frontend.interface import TensorFeed
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.program import Program

da: Any = dask.array  # most of it has no annotations

# A size at which a window that does not stay near its piece shows up, however small the real arrays are.
_PROBE_SIZE, _PROBE_PIECE, _MAX_HALO = 3 << 19, 192, 1 << 16


class Pieces(NamedTuple):
    """How one size is divided. For each tensor that follows it: the axis, and its range in each piece."""

    axes: dict[str, int]
    windows: dict[str, list[Range]]  # what a call takes or gives
    cores: dict[str, list[Range]]  # what is kept of a result


def apply_lazily(kernel: Callable[..., Any], function: CompiledFunction, arguments: Arguments, out: Any) -> Any:
    """The lazy results. `kernel` calls the function, and is what the workers are sent."""
    if out is not None:
        raise Error("out= cannot be used with Dask arrays", hint="store the lazy result with dask.array.store")
    for (name, _), array in arguments.arrays.items():
        if np.isnan(array.shape).any():
            raise Error(f"{name} has chunks of unknown size", hint=f"call {name}.compute_chunk_sizes() first")
    variants, shapes = function.variants(arguments)
    elaboration, program = variants.elaboration, variants.program()
    inputs = elaboration.inputs(arguments) or []
    arrays, places = {}, []
    for parameter, feed, array in zip(program.inputs, elaboration.calling.feeds, inputs):
        if isinstance(feed, TensorFeed):
            arrays[parameter.name] = array if isinstance(array, da.Array) else da.from_array(array, chunks=-1)
            places.append((feed.argument, feed.path))
    with COMPILING:
        pieces = _divide(program, arrays, elaboration.sizes_of([array.shape for array in inputs]))

    def labels(name: str, rank: int) -> tuple[str, ...]:
        following = {piece.axes[name]: size for size, piece in pieces.items() if name in piece.axes}
        return tuple(following.get(axis, f"{name}.{axis}") for axis in range(rank))

    operands = []
    for size, piece in pieces.items():
        operands += [da.arange(len(piece.cores[program.results[0].name]), chunks=1), (size,)]
    for name, array in arrays.items():
        for piece in pieces.values():
            if name in piece.axes:
                array = _in_windows(array, piece.axes[name], piece.windows[name])
        operands += [array, labels(name, array.ndim)]
    names = [result.name for result in program.results]
    task = partial(_run_piece, kernel, arguments.examples, places, names, list(pieces.values()))
    # Each block of this holds all the results of one call.
    meta = np.empty((0,) * len(pieces), object)
    calls = da.blockwise(task, tuple(pieces), *operands, meta=meta, align_arrays=False, concatenate=True, token="tdsl")

    results = []
    for k, (result, shape) in enumerate(zip(program.results, shapes)):
        axes = labels(result.name, len(shape))
        whole = {label: extent for label, extent in zip(axes, shape) if label not in pieces}
        chunks = {size: tuple(b - a for a, b in piece.cores[result.name]) for size, piece in pieces.items()}
        meta = np.empty((0,) * len(shape), result.dtype.numpy)
        results.append(
            da.blockwise(itemgetter(k), axes, calls, tuple(pieces), new_axes=whole, adjust_chunks=chunks, meta=meta)
        )
    return function.packing(elaboration).returned(results)


def _divide(program: Program, arrays: dict[str, Any], sizes: dict[str, int]) -> dict[str, Pieces]:
    chunked = [
        (parameter.name, axis, extent, arrays[parameter.name].chunks[axis])
        for parameter in program.parameters
        for axis, extent in enumerate(parameter.shape)
        if parameter.name in arrays and arrays[parameter.name].numblocks[axis] > 1
    ]
    # The first array that is chunked along a size decides where the cuts are.
    leaders = {entry[2].attr: entry for entry in reversed(chunked) if entry[2].op == "size"}
    pieces = {}
    for name, axis, extent, chunks in [*leaders.values(), *chunked]:
        try:
            if extent.op == "size" and extent.attr not in pieces:
                others = frozenset(leaders) - {extent.attr}
                _check_reach(Split(program, extent.attr, others, sizes | {extent.attr: _PROBE_SIZE}))
                pieces[extent.attr] = _cut(Split(program, extent.attr, others, sizes), list(accumulate(chunks)))
            elif not extent.free & leaders.keys():
                raise CannotSplit("its length is fixed")
        except CannotSplit as reason:
            message = f"{program.name}() cannot be split along axis {axis} of {name}, because {reason}"
            raise Error(message, hint=f"put that axis in one chunk: {name}.rechunk({{{axis}: -1}})") from None
    return pieces


def _check_reach(probe: Split) -> None:
    for start in (0, _PROBE_SIZE // 2, _PROBE_SIZE - _PROBE_PIECE):
        low, high = probe.window((start, start + _PROBE_PIECE))
        if high - low > _MAX_HALO:
            raise CannotSplit("the result depends on far parts of it")


def _cut(split: Split, ends: list[int]) -> Pieces:
    cuts = [0]
    for end in ends:
        # No piece of a result may be empty.
        sides = [*split.cores((cuts[-1], end)).values(), *split.cores((end, split.whole)).values()]
        if all(low < high for low, high in sides):
            cuts.append(end)
    ranges = list(pairwise([*cuts, split.whole]))
    cores, windows = [split.cores(piece) for piece in ranges], [split.window(piece) for piece in ranges]
    names = [b.name for b in (*split.program.parameters, *split.program.results) if b.name in split.axes]
    return Pieces(
        {name: split.axes[name] for name in names},
        {name: [split.part(name, window) for window in windows] for name in names},
        {name: [core[name] for core in cores] for name in cores[0]},
    )


def _in_windows(array: Any, axis: int, windows: list[Range]) -> Any:
    """An array with one chunk along the axis for each window."""
    if list(pairwise(accumulate(array.chunks[axis], initial=0))) == windows:
        return array
    parts = [array[(slice(None),) * axis + (slice(*window),)].rechunk({axis: -1}, method="tasks") for window in windows]
    if any(part.shape[axis] == 0 for part in parts):
        # `concatenate` would drop these.
        raise Error(f"axis {axis} has chunks too short to compute anything from", hint="rechunk it into longer ones")
    return da.concatenate(parts, axis)


def _run_piece(
    kernel: Callable[..., Any],
    examples: dict[str, Any],
    places: list[Place],
    names: list[str],
    pieces: list[Pieces],
    *blocks: Any,
) -> Sequence[Any]:
    """`blocks` has the number of the piece along each size, then the arrays."""
    returned = kernel(**with_arrays(examples, dict(zip(places, blocks[len(pieces) :]))))
    results = []
    for name, result in zip(names, each_of(returned)):
        core: list[Any] = [slice(None)] * len(result.shape)
        for piece, (number,) in zip(pieces, blocks):
            start = piece.windows[name][number][0]
            core[piece.axes[name]] = slice(*(end - start for end in piece.cores[name][number]))
        results.append(np.asarray(result)[tuple(core)])
    return results
