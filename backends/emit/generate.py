"""A vector-stage kernel as a C file.

The file defines two functions over a frame: flags, the address, shape and strides of each input and result, and then
the address of the block of constants.
`measure` checks the shapes and says what to allocate; `run` hands each task to the caller's `parallel`.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import accumulate, count

from tdsl.backends.emit.code import Prologue, Writer
from tdsl.backends.emit.isa import Isa
from tdsl.backends.emit.names import Names
from tdsl.backends.emit.prefetches import READ_AHEAD
from tdsl.backends.emit.scalar import HELPERS, ctype
from tdsl.backends.emit.select import Selector
from tdsl.backends.emit.statements import Statements
from tdsl.backends.machines import CPUS
from tdsl.lowering import progress
from tdsl.lowering.graph.arena import Slot, bytes_of, offsets_in, plan_arena
from tdsl.lowering.graph.constants import ConstantBlock
from tdsl.lowering.ir.build import le, maximum, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.labels import Label, recording
from tdsl.lowering.ir.loops import IN_PLACE, Call, If, LineBuffer, LoopProgram, Memory, Task, Write, descendants
from tdsl.lowering.ir.program import Buffer, by_scan, size_sources
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import S32, S64
from tdsl.lowering.machine import Machine

CONTEXT = "const int64_t *frame, char *shared, char *local"
TYPES = f"""typedef void tdsl_task({CONTEXT}, const int64_t *start, const int64_t *stop);
typedef void tdsl_parallel(void *pool, tdsl_task *task, const int64_t *frame, char *shared, int rank,
                           const int64_t *extents, const int64_t *grains, double cycles, int position);"""
HINTS = 64  # a line buffer remembers a slot for each value of its last key, modulo this
FIND = f"""static inline int tdsl_holds(const int64_t *tag, int count, const int64_t *keys) {{
    int held = tag[0] != 0;
    for (int k = 0; k < count; k++) held &= tag[1 + k] == keys[k];
    return held;
}}

/* Sets *line to the offset of the line with these keys. If it is not held, the one used longest ago gives way.
   tags holds a clock, the slots that recent last keys had, then each slot's last use and its keys. */
