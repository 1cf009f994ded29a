"""Lines that move, index and reduce. Each function takes a draft and a value, and gives a new value."""

from functools import partial

from fuzz.arithmetic import require, symbol
from fuzz.drafts import CALLS, COMMON_TYPES, FLOATS, INTEGERS, QUANTIZED
from fuzz.meaning import within

MODES = ("constant", "replicate", "reflect", "symmetric", "wrap")


def listed(items):
    items = list(map(str, items))
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def any_axis(draft, x):
    require(x.rank)
    return draft.random.randrange(x.rank)


def is_filled(x):
    return all(min(axis) > 0 for axis in x.axes)


def sliced(draft, x):
    require(x.rank)

    def subscript(k):
        if draft.chance(45):
            return ":"
        if min(x.axes[k]) > 0 and draft.chance(20):
            return str(draft.random.randrange(-min(*x.axes[k], 4), min(*x.axes[k], 4)))
        half = f"{x}.shape[{k}] // 2"
        start, stop = draft.pick("", "", "", 1, 2, 3, -5, -40, half), draft.pick("", "", "", -1, -2, 3, 40, half)
        step = draft.pick(1, 1, 1, -1, -1, 2, 2, 3, 4, -2, -3, 5, 17)
        return f"{start}:{stop}:{step}" if step > 0 else f"{stop}:{start}:{step}"

    subscripts = [subscript(k) for k in range(x.rank)]
    if draft.chance(10):
        subscripts.insert(draft.random.randint(0, x.rank), "None")
    return draft.let(f"{x}[{', '.join(subscripts)}]")


def _padded(draft, x, widths):
    mode = draft.pick(*MODES)
    require(mode == "constant" or is_filled(x))
    value = f", value={draft.literal(x.type)}" if mode == "constant" and draft.chance(60) else ""
    return draft.let(f"pad({x}, {listed(widths)}, '{mode}'{value})")


def padded(draft, x):
    require(x.rank)

    def width(k):
        return draft.pick(1, 0, 1, 2, 3, 5, 20, 70, f"{x}.shape[{k}] // 2", f"-{x}.shape[{k}] % 8")

    return _padded(draft, x, [f"({width(k)}, {width(k)})" if draft.chance(60) else "(0, 0)" for k in range(x.rank)])


