"""What decides how many elements a vector step covers."""

from collections import defaultdict
from math import gcd

from tdsl.lowering.analysis.cost import byte_cost
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import Step, Store, expressions
from tdsl.lowering.ir.types import BOOL, INDEX, S32
from tdsl.lowering.machine import BLOCK_BYTES, CACHE_LINE, Machine

STEP_INSTRUCTIONS = 128  # unrolling stops short of this
REDUCED_AT_ONCE = 16  # vectors
LONG_CHAIN, LONG_CHAINS_AT_ONCE = 8, 4  # past so many instructions for a vector, their constants need registers too


def element_sizes(store: Store, x: Expr) -> list[int]:
    moving = [node for node in walk(*expressions(store)) if node.uses(x)]
    sizes = [node.dtype.itemsize for node in moving if node.dtype not in (BOOL, INDEX) or node.op == "load"]
    if any(node.op == "cast" and node.args[0].dtype is INDEX for node in moving):
        sizes.append(S32.itemsize)  # which positions are counted in
    return [*sizes, *(write.value.dtype.itemsize for write in store.writes)]


def is_contiguous(store: Store) -> bool:
    nodes = list(walk(*expressions(store)))
    patterns = [*(write.lane_offsets for write in store.writes), *(n.attr[1] for n in nodes if n.op == "load")]
    is_plain = not any(node.op in ("gather", "horizontal") for node in nodes)
    return is_plain and all(offsets == tuple(range(len(offsets))) for offsets in patterns)


def reads_under_a_block(store: Store, x: Expr) -> bool:
    """Shuffles take their bytes from whole blocks, and may not read beyond what is used."""
    loads = [node for node in walk(*expressions(store)) if node.op == "load" and node.lanes > 1 and node.uses(x)]
    spans: dict[tuple[str, Expr], list[int]] = defaultdict(list)
    for node in loads:
        base, first = index.split_constant(node.args[0])
        ends = first + min(node.attr[1]), first + max(node.attr[1]) + 1
        spans[node.attr[0], base] += [end * node.dtype.itemsize for end in ends]
    return any(max(span) - min(span) < BLOCK_BYTES for span in spans.values())


def unrolling(store: Store, whole: Step, x: Expr, phases: int, machine: Machine) -> int:
    """Enough vectors to hide latency and to fill a cache line, while they fit the registers."""
    positions = whole.length * phases / machine.vector_bytes
    values = [write.value for write in store.writes]
    registers = positions * len(set(values)) * max(element_sizes(store, x))
    instructions = max(positions * byte_cost(*values), 1)
    reduces = not any(write.offset.uses(x) for write in store.writes)
    room = min((REDUCED_AT_ONCE if reduces else machine.registers // 4) / registers, STEP_INSTRUCTIONS / instructions)
    if not reduces and instructions > LONG_CHAIN * registers:
        room = min(room, LONG_CHAINS_AT_ONCE / registers)
    slope = index.divide(whole.store.writes[0].offset, x)[0]
    line = CACHE_LINE // gcd(CACHE_LINE, index.content(slope) * whole.length * values[0].dtype.itemsize)
    fills_a_line = line if not reduces and line * instructions <= 2 * STEP_INSTRUCTIONS else 1
    return max(1 << max(int(room).bit_length() - 1, 0), fills_a_line)
