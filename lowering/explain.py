"""What the compiler made of a program, in a few lines."""

from collections.abc import Iterator, Sequence

from tdsl.lowering.ir.build import TRUE
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import Label
from tdsl.lowering.ir.loops import For, Launch, Nest, Node, Store, Sweep, descendants, expressions
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.passes.lanes import NotVectorizable
from tdsl.lowering.passes.runs import row_store
from tdsl.lowering.passes.vectorize import CarriesAValue, sweep
from tdsl.lowering.pipeline import Lowered
from tdsl.lowering.text.printer import dump_expression

MAX_NAMES = 8


def explain(lowered: Lowered, by_lanes: Sequence[Expr] = ()) -> str:
    """`by_lanes` are the vector operations that the back end has no instruction for."""
    kernel, count = lowered.kernel, len(lowered.kernel.passes)
    lines = [f"{kernel.name} on {lowered.machine.name}: {count} pass{'es' * (count != 1)} over memory"]
    slots = {c.name: c.slots for each in kernel.passes if isinstance(each, Nest) for c in each.caches}
    stages = {stage.name: stage for stage in lowered.plan.stages}
    lines += [_placement(stage, lowered, slots) for stage in stages.values()]
    for each in kernel.passes:
        parts: list[tuple[str, Sequence[Node]]] = (
            [(c.name, c.body) for c in each.caches] if isinstance(each, Nest) else []
        )
        for name, body in (*parts, (each.name, each.body)):
            line = stages[name].line if name in stages else 0
            lines += [f"{name}: {fact}" for fact in dict.fromkeys(_vectors(each, body, lowered, line))]
    for node in by_lanes:
        where = _line(lowered.labels.get(node))
        lines.append(f"scalar{where}: {lowered.machine.name} has no vector {node.op} from {node.args[-1].dtype}")
    return "\n  ".join(dict.fromkeys(lines))


def _line(label: Label | None) -> str:
    return f" (line {label.line})" if label and label.line else ""


def _placement(stage: Stage, lowered: Lowered, slots: dict[str, int]) -> str:
    def extent(axes: Sequence[Expr]) -> str:
        return f"{stage.dtype}[{', '.join(map(dump_expression, axes))}]"

    shapes = {result.name: result.shape for result in lowered.kernel.results}
    in_memory = {memory.name for memory in lowered.kernel.memories if memory.scope == "call"}
    if stage.name in shapes:
        where = f"result {extent(shapes[stage.name])}" + ", only where it changes" * bool(stage.origin)
    elif stage.name in in_memory:
        where = f"stored, {extent(stage.shape)}"
    else:
        rows = slots.get(stage.name, 1)
        row = [size for k, size in enumerate(stage.shape) if k not in stage.keys]
        where = f"kept, {rows} row{'s' * (rows != 1)} of {extent(row)}"
    fused = ", ".join(stage.fused[:MAX_NAMES]) + f" and {len(stage.fused) - MAX_NAMES} more" * (
        len(stage.fused) > MAX_NAMES
    )
    return f"{stage.name}{_line(Label(stage.name, stage.line))}: {where}" + f"; fused: {fused}" * bool(fused)


def _vectors(holder: Nest | Launch, body: Sequence[Node], lowered: Lowered, line: int) -> Iterator[str]:
    machine, nodes = lowered.machine, list(descendants(*body))
    if not machine.vector_bytes:
        yield "plain loops, which the C compiler may vectorize"
        return
    values = list(walk(*expressions(*body)))
    steps = [node.steps[0].store for node in nodes if isinstance(node, Sweep)]
    stores = steps or [node for node in nodes if isinstance(node, Store)]
    widths = [max(node.lanes for node in walk(*expressions(store))) for store in stores]
    if isinstance(holder, Launch):
        yield f"vectors of {max(widths, default=1)}, work-groups of {' x '.join(map(str, holder.group_shape))}"
        return
    if max(widths, default=1) > 1:
        yield f"vectors of {max(widths)}"
    for node in values:
        if node.op == "gather" and node.args[0].reads_memory:
            yield f"gathers from {node.attr}{_line(lowered.labels.get(node) or Label('', line))}"
    for loop in nodes:
        if isinstance(loop, For) and row_store(loop):
            try:
                sweep(loop, loop.start, TRUE, lowered.kernel, machine)
            except CarriesAValue:
                continue
            except NotVectorizable as reason:
                yield f"scalar{_line(Label('', line))}: {reason}"
