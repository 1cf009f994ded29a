"""Rough costs, and the typical values that choices between equally correct forms are made on."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import prod

from tdsl.lowering.ir.expr import DATA_OPS, MEMORY_OPS, Expr, const, walk
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import INDEX

GATHER_COST = 8
TYPICAL_SIZE = 4096


def usual_operands(node: Expr) -> Iterable[Expr]:
    """What is evaluated on the common path."""
    return node.args[::2] if node.op == "rarely" else node.args


def usual_nodes(*roots: Expr) -> set[Expr]:
    return set(walk(*roots, operands=usual_operands))


def certain_operands(node: Expr) -> Iterable[Expr]:
    """What is evaluated whatever the tests say."""
    return node.args[:1] if node.op == "when" else usual_operands(node)


def outermost(
    roots: Iterable[Expr],
    is_wanted: Callable[[Expr], bool],
    operands: Callable[[Expr], Iterable[Expr]] = certain_operands,
) -> list[Expr]:
    """The wanted nodes that are reached without passing another. By default, only those that are always evaluated."""
    return list(filter(is_wanted, walk(*roots, operands=lambda node: () if is_wanted(node) else operands(node))))


def node_cost(node: Expr) -> float:
    if node.op in MEMORY_OPS:
        return GATHER_COST if any(arg.reads_memory for arg in node.args) else 1
    if node.op in ("reduce", "product"):
        return 1  # for each term, like the rest of what is under it
    return OPS[node.op].cost if node.op in OPS and node.args[-1].dtype is not INDEX else 0


def cost(*roots: Expr) -> float:
    """Simple instructions for one element."""
    return sum(map(node_cost, walk(*roots, operands=usual_operands)))


def byte_cost(*roots: Expr) -> float:
    """Simple instructions for as many elements as a vector holds bytes."""
    return sum(node_cost(node) * node.dtype.itemsize for node in walk(*roots, operands=usual_operands))


def power_of_two_below(limit: float) -> int:
    """The greatest that is not above it, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)


def longest(extent: Expr) -> Expr:
    """An extent that is shorter in the last tile or block, as it is in the others."""

    def whole(node: Expr) -> Expr | None:
        return node.args[1] if node.op == "min" and any(part.op == "var" for part in walk(node.args[0])) else None

    return Rewriter(whole)(extent)


def typical_extent(extent: Expr) -> int:
    return max(extent.attr if extent.is_const else typical(longest(extent)), 1)


def typical_count(extents: Mapping[Expr, Expr]) -> int:
    return prod(map(typical_extent, extents.values()))


def typical(index: Expr, fixed: Mapping[Expr, int] | None = None) -> int:
    """An index's value when sizes are large, and positions lie mid-way, and anything read from memory is 1."""
    return int(index.attr) if index.is_const else _sampled(index, tuple((fixed or {}).items()))


@lru_cache(maxsize=1 << 10)
def _sampled(index: Expr, fixed: tuple[tuple[Expr, int], ...]) -> int:
    def sample(node: Expr) -> Expr | None:
        if node.op in DATA_OPS:
            return const(1, node.dtype)
        if node.op in ("size", "var", "line"):
            return const(TYPICAL_SIZE if node.op == "size" else TYPICAL_SIZE // 2, node.dtype)
        return None

    value = Rewriter(sample, {variable: const(at) for variable, at in fixed})(index)
    return int(value.attr)


def usual_stages(program: Program) -> set[str]:
    """The tensors that the results need even if no rare side is taken."""
    sources = {s.name: [node.attr for node in usual_nodes(s.body) if node.op == "read"] for s in program.stages}
    return set(walk(*program.result_names, operands=lambda name: sources.get(name, ())))
