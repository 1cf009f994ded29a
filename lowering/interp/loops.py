"""Runs a loop- or vector-stage program one statement at a time, checking every access. It is slow: use small arrays."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from tdsl.lowering.errors import Error
from tdsl.lowering.interp.tensors import bind_sizes, in_sequence, shape_of
from tdsl.lowering.ir import loops
from tdsl.lowering.ir.build import apply
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.ops import SEQUENTIAL_OPS, Array, dot, evaluate, identity, reduce_in_pairs
from tdsl.lowering.ir.program import Buffer, by_scan
from tdsl.lowering.ir.types import DType

Variables = dict[str, int]
# Statements run as generators that stop at each barrier, so that a group's items can take turns.
Barriers = Iterator[loops.Barrier]


def run_kernel(
    program: loops.LoopProgram, arrays: Sequence[Array], *, threads: int = 1, in_place: Sequence[tuple[str, str]] = ()
) -> list[Array]:
    """The results for one array per input, which are left unchanged.

    Each task is cut into `threads` parts. `in_place` pairs results with the parameters whose memory they share.
    """
    variables = bind_sizes(program.inputs, program.requirements, arrays) | {loops.IN_PLACE: int(bool(in_place))}
    memories: dict[str, _Memory] = {}
    places = {}
    for buffer in (*program.parameters, *program.results):
        places[buffer.name] = place = _lay_out(buffer, variables)
        size = int(place.max(initial=-1) - place.min(initial=0)) + 1
        memories[buffer.name] = _Memory(buffer.name, buffer.dtype, size, place)
    for parameter, array in (*zip(program.inputs, arrays), *((each, each.array) for each in program.constants)):
        memories[parameter.name].write(places[parameter.name], array)
    for result, source in in_place:
        memories[result] = memories[source]

    # Most of a program's nodes depend on the sizes alone.
    fixed: dict[Expr, Array] = {}
    for node in walk(*loops.expressions(program)):
        if not node.reads_memory and node.free <= variables.keys():
            fixed[node] = _compute(node, variables, fixed)
    memories = _Worker(program, variables, memories, fixed).with_own("call").memories
    _Worker(program, variables, memories, fixed).calls(program.sequence, threads)
    for name in (buffer.name for buffer in program.results):
        if len(missed := np.argwhere(~memories[name].written[places[name]])):
            raise Error(f"the kernel never writes {name}{missed[0].tolist()}")
    return [np.array(memories[result.name].data[places[result.name]]) for result in program.results]


def _lay_out(buffer: Buffer, variables: Variables) -> Array:
    """Each element's offset. Binds the strides that the layout leaves open, with gaps, so that a wrong one shows."""
    shape = shape_of(buffer.shape, variables)
    is_open = [stride.op == "var" for stride in buffer.strides]
    known = shape_of([stride for stride in buffer.strides if stride.op != "var"], variables)
    extents = [extent for extent, free in zip(shape, is_open) if not free]
    span = 1 + sum(abs(stride) * max(extent - 1, 0) for stride, extent in zip(known, extents))
    for axis in reversed(range(len(shape))):
        if is_open[axis]:
            variables[buffer.strides[axis].attr] = span + 1
            span = (span + 1) * max(shape[axis], 1)
    steps = zip(np.indices(shape, np.int64, sparse=True), shape_of(buffer.strides, variables))
    return np.asarray(sum((positions * stride for positions, stride in steps), np.zeros(shape, np.int64)))


class _Memory:
    def __init__(self, name: str, dtype: DType, size: int, elements: Array | None = None) -> None:
        self.name = name
        self.start = 0 if elements is None else int(elements.min(initial=0))  # negative offsets count from the end
        self.data = np.full(size, 0x55, dtype.numpy)  # not zero, which would hide a missing write
        self.written = np.zeros(size, bool)
        self.owned = np.full(size, elements is None)
        if elements is not None:
            self.owned[elements] = True

    def check(self, verb: str, offsets: Array) -> Array:
        for offset in offsets.ravel().tolist():
            if not (0 <= offset - self.start < len(self.owned) and self.owned[offset]):
                raise Error(f"the kernel {verb} outside {self.name}, at offset {offset} of {len(self.owned)}")
        return offsets

    def read(self, offsets: Array) -> Array:
        return np.asarray(self.data[self.check("reads", offsets)])

    def write(self, offsets: Array, values: Array) -> None:
        self.data[self.check("writes", offsets)] = values
        self.written[offsets] = True


