"""What the tasks of scans and scatters are made of: loops that keep their order, around nests that need none."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.cpu.arrange import arrange
from tdsl.lowering.ir.build import cast
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.loops import Block, For, Memory, Share, Store, Task, Write
from tdsl.lowering.ir.types import BOOL, INDEX, U8
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import ALGEBRA

WORTH_VECTORS = 4  # instructions that are better done beforehand or afterwards, in vectors, than one by one


class Builder:
    """Makes one task, and the scratch memory that it needs."""

    def __init__(self, name: str, facts: Facts, machine: Machine) -> None:
        self.name, self.facts, self.machine = name, facts, machine
        self.shares: list[Share] = []
        self.memories: list[Memory] = []

    def task(self, work: Expr, body: Block) -> Task:
        return Task(self.name, tuple(self.shares), work, (), body)

    def share(self, variable: Expr, extent: Expr, grain: int = 1) -> Share:
        self.shares.append(Share(var(f"{variable.attr}.start"), var(f"{variable.attr}.stop"), extent, grain))
        return self.shares[-1]

    def shared(self, loops: Mapping[Expr, Expr]) -> Callable[[Block], Block]:
        """What puts a block within loops that threads may divide."""
        shares = {variable: self.share(variable, extent) for variable, extent in loops.items()}
        self.facts = self.facts.within(loops)

        def around(body: Block) -> Block:
            for variable, share in reversed(shares.items()):
                body = (For(variable, share.start, share.stop, body),)
            return body

        return around

    def scratch(self, role: str, value: Expr, size: int, offset: Expr) -> tuple[Write, Expr]:
        """A write that keeps the value in the thread's memory, and what reads it back."""
        dtype = U8 if value.dtype is BOOL else value.dtype
        self.memories.append(Memory(f"{self.name}.{len(self.memories)}.{role}", dtype, const(size), "thread"))
        name = self.memories[-1].name
        return Write(name, offset, cast(value, dtype)), cast(load(name, dtype, offset), value.dtype)

    def nest(self, loops: Mapping[Expr, Expr], writes: Iterable[Write], is_minor: bool = False) -> Block:
        nest, block = Nest(loops, tuple(writes)), Block()
        for part in arrange(nest, self.facts, self.machine) if nest.writes else ():
            own = dict(part.nest.loops)
            body: Block = (Store(part.nest.map(ALGEBRA.rewriter(self.facts.within(own).decide)).writes),)
            if part.has_vectors:
                vector, extent = own.popitem()
                body = (For(vector, const(0), extent, body, to_vectorize=True, is_minor=is_minor or part.is_minor),)
            block += within(own, body)
        return block


def within(loops: Mapping[Expr, Expr], body: Block) -> Block:
    for variable, extent in reversed(list(loops.items())):
        body = (For(variable, const(0), extent, body),)
    return body


def known_beforehand(roots: Sequence[Expr], waiting: set[Expr]) -> list[Expr]:
    """The largest values that the roots are sure to need, and that are not among those that must wait their turn."""

    def is_known(node: Expr) -> bool:
        return node not in waiting and node.dtype is not INDEX

    return list(filter(is_known, walk(*roots, operands=lambda n: () if is_known(n) else certain_operands(n))))


def is_worth_vectors(value: Expr) -> bool:
    return cost(value) >= WORTH_VECTORS
