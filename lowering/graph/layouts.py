"""Chooses which axis of each intermediate lies along memory, so that a network written in planes runs channels-last.

stage y[k, i] in [K, W] reduce dot over c      ->      stage y[i, k] in [W, K] reduce dot over c
  yield product(x[c, i], w[k, c])                        yield product(x[i, c], w[k, c])

The chosen axis moves to the end, and the others keep their order. No value changes.
"""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from math import ceil, prod

from tdsl.lowering.analysis.cost import typical, typical_extent
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.contract.costs import rows_at_once
from tdsl.lowering.ir.expr import Expr, read
from tdsl.lowering.ir.labels import inherit
from tdsl.lowering.ir.layout import SHORT_AXIS
from tdsl.lowering.ir.program import Buffer, Program, Schedule, Stage, reads_in
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.machine import BLOCK_BYTES, Machine

# In cycles for each element.
TRANSPOSING, TRANSPOSING_IN_REGISTERS = 0.5, 0.2
SHUFFLING = 0.1  # of a read that takes every second to fourth element
MOVING = 0.001  # so that nothing moves for no gain
MULTIPLY_ADD = 0.5  # for a whole vector
# How much slower a contraction is if it loads a vector for each multiply-add, or if its vectors are not of constants.
WITHOUT_REUSE, WITHOUT_PACKING = 3, 1.25

Order = tuple[int, ...]  # a tensor's axes, slowest first


def choose_layouts(program: Program, machine: Machine) -> Program:
    """Only a contraction cares enough to pay for a transpose, so a program with none stays as it was written."""
    if program.schedule != Schedule() or program.is_sequential or not any(stage.contracts for stage in program.stages):
        return program
    trial = _with_results_apart(program)
    orders = {
        name: order for name, order in _Chooser(trial, machine).best().items() if order != _as_written(len(order))
    }
    return _permuted(_with_results_apart(program, only=set(orders)), orders)


def _as_written(rank: int) -> Order:
    return tuple(range(rank))


def _with_results_apart(program: Program, only: set[str] | None = None) -> Program:
    """A result's layout is the caller's, so a contraction can have its own only if the result copies it."""
    stages, results = [], program.result_names
    for stage in program.stages:
        name = f"{stage.name}.totals"
        if stage.contracts and stage.name in results and (only is None or name in only):
            copy = Stage(stage.name, stage.axes, stage.shape, read(name, stage.dtype, stage.axes), line=stage.line)
            stages += [replace(stage, name=name), copy]
        else:
            stages.append(stage)
    return replace(program, stages=tuple(stages))


def _permuted(program: Program, orders: dict[str, Order]) -> Program:
    def reordered(node: Expr) -> Expr | None:
        if node.op != "read" or node.attr not in orders:
            return None
        return inherit(read(node.attr, node.dtype, (node.args[k] for k in orders[node.attr])), node)

    def permuted(stage: Stage) -> Stage:
        order = orders.get(stage.name, _as_written(len(stage.axes)))
        axes, shape = (tuple(items[k] for k in order) for items in (stage.axes, stage.shape))
        return replace(stage.map(rewrite), axes=axes, shape=shape)

    rewrite = Rewriter(reordered)
    return program.map_stages(permuted) if orders else program


