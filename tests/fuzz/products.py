"""Lines with a contraction. Their meaning is worked out a term at a time, in the order that the manual states."""

from functools import partial
from itertools import product as combinations

import numpy as np
from conformance.reference import DTYPES, stored
from fuzz import meaning
from fuzz.arithmetic import require
from fuzz.drafts import CALLS, FLOATS, INTEGERS, ONES, QUANTIZED, TYPES
from fuzz.movement import is_filled

CHAIN, MOST_LISTED = 256, 1500
MOST_PRODUCTS = {"float32": 8_000_000, "float64": 60_000, "uint64": 20_000_000}
WIDTHS = (1, 2, 3, 4, 5, 8, 13, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 70, 96, 129, 140)
LENGTHS = (*WIDTHS, 255, 256, 257, 300, 513, 1030)


def fused(a, b, c):
    """`a * b + c` rounded once. For f32 the product is exact in f64, and the sum is rounded to odd on the way."""
    if c.dtype == np.float64:
        return np.asarray(meaning.fma(*np.broadcast_arrays(a, b, c)))
    exact = np.float64(a) * b
    total = np.atleast_1d(exact + c)
    share = total - exact
    error = (exact - (total - share)) + (c - share)
    is_moved = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(is_moved, np.nextafter(total, np.copysign(np.inf, error)), total).astype(c.dtype).reshape(c.shape)


def summed(a, b, count=1):
    """Over the last axes, of floats or of u64."""
    a, b = np.broadcast_arrays(a, b)
    require(a.size <= MOST_PRODUCTS[a.dtype.name])
    kept, terms = a.shape[: a.ndim - count], list(np.ndindex(*a.shape[a.ndim - count :]))
    require(len(terms) <= 10_000)
    total = chain = np.zeros(kept, a.dtype)
    for number, term in enumerate(terms):
        x, y = a[(..., *term)], b[(..., *term)]
        chain = fused(x, y, chain) if a.dtype.kind == "f" else np.asarray(chain + x * y)
        if number % CHAIN == CHAIN - 1 or number == len(terms) - 1:
            total, chain = np.asarray(total + chain) if number >= CHAIN else chain, np.zeros_like(chain)
    return total


def matrix_product(a, b):
    if a.ndim == 1 or b.ndim == 1:
        return summed(a, b if b.ndim == 1 else np.swapaxes(b, -1, -2))
    return summed(a[..., None, :], np.swapaxes(b, -1, -2)[..., None, :, :])


def _over_taps(x, w, groups, taps, sources):
    """For [..., spatial axes, C]. `sources[k][place, tap]` is a position on axis k, or lies in the border."""
    rank, w = len(taps), w[np.ix_(*taps)]
    for source in sources:
        axis = x.ndim - 1 - rank  # each turn takes one spatial axis, and adds one of taps before the channels
        x = np.pad(x, [(0, int(j == axis)) for j in range(x.ndim)])
        inside = np.where((source >= 0) & (source < x.shape[axis] - 1), source, -1)
        require(x.size * inside.size <= MOST_PRODUCTS["float32"] * x.shape[axis])
        x = np.moveaxis(np.take(x, inside, axis), axis + 1, -2)
    halves = zip(np.split(x, groups, -1), np.split(np.moveaxis(w, -1, 0), groups))
    return np.concatenate([summed(np.expand_dims(a, -rank - 2), b, rank + 1) for a, b in halves], -1)


def convolution(x, w, stride, sides, dilation, groups):
    taps, sources = [np.arange(n) for n in w.shape[:-2]], []
    for n, tap, step, (before, after), gap in zip(x.shape[-len(taps) - 1 :], taps, stride, sides, dilation):
        require(before + n + after > tap[-1] * gap)
        sources.append(np.arange(-before, n + after - tap[-1] * gap, step)[:, None] + tap * gap)
    return _over_taps(x, w, groups, taps, sources)


