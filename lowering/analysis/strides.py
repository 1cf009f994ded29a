"""How an offset moves along a loop."""

from functools import lru_cache
from math import inf

from tdsl.lowering.analysis.cost import typical
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import DATA_OPS, Expr, walk
from tdsl.lowering.ir.types import BOOL, INDEX

SAMPLE_STEPS = 12  # a multiple of the usual periods


@lru_cache(maxsize=1 << 12)
def step_of(offset: Expr, variable: Expr, extent: int) -> float | None:
    """The elements that one step typically moves, in the middle of so long a loop. None if data decides that."""
    if not offset.uses(variable):
        return 0
    if line := index.linear(offset, variable):
        return typical(line[0])
    if any(node.uses(variable) and (node.op in DATA_OPS or node.dtype not in (INDEX, BOOL)) for node in walk(offset)):
        return None
    steps = min(SAMPLE_STEPS, max(extent // 2, 1))
    first = (extent - steps) // 2 + extent // 7  # off the very middle, where two halves often meet
    return (typical(offset, {variable: first + steps}) - typical(offset, {variable: first})) / steps


def magnitude(offset: Expr, variable: Expr) -> tuple[float, int]:
    """Sorts strides: numbers first, then products of sizes by their length, then those of unknown size or none."""
    line = index.linear(offset, variable)
    if line is None or line[0].equals(0) or any(node.op == "var" for node in walk(line[0])):
        return inf, 0
    return max(map(len, index.terms(line[0]))), index.content(line[0])


def is_seam(node: Expr) -> bool:
    """A clamp, a test or a division of sizes and positions."""
    is_bent = node.op in ("min", "max", "lt", "le", "eq", "ne", "floordiv", "mod") and node.args[0].dtype is INDEX
    return is_bent and not node.reads_memory


def is_piecewise(node: Expr, variable: Expr) -> bool:
    """Whether this one operation makes an index other than a straight line in the variable."""
    return node.uses(variable) and is_seam(node)