static inline int tdsl_find(int64_t *tags, int slots, int count, const int64_t *keys, int64_t size, int64_t *line) {{
    int64_t *hint = tags + 1 + (keys[count - 1] & {HINTS - 1}), *table = tags + 1 + {HINTS};
    int64_t slot = slots > 1 ? *hint : 0;
    int held = tdsl_holds(table + slot * (count + 1), count, keys);
    if (!held) {{
        for (int other = 0; other < slots && !held; other++) {{
            held = tdsl_holds(table + other * (count + 1), count, keys);
            if (held || table[other * (count + 1)] < table[slot * (count + 1)]) slot = other;
        }}
        for (int k = 0; k < count; k++) table[slot * (count + 1) + 1 + k] = keys[k];
        if (slots > 1) *hint = slot;
    }}
    table[slot * (count + 1)] = ++tags[0];
    *line = slot * size;
    return held;
}}"""


@functools.cache
def isa_of(machine: Machine) -> Isa | None:
    """Only the table that is asked for is loaded."""
    cpu = CPUS[machine.name]
    module, _, name = cpu.isa.rpartition(".")
    return getattr(import_module(module), name)(cpu.features(machine)) if module else None


def generate(kernel: LoopProgram, labels: dict[Expr, Label], machine: Machine) -> str:
    functions = body(kernel, labels, machine)
    return preamble(machine, functions) + functions


def by_lanes(kernel: LoopProgram, machine: Machine) -> list[Expr]:
    """The vector operations that are done a lane at a time."""
    selector = Selector(isa_of(machine))
    list(Generator(kernel, selector).functions())
    return selector.by_lanes


def preamble(machine: Machine, functions: str) -> str:
    """The headers, types and helpers that the text of one or more kernels needs."""
    return "\n\n".join([includes(machine), TYPES, *helpers(machine, functions), ""])


def includes(*machines: Machine) -> str:
    names = dict.fromkeys(["stdint.h", "string.h", "math.h", *(CPUS[machine.name].header for machine in machines)])
    return "\n".join(f"#include <{name}>" for name in names if name)


def helpers(machine: Machine, functions: str) -> list[str]:
    isa = isa_of(machine)
    offered = {**HELPERS, **(isa.helpers if isa else {}), "tdsl_find": FIND, "tdsl_read_ahead": READ_AHEAD}
    needed: list[str] = []
    for name, text in reversed(offered.items()):
        if any(f"{name}(" in user for user in (functions, *needed)):
            needed.insert(0, text)
    return needed


def body(
    kernel: LoopProgram,
    labels: dict[Expr, Label],
    machine: Machine,
    prefix: str = "tdsl",
    linkage: str = "",
    block: ConstantBlock | None = None,
) -> str:
    """`<prefix>_measure` and `<prefix>_run`, after the static functions that they use."""
    with recording(dict(labels)):
        return "\n\n".join(Generator(kernel, Selector(isa_of(machine)), prefix, block).functions(linkage)) + "\n"


class Generator:
    def __init__(
        self, kernel: LoopProgram, selector: Selector, prefix: str = "tdsl", block: ConstantBlock | None = None
    ) -> None:
        """`block` is given if other kernels share it."""
        self.kernel, self.selector, self.prefix = kernel, selector, prefix
        self.buffers = (*kernel.inputs, *kernel.results)
        self.constants = {constant.name: constant for constant in kernel.constants}
        self.constant_offsets = dict(zip(self.constants, (block or ConstantBlock()).offsets_of(kernel.constants)))
        self.slots = list(accumulate((1 + 2 * len(buffer.shape) for buffer in self.buffers), initial=1))
        self.tasks = [each for each in kernel.passes if isinstance(each, Task)]
        line_buffers = sorted((each for task in self.tasks for each in task.line_buffers), key=lambda each: each.slots)
        tags = {each.name: const(1 + HINTS + each.slots * (len(each.keys) + 1)) for each in line_buffers}
        tag_memories = [Memory(f"{name}.tags", S64, size, "thread") for name, size in tags.items()]
        self.scratch = {memory.name: memory for memory in (*kernel.memories, *tag_memories)}
        tag_slots = [Slot(bytes_of(memory), (memory.name,)) for memory in tag_memories]
        shared, shared_bytes = offsets_in(plan_arena(kernel))
        local, local_bytes = offsets_in(plan_arena(kernel, "thread") + tag_slots)
        self.offsets, self.totals = shared | local, (shared_bytes, local_bytes)
        # A task that serves several calls finds what differs between them after the frame's own words.
        self.varying: list[dict[str, int]] = [{} for _ in kernel.passes]
        for call in kernel.calls if self.tasks else ():  # an OpenCL host has launches, and takes only `measure`
            for name in (*call.own, *(argument.attr for argument in self.tasks[call.kernel].arguments)):
                self.varying[call.kernel].setdefault(name, self.slots[-1] + 1 + len(self.varying[call.kernel]))
        # After those come the steps of the scans that it is called in.
        self.first_step = self.slots[-1] + 1 + max(map(len, self.varying), default=0)
        self.in_frame: dict[str, int] = {}  # of the task being written
        self.sizes = {
            b.name: product(b.shape) if b.is_dense else _readable(b) for b in (*self.buffers, *kernel.constants)
        }
        self.sizes |= {memory.name: memory.size for memory in self.scratch.values()}
        # An input that stands for others says nothing about their sizes.
        inputs = {buffer.name for buffer in kernel.inputs}
        self.unsized = [{name: const(0) for name in names if name in inputs} for names in self.varying]
        self.line_buffers: dict[str, tuple[LineBuffer, str]] = {}

    def functions(self, linkage: str = "") -> Iterator[str]:
        tasks, sizes = [], self.sizes
        for number, task in enumerate(self.tasks):
            progress.report(f"writing kernel {number + 1} of {len(self.tasks)}")
            stem, self.in_frame = Names().of(task.name), self.varying[number]
            self.sizes = sizes | self.unsized[number]
            tasks.append(f"{self.prefix}_pass{number}_{stem}")
            self.line_buffers = {
                c.name: (c, f"{tasks[-1]}_line{k}_{Names().of(c.name)}") for k, c in enumerate(task.line_buffers)
            }
            yield from map(self.line_function, task.line_buffers)
            yield self.task(task, tasks[-1])
        linkage, self.in_frame, self.sizes = f"{linkage} ".lstrip(), {}, sizes
        yield self.function(f"{linkage}int {self.prefix}_measure", "int64_t *frame, int64_t *scratch", self.measure)
        parameters = "const int64_t *frame, char *shared, tdsl_parallel *parallel, void *pool"
        yield self.function(f"{linkage}void {self.prefix}_run", parameters, lambda c: self.run(c, tasks))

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
        used = _words(statements.writer.lines)
        for name, identifier in list(names.given.items()):
            if identifier in used and (memory := self.scratch.get(name) or self.constants.get(name)):
                kind = f"{'const ' * (name in self.constants)}{ctype(memory.dtype)} *"
                address = (
                    f"(intptr_t)frame[{self.in_frame[name]}]" if name in self.in_frame else self.address(name, pointers)
                )
                pointers.writer.line(f"{kind}const {identifier} = ({kind}){address};")
        used |= _words(pointers.writer.lines)
        lines = [f"    {text}" for name, text in self.declarations(names) if name in used]
        unused = [name for name in re.findall(r"\*(\w+)", parameters) if name not in used | _words(lines)]
        lines += [f"    (void){name};" for name in unused]
        return "\n".join([f"{head}({parameters}) {{", *lines, *pointers.writer.lines, *statements.writer.lines, "}"])

    def declarations(self, names: Names) -> Iterator[tuple[str, str]]:
        def index(name: str, value: str) -> tuple[str, str]:
            return names.of(name), f"const int64_t {names.of(name)} = {value};"

        yield index(IN_PLACE, "frame[0] & 1")
        depths = {scan.step: depth for call in self.kernel.calls for depth, scan in enumerate(call.scans)}
        yield from (index(step.attr, f"frame[{self.first_step + depth}]") for step, depth in depths.items())
        arguments = dict.fromkeys(argument.attr for task in self.tasks for argument in task.arguments)
        yield from (index(name, f"frame[{self.in_frame[name]}]") for name in arguments if name in self.in_frame)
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

    def address(self, name: str, c: Statements) -> str:
        """Of a constant, a scratch memory or an input."""
        if name not in self.constants and name not in self.scratch:
            return c.writer.names.of(name)
        if name in self.constants:
            return f"(intptr_t)(frame[{self.slots[-1]}] + {self.constant_offsets[name]})"
        return f"({'shared' if self.scratch[name].scope == 'call' else 'local'} + ({c.text(self.offsets[name])[0]}))"

    def line_function(self, lines: LineBuffer) -> str:
        names = Names()
        own = [names.of(variable.attr) for variable in (lines.line, *lines.keys)]
        parameters = ", ".join([CONTEXT, *(f"int64_t {name}" for name in own)])
        _, name = self.line_buffers[lines.name]
        return self.function(f"static void {name}", parameters, lambda c: c.block(lines.body), names)

    def task(self, task: Task, name: str) -> str:
        def write(c: Statements) -> None:
            writer = c.writer
            for k, share in enumerate(task.shares):
                start, stop = (writer.names.of(variable.attr) for variable in (share.start, share.stop))
                writer.line(f"const int64_t {start} = start[{k}], {stop} = stop[{k}];")
            for lines in task.line_buffers:
                tags = self.sizes[f"{lines.name}.tags"].attr
                writer.line(f"memset({writer.names.of(f'{lines.name}.tags')}, 0, {tags} * sizeof(int64_t));")
            written = {node.memory for node in descendants(task) if isinstance(node, Write)}
            steady = {name: size.attr for name, size in self.sizes.items() if size.is_const and name not in written}
            writer.prologue = Prologue(writer, steady) if steady else None
            c.block(task.body)
            writer.lines[:0] = writer.prologue.writer.lines if writer.prologue else []
            if "stream" in _words(writer.lines):
                writer.line(f"if (stream) {self.selector.isa.FENCE};")

        return self.function(f"static void {name}", f"{CONTEXT}, const int64_t *start, const int64_t *stop", write)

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

    def run(self, c: Statements, functions: list[str]) -> None:
        words, frame = self.slots[-1] + 1, "frame"
        length = self.first_step + max((len(call.scans) for call in self.kernel.calls), default=0)
        if length > words:
            frame = c.writer.names.fresh("longer_frame")
            c.writer.line(f"int64_t {frame}[{length}];")
            c.writer.line(f"memcpy({frame}, frame, {words} * sizeof *frame);")
        positions = count()

        def write(calls: Sequence[Call], depth: int) -> None:
            for scan, run in by_scan(calls, depth):
                for call in () if scan else run:
                    self.call(c, call, functions[call.kernel], frame, next(positions))
                if scan:
                    step, (steps,) = f"{frame}[{self.first_step + depth}]", c.bounds(scan.length)
                    with c.writer.block(f"for ({step} = 0; {step} < {steps}; {step}++)"):
                        write(run, depth + 1)

        write(self.kernel.sequence, 0)

    def call(self, c: Statements, call: Call, function: str, frame: str, position: int) -> None:
        task = self.tasks[call.kernel]
        texts = dict(zip((argument.attr for argument in task.arguments), c.named(*call.values)))
        for name, word in self.varying[call.kernel].items():
            text = texts.get(name) or f"(intptr_t){self.address(call.memory_for(name), c)}"
            c.writer.line(f"{frame}[{word}] = {text};")
        given = substitution(dict(zip(task.arguments, call.values)))
        work, *extents = c.bounds(given(task.work), *(given(share.extent) for share in task.shares))
        lists = [", ".join(map(str, values)) or "0" for values in (extents, [share.grain for share in task.shares])]
        arrays = ", ".join(f"(const int64_t[]){{{values}}}" for values in lists)
        cycles = f"(double){work} / 16"
        tests = [f"{extent} > 0" for extent in extents]
        match task.body:
            case (If(test, _, ()),) if not (test.free or self.varying[call.kernel]):  # spares an idle task its start
                tests.insert(0, f"({c.text(test)[0]})")
        with c.writer.block(f"if ({' && '.join(tests) or 1})"):
            c.writer.line(
                f"parallel(pool, {function}, {frame}, shared, {len(extents)}, {arrays}, {cycles}, {position});"
            )


def _readable(view: Buffer) -> Expr:
    """How many elements may be read from its first on, gaps and all. None, if others lie over 2**31 before that."""
    reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides)]
    before, after = (sum((side(reach, 0) for reach in reaches), const(0)) for side in (minimum, maximum))
    return select(le(S32.min, before), after + 1, 0)


def _words(lines: list[str]) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", "\n".join(lines))))
