"""The loop and vector stages: statements over flat memory. The vector stage is the one whose values have lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from tdsl.lowering.ir.expr import Expr, memory_name, walk
from tdsl.lowering.ir.program import Buffer, HasParameters, Requirement, Scan, Schedule
from tdsl.lowering.ir.types import DType

# A variable bound at each call: 1 if a result is the very same memory as a parameter, so no step may be repeated.
IN_PLACE = "call.in_place"


@dataclass(frozen=True)
class Node:
    """Anything in a loop tree."""


Block = tuple[Node, ...]


@dataclass(frozen=True)
class Write(Node):
    """Lane k of `value` goes to `memory[offset + lane_offsets[k]]`. Neighbouring lanes may stop at a `count`."""

    memory: str
    offset: Expr
    value: Expr
    lane_offsets: tuple[int, ...] = (0,)
    count: Expr | None = None


@dataclass(frozen=True)
class Store(Node):
    """Evaluates all its values, then writes them."""

    writes: tuple[Write, ...]
    is_border: bool = False  # the few positions at one end of a row, written out


@dataclass(frozen=True)
class Assign(Node):
    """Evaluates all its values, then gives them to the `carried` variables."""

    variables: tuple[Expr, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Let(Node):
    """The same, for variables that start here and last for the rest of the block. They live in registers."""

    variables: tuple[Expr, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Prefetch(Node):
    """Brings an element into the cache. It changes no value, and may lie outside its memory."""

    memory: str
    offset: Expr
    is_near: bool = False  # to the first level, and not just the second


@dataclass(frozen=True)
class For(Node):
    """A loop `to_vectorize` is around one store, in which no position reads what another writes."""

    variable: Expr
    start: Expr
    stop: Expr
    body: Block
    step: int = 1
    to_vectorize: bool = False
    is_minor: bool = False  # it does little of the call's work, and so gets the least code
    is_one_step: bool = False  # its short range is to be one vector, however many registers that takes
    holds_indices: bool = False  # there are spare registers, so indices that never change are to stay in them


@dataclass(frozen=True)
class If(Node):
    test: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Case(Node):
    """If `test` holds at the current position, `body` covers from there up to `stop`, which lies further on."""

    test: Expr
    stop: Expr
    body: Block


@dataclass(frozen=True)
class Runs(Node):
    """Covers a row in runs: the first case that holds, or else `general` for the one position, and again."""

    variable: Expr
    start: Expr
    stop: Expr
    cases: tuple[Case, ...]
    general: Block


@dataclass(frozen=True)
class Step(Node):
    """Covers `length` values of its sweep's variable at once. The body ends in its one store to the sweep's row."""

    length: int
    body: Block

    @property
    def store(self) -> Store:
        last = self.body[-1]
        assert isinstance(last, Store)
        return last


@dataclass(frozen=True)
class Sweep(Node):
    """Covers a range with steps, listed longest first. The range is at least as long as the last one.

    Steps may cover a value twice, to finish or to reach an aligned address, unless `exact` holds: then the range is
    a whole number of last steps.
    """

    variable: Expr
    start: Expr
    stop: Expr
    steps: tuple[Step, ...]
    exact: Expr


@dataclass(frozen=True)
class Fetch(Node):
    """Has a `LineBuffer` hold the line with these keys. `variable` is its offset for the rest of the block."""

    variable: Expr
    buffer: str
    keys: tuple[Expr, ...]


@dataclass(frozen=True)
class LineBuffer(Node):
    """The `slots` lines of a stage that were fetched last, in the thread's memory of the same name.

    A line is a row or a tile. On a miss, `body` computes the one for the `keys` variables, at the offset `line`.
    """

    name: str
    keys: tuple[Expr, ...]
    line: Expr
    line_size: Expr
    slots: int
    body: Block


@dataclass(frozen=True)
class Share(Node):
    """An axis that threads may divide at multiples of `grain`, unless that is 0. A part is `start` to `stop`."""

    start: Expr
    stop: Expr
    extent: Expr
    grain: int = 1


@dataclass(frozen=True)
class Task(Node):
    """One pass over memory on the CPU, skipped if a share is empty. It takes about `work / 16` cycles."""

    name: str
    shares: tuple[Share, ...]
    work: Expr
    line_buffers: tuple[LineBuffer, ...]
    body: Block
    arguments: tuple[Expr, ...] = ()  # variables, for which each `Call` has `values`


@dataclass(frozen=True)
class Atomic(Node):
    """Combines a 32-bit integer with an element by `op`, whatever other items do to it meanwhile."""

    op: str
    memory: str
    offset: Expr
    value: Expr
    before: Expr | None = None  # a variable that starts here, with what the element held


@dataclass(frozen=True)
class Barrier(Node):
    """Waits for the whole work-group, whose items then see each other's writes to local memory."""

    is_global: bool = False  # then they see those to global memory too


