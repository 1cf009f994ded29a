"""Arithmetic from bytes to bytes with two lanes in each 32-bit word, which halves the work of a stencil.

Of every four lanes, one word holds the first and third and another the second and fourth, as `low + high * 2^16`.
Sums and multiples need nothing more, whatever their signs. The rest needs both lanes to lie within their halves.

Two nodes exist only here and in the code that spells them: `pairs` joins a load's lanes two by two, and `bytes`
takes words apart.
"""

from tdsl.lowering.analysis.ranges import cannot_wrap, range_of
from tdsl.lowering.ir.build import apply
from tdsl.lowering.ir.expr import Expr, const, load, walk
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.loops import Node, Write
from tdsl.lowering.ir.types import INDEX, U8, U32

BOTH = 0x10001


def in_words(write: Node) -> Node:
    """The same write with its value in pairs, if all of it can be."""
    if not isinstance(write, Write) or write.value.dtype is not U8 or write.value.op == "load":
        return write
    value = write.value
    nodes = list(walk(value, operands=lambda node: () if node.op == "load" else node.args))
    if value.lanes % 4 or not _is_contiguous(write.lane_offsets) or not all(map(_has_a_paired_form, nodes)):
        return write
    halves = []
    for first in (0, 1):
        done: dict[Expr, Expr] = {}
        for node in nodes:
            done[node] = inherit(_paired(node, [done[arg] for arg in node.args if arg in done], first), node)
        halves.append(done[value])
    words = halves[0] + halves[1] * 256
    return Write(write.memory, write.offset, Expr("bytes", U8, (words,), None, value.lanes), write.lane_offsets)


def _is_contiguous(offsets: tuple[int, ...]) -> bool:
    return offsets == tuple(range(offsets[0], offsets[0] + len(offsets)))


def _has_a_paired_form(node: Expr) -> bool:
    if not node.dtype.is_integer or node.dtype is INDEX or node.dtype.bits > 32:
        return False
    if node.op in ("load", "const"):
        return node.is_const or (node.dtype is U8 and _is_contiguous(node.attr[1]) and not node.args[0].reads_memory)
    ranges = [range_of(arg) for arg in node.args if not arg.dtype.is_float]
    if node.op in ("add", "sub", "neg", "cast") or (node.op in ("mul", "shl") and node.args[1].is_const):
        return cannot_wrap(node)
    if node.op in ("and", "or", "xor") or (node.op == "shr" and node.args[1].is_const and node.args[1].attr < 16):
        return all(low >= 0 and high < 1 << 16 for low, high in ranges)
    is_small = all(low > -(1 << 14) and high < 1 << 14 for low, high in ranges)
    return node.op in ("min", "max", "abs") and is_small and (node.op != "abs" or cannot_wrap(node))


def _paired(node: Expr, args: list[Expr], first: int) -> Expr:
    lanes = node.lanes // 4
    amount: int = node.args[1].attr if node.op in ("mul", "shl", "shr") else 0
    match node.op:
        case "const":
            return const(node.attr * BOTH, U32, lanes)
        case "load":
            return Expr("pairs", U32, (_every_other(node, first),), None, lanes)
        case "cast":
            return args[0]
        case "mul" | "shl":
            return args[0] * (amount if node.op == "mul" else 1 << amount)
        case "shr":
            return args[0] >> amount & (0xFFFF >> amount) * BOTH
        case "abs":
            # Each half of the biased word is its lane in two's complement, but for the top bit.
            biased = args[0] + 0x8000 * BOTH
            is_negative = ~biased >> 15 & BOTH
            return (biased ^ is_negative * 0xFFFF ^ 0x8000 * BOTH) + is_negative
        case "min" | "max":
            biased = args[0] - args[1] + 0x8000 * BOTH
            excess = biased & (biased >> 15 & BOTH) * 0x7FFF
            return args[0] - excess if node.op == "min" else args[1] + excess
    return apply(node.op, *args)


def _every_other(node: Expr, first: int) -> Expr:
    """Its offset is that of its first lane, so that the loads of neighbouring taps come out the same."""
    steps = node.attr[1][first::2]
    return load(node.attr[0], U8, node.args[0] + steps[0], tuple(step - steps[0] for step in steps))
