"""Takes a batch through two contractions one member at a time, if what lies between them would outgrow the cache.

Threads share the members, and each keeps what lies between to itself.

stage s[h, i, j]: q[h, i, :] . k[h, j, :]            stage s[i, j] scan t in H: q[t, i, :] . k[t, j, :]
stage y[h, i, d]: s[h, i, :] . v[h, :, d]     ->     stage y.one[i, d] scan t in H: s[i, :] . v[t, :, d]
                                                     stage y.all[t, i, d] scan t in H: y.one[i, d]
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.contract.axes import Extents, raveled, unraveled
from tdsl.lowering.ir.build import ceil_div, le, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, read, var
from tdsl.lowering.ir.program import Program, Scan, Schedule, Stage
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.machine import CACHED_BYTES, Machine

LEAST_BYTES = 1 << 16  # of one member, for which starting its passes is worth while
MOST_ROWS = 256  # of a block, and enough to pay for packing the other factors again

Places = dict[str, int]  # where an axis of the batch lies in each stage


def take_batches_in_turn(program: Program, machine: Machine) -> Program:
    if program.schedule != Schedule() or program.in_place or program.is_sequential:
        return program
    stages = list(program.stages)
    for last in [stage for stage in stages if stage.contracts][1:]:
        between = _since_a_contraction(last, stages)
        inner = {stage.name for stage in between[:-1]}
        others = [stage for stage in stages if stage.name not in (*inner, last.name)]
        is_closed = inner.isdisjoint(program.result_names) and inner.isdisjoint(n.attr for s in others for n in s.reads)
        if not inner or not is_closed:
            continue
        batch = [
            places for k in range(len(last.axes)) if (places := _separate_axis(k, between, _is_a_batch_of_products))
        ]
        first, count = between[0], product(last.shape[places[last.name]] for places in batch)
        whole = typical_extent(product(first.shape)) * first.dtype.itemsize
        if batch and whole > 2 * CACHED_BYTES and whole // typical_extent(count) >= LEAST_BYTES:
            position = [stage.name for stage in stages if stage.name not in inner].index(last.name)
            stages = [*others[:position], *_in_turn(between, batch), *others[position:]]
    return replace(program, stages=tuple(stages))


def _since_a_contraction(last: Stage, stages: Sequence[Stage]) -> list[Stage]:
    """The latest contraction that it depends on, and the stages on the way from that one to it."""
    wanted, above = {last.name}, list[Stage]()
    for stage in reversed(stages):
        if stage.name in wanted and not stage.is_sequential:
            above.insert(0, stage)
            wanted |= {node.attr for node in stage.reads}
            # One of another rank, such as the projection that makes a factor, cannot have the same batch.
            if stage.contracts and stage is not last and len(stage.axes) == len(last.axes):
                break
    found = {above[0].name: above[0]} if above[0].contracts else {last.name: last}
    for stage in above[1:]:
        found |= {stage.name: stage} if any(node.attr in found for node in stage.reads) else {}
    return list(found.values())


def _separate_axis(k: int, stages: Sequence[Stage], is_of_kind: Callable[[Stage, int], bool]) -> Places | None:
    """If the last stage's axis k is of this kind, there and in the first stage, and no stage reads across it."""
    last, shapes = stages[-1], {stage.name: stage.shape for stage in stages}
    if last.shape[k].equals(1) or not is_of_kind(last, k):
        return None
    places = {last.name: k}
    for stage in reversed(stages):
        axis = stage.axes[places[stage.name]]
        for node in (node for node in stage.reads if node.attr in shapes):
            using = [j for j, subscript in enumerate(node.args) if subscript.uses(axis)]
            is_own = len(using) == 1 and node.args[using[0]] is axis and shapes[node.attr][using[0]] is last.shape[k]
            if not is_own or places.setdefault(node.attr, using[0]) != using[0]:
                return None
    return places if len(places) == len(stages) and is_of_kind(stages[0], places[stages[0].name]) else None


def _is_a_batch_of_products(stage: Stage, k: int) -> bool:
    a, b = ({axis for axis in stage.axes if factor.uses(axis)} for factor in stage.body.args)
    return stage.axes[k] in a & b and bool(a - b and b - a)


def _is_of_rows(stage: Stage, k: int) -> bool:
    return sum(factor.uses(stage.axes[k]) for factor in stage.body.args) == 1


def _rows(stages: Sequence[Stage]) -> Places | None:
    """The longest axis along which both contractions only take other rows of one factor."""
    last = stages[-1]
    longest_first = sorted(range(len(last.axes)), key=lambda k: -typical_extent(last.shape[k]))
    return next((places for k in longest_first if (places := _separate_axis(k, stages, _is_of_rows))), None)


def _in_turn(stages: Sequence[Stage], batch: Sequence[Places]) -> Iterator[Stage]:
    """A tall member goes a block of rows at a time. The last block overlaps the one before."""
    last, rows = stages[-1], _rows(stages)
    extents: Extents = {last.axes[places[last.name]]: last.shape[places[last.name]] for places in batch}
    height = last.shape[rows[last.name]] if rows else const(1)
    block, blocks = var(f"{last.name}.block"), ceil_div(height, MOST_ROWS)
    count, steps = select(le(height, MOST_ROWS), height, ceil_div(height, blocks)), extents | {block: blocks}
    scan = Scan(var(f"{last.name}.member"), product(steps.values()), is_unordered=True)
    *positions, number = unraveled(scan.step, steps).values()

    def start_of(number: Expr) -> Expr:
        return minimum(number * count, height - count)

    def without_batch(name: str, items: Sequence[Expr], of_rows: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
        items = [of_rows(item) if rows and rows[name] == k else item for k, item in enumerate(items)]
        return tuple(item for k, item in enumerate(items) if all(places[name] != k for places in batch))

    def of_one_member(node: Expr) -> Expr | None:
        if node.op != "read" or node.attr not in batch[0]:
            return None
        return read(node.attr, node.dtype, without_batch(node.attr, node.args, lambda row: row - start_of(number)))

    for stage in stages:
        at = {stage.axes[places[stage.name]]: position for places, position in zip(batch, positions)}
        at |= {stage.axes[rows[stage.name]]: start_of(number) + stage.axes[rows[stage.name]]} if rows else {}
        axes = without_batch(stage.name, stage.axes, lambda row: row)
        shape = without_batch(stage.name, stage.shape, lambda _: count)
        name = f"{last.name}.one" if stage is last else stage.name
        body = Rewriter(of_one_member, at)(stage.body)
        yield replace(stage, name=name, axes=axes, shape=shape, body=body, scans=(scan,))
    member = read(name, last.dtype, axes)
    stack = Stage(f"{last.name}.all", (scan.step, *axes), (scan.length, *shape), member, line=last.line, scans=(scan,))
    yield stack
    own = last.axes[rows[last.name]] // count if rows and not blocks.equals(1) else const(0)
    within = without_batch(last.name, last.axes, lambda row: row - start_of(own))
    yield replace(last, body=read(stack.name, last.dtype, (raveled(extents) * blocks + own, *within)), reduction=None)
