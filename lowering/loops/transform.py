"""The transformations of a nest. None changes what is written, and none decides whether it is worth doing."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product

from tdsl.lowering.analysis.facts import Facts, positive_part
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import ceil_div, le, maximum, minimum, select
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.loops.nest import Nest


def reorder(nest: Nest, order: Iterable[Expr]) -> Nest:
    """`for y: for x: f(y, x)` becomes `for x: for y: f(y, x)`."""
    return Nest({variable: nest.loops[variable] for variable in order}, nest.writes)


def rename(nest: Nest, names: Mapping[Expr, Expr]) -> Nest:
    renamed = substitution(names)
    return Nest(
        {renamed(variable): renamed(extent) for variable, extent in nest.loops.items()}, nest.map(renamed).writes
    )


def split(nest: Nest, variable: Expr, length: Expr, facts: Facts | None = None) -> Nest:
    """`for x in N: f(x)` becomes `for x.outer in N / length: for x in length: f(x.outer * length + x)`.

    Unless the length is known to divide N, the last inner loop is shorter.
    """
    extent, outer = nest.loops[variable], outer_of(variable, nest)
    count = whole_blocks(extent, length, facts or Facts())
    inner = length if count else minimum(extent - outer * length, length)
    return _in_two(nest, variable, length, count or ceil_div(extent, length), inner)


def split_at_least(nest: Nest, variable: Expr, length: Expr, least: int) -> Nest:
    """As `split`, but if fewer than `least` positions are left over, the inner loop before them takes those too."""
    extent = nest.loops[variable]
    if whole_blocks(extent, length, Facts()):
        return split(nest, variable, length)
    left, most = extent - outer_of(variable, nest) * length, length + least - 1
    inner = minimum(select(le(left, most), left, length), most)  # `cost.longest` reads the bound
    return _in_two(nest, variable, length, maximum((extent + length - least) // length, 1), inner)


def _in_two(nest: Nest, variable: Expr, length: Expr, outer_extent: Expr, inner_extent: Expr) -> Nest:
    outer = outer_of(variable, nest)
    loops: dict[Expr, Expr] = {}
    for each, own in nest.loops.items():
        loops |= {outer: outer_extent, variable: inner_extent} if each is variable else {each: own}
    return Nest(loops, nest.map(substitution({variable: outer * length + variable})).writes)


def outer_of(variable: Expr, nest: Nest) -> Expr:
    """The variable that `split` gives to the outer loop."""
    outer = var(f"{variable.attr}.outer")
    return outer_of(outer, nest) if outer in nest.loops else outer


def whole_blocks(extent: Expr, length: Expr, facts: Facts) -> Expr | None:
    """How many blocks of this length make up the extent, if none is left short."""
    if length.is_const and length.attr < 1:
        return None
    count, rest = index.divide(positive_part(extent), length)
    if rest.equals(0):
        return count
    return extent // length if length.is_const and facts.at_most(extent % length, 0) else None


def split_periods(nest: Nest, facts: Facts) -> Nest:
    """`for x in 2 * N: f(x // 2, x % 2)` becomes `for x.outer in N: for x in 2: f(x.outer, x)`."""
    for node in walk(*nest.roots):
        if node.op not in ("floordiv", "mod") or node.dtype is not INDEX or node.reads_memory:
            continue
        position, period = node.args
        variable = next((each for each in nest.loops if index.linear(position, each) and position.uses(each)), None)
        if variable is None or period.uses_any(nest.loops) or position - variable is not _multiple(position, period):
            continue
        extent = nest.loops[variable]
        if (count := whole_blocks(extent, period, facts)) and not count.equals(1) and not extent.uses_any(nest.loops):
            parts = split(nest, variable, period, facts)
            return split_periods(parts.map(facts.within(parts.loops).simplify), facts)
    return nest


def _multiple(position: Expr, period: Expr) -> Expr:
    return index.divide(position, period)[0] * period


def merge(nest: Nest, outer: Expr, inner: Expr) -> Nest | None:
    """`for y in H: for x in W: f(y * W + x)` becomes `for x in H * W: f(x)`. None if y or x has any other use."""
    is_ragged = any(extent.uses_any((outer, inner)) for extent in nest.loops.values())
    if is_ragged or not walks_as_one(nest.roots, outer, inner, nest.loops[inner]):
        return None
    loops = {variable: extent for variable, extent in nest.loops.items() if variable is not outer}
    loops[inner] = nest.loops[outer] * nest.loops[inner]
    return Nest(loops, nest.map(substitution({outer: const(0)})).writes)


def merge_all(nest: Nest) -> Nest:
    """Merges neighbouring loops wherever memory allows, so that the inner ones are long."""
    for outer, inner in reversed(list(pairwise(nest.loops))):
        if merged := merge(nest, outer, inner):
            return merge_all(merged)
    return nest


def unroll(nest: Nest, *variables: Expr) -> Nest:
    """`for c in 2: for x in W: f(c, x)` becomes `for x in W: f(0, x); f(1, x)`.

    The extents are constants. The copies are jammed into the innermost loop, where they share what they have in common.
    """
    positions = product(*(map(const, range(nest.loops[variable].attr)) for variable in variables))
    copies = [nest.map(substitution(dict(zip(variables, position)))) for position in positions]
    loops = {variable: extent for variable, extent in nest.loops.items() if variable not in variables}
    return Nest(loops, tuple(write for copy in copies for write in copy.writes))


def without_single_turns(nest: Nest) -> Nest:
    """`for n in 1: for x in W: f(n, x)` becomes `for x in W: f(0, x)`."""
    first = substitution({variable: const(0) for variable, extent in nest.loops.items() if extent.equals(1)})
    loops = {variable: first(extent) for variable, extent in nest.loops.items() if not extent.equals(1)}
    return Nest(loops, nest.map(first).writes)


def jam(nest: Nest, variable: Expr, count: int, blocks: Expr, first: Expr | None = None) -> Nest:
    """`for y in H: for x: f(y, x)` becomes `for y in blocks: for x: f(2 * y, x); f(2 * y + 1, x)`, for a count of 2.

    What the blocks leave is for `restrict`. `first` may say where each one starts instead, so that two can overlap.
    """
    copies = [nest.map(substitution({variable: (first or variable * count) + k})) for k in range(count)]
    return Nest({**nest.loops, variable: blocks}, tuple(write for copy in copies for write in copy.writes))


def restrict(nest: Nest, variable: Expr, start: Expr, count: Expr) -> Nest:
    """A part of one loop: `for x in N: f(x)` becomes `for x in count: f(start + x)`."""
    return Nest({**nest.loops, variable: count}, nest.map(substitution({variable: start + variable})).writes)


def walks_as_one(roots: Sequence[Expr], outer: Expr, inner: Expr, inner_extent: Expr) -> bool:
    """Whether the two variables only ever appear in `outer * inner_extent + inner`."""

    def operands(node: Expr) -> Sequence[Expr]:
        if node.uses_any((outer, inner)) and _is_sum(node):
            return [factor for monomial in index.terms(node) for factor in monomial if factor not in (outer, inner)]
        return node.args if node.uses_any((outer, inner)) else ()

    for node in (node for node in walk(*roots, operands=operands) if _is_sum(node) and node.uses_any((outer, inner))):
        step, slope = _multiplier(node, outer), _multiplier(node, inner)
        if slope.uses_any((outer, inner)) or step not in (slope * inner_extent, slope * positive_part(inner_extent)):
            return False
    return True


def _multiplier(polynomial: Expr, variable: Expr) -> Expr:
    """The quotient of `index.divide`, without the cost of a long remainder."""
    own = {monomial: scale for monomial, scale in index.terms(polynomial).items() if variable in monomial}
    return index.divide(index.from_terms(own), variable)[0]


def _is_sum(node: Expr) -> bool:
    """A polynomial, unless it is a product too large to multiply out."""
    if node.dtype is not INDEX:
        return False
    return node.op in ("var", "add", "sub", "neg") or (node.op == "mul" and (node,) not in index.terms(node))