def transposed_convolution(x, w, stride, sides, dilation, groups, extra):
    """The results that lie a stride apart are reached by the same taps."""
    axes = list(zip(x.shape[-w.ndim + 1 :], w.shape[:-2], stride, dilation, sides, extra))
    sizes = [(n - 1) * step + (taps - 1) * gap + 1 + more - sum(pair) for n, taps, step, gap, pair, more in axes]
    require(min(sizes) >= 0)
    y = np.zeros((*x.shape[: -w.ndim + 1], *sizes, w.shape[-1]), x.dtype)
    for firsts in combinations(*map(range, stride)):
        taps, sources = [], []
        for first, size, (_, count, step, gap, (cut, _), _) in zip(firsts, sizes, axes):
            taps.append(np.flatnonzero((first + cut - np.arange(count) * gap) % step == 0))
            sources.append((np.arange(first, size, step)[:, None] + cut - taps[-1] * gap) // step)
        results = (slice(first, None, step) for first, step in zip(firsts, stride))
        y[(..., *results, slice(None))] = _over_taps(x, w, groups, taps, sources)
    return y


def _extent(draft, options=WIDTHS):
    """The same in each call, and so a number, or else a size."""
    if draft.chance(45):
        return (draft.pick(*options),) * CALLS
    return (draft.pick(*options), draft.pick(*options), draft.pick(0, 1, *options[:6]))


def _first_factor(draft, x):
    """It is often of 8 bits, since that is what the instructions for products take."""
    if x.type in FLOATS or x.type in QUANTIZED or draft.chance(20):
        return x
    return draft.converted(x, draft.pick("u8", "u8", "s8", "f32"))


def _other_factor(draft, x, axes):
    """A parameter or a constant, sometimes transposed or with every value at an end of its range."""
    types = QUANTIZED if x.type in QUANTIZED else ("s8", "s8", "s8", "u8", "u8", *INTEGERS)
    type_name = x.type if x.type in FLOATS else draft.pick(*types)
    order = draft.random.sample(range(len(axes)), len(axes)) if draft.chance(30) else list(range(len(axes)))
    w = draft.parameter(type_name, [axes[k] for k in order], at_ends=draft.chance(30))
    held = stored(w.tensors[0])
    if type_name not in QUANTIZED and 0 < held.size <= MOST_LISTED and all(len(set(axis)) == 1 for axis in axes):
        w = draft.let_meaning(f"array({held.tolist()}, {type_name})", lambda: held) if draft.chance(60) else w
    return w if order == sorted(order) else draft.let(f"transpose({w}, {tuple(np.argsort(order).tolist())})")


def _contracted(draft, call, function, x, w):
    """`call` has `{}` where its `dtype` goes. The function takes operands in the type in which they are summed."""
    if x.type in FLOATS:
        dtype = draft.pick(x.type, x.type, x.type, "f32") if x.type != "f64" else "f64"
        work = np.promote_types(DTYPES[x.type], np.float32)
        return draft.let_meaning(
            call.format(dtype), lambda a, b: function(work.type(a), work.type(b)).astype(DTYPES[dtype]), x, w
        )

    def exactly(*codes):
        steps = (each.astype(np.int64) - getattr(TYPES[v.type], "offset", 0) for each, v in zip(codes, (x, w)))
        return function(*(np.asarray(each).view(np.uint64) for each in steps)).view(np.int64)

    if x.type not in QUANTIZED:
        dtype = draft.pick("s32", "s32", "s32", "s32", "s32", *INTEGERS)
        return draft.let_meaning(call.format(dtype), lambda a, b: exactly(a, b).astype(DTYPES[dtype]), x, w)
    scale, dtype = (
        float(np.float32(TYPES[x.type].scale)) * float(np.float32(TYPES[w.type].scale)),
        draft.pick("f32", *QUANTIZED),
    )
    if dtype == "f32":
        return draft.let_meaning(call.format(dtype), lambda a, b: np.float32(exactly(a, b)) * np.float32(scale), x, w)
    wanted = TYPES[dtype]
    ratio, limits = np.float32(scale / float(np.float32(wanted.scale))), np.iinfo(wanted.storage)

    def codes(a, b):
        steps = np.float64(np.rint(np.float32(exactly(a, b)) * ratio))
        return np.clip(steps + wanted.offset, limits.min, limits.max).astype(wanted.storage)

    return draft.let_meaning(call.format(dtype), codes, x, w, dtype=wanted)


def _fresh(draft, x, axes):
    return draft.parameter(x.type, axes, at_ends=draft.chance(30))


def multiplied(draft, x):
    x = _first_factor(draft, x)
    if not x.rank or draft.chance(35):
        x = _fresh(
            draft, x, [*[_extent(draft, WIDTHS[:5])] * draft.chance(25), _extent(draft), _extent(draft, LENGTHS)]
        )
    batch = [draft.pick(axis, axis, ONES) for axis in x.axes[:-2]] if draft.chance(40) else []
    w = _other_factor(draft, x, [x.axes[-1]] if draft.chance(12) else [*batch, x.axes[-1], _extent(draft)])
    if w.rank == 2 and x.rank > 1 and draft.chance(20):
        call = f"einsum('ji,...kj->...ik', {w}, {x}, dtype={{}})"
        return _contracted(draft, call, lambda a, b: np.swapaxes(matrix_product(a, b), -1, -2), x, w)
    return _contracted(draft, f"matmul({x}, {w}, dtype={{}})", matrix_product, x, w)


def summed_in_pairs(draft, x):
    """A product written with `reduce_sum`, which gets tiles too."""
    x = x if x.rank == 2 else _fresh(draft, x, [_extent(draft), _extent(draft, LENGTHS)])
    x = x if x.type in FLOATS or x.type == "s32" else draft.converted(x, draft.pick("f32", "s32"))
    require(x.type not in QUANTIZED)
    if draft.chance(50):
        return draft.let(f"reduce_sum({x}[:, None] * {_fresh(draft, x, [_extent(draft), x.axes[1]])}, 2)")
    return draft.let(f"reduce_sum({x}[:, :, None] * {_fresh(draft, x, [x.axes[1], _extent(draft)])}, 1)")


def dotted(draft, x):
    """Over any axes, of operands that both stretch."""
    require(x.rank)
    x = _first_factor(draft, x)
    shape = [draft.pick(axis, axis, ONES) for axis in x.axes]
    w = _other_factor(draft, x, [_extent(draft), *shape] if draft.chance(40) else shape)
    axes = sorted({-1 - draft.random.randrange(x.rank) for _ in range(draft.pick(1, 1, 2, 3))})

    def in_numpy(*operands):
        return summed(*(np.moveaxis(each, axes, range(-len(axes), 0)) for each in operands), len(axes))

    return _contracted(draft, f"reduce_dot({x}, {w}, {tuple(axes)}, dtype={{}})", in_numpy, x, w)


def convolved(draft, x, is_transposed=False):
    x, is_planar = _first_factor(draft, x), draft.chance(25)
    rank = draft.pick(*(n for n in (1, 2, 2, 2, 3) if n < max(x.rank, 2)))
    if x.rank < 2 or draft.chance(50):
        rank, image = 2, [_extent(draft, (3, 4, 5, 7, 8, 9, 14, 17, 23)) for _ in range(2)]
        image.insert(0 if is_planar else 2, _extent(draft, (1, 3, 3, 4, 8, 12, 16, 30, 32, 64)))
        x = _fresh(draft, x, [_extent(draft, (1, 1, 2)), *image])
    first = x.rank - rank - (not is_planar)
    channel = first - 1 if is_planar else x.rank - 1
    channels = x.axes[channel]
    divisors = [n for n in range(2, 65) if all(c % n == 0 for c in channels)]
    groups = draft.pick(*divisors, divisors[-1]) if divisors and draft.chance(35) else 1
    kernels = tuple(groups * n for n in _extent(draft, WIDTHS[: 18 if groups == 1 else 9 if groups < 5 else 2]))
    taps = [tuple(max(n, 1) for n in _extent(draft, (1, 3, 3, 2, 3, 1, 4, 5))) for _ in range(rank)]
    w = _other_factor(draft, x, [*taps, tuple(c // groups for c in channels), kernels])
    options = {
        "stride": tuple(draft.pick(1, 1, 2, 2, 3) for _ in range(rank)),
        "padding": tuple(draft.pick((0, 0), (1, 1), (1, 1), (0, 1), (2, 2), (3, 0)) for _ in range(rank)),
        "dilation": tuple(draft.pick(1, 1, 1, 1, 2, 3) for _ in range(rank)),
        "groups": groups,
    }
    options |= {"output_padding": tuple(draft.pick(0, 0, 1) for _ in range(rank))} if is_transposed else {}
    name, function = ("conv_transpose", transposed_convolution) if is_transposed else ("conv", convolution)

    def in_numpy(a, b):
        return np.moveaxis(function(np.moveaxis(a, channel, -1), b, *options.values()), -1, channel)

    written = ", ".join(f"{key}={value}" for key, value in options.items())
    call = f"{name}({x}, {w}, {written}, axes={tuple(range(first, first + rank))}, dtype={{}})"
    return _contracted(draft, call, in_numpy, x, w)


def correlated(draft, x):
    """A filter as users write one, with `compute` and `arange`."""
    require(x.rank == 1 and is_filled(x))
    x = _first_factor(draft, x)
    w = _other_factor(draft, x, [tuple(draft.random.randint(1, min(n, 300)) for n in x.axes[0])])
    call = f"compute((len({x}) - len({w}) + 1,), lambda i: reduce_dot({x}[i + arange(len({w}))], {w}, dtype={{}}))"
    return _contracted(draft, call, lambda a, b: summed(np.lib.stride_tricks.sliding_window_view(a, len(b)), b), x, w)


WEIGHTS = {
    multiplied: 5,
    dotted: 2,
    convolved: 4,
    partial(convolved, is_transposed=True): 1,
    correlated: 1,
    summed_in_pairs: 1,
}
