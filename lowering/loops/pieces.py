"""Values that come from different places at different positions, as after `concatenate` or `stack`."""

from collections import defaultdict
from collections.abc import Callable

from tdsl.lowering.analysis.facts import Facts, gaps
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import maximum, minimum
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.rewrite import Rewriter, substitute, substitution
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import restrict

MANY_PIECES = 6  # up to so many share one loop, with a test for each


def chooses_by(value: Expr, axis: Expr) -> bool:
    tests = (node.args[0] for node in walk(value) if node.op in ("when", "select"))
    return any(test.free == {axis.attr} and not test.reads_memory for test in tests)


def choices(value: Expr) -> list[Expr]:
    """A chain of `when`s, each the second side of the one before, and then the last side."""
    chain = [value]
    while chain[-1].op == "when":
        chain.append(chain[-1].args[2])
    return chain


def longest_chain(value: Expr) -> Expr:
    """The `when` with the most `choices`, outside any reduction. Otherwise the value itself."""
    lengths = {value: 0}
    for node in walk(value, operands=lambda node: node.args if node.reads_memory and node.op != "reduce" else ()):
        if node.op == "when":
            lengths[node] = 1 + lengths.get(node.args[2], 0)
    return max(lengths, key=lengths.__getitem__)


def partition(nest: Nest, variable: Expr) -> list[Nest] | None:
    """`for x in N: when(x < A, f(x), g(x))` becomes `for x in A: f(x)` and `for x in N - A: g(A + x)`.

    None unless the one value has such a chain, and each test takes over where the one before left off.
    """
    (write,), extent, start = nest.writes, nest.loops[variable], const(0)
    *whens, last = choices(chain := longest_chain(write.value))
    ranges = []
    for when in whens:
        bounds = _range(when.args[0], variable, nest)
        if bounds is None or not Facts().at_most(bounds[0], start):
            return None
        ranges.append((start, start := maximum(bounds[1], start), when.args[1]))
    pieces = []
    for first, stop, value in (*ranges, (start, extent, last)):
        piece = Nest(nest.loops, (Write(write.memory, write.offset, substitute(write.value, {chain: value})),))
        pieces.append(restrict(piece, variable, first, maximum(minimum(stop, extent) - first, 0)))
    return pieces


def coefficients(polynomial: Expr, varies: Callable[[Expr], bool]) -> dict[Expr, Expr]:
    """What each product of the factors that vary is multiplied by. The steady part has the key 1."""
    found: dict[index.Monomial, dict[index.Monomial, int]] = defaultdict(dict)
    for monomial, scale in index.terms(polynomial).items():
        own = tuple(filter(varies, monomial))
        found[own][tuple(factor for factor in monomial if factor not in own)] = scale
    return {index.from_terms({own: 1}): index.from_terms(terms) for own, terms in found.items()}


def abbreviated(piece: Nest) -> tuple[Nest, Rewriter]:
    """With variables for the long sums of other pieces' sizes in its offset, and what puts the sums back."""
    (write,), offset, sums = piece.writes, const(0), dict[Expr, Expr]()
    for factor, value in coefficients(write.offset, lambda factor: factor.uses_any(piece.loops)).items():
        if len(index.terms(value)) > MANY_PIECES:
            name, scale = var(f"piece.sum{len(sums)}"), index.content(value)
            sums[name], value = value // scale, name * scale
        offset += factor * value
    return Nest(piece.loops, (Write(write.memory, offset, write.value),)), substitution(sums)


def _range(test: Expr, variable: Expr, nest: Nest) -> tuple[Expr, Expr] | None:
    """Where a test of the variable alone starts and stops holding."""
    start, stop = const(0), None
    for part in walk(test, operands=lambda node: node.args if node.op == "and" else ()):
        if part.op != "and" and (part.op not in ("lt", "le", "eq") or not gaps(part) or part.reads_memory):
            return None
    for gap in gaps(test):
        line = index.linear(gap, variable)
        if line is None or line[1].uses_any(nest.loops) or not (line[0].equals(1) or line[0].equals(-1)):
            return None
        if line[0].equals(1):
            start = maximum(start, -line[1])
        else:
            stop = minimum(stop, line[1] + 1) if stop else line[1] + 1
    return (start, stop) if stop else None