class _Worker:
    """The whole call, a thread, a group or an item, with the memory that it can see."""

    def __init__(
        self, program: loops.LoopProgram, variables: Variables, memories: dict[str, _Memory], fixed: dict[Expr, Array]
    ) -> None:
        self.program, self.variables, self.memories, self.fixed = program, variables, memories, fixed
        self.line_buffers: dict[str, loops.LineBuffer] = {}
        # For each line buffer, the slot of each line that it holds, least recently used first.
        self.slots: dict[str, dict[tuple[int, ...], int]] = {}
        self.carried: dict[Expr, Array] = {}

    def with_own(self, scope: str, names: Sequence[Expr] = (), values: Sequence[int] = ()) -> "_Worker":
        own = {
            memory.name: _Memory(memory.name, memory.dtype, max(self.index(memory.size, self.variables), 0))
            for memory in self.program.memories
            if memory.scope == scope
        }
        return _Worker(self.program, _bound(self.variables, names, values), self.memories | own, self.fixed)

    def calls(self, calls: Sequence[loops.Call], threads: int, depth: int = 0) -> None:
        for scan, run in by_scan(calls, depth):
            if scan:
                for step in range(self.index(scan.length, self.variables)):
                    self.with_own("step", [scan.step], [step]).calls(run, threads, depth + 1)
                continue
            for call in run:
                given = {own: self.memories[name] for own, name in zip(call.own, call.given)}
                worker = _Worker(self.program, self.variables, self.memories | given, self.fixed)
                if isinstance(each := self.program.passes[call.kernel], loops.Launch):
                    worker.launch(each)
                else:
                    values = [self.index(value, self.variables) for value in call.values]
                    worker.with_own("step", each.arguments, values).task(each, threads)

    def launch(self, launch: loops.Launch) -> None:
        for position in product(*(range(self.index(count, self.variables)) for count in launch.group_counts)):
            group = self.with_own("group", launch.group, position)
            items = [group.with_own("item", launch.item, item) for item in product(*map(range, launch.group_shape))]
            running = [item.block(launch.body, item.variables) for item in items]
            while any(reached := [next(item, None) for item in running]):
                if not all(reached):
                    raise Error(f"only some items of a group reach a barrier in {launch.name}")

    def task(self, task: loops.Task, threads: int) -> None:
        extents = [self.index(share.extent, self.variables) for share in task.shares]
        if min(extents, default=1) <= 0:
            return
        parts = [[(0, extent)] for extent in extents]
        grains = {axis: -(-extents[axis] // share.grain) for axis, share in enumerate(task.shares) if share.grain}
        if grains:
            axis = max(grains, key=grains.__getitem__)
            length = -(-grains[axis] // threads) * task.shares[axis].grain
            parts[axis] = [(start, min(start + length, extents[axis])) for start in range(0, extents[axis], length)]
        names = [limit for share in task.shares for limit in (share.start, share.stop)]
        for box in product(*parts):
            thread = self.with_own("thread", names, [limit for limits in box for limit in limits])
            thread.line_buffers = {lines.name: lines for lines in task.line_buffers}
            list(thread.block(task.body, thread.variables))

    def block(self, block: loops.Block, variables: Variables) -> Barriers:
        for node in block:
            match node:
                case loops.Store():
                    self.store(node, variables)
                case loops.Let() | loops.Assign():
                    known: dict[Expr, Array] = {}
                    self.carried.update(zip(node.variables, [self.value(x, variables, known) for x in node.values]))
                case loops.For():
                    for position in range(*self.limits(node, variables), node.step):
                        yield from self.block(node.body, variables | {node.variable.attr: position})
                case loops.If():
                    yield from self.block(node.then if self.index(node.test, variables) else node.otherwise, variables)
                case loops.Runs():
                    yield from self.runs(node, variables)
                case loops.Sweep():
                    self.sweep(node, variables)
                case loops.Fetch():
                    variables = variables | {node.variable.attr: self.fetch(node, variables)}
                case loops.Atomic():
                    total = apply(node.op, element := load(node.memory, node.value.dtype, node.offset), node.value)
                    if node.before:
                        self.carried[node.before] = self.value(element, variables, {})
                    self.store(loops.Store((loops.Write(node.memory, node.offset, total),)), variables)
                case loops.Barrier():
                    yield node

    def limits(self, loop: loops.For | loops.Runs | loops.Sweep, variables: Variables) -> tuple[int, int]:
        return self.index(loop.start, variables), self.index(loop.stop, variables)

    def runs(self, runs: loops.Runs, variables: Variables) -> Barriers:
        position, stop = self.limits(runs, variables)
        while position < stop:
            inner = variables | {runs.variable.attr: position}
            case = next((case for case in runs.cases if self.index(case.test, inner)), None)
            following = self.index(case.stop, inner) if case else position + 1
            if not position < following <= stop:
                raise Error(f"a run goes from {position} to {following}, in a row that stops at {stop}")
            yield from self.block(case.body if case else runs.general, inner)
            position = following

    def sweep(self, sweep: loops.Sweep, variables: Variables) -> None:
        start, stop = self.limits(sweep, variables)
        last = sweep.steps[-1]
        if stop - start < last.length or (self.index(sweep.exact, variables) and (stop - start) % last.length):
            raise Error(f"steps of {last.length} cannot sweep from {start} to {stop}")
        for step in sweep.steps:
            while start + step.length <= stop:
                list(self.block(step.body, variables | {sweep.variable.attr: start}))
                start += step.length
        if start < stop:
            list(self.block(last.body, variables | {sweep.variable.attr: stop - last.length}))

    def fetch(self, fetch: loops.Fetch, variables: Variables) -> int:
        lines, slots = self.line_buffers[fetch.buffer], self.slots.setdefault(fetch.buffer, {})
        keys = tuple(self.index(key, variables) for key in fetch.keys)
        missing = keys not in slots
        if missing:
            slots[keys] = len(slots) if len(slots) < lines.slots else slots.pop(next(iter(slots)))
        slots[keys] = slots.pop(keys)
        offset = slots[keys] * self.index(lines.line_size, self.variables)
        if missing:
            list(self.block(lines.body, _bound(self.variables, (lines.line, *lines.keys), (offset, *keys))))
        return offset

    def store(self, store: loops.Store, variables: Variables) -> None:
        known: dict[Expr, Array] = {}
        pairs = [[self.value(x, variables, known) for x in (write.offset, write.value)] for write in store.writes]
        counts = [max(self.index(write.count, variables), 0) if write.count else None for write in store.writes]
        for write, (offset, value), count in zip(store.writes, pairs, counts):
            self.memories[write.memory].write((offset + write.lane_offsets)[:count], value[:count])

    def index(self, root: Expr, variables: Variables) -> int:
        return int(self.value(root, variables, {}).item())

    def value(self, root: Expr, variables: Variables, known: dict[Expr, Array]) -> Array:
        """An array with one element for each lane."""

        def needed(node: Expr) -> Iterable[Expr]:
            if node in self.fixed:
                known[node] = self.fixed[node]
            if node.op == "reduce":
                return node.args[2:]
            return () if node in known else chosen(*node.args) if node.op == "when" else node.args

        def chosen(test: Expr, if_true: Expr, if_false: Expr) -> Iterator[Expr]:
            yield test  # which the walk evaluates before it asks for more
            yield from (if_true if side else if_false for side in set(known[test].tolist()))

        for node in walk(root, operands=needed):
            if node in known:
                continue
            if node.op == "load":
                count = max(known[node.args[1]].item(), 0) if len(node.args) > 1 else None
                known[node] = np.zeros(node.lanes, node.dtype.numpy)
                known[node][:count] = self.memories[node.attr[0]].read((known[node.args[0]] + node.attr[1])[:count])
            elif node.op == "carried":
                known[node] = self.carried[node]
            elif node.op == "reduce" and node.attr in SEQUENTIAL_OPS:
                nothing = np.full(node.lanes, identity(node.attr, node.dtype), node.dtype.numpy)
                known[node] = in_sequence(node, nothing, variables, lambda part, inner: self.value(part, inner, {}))
            elif node.op == "reduce":
                term, axis, extent = node.args
                terms = [self.value(term, variables | {axis.attr: k}, {}) for k in range(known[extent].item())]
                known[node] = reduce_in_pairs(
                    node.attr, node.dtype, np.array(terms, node.dtype.numpy).reshape(-1, node.lanes).T
                )
            elif node.op == "gather":
                known[node] = self.memories[node.attr].read(known[node.args[0]])
            else:
                known[node] = _compute(node, variables, known)
        return known[root]


def _compute(node: Expr, variables: Variables, known: dict[Expr, Array]) -> Array:
    if not node.args:
        return np.full(node.lanes, variables[node.attr] if node.free else node.attr, node.dtype.numpy)
    first = known[node.args[0]]
    match node.op:
        case "splat":
            return first.repeat(node.lanes)
        case "shuffle":
            return np.concatenate([known[arg] for arg in node.args])[list(node.attr)]
        case "dot":
            return dot(*(known[arg] for arg in node.args))
        case "horizontal":
            return reduce_in_pairs(node.attr, node.dtype, first[None])
        case "when" if first.all() or not first.any():
            return known[node.args[1 if first.all() else 2]]
    return evaluate(node.op, node.dtype, *[known[arg] for arg in node.args])


def _bound(variables: Variables, names: Sequence[Expr], values: Sequence[int]) -> Variables:
    return variables | {name.attr: value for name, value in zip(names, values)}