@dataclass(frozen=True)
class Launch(Node):
    """One pass over memory on a GPU: `body` for each `item` of each `group`, on a grid of up to three axes."""

    name: str
    group: tuple[Expr, ...]
    group_counts: tuple[Expr, ...]
    item: tuple[Expr, ...]
    group_shape: tuple[int, ...]
    body: Block


@dataclass(frozen=True)
class Call(Node):
    """Runs the pass at the position `kernel`, with the memories `given` in place of those of its `own`.

    Neighbouring calls within the same `scans` run in turn at each step. No step goes in reverse.
    """

    name: str
    kernel: int
    own: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    scans: tuple[Scan, ...] = ()
    values: tuple[Expr, ...] = ()  # of a task's arguments

    def memory_for(self, name: str) -> str:
        return self.given[self.own.index(name)] if name in self.own else name


@dataclass(frozen=True)
class Memory(Node):
    """Scratch elements, one copy for each `scope`: `call`, `thread`, or on a GPU `group` or `item`."""

    name: str
    dtype: DType
    size: Expr
    scope: str


@dataclass(frozen=True)
class LoopProgram(Node, HasParameters):
    """A program as loops. Parameters and results are memories too, addressed from their first element."""

    name: str
    stage: str  # "loop" or "vector"
    parameters: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    requirements: tuple[Requirement, ...]
    memories: tuple[Memory, ...]
    passes: tuple[Task | Launch, ...]
    schedule: Schedule = Schedule()
    calls: tuple[Call, ...] = ()  # unless each pass runs once, in order

    @property
    def sequence(self) -> tuple[Call, ...]:
        return self.calls or tuple(Call(each.name, k) for k, each in enumerate(self.passes))

    def scans_around(self, kernel: int) -> tuple[Scan, ...]:
        """They are the same for all the calls of a pass."""
        return next((call.scans for call in self.calls if call.kernel == kernel), ())


N = TypeVar("N", bound=Node)


def storing(writes: Iterable[Write]) -> Block:
    """A store, unless there is nothing to write."""
    return (Store(own),) if (own := tuple(writes)) else ()


def _parts(node: Node) -> Iterator[Any]:
    for field in fields(node):
        value = getattr(node, field.name)
        yield from value if isinstance(value, tuple) else (value,)


def descendants(*roots: Node) -> Iterator[Node]:
    """The nodes and all below them, parents first."""
    for root in roots:
        yield root
        yield from descendants(*(part for part in _parts(root) if isinstance(part, Node)))


def expressions(*roots: Node) -> list[Expr]:
    return [part for node in descendants(*roots) for part in _parts(node) if isinstance(part, Expr)]


def memories_in(each: Task | Launch) -> set[str]:
    """The names of all that it reads or writes."""
    nodes = walk(*expressions(each))
    read = {memory_name(node) for node in nodes if node.op in ("load", "gather")}
    return read | {node.memory for node in descendants(each) if hasattr(node, "memory")}


def transform(
    root: N,
    *,
    node: Callable[[Node], Node | Block] = lambda same: same,
    expr: Callable[[Expr], Expr] = lambda same: same,
) -> N:
    """A copy with `expr` applied to each expression and `node` to each node, children first. One may become many."""

    def visit(part: Any) -> Any:
        if isinstance(part, Node):
            return node(replace(part, **{field.name: visit(getattr(part, field.name)) for field in fields(part)}))
        if isinstance(part, tuple):
            visited = ((each, visit(each)) for each in part)
            return tuple(
                x for old, new in visited for x in (new if isinstance(old, Node) and isinstance(new, tuple) else (new,))
            )
        return expr(part) if isinstance(part, Expr) else part

    result: N = visit(root)
    return result
