"""Lines that sort or transform along an axis. NumPy gives their meaning."""

import numpy as np
from conformance.reference import stored
from fuzz.arithmetic import require
from fuzz.drafts import FLOATS, QUANTIZED, OutOfBound
from fuzz.movement import MODES, any_axis, is_filled
from numpy.lib.stride_tricks import sliding_window_view

LONGEST = 8200  # the interpreter is slow to scan more


def _axis_to_sort(draft, x):
    require(x.rank and x.type not in QUANTIZED)
    axis = any_axis(draft, x)
    require(max(x.axes[axis]) <= LONGEST)
    return axis


def _rising(values, axis):
    return np.argsort(values, axis, kind="stable").astype(np.int32)


def sorted_(draft, x):
    axis = _axis_to_sort(draft, x)
    if draft.chance(40):
        return draft.let_meaning(f"argsort({x}, {axis})", lambda values: _rising(values, axis), x)
    return draft.let_meaning(f"sort({x}, {axis})", lambda v: np.take_along_axis(v, _rising(v, axis), axis), x)


def greatest(draft, x):
    axis = _axis_to_sort(draft, x)
    k, part = draft.random.randint(0, min(*x.axes[axis], draft.pick(3, 8, 40, 400))), draft.pick(0, 1)

    def in_numpy(values):
        positions = np.take(_rising(-values if x.type in FLOATS else ~values, axis), np.arange(k), axis)
        return (np.take_along_axis(values, positions, axis), positions)[part]

    return draft.let_meaning(f"top_k({x}, {k}, {axis})[{part}]", in_numpy, x)


def _without_signed_zeros(draft, x):
    """Which of the two is the middle of a window is not promised."""
    return draft.let(f"{x} + 0.0") if x.type in FLOATS else x


def middle(draft, x):
    axes = sorted({_axis_to_sort(draft, x) for _ in range(draft.pick(1, 1, 2, 3))})
    require(is_filled(x))

    def in_numpy(values):
        rows = np.moveaxis(values, axes, range(-len(axes), 0))
        ranked = np.sort(rows.reshape(*rows.shape[: -len(axes)], -1))
        low, high = ranked[..., (ranked.shape[-1] - 1) // 2], ranked[..., ranked.shape[-1] // 2]
        if x.type not in FLOATS:
            return low
        mean = ((np.longdouble(low) + high) / 2).astype(values.dtype)
        return np.where(np.isnan(ranked[..., -1]), ranked[..., -1], mean)

    require(x.type != "f64")  # its mean would need a wider type than every machine has
    x = _without_signed_zeros(draft, x)
    return draft.let_meaning(f"median({x}, {tuple(axes)})", in_numpy, x)


def filtered(draft, x):
    axes = tuple(sorted({_axis_to_sort(draft, x) for _ in range(draft.pick(1, 2, 2))}))
    require(is_filled(x))
    window, mode = tuple(draft.pick(3, 3, 1, 2, 4, 5, 7, 13) for _ in axes), draft.pick(*MODES)

    def in_numpy(values):
        require(values.size * np.prod(window) <= 2_000_000)
        widths = [(n // 2, (n - 1) // 2) for n in (dict(zip(axes, window)).get(k, 1) for k in range(values.ndim))]
        windows = sliding_window_view(np.pad(values, widths, mode.replace("replicate", "edge")), window, axes)
        return np.sort(windows.reshape(*values.shape, -1))[..., np.prod(window) // 2]

    x = _without_signed_zeros(draft, x)
    return draft.let_meaning(f"median_filter({x}, {window}, '{mode}', axes={axes})", in_numpy, x)


def transformed(draft, x):
    """The interpreter must be near NumPy's f64, and every target must then have its bits."""
    require(x.rank and is_filled(x))
    axis, name, part = any_axis(draft, x), draft.pick("fft", "ifft", "rfft", "rfft", "irfft"), draft.pick(0, 1)
    require(max(x.axes[axis]) <= LONGEST)
    dtype, n = draft.pick("f32", "f32", "f32", "f64"), draft.pick(1, 6, 30, 45, 64, 74, 200, 512)
    re = draft.let(f"cast({draft.converted(x, 's16')}, {dtype})")
    im = draft.let(f"{re} * 0.25 - 3")
    calls = {"rfft": f"rfft({re}, {axis})[{part}]", "irfft": f"irfft({re}, {im}, {n}, {axis})"}
    result = draft.let_as_interpreted(calls.get(name, f"{name}({re}, {im}, {axis})[{part}]"), dtype)
    for got, a, b in zip(*(map(stored, value.tensors) for value in (result, re, im))):
        z = np.float64(a) if name == "rfft" else np.float64(a) + 1j * b
        want = getattr(np.fft, name)(z, n if name == "irfft" else None, axis)
        error = np.linalg.norm(got - (want.imag if part and name != "irfft" else want.real))
        if not error <= 6 * np.finfo(got.dtype).eps * np.linalg.norm(want):
            raise OutOfBound(f"{result.expression} is {error} from NumPy's, whose norm is {np.linalg.norm(want)}")
    return result


WEIGHTS = {sorted_: 1, greatest: 1, middle: 1, filtered: 1, transformed: 1}
