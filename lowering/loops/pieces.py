"""Values that come from different places at different positions, as after `concatenate` or `stack`."""

from tdsl.lowering.analysis.facts import Facts, gaps
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import maximum, minimum
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import Write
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


def partition(nest: Nest, variable: Expr) -> list[Nest] | None:
    """`for x in N: when(x < A, f(x), g(x))` becomes `for x in A: f(x)` and `for x in N - A: g(A + x)`.

    None unless the one value is such a chain, and each test takes over where the one before left off.
    """
    (write,), extent, start = nest.writes, nest.loops[variable], const(0)
    *whens, last = choices(write.value)
    ranges = []
    for when in whens:
        bounds = _range(when.args[0], variable, nest)
        if bounds is None or not Facts().at_most(bounds[0], start):
            return None
        ranges.append((start, start := maximum(bounds[1], start), when.args[1]))
    pieces = []
    for first, stop, value in (*ranges, (start, extent, last)):
        piece = Nest(nest.loops, (Write(write.memory, write.offset, value),))
        pieces.append(restrict(piece, variable, first, maximum(minimum(stop, extent) - first, 0)))
    return pieces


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
