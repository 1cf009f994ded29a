"""A vector-stage kernel as a C file.

The file defines two functions over a `Frame`.
`measure` checks the shapes and says what to allocate; `run` hands each task to the caller's `parallel`.
"""

import functools
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import count

from tdsl.backends.emit.code import Prologue
from tdsl.backends.emit.frame import Frame, words_in
from tdsl.backends.emit.isa import Isa
from tdsl.backends.emit.names import Names
from tdsl.backends.emit.prefetches import READ_AHEAD
from tdsl.backends.emit.scalar import HELPERS
from tdsl.backends.emit.select import Selector
from tdsl.backends.emit.statements import Statements
from tdsl.backends.machines import CPUS
from tdsl.lowering import progress
from tdsl.lowering.graph.constants import ConstantBlock
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.labels import Label, recording
from tdsl.lowering.ir.loops import Call, If, LineBuffer, LoopProgram, Memory, Task, Write, descendants
from tdsl.lowering.ir.program import by_scan
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import S64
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


class Generator(Frame):
    def __init__(
        self, kernel: LoopProgram, selector: Selector, prefix: str = "tdsl", block: ConstantBlock | None = None
    ) -> None:
        self.prefix, self.tasks = prefix, [each for each in kernel.passes if isinstance(each, Task)]
        line_buffers = sorted((each for task in self.tasks for each in task.line_buffers), key=lambda each: each.slots)
        tags = {each.name: const(1 + HINTS + each.slots * (len(each.keys) + 1)) for each in line_buffers}
        tag_memories = [Memory(f"{name}.tags", S64, size, "thread") for name, size in tags.items()]
        super().__init__(kernel, selector, block, tag_memories)
        # A task that serves several calls finds what differs between them after the frame's own words.
        self.varying: list[dict[str, int]] = [{} for _ in self.tasks]
        for call in kernel.calls:
            for name in (*call.own, *(argument.attr for argument in self.tasks[call.kernel].arguments)):
                self.varying[call.kernel].setdefault(name, self.slots[-1] + 1 + len(self.varying[call.kernel]))
        # After those come the steps of the scans that it is called in.
        self.first_step = self.slots[-1] + 1 + max(map(len, self.varying), default=0)
        # An input that stands for others says nothing about their sizes.
        inputs = {buffer.name for buffer in kernel.inputs}
        self.unsized = [{name: const(0) for name in names if name in inputs} for names in self.varying]

    def further_indices(self) -> dict[str, int]:
        depths = {scan.step.attr: depth for call in self.kernel.calls for depth, scan in enumerate(call.scans)}
        arguments = (argument.attr for task in self.tasks for argument in task.arguments)
        steps = {name: self.first_step + depth for name, depth in depths.items()}
        return steps | {name: self.in_frame[name] for name in arguments if name in self.in_frame}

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
            if "stream" in words_in(writer.lines):
                writer.line(f"if (stream) {self.selector.isa.FENCE};")

        return self.function(f"static void {name}", f"{CONTEXT}, const int64_t *start, const int64_t *stop", write)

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
