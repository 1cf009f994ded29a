"""The offsets of a gather, a vector of indices, taken apart."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, bitcast, cast, lt, maximum, minimum, ne, sat_cast, splat
from tdsl.lowering.ir.expr import Expr, const, load, walk
from tdsl.lowering.ir.pattern import matches, parse_pattern
from tdsl.lowering.ir.types import INDEX, S32, U32

POLYNOMIAL = "add", "sub", "mul"
CLAMPED_STEP = parse_pattern("min(max(cast(add.s64(cast(x.s32), c)), 0), limit)")
MOST_STEP = 1 << 16  # so that no difference between subscripts can wrap around to look like a step
FAR = 1 << 30  # from 0, but well short of where an s32 wraps around


def row_of(gather: Expr) -> tuple[Expr, Expr]:
    """A gather's offsets as a scalar plus a vector."""
    scalar, vector = const(0), gather.args[0]
    while vector.op == "add" and (steady := [arg for arg in vector.args if arg.op in ("splat", "const")]):
        scalar += _scalar_of(steady[0])
        vector = vector.args[1 if vector.args[0] is steady[0] else 0]
    return scalar, vector


def even_offsets(gather: Expr) -> list[tuple[Expr, int]]:
    """Each lane's offset as a base and a constant, if they are sums of products of scalars. Otherwise none."""
    scalar, vector = row_of(gather)
    if any(node.op not in (*POLYNOMIAL, "vector", "shuffle") and not _is_steady(node) for node in _vectors(vector)):
        return []
    base, column = index.split_constant(scalar)
    return [(start, column + distance) for start, distance in _rows(base, vector)]


@lru_cache(maxsize=64)
def _rows(base: Expr, vector: Expr) -> list[tuple[Expr, int]]:
    """The columns of a block share them."""
    rows = lane_values(vector)
    splits = {row: index.split_constant(base + row) for row in set(rows)}
    return [splits[row] for row in rows]


def lane_values(vector: Expr, known: Mapping[Expr, list[Expr]] | None = None) -> list[Expr]:
    """Each lane as a scalar. Scalar code does the arithmetic that is slow in vectors of 64 bits."""
    lanes: dict[Expr, list[Expr]] = {}
    for node in _vectors(vector):
        if known and node in known:
            lanes[node] = known[node]
        elif _is_steady(node):
            lanes[node] = [_scalar_of(node)] * node.lanes
        elif node.op == "vector":
            lanes[node] = [const(value) for value in node.attr]
        elif node.op == "shuffle":
            offered = [lane for arg in node.args for lane in lanes[arg]]
            lanes[node] = [offered[pick] for pick in node.attr]
        elif _is_taken_apart(node):
            lanes[node] = [apply(node.op, *args) for args in zip(*(lanes[arg] for arg in node.args))]
        else:
            source = node.args[0] if node.op == "cast" and node.args[0].dtype.is_integer else node
            lanes[node] = [cast(Expr("lane", source.dtype, (source,), k), INDEX) for k in range(node.lanes)]
    return lanes[vector]


def low_words(offsets: Expr) -> Expr:
    """The low 32 bits of a vector of indices, computed in 32 bits."""
    if offsets.op in POLYNOMIAL:
        return apply(offsets.op, *map(low_words, offsets.args))
    if offsets.op == "splat":
        return splat(cast(offsets.args[0], S32), offsets.lanes)
    if offsets.op == "vector":
        return Expr("vector", S32, (), tuple(map(S32.wrap, offsets.attr)), offsets.lanes)
    if found := next(matches(CLAMPED_STEP, offsets, {}), None):
        x, step, limit = found["x"], found["c"].attr, found["limit"]
        if abs(step) < MOST_STEP and _is_steady(limit) and range_of(limit)[0] >= -1:  # -1 only if nothing is read
            highest = splat(sat_cast(_scalar_of(limit), U32), offsets.lanes)
            return bitcast(minimum(bitcast(maximum(x, -step) + step, U32), highest), S32)
    return cast(offsets.args[0] if offsets.op == "cast" and not offsets.args[0].dtype.is_float else offsets, S32)


