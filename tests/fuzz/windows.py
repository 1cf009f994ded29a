"""Lines that slide windows, mostly of lengths that only the call knows. NumPy's sliding windows give their meaning."""

import numpy as np
from conformance import reference
from fuzz import meaning
from fuzz.arithmetic import require
from fuzz.drafts import CALLS, FLOATS, INTEGERS, MAX_ELEMENTS, QUANTIZED
from fuzz.movement import MODES, any_axis, is_filled, listed
from numpy.lib.stride_tricks import sliding_window_view

NUMPY_MODES = {"replicate": "edge"}


def _sliding(x, window, axes, strides, dilation=1):
    """The windows, on new last axes."""
    reach = [(length - 1) * dilation + 1 for length in window]
    starts = tuple(slice(None, None, dict(zip(axes, strides)).get(k)) for k in range(x.ndim))
    windows = sliding_window_view(x, reach, axes)[(*starts, *[slice(None, None, dilation)] * len(axes))]
    require(windows.size <= 20 * MAX_ELEMENTS)
    return windows


def _lengths(draft, extents, longest):
    """A window's length in each call, which fits the extents."""
    if draft.chance(25):
        return (draft.random.randint(1, min(*extents, longest)),) * CALLS
    return tuple(draft.random.randint(1, min(extent, longest)) for extent in extents)


def _image_axes(draft, x):
    require(x.rank >= 2 and is_filled(x))
    first = draft.random.randrange(x.rank - 1)
    return first, first + 1


def _small_whole_numbers(draft, x):
    """In f32, sums of their products are exact in any order."""
    return draft.let(f"cast({draft.converted(x, 's8')} % 9 - 4, f32)")


def filtered(draft, x):
    """A filter as users write one, with `compute` and `arange`."""
    require(x.type in INTEGERS + FLOATS and is_filled(x))
    axes = sorted({any_axis(draft, x) for _ in range(draft.pick(1, 1, 2))})
    strides = [draft.pick(1, 1, 1, 2, 3) for _ in axes]
    taps = draft.parameter(x.type, [_lengths(draft, x.axes[k], 70 if len(axes) == 1 else 7) for k in axes])
    names, shape = [f"i{k}" for k in range(x.rank)], [f"{x}.shape[{k}]" for k in range(x.rank)]
    subscripts = list(names)
    for j, (k, stride) in enumerate(zip(axes, strides)):
        shape[k] = f"({shape[k]} - {taps}.shape[{j}]) // {stride} + 1"
        subscripts[k] += f" * {stride} + arange({taps}.shape[{j}]){'[:, None]' * (j < len(axes) - 1)}"
    name = draft.pick("sum", "sum", "max")
    dtype = draft.pick("s32", "s32", *INTEGERS) if name == "sum" and x.type in INTEGERS else None
    body = f"reduce_{name}({x}[{', '.join(subscripts)}] * {taps}, dtype={dtype})"

    def in_numpy(values, weights):
        products, last = _sliding(values, weights.shape, axes, strides) * weights, range(-len(axes), 0)
        if name == "max":
            return meaning.extreme(reference.maximum, products, last)
        return meaning.total(np.add, products, last, dtype=dtype and reference.DTYPES[dtype])

    return draft.let_meaning(f"compute({listed(shape)}, lambda {', '.join(names)}: {body})", in_numpy, x, taps)


def depthwise(draft, x):
    axes = _image_axes(draft, x)
    stride, padding, dilation = draft.pick(1, 1, 2, 3), draft.pick(0, 1, 2), draft.pick(1, 1, 1, 2)
    channel = max((k for k in range(x.rank) if k not in axes), default=None) if draft.chance(75) else None
    window = [_lengths(draft, [(n + 2 * padding - 1) // dilation + 1 for n in x.axes[k]], 7) for k in axes]
    weights = draft.parameter("s8", window if channel is None else [*window, x.axes[channel]])
    x, weights = _small_whole_numbers(draft, x), _small_whole_numbers(draft, weights)

    def in_numpy(values, taps):
        padded = np.pad(values, [(padding * (k in axes),) * 2 for k in range(values.ndim)])
        windows = _sliding(padded, taps.shape[:2], axes, (stride, stride), dilation)
        if channel is not None:
            taps = np.expand_dims(np.moveaxis(taps, 2, 0), tuple(range(1, values.ndim - channel)))
        return (windows * taps).sum((-2, -1)) + 0.0

    # Adding 0 hides the sign of a zero, which does depend on the order.
    call = f"depthwise_conv({x}, {weights}, None, {stride}, {padding}, {dilation}, axes={axes}) + 0.0"
    return draft.let_meaning(call, in_numpy, x, weights)


def separable(draft, x):
    axes, mode = _image_axes(draft, x), draft.pick(*MODES)
    kernels = [draft.parameter("s8", [_lengths(draft, (33,) * CALLS, draft.pick(5, 9, 33))]) for _ in axes]
    x, vertical, horizontal = (_small_whole_numbers(draft, each) for each in (x, *kernels))

    def in_numpy(values, *both):
        for axis, taps in zip(axes, both):
            widths = [(len(taps) // 2, (len(taps) - 1) // 2) if k == axis else (0, 0) for k in range(values.ndim)]
            padded = np.pad(values, widths, NUMPY_MODES.get(mode, mode))
            values = (_sliding(padded, taps.shape, [axis], [1]) * taps).sum(-1)
        return values + 0.0

    call = f"separable_conv({x}, {vertical}, {horizontal}, '{mode}', axes={axes}) + 0.0"
    return draft.let_meaning(call, in_numpy, x, vertical, horizontal)


def pooled(draft, x):
    require(x.type not in QUANTIZED)
    axes = _image_axes(draft, x)
    window = tuple(draft.random.randint(1, min(*x.axes[k], draft.pick(3, 9, 40))) for k in axes)
    strides = draft.pick((1, 1), (2, 2), (1, 3), window)

    def in_numpy(values):
        return meaning.extreme(reference.maximum, _sliding(values, window, axes, strides), (-2, -1))

    return draft.let_meaning(f"max_pool({x}, {window}, {strides}, axes={axes})", in_numpy, x)


def chained(draft, x):
    """Filters one after another along one long axis, as in audio."""
    require(x.rank and x.type in INTEGERS + FLOATS and is_filled(x))
    x = draft.let(f"reshape({x}, (-1,))")
    for _ in range(draft.pick(2, 3, 4)):
        reach, step = draft.pick(1, 2, 4, 8, 15, 40), draft.pick(1, 1, 1, 2, 3)
        starts = sorted({0, *(draft.random.randint(0, reach) for _ in range(draft.pick(1, 3, 8)))})
        require(min(x.axes[0]) > reach)
        x = draft.let(" + ".join(f"{x}[{k}:{k - reach or ''}:{step}] * {draft.pick(1, 2, 3)}" for k in starts))
    return x


WEIGHTS = {filtered: 7, depthwise: 3, separable: 3, pooled: 2, chained: 3}
