"""Lines with a scan or a scatter. Their meaning is a Python loop over the steps, or over the updates."""

from itertools import accumulate

import numpy as np
from conformance import reference
from conformance.reference import like, stored, tensor
from fuzz.arithmetic import require
from fuzz.drafts import CALLS, INTEGERS, QUANTIZED
from fuzz.movement import any_axis, is_filled, listed

MOST_STEPS, MOST_UPDATES = 320, 5000
COMBINE = {"set": lambda old, new: new, "add": np.add, "mul": np.multiply}
COMBINE |= {"min": reference.minimum, "max": reference.maximum}


def scan(step, carry, xs, axis, reverse):
    """For tuples of carries, inputs and outputs, each output being like a slice of the first input."""
    slices, stacks = list(zip(*(np.moveaxis(x, axis, 0) for x in xs))), []
    for each in slices[:: -1 if reverse else 1]:
        carry, ys = step(tuple(map(tensor, carry)), tuple(map(tensor, each)))
        stacks.append(ys)
    if not stacks:
        blank = tuple(tensor(np.zeros(np.delete(x.shape, axis), x.dtype)) for x in xs)
        return carry, tuple(tensor(np.zeros(xs[0].shape, y.dtype)) for y in step(tuple(map(tensor, carry)), blank)[1])
    return carry, tuple(tensor(np.stack(ys[:: -1 if reverse else 1], axis)) for ys in zip(*stacks))


def running(function, x, axis, dtype):
    terms = np.moveaxis(stored(x).astype(dtype), axis, 0)
    return tensor(np.moveaxis(np.array(list(accumulate(terms, function)), dtype).reshape(terms.shape), 0, axis))


def scatter(x, indices, updates, axis, op):
    result, indices = stored(x).copy(), stored(indices)
    updates = np.broadcast_to(stored(updates), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    before = (slice(None),) * axis
    for at in np.ndindex(indices.shape):
        if 0 <= (k := int(indices[at])) < x.shape[axis]:
            result[(*before, k)] = COMBINE[op](tensor(result[(*before, k)]), tensor(updates[(*before, *at)]))
    return like(x, result)


def compress(mask, x, size):
    rows = stored(x)[stored(mask)][:size]
    return tensor(np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])), np.int32(
        len(rows)
    )


MEANINGS = {
    "scan": scan,
    "scatter": scatter,
    "compress": compress,
    "cumsum": lambda x, axis, dtype: running(np.add, x, axis, dtype),
    "cumprod": lambda x, axis, dtype: running(np.multiply, x, axis, dtype),
    "bincount": lambda x, n: np.int32([np.count_nonzero(stored(x) == k) for k in range(n)]),
}


def _let(draft, expression):
    for scope in draft.scopes:
        scope.update(MEANINGS)
    return draft.let(expression)


def _numbers(draft, x):
    """Of a type whose `+` and `*` are NumPy's."""
    return draft.converted(x, draft.pick("f32", "s32", "u8")) if x.type in (*QUANTIZED, "bool", "f16") else x


def _steps_axis(draft, x):
    axis = any_axis(draft, x)
    require(max(x.axes[axis]) <= MOST_STEPS)
    return axis


def totalled(draft, x):
    x, axis = _numbers(draft, x), _steps_axis(draft, x)
    wider = [name for name in ("u16", "s32", "s32", "u32", "s64") if int(name[1:]) > int(x.type[1:])]
    dtype = draft.pick(x.type, *wider) if x.type in INTEGERS else x.type
    return _let(draft, f"{draft.pick('cumsum', 'cumsum', 'cumsum', 'cumprod')}({x}, {axis}, dtype={dtype})")


def integrated(draft, x):
    """Along two axes, as an integral image is."""
    require(x.rank > 1 and x.type in INTEGERS[:6])
    for axis in draft.random.sample(range(x.rank), 2):
        require(max(x.axes[axis]) <= MOST_STEPS)
        x = _let(draft, f"cumsum({x}, {axis}, dtype={'s32' if x.type != 'u32' else 'u32'})")
    return x


def _value(draft, leaves, type_name, depth):
    if not depth or draft.chance(15):
        return draft.pick(*leaves)
    a, b, c = (_value(draft, leaves, type_name, depth - 1) for _ in range(3))
    constant = f"full((), {draft.literal(type_name)}, {type_name})"
    forms = f"({a} + {b})", f"({a} + {b})", f"({a} - {b})", f"({a} * {constant})", f"({a} * {b})", f"max({a}, {b})"
    return draft.pick(*forms, f"min({a}, {b})", f"select({a} < {b}, {c}, {a})")


