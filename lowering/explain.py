"""What the compiler made of a program, and what one call of it runs, in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from string import digits

from tdsl.lowering.analysis.trace import Visit, only_visited, trace
from tdsl.lowering.graph.arena import offsets_in, plan_arena
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.loops import (
    Assign,
    For,
    Launch,
    LineBuffer,
    LoopProgram,
    Runs,
    Store,
    Sweep,
    descendants,
    expressions,
)
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.pipeline import Lowered
from tdsl.lowering.text.printer import dump_expression
from tdsl.lowering.vector.lanes import NotVectorizable
from tdsl.lowering.vector.steps import MAX_LANES
from tdsl.lowering.vector.vectorize import Vectorized

MAX_NAMES = 8
NOTABLE_BYTES = 1 << 16
NOTABLE_SHARE = 0.02  # of a stage's elements

Geometry = tuple[Sequence[int], Sequence[int]]  # an array's shape and strides
ByLanes = Callable[[Lowered], Sequence[Expr]]  # the vector operations that the back end does a lane at a time


def explain(lowered: Lowered, by_lanes: ByLanes, arrays: Sequence[Geometry] = ()) -> str:
    """`arrays` are the call's parameters and results. Without them, sizes and strides are taken to be large."""
    program, machine, count = lowered.kernel, lowered.machine, len(lowered.kernel.sequence)
    width = f"{8 * machine.vector_bytes}-bit vectors" if machine.vector_bytes else "vectorizing left to the C compiler"
    passes = "1 pass" if count == 1 else f"{count} passes"
    if machine.is_gpu and any(stage.reduction for stage in lowered.plan.stages) and count > 1:
        passes += ", some of them only for long reductions"
    if repeated := sum(bool(call.scans) for call in program.calls):
        passes += f" ({repeated} at each step of a scan)"
    if count > len(program.passes):
        passes += f" of {len(program.passes)} distinct kernel{'s' * (len(program.passes) > 1)}"
    lines = [f"{program.name} on {machine.name}: {passes}, {width}"]
    originals = {call.name: program.passes[call.kernel].name for call in program.calls if call.own}
    values = _values(program, arrays)
    visits = _gpu_visits(lowered) if machine.is_gpu else trace(program, values)
    stages = {stage.name: stage for stage in lowered.plan.stages}
    memories = {each.name for each in program.memories} | lowered.plan.result_names
    within_others = {name for name, stage in stages.items() if stage.place == "store"} - memories
    by_stage: dict[str, Counter[Visit]] = defaultdict(Counter)
    for visit, times in visits.items() if machine.vector_bytes else ():
        written = {write.memory for write in visit.statement.writes} if isinstance(visit.statement, Store) else set()
        for name in (visit.owner not in within_others and written & stages.keys()) or {visit.owner}:
            by_stage[name][visit] = times
    for name, stage in stages.items():
        if stage.place == "registers" and not stage.accumulates:
            continue  # it is a part of a recurrence's step
        facts = [_placement(stage, lowered, values)]
        if (widest := max(map(_lanes, by_stage[name]), default=1)) > 1 and not stage.tile:
            facts.append(f"{widest} elements a step")
        if stage.scatter:
            facts.append(f"scattered into, by {stage.scatter.op}")
        if name in originals:
            facts.append(f"by the kernel of {_users_name(originals[name], lowered)}")
        if stage.fused:
            fused = list(dict.fromkeys(_users_name(each, lowered).partition(" for ")[0] for each in stage.fused))
            shown = fused if len(fused) <= MAX_NAMES else (*fused[:MAX_NAMES], "...")
            facts.append(f"fused: {', '.join(shown)}")
        lines.append(f"{_users_name(name, lowered)}{_at(stage.line)}: {'; '.join(facts)}")
        for kind, why in () if machine.is_gpu else _slow_loops(by_stage[name], lowered):
            lines.append(f"  {kind}{_at(stage.line)}: {why}")
    executed = program if machine.is_gpu else only_visited(program, visits)
    for node in by_lanes(replace(lowered, steps=[*lowered.steps, ("trace", executed)])):
        label = lowered.labels.get(node)
        lines.append(f"scalar{_at(label.line if label else lowered.plan.stages[-1].line)}: {_by_lanes(node, lowered)}")
    lines += [
        f"{p.name}: work-groups of {' x '.join(map(str, p.group_shape))}"
        for p in program.passes
        if isinstance(p, Launch)
    ]
    return "\n  ".join(dict.fromkeys((*lines, *_memory_used(program, values))))


