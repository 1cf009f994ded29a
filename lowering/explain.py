"""What the compiler made of a program, in a few lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tdsl.lowering.cpu.runs import row_store
from tdsl.lowering.ir.build import TRUE
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.loops import For, Launch, LineBuffer, Node, Store, Sweep, descendants, expressions
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.pipeline import Lowered
from tdsl.lowering.text.printer import dump_expression
from tdsl.lowering.vector.lanes import NotVectorizable
from tdsl.lowering.vector.vectorize import CarriesAValue, sweep

MAX_NAMES = 8


def explain(lowered: Lowered, by_lanes: Sequence[Expr] = ()) -> str:
    """`by_lanes` are the vector operations that the back end has no instruction for."""
    kernel, machine, count = lowered.kernel, lowered.machine, len(lowered.kernel.passes)
    width = f"{8 * machine.vector_bytes}-bit vectors" if machine.vector_bytes else "vectorizing left to the C compiler"
    passes = "1 pass" if count == 1 else f"{count} passes"
    if machine.is_gpu and any(stage.reduction for stage in lowered.plan.stages) and count > 1:
        passes += ", some of them only for long reductions"
    lines = [f"{kernel.name} on {machine.name}: {passes}, {width}"]
    stages = {stage.name: stage for stage in lowered.plan.stages}
    steps: dict[str, int] = defaultdict(int)
    scalar: dict[str, dict[str, None]] = defaultdict(dict)
    for memory, lanes, remark in _loops(lowered):
        # A reduction's scratch memory is named after it.
        name = max((name for name in stages if f"{memory}.".startswith(f"{name}.")), key=len, default=memory)
        steps[name] = max(steps[name], lanes)
        scalar[name] |= {remark: None} if remark else {}
    for name, stage in stages.items():
        facts = [_placement(stage, lowered)]
        if steps[name] > 1:
            facts.append(f"{steps[name]} elements a step")
        if stage.fused:
            shown = stage.fused if len(stage.fused) <= MAX_NAMES else (*stage.fused[:MAX_NAMES], "...")
            facts.append(f"fused: {', '.join(shown)}")
        lines.append(f"{name}{_at(stage.line)}: {'; '.join(facts)}")
        lines += [f"  scalar{_at(stage.line)}: {remark}" for remark in scalar[name]]
    for node in by_lanes:
        label, kind = lowered.labels.get(node), f"{node.op} from {node.args[-1].dtype} to {node.dtype}"
        lines.append(f"scalar{_at(label.line if label else lowered.plan.stages[-1].line)}: no vector {kind}")
    lines += [
        f"{p.name}: work-groups of {' x '.join(map(str, p.group_shape))}"
        for p in kernel.passes
        if isinstance(p, Launch)
    ]
    return "\n  ".join(dict.fromkeys(lines))


def _at(line: int) -> str:
    return f" (line {line})" if line else ""


def _placement(stage: Stage, lowered: Lowered) -> str:
    def described(shape: Sequence[Expr]) -> str:
        return f"{stage.dtype}[{', '.join(map(dump_expression, shape))}]"

    for result in lowered.kernel.results:
        if result.name == stage.name:
            return f"result {described(result.shape)}{', only where it changes' if stage.origin else ''}"
    if any(memory.name == stage.name and memory.scope == "call" for memory in lowered.kernel.memories):
        stored = f"stored, {described(stage.shape)}"
        is_held = lowered.machine.is_gpu and stage.place == "rows"
        return f"kept in a work-group; if its rows are too long for one, {stored}" if is_held else stored
    if not stage.keys or lowered.machine.is_gpu:
        return "reduced straight into its reader"
    caches = (node for node in descendants(lowered.kernel) if isinstance(node, LineBuffer) and node.name == stage.name)
    rows = max((cache.slots for cache in caches), default=1)
    row = [extent for axis, extent in enumerate(stage.shape) if axis not in stage.keys]
    return f"kept, {rows} {'row' if rows == 1 else 'rows'} of {described(row)}"


def _loops(lowered: Lowered) -> Iterator[tuple[str, int, str]]:
    """For each innermost loop: a memory it writes, its elements a step, and why some of it is scalar, if it is."""
    for node in descendants(lowered.kernel) if lowered.machine.vector_bytes else ():
        stores = [node] if isinstance(node, Store) and lowered.machine.is_gpu else []
        for store in [node.steps[0].store] if isinstance(node, Sweep) else stores:
            values = list(walk(*expressions(store)))
            for write in store.writes:
                yield write.memory, max(value.lanes for value in values), ""
            for value in values:
                if value.op == "gather" and value.args[0].reads_memory and not _is_table(value, lowered):
                    yield store.writes[0].memory, 1, f"{value.attr} is gathered an element at a time"
        if not lowered.machine.is_gpu and (store_of_row := row_store(node)) and (reason := _why_scalar(node, lowered)):
            yield store_of_row.writes[0].memory, 1, reason


def _is_table(gather: Expr, lowered: Lowered) -> bool:
    """256 bytes are looked up with shuffles."""
    return gather.dtype.bits == 8 and buffers_of(lowered.plan)[gather.attr].shape[-1].equals(256)


def _why_scalar(loop: Node, lowered: Lowered) -> str:
    assert isinstance(loop, For)
    try:
        sweep(loop, loop.start, TRUE, lowered.kernel, lowered.machine)
    except NotVectorizable as reason:
        return "" if isinstance(reason, CarriesAValue) else str(reason)
    return ""