def _mixed(draft, state, axes, type_name):
    """A state as seen from other positions, so that the step needs passes of its own."""
    k, forms = draft.random.randrange(len(axes)), [f"{state}[..., ::-1]"]
    if min(axes[k]) > 0:
        forms.append(f"({state} - reduce_{draft.pick('max', 'min')}({state}, {k}, keepdims=True))")
        forms.append(f"pad({state}, {listed(['(0, 0)'] * (len(axes) - 1) + ['(1, 0)'])}, 'constant')[..., :-1]")
    if max(axes[k]) <= 40:
        forms.append(f"cumsum({state}, {k}, dtype={type_name})")
    place = f"full((), {draft.random.randint(-1, 5)}, s32)"
    return draft.pick(*forms, f"scatter({state}, {place}, full((), 3, {type_name}), {k}, 'add')")


def scanned(draft, x):
    x, axis = _numbers(draft, x), _steps_axis(draft, x)
    others = [each for k, each in enumerate(x.axes) if k != axis]
    xs = [x, *([draft.parameter(x.type, x.axes)] if draft.chance(30) else [])]
    shape = listed(f"{x}.shape[{k}]" for k in range(x.rank) if k != axis)
    firsts = [
        draft.parameter(x.type, others) if draft.chance(30) else f"full({shape}, {draft.literal(x.type)}, {x.type})"
        for _ in range(draft.pick(1, 1, 1, 2, 2, 3))
    ]
    states, inputs = [f"c[{k}]" for k in range(len(firsts))], [f"e[{k}]" for k in range(len(xs))]
    leaves = states + inputs
    if others and draft.chance(35):
        require(max(x.axes[axis]) <= 70)
        leaves += [_mixed(draft, draft.pick(*leaves), others, x.type)] * 2
    if draft.chance(25):
        leaves.append(f"({draft.pick(*inputs)} * {draft.parameter(x.type, others[draft.pick(0, -1) :])})")
    nexts = [_value(draft, leaves, x.type, draft.pick(0, 1, 1, 2, 3)) for _ in states]
    if draft.chance(30):
        nexts = [draft.pick("({} + {})", "max({}, {})", "({} - {})").format(c, draft.pick(*inputs)) for c in states]
    y = _value(draft, leaves + nexts * 2, x.type, draft.pick(0, 0, 1, 2))
    y = f"({y} < {draft.pick(*leaves)})" if draft.chance(10) else y
    call = f"scan(lambda c, e: ({listed(nexts)}, ({y},)), {listed(firsts)}, {listed(xs)}, {axis}, {draft.chance(30)})"
    lasts = f"(lambda c, y: y[0] + c[-1][{':, ' * axis}None])(*{call})" if "<" not in y else f"{call}[0][-1]"
    return _let(draft, draft.pick(f"{call}[1][0]", f"{call}[1][0]", f"{call}[1][0]", f"{call}[0][0]", lasts))


def _indices(draft, axes, extent):
    """Mostly near the axis, and now and then anything at all."""
    indices = draft.parameter(draft.pick("s32", "u8", "s64", *INTEGERS), axes)
    if draft.chance(15):
        return indices
    return draft.let(f"cast({indices}, s32, policy='wrap') % {max(extent) + 3} - 1")


def scattered(draft, x):
    axis, op = any_axis(draft, x), draft.pick("set", "set", "add", "add", "mul", "min", "max")
    x = _numbers(draft, x) if op != "set" else x
    lengths = (1, 3, 4, 7, 40, 300, 1030)
    axes = [(draft.pick(*lengths[: 7 - 2 * k]), *draft.random.sample((0, *lengths[:5]), CALLS - 1)) for k in range(2)]
    axes = [axis[:1] * CALLS if draft.chance(30) else axis for axis in axes[: draft.pick(1, 1, 1, 2, 0)]]
    require(np.prod([max(each) for each in axes]) <= MOST_UPDATES)
    shape = [*x.axes[:axis], *axes, *x.axes[axis + 1 :]]
    updates = draft.parameter(x.type, shape[draft.pick(0, 0, 0, 1, len(shape)) :])
    return _let(draft, f"scatter({x}, {_indices(draft, axes, x.axes[axis])}, {updates}, {axis}, '{op}')")


def counted(draft, x):
    x = x if x.type in INTEGERS else draft.converted(x, draft.pick("u8", "s32"))
    return _let(draft, f"bincount({x}, {draft.pick(256, 256, 1, 10, 100, 300)})")


def compressed(draft, x):
    require(x.rank and x.type not in QUANTIZED and (is_filled(x) or draft.chance(50)))
    mask = draft.parameter("bool", x.axes[: draft.random.randint(1, x.rank)])
    return _let(draft, f"compress({mask}, {x}, {draft.pick(0, 1, 5, 33, 200)})[{draft.pick(0, 0, 0, 1)}]")


WEIGHTS = {scanned: 5, totalled: 2, integrated: 1, scattered: 3, counted: 1, compressed: 1}
