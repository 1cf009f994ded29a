"""One launch for a run of stages that read each other only within a row.

stage a[t, j] in [T, 256]: f(x[t, ...])                a group for each few t:
stage b[t, j] in [T, 256]: g(a[t, ...])         ->         a[t, :] to local memory; barrier
stage y[t, j] in [T, 129]: h(b[t, ...])                    b[t, :] to local memory; barrier; y[t, :]
"""

from collections.abc import Sequence

from tdsl.lowering.analysis.cost import cost, power_of_two_below
from tdsl.lowering.gpu.grid import GROUP, ITEM, MAX_ITEM_COST, STEP, Grid, only_if, repeat, unravel
from tdsl.lowering.gpu.nests import count_of
from tdsl.lowering.gpu.row_runs import BANKS, RowRun
from tdsl.lowering.gpu.teams import Fold, Team
from tdsl.lowering.ir.build import TRUE, ceil_div, eq, in_pairs, lt, minimum, product, ravel
from tdsl.lowering.ir.expr import Expr, const, load, var
from tdsl.lowering.ir.loops import Barrier, Block, Store, Write
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.ir.rewrite import Rewriter, substitute, substitution
from tdsl.lowering.loops.butterflies import butterfly_loops
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.transform import unroll

WANTED_ITEMS = 128  # in a group. With fewer at its barriers, and more groups, the device waits less.
ROW = var("grid.row")  # among those of the group


def launch_rows(run: RowRun, grid: Grid) -> None:
    builder, body = _Builder(run, grid), Block()
    for stage in run.stages:
        body += (Barrier(),) * bool(body) + (builder.reduce(stage) if stage.reduction else builder.compute(stage))
    grid.launch(run.stages[-1].name, ceil_div(builder.count, builder.rows), builder.size, body)


class _Builder:
    """A group with rows to spare repeats the last row, so that only the writes of results need a test."""

    def __init__(self, run: RowRun, grid: Grid) -> None:
        self.run, self.grid, self.count = run, grid, product(run.stages[0].shape[: run.depth])
        self.stages = {stage.name: stage for stage in run.stages}
        self.butterflies: dict[str, list[Expr]] = {}
        positions, costs = [], []
        for stage in (each for each in run.stages if not each.reduction):
            nest = Nest(run.row_of(stage), (Write(stage.name, const(0), stage.body),))
            self.butterflies[stage.name] = butterfly_loops(nest)
            nest = unroll(nest, *self.butterflies[stage.name])
            positions.append(count_of(dict(nest.loops)))
            costs.append(cost(*nest.values) + 1)
        works = [count * each for count, each in zip(positions, costs)]
        usual = int(sum(works) / sum(costs))  # positions in a row, each of which should have an item
        self.size = grid.group_size
        self.rows = power_of_two_below(min(WANTED_ITEMS // usual, self.size))
        while self.rows > 1 and not run.fits(self.rows, self.size, grid.machine):
            self.rows //= 2
        if not grid.program.schedule.work_group:
            wanted = max(self.rows * usual, grid.machine.wave, int(2 * self.rows * max(works) / MAX_ITEM_COST))
            self.size = min(power_of_two_below(wanted), self.size)
        name, sizes = f"{run.stages[-1].name}.rows", run.slot_sizes(self.rows)
        self.held = {slot: grid.memory(name, slot[0], size, "group") for slot, size in sizes.items()}

    def compute(self, stage: Stage) -> Block:
        writes = self.writes(stage, self.loaded(stage, stage.body))
        nest = unroll(Nest({ROW: const(self.rows), **self.run.row_of(stage)}, writes), *self.butterflies[stage.name])
        count, number = count_of(dict(nest.loops)), STEP * self.size + ITEM
        placed = substitution(unravel(number, nest.loops))
        exists = (lt(number, count) if count % self.size else TRUE) & placed(self.is_wanted(stage))
        return repeat(STEP, -(-count // self.size), *only_if(exists, Store(nest.map(placed).writes)))

    def reduce(self, stage: Stage) -> Block:
        """A team for each row."""
        assert stage.reduction
        fold, team, length = Fold.of(stage), Team(const(self.size // self.rows), self.size), stage.reduction.extent
        placed = substitution({ROW: team.within_group, **dict.fromkeys(self.run.row_of(stage), const(0))})
        term, terms = placed(self.loaded(stage, stage.body)), []
        for first in range(0, length.attr, team.width.attr):
            nearest = substitute(term, {stage.reduction.axis: minimum(first + team.member, length - 1)})
            terms.append(fold.or_nothing(lt(first + team.member, length), nearest))
        combining, (total,) = team.combine(fold, [in_pairs(fold.op, terms)], self.grid)
        store = Store(Nest({}, self.writes(stage, total)).map(placed).writes)
        return *combining, *only_if(eq(team.member, 0) & placed(self.is_wanted(stage)), store)

    def is_wanted(self, stage: Stage) -> Expr:
        return lt(GROUP * self.rows + ROW, self.count) if stage.place == "store" and self.rows > 1 else TRUE

    def writes(self, stage: Stage, value: Expr) -> tuple[Write, ...]:
        writes = [Write(*self.cell(stage.name, stage.axes), value)] if stage.name in self.run.slots else []
        if stage.place == "store":
            offset = flat_offset(self.grid.buffers[stage.name], stage.axes)
            writes.append(Write(stage.name, self.in_own_row(stage, offset), value))
        return tuple(writes)

    def loaded(self, stage: Stage, value: Expr) -> Expr:
        def loading(node: Expr) -> Expr | None:
            if node.op != "read":
                return None
            if node.attr in self.stages:
                memory, offset = self.cell(node.attr, node.args)
                return load(memory, node.dtype, offset)
            return load(node.attr, node.dtype, flat_offset(self.grid.buffers[node.attr], node.args))

        return self.in_own_row(stage, Rewriter(loading)(value))

    def in_own_row(self, stage: Stage, root: Expr) -> Expr:
        row = minimum(GROUP * self.rows + ROW, self.count - 1) if self.rows > 1 else GROUP
        return substitute(root, unravel(row, dict(zip(stage.axes[: self.run.depth], stage.shape))))

    def cell(self, name: str, indices: Sequence[Expr]) -> tuple[str, Expr]:
        depth = self.run.depth
        offset = ravel([(ROW, const(self.rows)), *zip(indices[depth:], self.stages[name].shape[depth:])])
        return self.held[self.run.slots[name]].name, offset + offset // BANKS
