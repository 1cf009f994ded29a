"""The pieces of a long concatenation, which differ only in their inputs and sizes, become calls of one kernel.

task y: y@(i * A + i * B + j) = a@(i * A + j)            task y arguments=[m, n, at]: y@(i * m + j + at) = a@(i * n + j)
task y: y@(i * A + i * B + j + A) = b@(i * B + j)   ->   call y to 0 values=[A + B, A, 0]
                                                         call y to 0 own=[a] given=[b] values=[A + B, B, A]

Each piece starts at the sum of those before it, so kernels of their own would grow as the square of their number.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from tdsl.lowering.graph.share_kernels import Outline, memory_kinds, names_from_the_call
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, const, load, var, walk
from tdsl.lowering.ir.loops import Call, For, LoopProgram, Node, Share, Store, Task, Write, descendants, transform
from tdsl.lowering.ir.program import size_sources
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.pieces import MANY_PIECES, coefficients
from tdsl.lowering.machine import Machine


class _Piece(NamedTuple):
    position: int  # of its call
    task: Task
    memories: tuple[str, ...]
    values: tuple[Expr, ...]


def share_pieces(program: LoopProgram, machine: Machine) -> LoopProgram:
    """A few pieces keep their own kernels, which know more about their sizes."""
    calls, passes = list(program.sequence), list(program.passes)
    pieces, callers = Counter(call.name for call in calls), Counter(call.kernel for call in calls)
    if max(pieces.values(), default=0) <= MANY_PIECES:
        return program
    from_the_call = names_from_the_call(program) | {size.attr for size in size_sources(program.inputs)}
    kinds = memory_kinds(program)
    # An input that a result may overwrite needs a kernel that allows for that.
    overwritten = {(result.dtype, result.shape) for result in program.results}
    kinds |= {each.name: each.dtype for each in program.inputs if (each.dtype, each.shape) not in overwritten}
    alike: dict[Hashable, list[_Piece]] = defaultdict(list)
    for position, call in enumerate(calls):
        task, is_piece = passes[call.kernel], pieces[call.name] > MANY_PIECES and callers[call.kernel] == 1
        if is_piece and not call.scans and isinstance(task, Task) and _is_plain(task):
            arguments, outline = _Arguments(from_the_call), Outline(kinds, from_the_call)
            task = arguments.taken_by(task)
            key = outline.of(task), tuple(outline.nodes)
            alike[key].append(_Piece(position, task, tuple(outline.memories), tuple(arguments.values)))
    for members in (members for members in alike.values() if len(members) > MANY_PIECES):
        first, kernel = members[0], calls[members[0].position].kernel
        passes[kernel] = first.task
        for position, task, given, values in members:
            changed = {mine: other for mine, other in zip(first.memories, given) if mine != other}
            calls[position] = Call(task.name, kernel, tuple(changed), tuple(changed.values()), values=values)
    numbers = {kernel: k for k, kernel in enumerate(sorted({call.kernel for call in calls}))}
    if len(numbers) == len(passes):
        return program
    calls = [replace(call, kernel=numbers[call.kernel]) for call in calls]
    return replace(program, passes=tuple(passes[kernel] for kernel in numbers), calls=tuple(calls))


def _is_plain(task: Task) -> bool:
    """Loops around stores, with no reduction, and no offset that depends on data."""
    nodes = list(descendants(*task.body))
    nest = Nest({}, tuple(node for node in nodes if isinstance(node, Write)))
    if not all(isinstance(node, For | Store | Write) for node in nodes) or any(x.reduces for x in nest.values):
        return False
    return not any(node.args[0].reads_memory for node in nest.loads)


class _Arguments:
    """Puts variables in place of the sums of sizes and strides in a task's extents and offsets."""

    def __init__(self, from_the_call: set[str]) -> None:
        self.from_the_call = from_the_call
        self.values: list[Expr] = []
        self.sums: dict[Expr, Expr] = {}
        self.starts: dict[tuple[str, Expr], tuple[Expr, int]] = {}

    def taken_by(self, task: Task) -> Task:
        task = transform(replace(task, work=self.general(task.work)), node=self.visit)
        return replace(task, arguments=tuple(map(_variable, range(len(self.values)))))

    def visit(self, node: Node) -> Node:
        if isinstance(node, Share):
            return replace(node, extent=self.general(node.extent))
        if isinstance(node, For):
            return replace(node, start=self.general(node.start), stop=self.general(node.stop))
        if not isinstance(node, Write):
            return node
        loads = (each for each in walk(node.value) if each.op == "load")
        moved = {each: load(each.attr[0], each.dtype, self.placed(each.attr[0], each.args[0])) for each in loads}
        return replace(node, offset=self.placed(node.memory, node.offset), value=substitute(node.value, moved))

    def argument(self, value: Expr) -> Expr:
        self.values.append(value)
        return _variable(len(self.values) - 1)

    def placed(self, memory: str, offset: Expr) -> Expr:
        """Where a piece starts is an argument even if it is a number. Its neighbouring elements stay neighbours."""
        moving = coefficients(offset, self.varies)
        steady, distance = index.split_constant(moving.pop(const(1), const(0)))
        if (memory, steady) not in self.starts:
            self.starts[memory, steady] = self.argument(steady + distance), distance
        start, first = self.starts[memory, steady]
        return self.total(moving) + start + (distance - first)

    def general(self, extent: Expr) -> Expr:
        return self.total(coefficients(extent, self.varies))

    def varies(self, factor: Expr) -> bool:
        return not factor.free <= self.from_the_call

    def total(self, multiples: dict[Expr, Expr]) -> Expr:
        """A number that divides a whole sum stays outside its argument, where the passes can see it."""
        total = const(0)
        for factor, multiple in multiples.items():
            scale = index.content(multiple)
            if not (value := multiple // scale).is_const and value not in self.sums:
                self.sums[value] = self.argument(value)
            total += factor * self.sums.get(value, value) * scale
        return total


def _variable(number: int) -> Expr:
    return var(f"call.argument{number}")