def stencil(draft, x):
    require(x.rank and x.type not in (*QUANTIZED, "bool"))
    first = any_axis(draft, x)
    spans = [draft.pick(2, 2, 0, 1, 4) if k in (first, first - 1) else 0 for k in range(x.rank)]
    for _ in range(draft.pick(1, 1, 2, 3)):
        source = _padded(draft, x, [(span // 2, span - span // 2) for span in spans]) if draft.chance(75) else x
        taps = []
        for _ in range(draft.random.randint(2, 5)):
            starts = [draft.random.randint(0, span) for span in spans]
            window = ", ".join(f"{start or ''}:{start - span or ''}" for start, span in zip(starts, spans))
            taps.append(f"{source}[{window}]{draft.pick('', '', ' * 2', ' * 3')}")
        x = draft.let(draft.pick(" + ", " + ", " - ").join(taps) if draft.chance(80) else f"max({taps[0]}, {taps[1]})")
    return x


def border_filled(draft, x):
    require(x.rank >= 2)
    border = draft.pick(1, 2, ((0, 1), (2, 0)), ((1, 0), (3, 3)))
    padding = draft.pick(None, None, 2, 1)
    require(min(*x.axes[-1], *x.axes[-2]) > 6)
    mode = draft.pick("constant", "replicate")
    return draft.let(f"fill_border({x}, {border}, '{mode}', {draft.literal(x.type)}, {padding})")


def tiled(draft, x):
    require(x.rank)
    count = draft.random.randint(1, x.rank + 1)
    return draft.let(f"tile({x}, {listed(draft.pick(1, 1, 2, 2, 3, 4, 9) for _ in range(count))})")


def transposed(draft, x):
    require(x.rank > 1)
    return draft.let(f"transpose({x}, {listed(draft.random.sample(range(x.rank), x.rank))})")


def reversed_(draft, x):
    return draft.let(f"reverse({x}, {any_axis(draft, x)})")


def reshaped(draft, x):
    k, shape = any_axis(draft, x), [f"{x}.shape[{k}]" for k in range(x.rank)]
    if k and draft.chance(65):
        a, b = shape[k - 1 : k + 1]
        shape[k - 1 : k + 1] = draft.pick([f"{a} * {b}"], [f"{a} * {b}"], [b, a], [-1] if is_filled(x) else [b, a])
        return draft.let(f"reshape({x}, {listed(shape)})")
    parts = draft.pick(2, 3, 4, 5, 16)
    whole = f"{x}[{':, ' * k}:{shape[k]} // {parts} * {parts}]"
    shape[k : k + 1] = [f"{shape[k]} // {parts}", parts][:: draft.pick(1, 1, -1)]
    return draft.let(f"reshape({whole}, {listed(shape)})")


def _same_shape(draft, x):
    other = symbol(draft, x) if x.type not in QUANTIZED and draft.chance(50) else draft.tensor_beside(x)
    return other if other.axes == x.axes else x


def stacked(draft, x):
    parts = [x, *(_same_shape(draft, x) for _ in range(draft.pick(1, 2, 2, 3, 4)))]
    return draft.let(f"stack({listed(parts)}, {draft.pick(-1, -1, draft.random.randint(0, x.rank))})")


def concatenated(draft, x):
    k, parts = any_axis(draft, x), [x]
    for _ in range(draft.pick(1, 1, 2)):
        extents = draft.pick((1,) * CALLS, (3,) * CALLS, tuple(draft.random.randrange(70) for _ in range(CALLS)))
        other = draft.parameter(x.type, (*x.axes[:k], extents, *x.axes[k + 1 :]))
        parts.insert(draft.pick(0, 1), other if draft.chance(50) else _same_shape(draft, x))
    return draft.let(f"concatenate({listed(parts)}, {k})")


def many_joined(draft, x):
    k = any_axis(draft, x)
    sources = [x, _same_shape(draft, x)]
    cuts = (":1", ":2", "-3:", "1:6", ":17", "::-1", "::2", ":")
    parts = [f"{draft.pick(*sources)}[{':, ' * k}{draft.pick(*cuts)}]" for _ in range(draft.pick(4, 7, 13, 17, 30))]
    return draft.let(f"concatenate({listed(parts)}, {k})")


def _position(draft, own, names, sizes, depth):
    """Index arithmetic, mostly in the variable `own`."""
    if not depth:
        return own if draft.chance(85) else draft.pick(*names)
    a, b = (_position(draft, own, names, sizes, draft.random.randrange(depth)) for _ in range(2))
    c, size = draft.pick(1, 2, 2, 3, 4, 5, 8, 33, 100, -1, -2, -3), draft.pick(*sizes)
    form = draft.pick(
        f"{a} + {c}", f"{a} - {c}", f"{a} * {c}", f"{a} // {c}", f"{a} % {c}", f"{size} - 1 - {a}", f"{a} + {b}",
        f"{a} - {draft.pick(*names)}", f"{a} % ({size} + 1)", f"{a} * {size} // (1 + {draft.pick(*sizes)})",
        f"min({a}, {draft.pick(b, abs(c), size + ' // 2')})", f"max({a}, {draft.pick(b, c, size + ' - 3')})",
        f"abs({a} - {c})", f"select({a} {draft.pick('<', '>=', '==', '!=')} {draft.pick(b, c, size)}, {b}, {a} + 1)",
        f"{a} {draft.pick('^', '&', '|', '>>', '<<')} {abs(c) % 7}", f"{a} * {b}", f"{a} // ({size} - 2)",
    )  # fmt: skip
    return f"({form})"


def _domain(draft, x):
    require(x.rank)
    sizes = [f"{x}.shape[{k}]" for k in range(x.rank)]
    return [f"i{k}" for k in range(x.rank)], sizes


def indexed(draft, x):
    names, sizes = _domain(draft, x)
    require(is_filled(x))
    shape = [draft.pick(*[n] * 5, f"2 * {n}", f"({n} + 1) // 2", f"{n} + 3", 2, 3, 40) for n in sizes]

    def read():
        return f"{x}[{', '.join(_position(draft, i, names, sizes, draft.pick(0, 0, 1, 1, 2, 3)) for i in names)}]"

    body = read()
    if x.type not in (*QUANTIZED, "bool") and draft.chance(40):
        test = f"{_position(draft, draft.pick(*names), names, sizes, 1)} {draft.pick('<', '==', '>')} "
        test += draft.pick("0", "1", "20", *names, f"{sizes[-1]} // 2")
        body = draft.pick(f"{body} + {read()}", f"select({test}, {body}, {read()})", f"select({test}, 1, {body})")
    return draft.let(f"compute({listed(shape)}, lambda {', '.join(names)}: {body})")


def regrouped(draft, x):
    """Reads by the quotient or the remainder of a position, whose divisor is a number or a size."""
    names, sizes = _domain(draft, x)
    require(is_filled(x))
    k, shape, subscripts = draft.pick(any_axis(draft, x), x.rank - 1), list(sizes), list(names)
    i, d = names[k], draft.pick(draft.random.randint(2, 70), draft.pick(2, 3, 4, 6, 8), draft.pick(*sizes))
    shape[k], subscripts[k] = draft.pick(
        (f"{sizes[k]} * {d}", f"{i} // {d}"),
        (sizes[k], f"{i} // {d}"),
        (f"{sizes[k]} * 3 + 50", f"{i} % {d}"),
        (sizes[k], f"{i} // {d} * {d}"),
        (sizes[k], f"{i} // {d} * {d} + {d} - 1 - {i} % {d}"),
        (sizes[k], f"{i} % {d} * ({sizes[k]} // {d}) + {i} // {d}"),
    )
    if x.rank > 1 and draft.chance(25):
        subscripts[k - 1], subscripts[k] = f"{i} // {d}", f"{i} % {d}"
    return draft.let(f"compute({listed(shape)}, lambda {', '.join(names)}: {x}[{', '.join(subscripts)}])")


def positions(draft, x):
    names, sizes = _domain(draft, x)
    require(x.type not in QUANTIZED)
    k = any_axis(draft, x)
    if draft.chance(50):
        index = f"compute({x}.shape, lambda {', '.join(names)}: {_position(draft, names[k], names, sizes, 2)})"
    else:
        line = f"arange({sizes[k]})"
        index = f"{_position(draft, line, [line], sizes, 2)}[:{', None' * (x.rank - 1 - k)}]"
    if draft.chance(35):
        return draft.let(
            f"select({index} {draft.pick('% 2 == 0', '% 3 != 1', '< 9', '>= 40')}, {x}, {draft.beside(x)})"
        )
    ramp = draft.let(f"cast({index}, {x.type}, {draft.pick(repr('wrap'), repr('saturate'))})")
    return draft.let(f"{x} {'^' if x.type == 'bool' else draft.pick('+', '*', '-')} {ramp}")


def looked_up(draft, x):
    require(x.type in INTEGERS[:-2] + INTEGERS[-1:])
    varying = tuple(draft.random.randint(1, 300) for _ in range(CALLS))
    extents = draft.pick(*((n,) * CALLS for n in (256, 256, 16, 1024, 3)), varying)
    table = draft.parameter(draft.pick(*COMMON_TYPES), [extents] + [(3,) * CALLS] * draft.chance(15))
    return draft.let(f"{symbol(draft, table) if draft.chance(25) else table}[{x}]")


def gathered(draft, x):
    require(is_filled(x))
    k, kind = any_axis(draft, x), draft.pick("s32", "u8", *INTEGERS)
    if kind == "u64" or draft.chance(60):
        return draft.let(f"gather({x}, {draft.parameter(kind, [draft.pick(*x.axes)])}, {k})")
    names, _ = _domain(draft, x)
    along = [j for j in range(x.rank) if j == k or draft.chance(60)]
    shift = draft.parameter(kind, [x.axes[j] for j in along])
    subscripts = list(names)
    subscripts[k] = f"{shift}[{', '.join(names[j] for j in along)}]{draft.pick('', ' % 8 + ' + names[k])}"
    return draft.let(f"compute({x}.shape, lambda {', '.join(names)}: {x}[{', '.join(subscripts)}])")


def reduced(draft, x):
    k = any_axis(draft, x)
    name = draft.pick("sum", "sum", "sum", "max", "min", "mean", "prod", "argmax", "argmin")
    if name.startswith("arg"):
        return draft.let(f"{name}({x}, {k})")
    require(x.type not in QUANTIZED or name in ("min", "max"))
    require(x.type != "bool" or name != "mean")
    axis = draft.pick(k, k, -1, None, tuple(j for j in range(x.rank) if j == k or draft.chance(50)))
    keep, dtype = draft.chance(35), ""
    if name in ("sum", "prod") and x.type not in FLOATS:
        dtype = f", dtype={draft.pick('s32', 's32', 'u32', *INTEGERS)}"
    result = draft.let(f"reduce_{name}({x}, {axis}, keepdims={keep}{dtype})")
    if keep and x.type not in (*QUANTIZED, "bool") and draft.chance(80):
        return draft.let(f"{x} - {draft.converted(result, x.type)}")
    return result


def normalized(draft, x):
    require(x.type == "f32" and is_filled(x))
    x = draft.let(f"clamp({x}, -20, 20)")
    return draft.let_approximately(f"softmax({x}, {any_axis(draft, x)})", partial(within, 0, 1e-5))


def image_operator(draft, x):
    require(x.rank >= 2 and x.type != "bool")
    axes = f"axes={draft.pick(*((k, k + 1) for k in range(x.rank - 1)))}"
    window = f"{draft.pick(2, 3)}, {draft.pick(1, 2)}, {draft.pick(0, 1)}"
    size = draft.pick("(5, 70)", "(33, 7)", f"({x}.shape[0] * 2, {x}.shape[1] // 2 + 1)")
    call = draft.pick(
        f"max_pool({x}, {window}, {axes})",
        f"average_pool({x}, {window}, {axes})",
        f"resize({x}, {size}, 'bilinear', {axes})",
        f"resize({x}, {size}, 'nearest', {axes})",
        f"mean_stddev_normalize({x}, {any_axis(draft, x)})",
        f"log_softmax({x}, {any_axis(draft, x)})",
    )
    return draft.let_as_interpreted(call, x.type)


WEIGHTS = {
    sliced: 12, padded: 8, stencil: 9, border_filled: 4, tiled: 4, transposed: 7, reversed_: 2, reshaped: 6, stacked: 5,
    concatenated: 5, indexed: 8, positions: 5, looked_up: 4, gathered: 4, reduced: 13, normalized: 3, image_operator: 3,
    many_joined: 3, regrouped: 6,
}  # fmt: skip