def describe_passes(lowered: Lowered) -> list[str]:
    """A few words for each call of the kernel's sequence."""
    stages = {stage.name: stage for stage in lowered.plan.stages}

    def words(name: str) -> str:
        if not (stage := stages.get(name)):
            return _users_name(name, lowered)
        shape = ", ".join(map(dump_expression, stage.shape))
        return f"{_users_name(name, lowered)}{_at(stage.line)}: {stage.dtype}[{shape:.60}]"

    return [words(call.name) for call in lowered.kernel.sequence]


def _memory_used(program: LoopProgram, values: Mapping[Expr, int]) -> Iterator[str]:
    slots = plan_arena(program)
    if (count := sum(len(slot.names) for slot in slots)) > len(slots):
        size = substitute(offsets_in(slots)[1], {name: const(value) for name, value in values.items()})
        total = f"{size.attr:,} bytes" if size.is_const else f"{len(slots)} slots"
        yield f"arena: {total} for {count} stored tensors"
    if (size_of_constants := sum(len(constant.values or b"") for constant in program.constants)) >= NOTABLE_BYTES:
        yield f"constants: {size_of_constants:,} bytes"


def _values(program: LoopProgram, arrays: Sequence[Geometry]) -> dict[Expr, int]:
    values: dict[Expr, int] = {}
    for buffer, (shape, strides) in zip((*program.inputs, *program.results), arrays):
        values |= {extent: n for extent, n in zip(buffer.shape, shape) if extent.op == "size"}
        values |= {stride: n for stride, n in zip(buffer.strides, strides) if stride.op == "var"}
    return values


def _at(line: int) -> str:
    return f" (line {line})" if line else ""


def _users_name(name: str, lowered: Lowered) -> str:
    stem, _, part = name.partition(".")
    source = lowered.steps[0][1]
    assert isinstance(source, Program)
    stem = next((stage.title for stage in source.stages if stage.name == stem), "") or stem
    return f"{part.rpartition('.')[2].rstrip(digits)} of {stem}" if part else stem


def _gpu_visits(lowered: Lowered) -> Counter[Visit]:
    stores = ((each, node) for each in lowered.kernel.passes for node in descendants(each) if isinstance(node, Store))
    return Counter(Visit(store, None, 1, launch.name) for launch, store in stores)


def _lanes(visit: Visit) -> int:
    return max((node.lanes for node in walk(*expressions(visit.statement))), default=1)


def _by_lanes(node: Expr, lowered: Lowered) -> str:
    if node.op in ("load", "gather"):
        name = node.attr if node.op == "gather" else node.attr[0]
        return f"{_users_name(name, lowered)} is gathered an element at a time"
    if node.op == "write":
        return f"{_users_name(node.attr, lowered)} is stored an element at a time"
    return f"no vector {node.op} from {node.args[-1].dtype} to {node.dtype}" if node.args else f"no vector {node.op}"


