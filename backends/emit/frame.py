"""C functions over a *frame*, the array of words in which a call describes its arrays.

It has flags; the address, shape and strides of each input and result; and then the address of the block of constants.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from tdsl.backends.emit.code import Writer
from tdsl.backends.emit.names import Names
from tdsl.backends.emit.scalar import ctype
from tdsl.backends.emit.select import Selector
from tdsl.backends.emit.statements import Statements
from tdsl.lowering.graph.arena import Slot, bytes_of, offsets_in, plan_arena
from tdsl.lowering.graph.constants import ConstantBlock
from tdsl.lowering.ir.build import le, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.loops import IN_PLACE, LineBuffer, LoopProgram, Memory
from tdsl.lowering.ir.program import Buffer, size_sources
from tdsl.lowering.ir.types import S32


class Frame:
    """Where a kernel's memories lie, for its tasks on a CPU or for the host of its launches."""

    def __init__(
        self, kernel: LoopProgram, selector: Selector, block: ConstantBlock | None = None, tags: Sequence[Memory] = ()
    ) -> None:
        """`block` is given if other kernels share it. The `tags` of line buffers follow each thread's memories."""
        self.kernel, self.selector = kernel, selector
        self.buffers = (*kernel.inputs, *kernel.results)
        self.constants = {constant.name: constant for constant in kernel.constants}
        self.constant_offsets = dict(zip(self.constants, (block or ConstantBlock()).offsets_of(kernel.constants)))
        self.slots = list(accumulate((1 + 2 * len(buffer.shape) for buffer in self.buffers), initial=1))
        self.scratch = {memory.name: memory for memory in (*kernel.memories, *tags)}
        tag_slots = [Slot(bytes_of(memory), (memory.name,)) for memory in tags]
        shared, shared_bytes = offsets_in(plan_arena(kernel))
        local, local_bytes = offsets_in(plan_arena(kernel, "thread") + tag_slots)
        self.offsets, self.totals = shared | local, (shared_bytes, local_bytes)
        self.sizes = {
            b.name: product(b.shape) if b.is_dense else _readable(b) for b in (*self.buffers, *kernel.constants)
        }
        self.sizes |= {memory.name: memory.size for memory in self.scratch.values()}
        # Of the function being written: the words for what differs between its calls, and the lines that it may fetch.
        self.in_frame: dict[str, int] = {}
        self.line_buffers: dict[str, tuple[LineBuffer, str]] = {}

    def function(
        self, head: str, parameters: str, write: Callable[[Statements], None], names: Names | None = None
    ) -> str:
        """Declares whatever of the frame and the scratch memory the function turns out to use."""
        names = names or Names()
        for name in (*(b.name for b in self.buffers), *(s.attr for s in size_sources(self.kernel.inputs))):
            names.of(name)
        streamed = {result.name for result in self.kernel.results}
        kinds = {(parameter.dtype, parameter.shape) for parameter in self.kernel.inputs}
        in_place = {result.name for result in self.kernel.results if (result.dtype, result.shape) in kinds}
        far = self.sizes.keys() - {name for name, memory in self.scratch.items() if memory.scope == "thread"}
        statements, pointers = (
            Statements(Writer(names), self.selector, self.sizes, self.line_buffers, streamed, in_place, far)
            for _ in range(2)
        )
        write(statements)
        used = words_in(statements.writer.lines)
        for name, identifier in list(names.given.items()):
            if identifier in used and (memory := self.scratch.get(name) or self.constants.get(name)):
                kind = f"{'const ' * (name in self.constants)}{ctype(memory.dtype)} *"
                address = (
                    f"(intptr_t)frame[{self.in_frame[name]}]" if name in self.in_frame else self.address(name, pointers)
                )
                pointers.writer.line(f"{kind}const {identifier} = ({kind}){address};")
        used |= words_in(pointers.writer.lines)
        lines = [f"    {text}" for name, text in self.declarations(names) if name in used]
        unused = [name for name in re.findall(r"\*(\w+)", parameters) if name not in used | words_in(lines)]
        lines += [f"    (void){name};" for name in unused]
        return "\n".join([f"{head}({parameters}) {{", *lines, *pointers.writer.lines, *statements.writer.lines, "}"])

    def declarations(self, names: Names) -> Iterator[tuple[str, str]]:
        def index(name: str, value: str) -> tuple[str, str]:
            return names.of(name), f"const int64_t {names.of(name)} = {value};"

        yield index(IN_PLACE, "frame[0] & 1")
        yield from (index(name, f"frame[{word}]") for name, word in self.further_indices().items())
        yield "stream", "const int stream = (frame[0] & 2) != 0;"
        for size, (position, axis) in size_sources(self.kernel.inputs).items():
            yield index(size.attr, f"frame[{self.slots[position] + 1 + axis}]")
        for buffer, slot in zip(self.buffers, self.slots):
            kind = f"{'' if buffer in self.kernel.results else 'const '}{ctype(buffer.dtype)} *"
            name = names.of(buffer.name)
            yield name, f"{kind}const {name} = ({kind})(intptr_t)frame[{self.in_frame.get(buffer.name, slot)}];"
            for axis, stride in enumerate(buffer.strides):
                if stride.op == "var":
                    yield index(stride.attr, f"frame[{slot + 1 + len(buffer.shape) + axis}]")

    def further_indices(self) -> dict[str, int]:
        """The indices that follow the frame's own words, each with its position. Only tasks have any."""
        return {}

    def address(self, name: str, c: Statements) -> str:
        """Of a constant, a scratch memory or an input."""
        if name in self.constants:
            return f"(intptr_t)(frame[{self.slots[-1]}] + {self.constant_offsets[name]})"
        if name not in self.scratch:
            return c.writer.names.of(name)
        return f"({'shared' if self.scratch[name].scope == 'call' else 'local'} + ({c.text(self.offsets[name])[0]}))"

    def measure(self, c: Statements) -> None:
        sources = size_sources(self.kernel.inputs)
        for position, (buffer, slot) in enumerate(zip(self.kernel.inputs, self.slots)):
            for axis, extent in enumerate(buffer.shape):
                if sources.get(extent) != (position, axis):
                    c.writer.line(f"if (frame[{slot + 1 + axis}] != ({c.text(extent)[0]})) return 1;")
        for requirement in self.kernel.requirements:
            c.writer.line(f"if (!({c.text(requirement.test)[0]})) return 1;")
        for buffer, slot in zip(self.kernel.results, self.slots[len(self.kernel.inputs) :]):
            for axis, extent in enumerate(buffer.shape):
                c.writer.line(f"frame[{slot + 1 + axis}] = {c.text(extent)[0]};")
        for k, total in enumerate(self.totals):
            c.writer.line(f"scratch[{k}] = {c.text(total)[0]};")
        c.writer.line("return 0;")


def _readable(view: Buffer) -> Expr:
    """How many elements may be read from its first on, gaps and all. None, if others lie over 2**31 before that."""
    reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides)]
    before, after = (sum((side(reach, 0) for reach in reaches), const(0)) for side in (minimum, maximum))
    return select(le(S32.min, before), after + 1, 0)


def words_in(lines: list[str]) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", "\n".join(lines))))
