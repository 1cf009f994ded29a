"""The loop nest: writes to flat memory, for every position of some loops. CPUs and GPUs both start from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import Block, For, Store, Write


@dataclass(frozen=True)
class Nest:
    """No write depends on another, so the positions may be visited in any order."""

    loops: Mapping[Expr, Expr]  # each variable with its extent, outermost first; an extent may use outer variables
    writes: tuple[Write, ...]

    @property
    def values(self) -> list[Expr]:
        return [write.value for write in self.writes]

    @property
    def roots(self) -> list[Expr]:
        return [part for write in self.writes for part in (write.offset, write.value)]

    @property
    def loads(self) -> list[Expr]:
        nodes = walk(*self.values, operands=lambda node: [arg for arg in node.args if arg.reads_memory])
        return [node for node in nodes if node.op == "load"]

    @property
    def is_update(self) -> bool:
        """Whether a position reads what it writes, and so must not be visited twice."""
        return not {write.memory for write in self.writes}.isdisjoint(node.attr[0] for node in self.loads)

    def map(self, change: Callable[[Expr], Expr]) -> "Nest":
        """The same loops, around changed writes."""
        return replace(
            self, writes=tuple(replace(w, offset=change(w.offset), value=change(w.value)) for w in self.writes)
        )

    def as_block(self) -> Block:
        block: Block = (Store(self.writes),)
        for variable, extent in reversed(list(self.loops.items())):
            block = (For(variable, const(0), extent, block),)
        return block