def _placement(stage: Stage, lowered: Lowered, values: Mapping[Expr, int]) -> str:
    def described(shape: Sequence[Expr]) -> str:
        texts = [dump_expression(extent) for extent in shape]
        known = {size: const(value) for size, value in values.items()}
        # A long formula says less than its value.
        texts = [
            text if len(text) < 40 else dump_expression(substitute(n, known)) if values else "..."
            for text, n in zip(texts, shape)
        ]
        return f"{stage.dtype}[{', '.join(texts)}]"

    if stage.following:
        return f"carried in {'registers' if stage.place == 'registers' else 'memory'}, {described(stage.shape)}"
    if owner := next((each for each in lowered.plan.stages if stage.name in _operands(each)), None):
        return f"written straight to {_users_name(owner.name, lowered)}"
    for result in lowered.kernel.results:
        if result.name == stage.name:
            return f"result {described(result.shape)}{', only where it changes' if stage.origin else ''}"
    if any(memory.name == stage.name and memory.scope == "call" for memory in lowered.kernel.memories):
        stored = f"stored, {described(stage.shape)}"
        return f"kept in a work-group; with too many terms for one, {stored}" if stage.place == "team" else stored
    if stage.is_stack or (stage.place == "store" and not lowered.machine.is_gpu):
        return f"stored within another tensor, {described(stage.shape)}"
    if lowered.machine.is_gpu:
        return "kept in a work-group, by rows" if stage.place == "rows" else "reduced straight into its reader"
    if stage.place == "block" and not stage.tile:
        return "kept, a panel at a time"
    if len(stage.tile) > 2:
        return f"kept, a block of {stage.dtype}{list(stage.tile[:2])} that takes {stage.tile[2]} terms at a time"
    if stage.tile:
        return f"kept, a block of tiles of {stage.dtype}[{', '.join(map(str, stage.tile))}] in registers"
    buffers = [node for node in descendants(lowered.kernel) if isinstance(node, LineBuffer) and node.name == stage.name]
    if not buffers:
        return f"kept in {stage.place}, by an earlier pass's kernel"
    if stage.place == "tiles":
        return f"kept, a tile of {described([each.line_size for each in buffers[:1]])}"
    rows = max((each.slots for each in buffers), default=1)
    row = [extent for axis, extent in enumerate(stage.shape) if axis not in stage.keys]
    return f"kept, {rows} {'row' if rows == 1 else 'rows'} of {described(row)}"


def _operands(stage: Stage) -> list[str]:
    """The stages that a carry, a stack or a scatter holds in its own memory."""
    is_holder = stage.accumulates and stage.place != "registers"
    return [root.attr for root in (stage.body, stage.following) if root and is_holder]


def _slow_loops(visits: Counter[Visit], lowered: Lowered) -> Iterator[tuple[str, str]]:
    """What runs as scalar code or in partly filled vectors, if that is a notable part of the stage's work."""
    in_vectors = [visit for visit in visits if _lanes(visit) > 1]
    has_vector_totals = any(isinstance(visit.statement, Assign) for visit in in_vectors)
    has_whole_steps = any(isinstance(visit.loop, Sweep) for visit in in_vectors)
    elements: Counter[tuple[str, str] | None] = Counter()
    for visit, times in visits.items():
        writes = visit.statement.writes if isinstance(visit.statement, Store) else ()
        if (lanes := _lanes(visit)) > 1:
            is_short = not has_whole_steps and any(write.count for write in writes)
            elements[("short", "its rows do not fill a vector") if is_short else None] += (
                times * lanes * max(len(writes), 1)
            )
        elif not has_vector_totals and visit.loop is not None:
            elements["scalar", _why_scalar(visit, lowered)] += times * max(len(writes), 1)
    for slow, count in elements.items():
        if slow and (share := count / elements.total()) >= NOTABLE_SHARE:
            yield slow[0], slow[1] + (f" ({share:.0%} of its elements)" if share < 1 else "")


def _why_scalar(visit: Visit, lowered: Lowered) -> str:
    loop, statement = visit.loop, visit.statement
    if isinstance(loop, For) and loop.variable in (scan.step for scan in lowered.plan.scans):
        return "each step of its scan waits for the one before"
    if isinstance(statement, Assign):
        return f"a reduction takes {visit.length} of its terms one by one"
    if isinstance(loop, Runs) or statement.is_border:
        return "a border or a seam is done a position at a time"
    if isinstance(loop, For) and loop.to_vectorize:
        # Later passes write its reductions out, so it is tried again as `vectorize` met it.
        before = lowered.at("loop")
        assert isinstance(before, LoopProgram)
        for each in descendants(before):
            if isinstance(each, For) and each.to_vectorize and _is_same_loop(each, loop):
                try:
                    Vectorized(each, before, lowered.machine)
                except NotVectorizable as reason:
                    return str(reason)
    if visit.length > MAX_LANES:
        return "no loop of it suits vectors"
    return f"a loop of {visit.length} is too short for its vectors"


def _is_same_loop(a: For, b: For) -> bool:
    written = [{write.memory for write in each.body[-1].writes} for each in (a, b) if isinstance(each.body[-1], Store)]
    return (a.variable, a.start, a.stop) == (b.variable, b.start, b.stop) and written[:1] == written[1:]
