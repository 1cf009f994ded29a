"""The kinds of node that a kernel spells in a way of their own."""

from tdsl.lowering.gpu.grid import GROUP, ITEM
from tdsl.lowering.ir.expr import Expr, size
from tdsl.lowering.ir.index import evidently_nonnegative
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.ir.types import F32, INDEX, S32, U8


def limits_of(node: Expr) -> tuple[Expr, ...]:
    """The two between which an index that comes from data is clamped, if it is."""
    is_clamp = node.op == "min" and node.args[0].op == "max" and node.dtype is INDEX and node.reads_memory
    return (node.args[0].args[1], node.args[1]) if is_clamp else ()


def clamped_word(clamp: Expr) -> Expr | None:
    """What it clamps, if that is one integer which needs no more than 32 bits."""
    source = clamp.args[0].args[0]
    return source.args[0] if source.op == "cast" and source.args[0].dtype is S32 and clamp.lanes == 1 else None


def is_vector_load(node: Expr) -> bool:
    return node.op == "load" and node.lanes > 1 and not node.args[0].reads_memory


def takes_lanes(node: Expr) -> bool:
    """Whether it is made straight from the words that a vector of bytes was loaded in."""
    converts = node.op == "cast" and node.dtype is F32 and node.args[0].dtype is U8 and is_vector_load(node.args[0])
    return converts or node.op == "pairs"


def is_lazy(node: Expr) -> bool:
    """Whether it needs a branch, because the side that is not chosen must not be read."""
    return node.op == "when" and node.reads_memory


def is_natural(dividend: Expr) -> bool:
    """Whether it is plainly not negative."""
    return not dividend.reads_memory and evidently_nonnegative(
        substitute(dividend, {GROUP: size("group"), ITEM: size("item")})
    )


def is_a_power_of_two(divisor: Expr) -> bool:
    return bool(divisor.is_const and divisor.attr > 0 and divisor.attr.bit_count() == 1)