class _Chooser:
    """Exact for a tree of stages: costs are summed from the inputs on, and then choices are made from the results back.

    Where a stage has several readers, each counts a share of its cost.
    """

    def __init__(self, program: Program, machine: Machine) -> None:
        self.vector_bytes, self.results = machine.vector_bytes or BLOCK_BYTES, program.result_names
        self.shared_rows = rows_at_once(machine)
        self.constants = {constant.name for constant in program.constants}
        self.stages: list[Stage] = []
        self.sources: dict[str, dict[str, list[Expr]]] = {}  # each stage's reads, by what they read
        self.readers: dict[str, list[Stage]] = defaultdict(list)
        for stage in program.stages:
            reads = [node for node in stage.reads if node.attr not in self.constants]
            if not reads and stage.name not in self.results and not any(n.free for n in stage.shape):
                self.constants.add(stage.name)
                continue
            self.stages.append(stage)
            self.sources[stage.name] = sources = defaultdict[str, list[Expr]](list)
            for node in reads:
                sources[node.attr].append(node)
            for name in sources:
                self.readers[name].append(stage)
        tensors: list[Buffer | Stage] = [*program.parameters, *program.stages]
        self.shapes = {tensor.name: tuple(map(_length, tensor.shape)) for tensor in tensors}
        # A size that is only ever the first axis of inputs may well be 1, so no vectors are to run along it.
        shapes = [each.shape for each in program.inputs]
        self.batches = {s[0] for s in shapes if len(s) > 2 and s[0].free} - {n for s in shapes for n in s[1:]}
        self.given = {buffer.name: _order_of(buffer) for buffer in (*program.inputs, *program.results)}

    def best(self) -> dict[str, Order]:
        totals = {name: {order: 0.0} for name, order in self.given.items()}
        for stage in self.stages:
            totals[stage.name] = {order: self.cost_so_far(stage, order, totals) for order in self.choices(stage)}
        chosen: dict[str, Order] = {}
        for stage in reversed(self.stages):
            name, readers = stage.name, self.readers[stage.name]
            costs = {
                order: total + sum(self.reading(each, chosen[each.name], name, order) for each in readers)
                for order, total in totals[name].items()
            }
            chosen[name] = min(costs, key=costs.__getitem__)
        return {name: order for name, order in chosen.items() if name not in self.results}

    def choices(self, stage: Stage) -> list[Order]:
        if stage.name in self.results:
            return [self.given[stage.name]]
        written = _as_written(len(stage.axes))
        long_axes = [k for k in reversed(written) if self.shapes[stage.name][k] > 1]
        long_axes = long_axes[:1] + [k for k in long_axes[1:] if stage.shape[k] not in self.batches]
        moved = [(*written[:k], *written[k + 1 :], k) for k in long_axes]
        return moved if moved and stage.place == "auto" else [written]

    def cost_so_far(self, stage: Stage, order: Order, totals: dict[str, dict[Order, float]]) -> float:
        total = self.computing(stage, order)
        for name in self.sources[stage.name]:
            share = 1 / len(self.readers[name])
            total += min(cost * share + self.reading(stage, order, name, each) for each, cost in totals[name].items())
        return total

    def fastest_axis(self, stage: Stage, order: Order) -> Expr | None:
        return next((stage.axes[k] for k in reversed(order) if self.shapes[stage.name][k] > 1), None)

    def computing(self, stage: Stage, order: Order) -> float:
        axis, lengths = self.fastest_axis(stage, order), _lengths(stage)
        is_moved = axis is not self.fastest_axis(stage, _as_written(len(order)))
        moving = MOVING * prod(self.shapes[stage.name]) * is_moved
        if axis is None or not stage.contracts:
            return moving
        lanes = max(self.vector_bytes // stage.dtype.itemsize, 1)
        vectors = prod(lengths.values()) / lengths[axis] * ceil(lengths[axis] / lanes)
        varying = [factor for factor in stage.body.args if factor.uses(axis)]
        is_reused = len(varying) == 1 and any(not varying[0].uses(each) and lengths[each] > 1 for each in stage.axes)
        is_packed = any(all(node.attr in self.constants for node in reads_in(factor)) for factor in varying)
        slowness = (1 if is_reused else WITHOUT_REUSE) * (1 if is_packed else WITHOUT_PACKING)
        return moving + vectors * MULTIPLY_ADD * slowness

    def reading(self, stage: Stage, order: Order, source: str, source_order: Order) -> float:
        """What it costs that the source does not lie as the stage's vectors would have it."""
        axis, lengths, shape = self.fastest_axis(stage, order), _lengths(stage), self.shapes[source]
        summed = [each for each, length in lengths.items() if length > 1 and each not in stage.axes]
        elements, worst = min(prod(shape), prod(lengths.values())), 0.0
        is_of_floats = stage.contracts and stage.dtype.is_float
        has_few_rows = is_of_floats and prod(lengths.values()) <= self.shared_rows * elements
        for node in self.sources[stage.name][source]:
            along, *others = (
                each and _step(node.args, shape, source_order, each, lengths[each]) for each in (axis, *summed)
            )
            if stage.contracts and not along:
                # Integers are multiplied several terms at a time. Floats only lose some locality.
                cost = 0 if others[-1:] == [1] else TRANSPOSING if stage.dtype.is_integer else SHUFFLING
            elif not along or along == 1 or (1 in others and not stage.contracts):
                cost = 0
            elif others == [1] and along >= SHORT_AXIS and has_few_rows:
                cost = TRANSPOSING_IN_REGISTERS
            else:
                cost = SHUFFLING if along <= 4 and not stage.contracts else TRANSPOSING
            worst = max(worst, cost * elements)
        return worst


_length = lru_cache(maxsize=1 << 10)(typical_extent)


def _lengths(stage: Stage) -> dict[Expr, int]:
    return {axis: _length(extent) for axis, extent in stage.extents.items()}


def _order_of(buffer: Buffer) -> Order:
    return tuple(sorted(range(len(buffer.shape)), key=lambda k: -abs(typical(buffer.strides[k]))))


def _step(indices: tuple[Expr, ...], shape: tuple[int, ...], order: Order, axis: Expr, length: int) -> float:
    """How many elements a read moves with each step along the axis. One that data decides counts as far."""
    step, stride = 0.0, 1
    for k in reversed(order):
        own = step_of(indices[k], axis, length)
        step += stride * (length if own is None else own)
        stride *= shape[k]
    return round(abs(step), 3)