def unclamped(vector: Expr) -> Expr:
    """An index that stands for the offsets where no subscript is clamped. It tells which gathers are neighbours."""
    indices: dict[Expr, Expr] = {}
    for node in _vectors(vector):
        if _is_steady(node):
            indices[node] = _scalar_of(node)
        elif node.op in POLYNOMIAL:
            indices[node] = apply(node.op, *(indices[arg] for arg in node.args))
        else:
            origin, step = _origin(node)
            indices[node] = Expr("lane", INDEX, (origin,)) + step
    return indices[vector]


def clamp_tests(vectors: Iterable[Expr]) -> list[Expr]:
    """In the lanes where none of these holds, the offsets are as far apart as `unclamped` says."""
    tests = []
    for origin, steps in _neighbours(vectors).items():
        first, *others = steps
        if _is_a_table(origin):
            lowest, highest = (splat(bound, origin.lanes) for bound in _unclamped_range(steps))
            tests += [lt(origin, lowest), lt(highest, origin)]
        else:
            tests += [ne(other - first, steps[other] - steps[first]) for other in others]
    return tests


def unclamped_lanes(vectors: Sequence[Expr]) -> list[Expr]:
    """Each lane of the first as a scalar, where no `clamp_tests` hold. A table's lanes come straight from memory."""
    tables, known = set(filter(_is_a_table, _neighbours(vectors))), {}
    for node in _vectors(vectors[0]):
        origin, step = _origin(node)
        if origin in tables:
            (memory, places), (start,) = origin.attr, origin.args
            known[node] = [cast(load(memory, origin.dtype, start + place), INDEX) + step for place in places]
    return lane_values(vectors[0], known) if known else lane_values(cast(low_words(vectors[0]), INDEX))


def _neighbours(vectors: Iterable[Expr]) -> dict[Expr, dict[Expr, int]]:
    """Each origin that has several subscripts, with the step of each."""
    subscripts: dict[Expr, dict[Expr, int]] = defaultdict(dict)
    for node in _vectors(*vectors):
        origin, step = _origin(node)
        if origin is not node:
            subscripts[origin][node.args[0]] = step
    return {origin: steps for origin, steps in subscripts.items() if len(steps) > 1}


def _unclamped_range(steps: Mapping[Expr, int]) -> tuple[Expr, Expr]:
    """The first and last origin at which none of these subscripts is clamped or wraps around."""
    lowest, highest = const(-FAR), const(FAR)
    for subscript, step in steps.items():
        while _is_a_clamp(subscript):
            bound = cast(_scalar_of(subscript.args[1]), INDEX) - step
            if subscript.op == "max":
                lowest = maximum(lowest, bound)
            else:
                highest = minimum(highest, bound)
            subscript = subscript.args[0]
    return sat_cast(lowest, S32), sat_cast(highest, S32)


def _is_a_clamp(node: Expr) -> bool:
    return node.op in ("min", "max") and _is_steady(node.args[1])


def _is_a_table(origin: Expr) -> bool:
    return origin.op == "load" and len(origin.args) == 1


def _origin(subscript: Expr) -> tuple[Expr, int]:
    """`clamp(x + 1)` comes from x, by a step of 1."""
    if subscript.op != "cast" or subscript.args[0].dtype is not S32 or range_of(subscript)[0] < -MOST_STEP:
        return subscript, 0
    origin, step = subscript.args[0], 0
    while _is_a_clamp(origin):
        origin = origin.args[0]
    while origin.op in ("add", "sub") and origin.args[1].is_const and abs(origin.args[1].attr) < MOST_STEP:
        origin, step = origin.args[0], step + origin.args[1].attr * (1 if origin.op == "add" else -1)
    return origin, step


def _vectors(*roots: Expr) -> list[Expr]:
    """Down to those that are not taken apart."""
    return list(walk(*roots, operands=lambda node: node.args if _is_taken_apart(node) else ()))


def _is_taken_apart(node: Expr) -> bool:
    divides = node.op in ("floordiv", "mod") and node.args[1].is_const
    return node.lanes > 1 and (divides or node.op in (*POLYNOMIAL, "shuffle"))


def _is_steady(node: Expr) -> bool:
    return node.lanes == 1 or node.op in ("splat", "const")


def _scalar_of(steady: Expr) -> Expr:
    return steady if steady.lanes == 1 else steady.args[0] if steady.args else const(steady.attr)
