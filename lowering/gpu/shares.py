"""How a team shares out the terms of a fusion. A member takes its terms in *batches*, each of them straight code."""

from typing import NamedTuple

from tdsl.lowering.analysis.cost import power_of_two_below
from tdsl.lowering.gpu.fusions import Fusion
from tdsl.lowering.gpu.grid import LANE, MAX_ITEM_COST, STEP, Grid, unravel
from tdsl.lowering.gpu.teams import Fold, Team, power_of_two_above
from tdsl.lowering.gpu.terms import Terms
from tdsl.lowering.ir.build import all_of, ceil_div, le, lt, maximum, minimum, product
from tdsl.lowering.ir.expr import Expr, const, var

MAX_TERMS, SCALAR_BATCHES = 32, 4  # of one member
FEWEST_STEPS = 4
SECTOR, VECTORS_IN_A_SECTOR = 8, 2  # so many neighbours still read a whole sector of memory
BATCH = var("grid.batch")


class Room(NamedTuple):
    """What a launch gives to its teams."""

    group_size: int
    members: int = 0  # of a team, or as many as the call's terms need
    most_terms: int = MAX_TERMS


class Shares:
    """A batch has `steps` terms. They are *spread* if neighbouring members take those between them."""

    def __init__(self, fusion: Fusion, terms: Terms, grid: Grid, is_along: bool, room: Room) -> None:
        self.terms, self.is_spread = terms, is_along and terms.lanes == 1
        self.step = LANE if terms.lanes > 1 else STEP
        group_size, members, most_terms = room
        # With every axis but the outermost filled up to a power of two, its terms are a subtree of the whole.
        self.inner = list(terms.loops)[1:]
        self.filled = terms.loops | {axis: power_of_two_above(terms.loops[axis]) for axis in self.inner}
        self.length = product(self.filled.values())

        affordable = power_of_two_below(min(int(MAX_ITEM_COST / max(terms.work, 1)), most_terms))
        self.steps = terms.lanes if terms.lanes > 1 else max(affordable // SCALAR_BATCHES, 1)
        self.batches = max(affordable // self.steps, 1) if terms.lanes > 1 else SCALAR_BATCHES
        while group_size * self._local_bytes(fusion) > grid.machine.local_bytes and group_size > 1:
            if self.steps > 2 and self.is_spread:
                self.steps //= 2
            else:
                group_size = grid.smaller_group(group_size, fusion.stages[-1].name)

        widest = group_size if is_along else max(group_size // SECTOR, 1)
        width = maximum(ceil_div(self.length, self.steps * self.batches), self._neighbours(fusion) if is_along else 1)
        if (results := product(fusion.loops.values())).is_const and is_along:  # a few teams leave items to spare
            spare = grid.machine.compute_units * group_size // max(results.attr, 1)
            width = maximum(width, minimum(ceil_div(self.length, self.steps), spare))
        if members:
            width, widest = const(members), min(members, widest)
        self.team = Team(minimum(power_of_two_above(width), widest), group_size, interleaved=not is_along)
        self.capacity = widest * self.steps * self.batches
        self.fits = lt(0, product(fusion.terms.values())) & le(self.length, self.capacity) & terms.holds
        if (needed := power_of_two_above(ceil_div(self.length, self.steps * self.team.width))).is_const:
            self.batches = needed.attr

    @property
    def has_batch(self) -> Expr:
        return lt(BATCH * self.steps * self.team.width, self.length)

    @property
    def is_term(self) -> Expr:
        """A vector's lanes are all terms, or none is."""
        own, counts = self._place, self._in_vectors(self.terms.loops)
        return lt(self._number * self.terms.lanes, self.length) & all_of(lt(own[a], counts[a]) for a in self.inner)

    def position(self, clamped: bool) -> dict[Expr, Expr]:
        """That of the step's term, or if `clamped` of the nearest that exists."""
        position, counts = self._place, self._in_vectors(self.terms.loops)
        if clamped:
            position = {axis: minimum(position[axis], count - 1) for axis, count in counts.items()}
        *_, last = counts
        return position | ({last: position[last] * self.terms.lanes + LANE} if self.terms.lanes > 1 else {})

    @property
    def _number(self) -> Expr:
        """Of the step's term, or of the batch's vector."""
        team = self.team
        if self.is_spread:
            return (BATCH * self.steps + STEP) * team.width + team.member
        run = BATCH * team.width + team.member
        return run if self.terms.lanes > 1 else run * self.steps + STEP

    @property
    def _place(self) -> dict[Expr, Expr]:
        return unravel(self._number, self._in_vectors(self.filled))

    def _in_vectors(self, loops: dict[Expr, Expr]) -> dict[Expr, Expr]:
        *_, last = loops
        return loops | {last: loops[last] // self.terms.lanes}

    def _neighbours(self, fusion: Fusion) -> Expr:
        """The members that fill a sector. One that is written in parts costs more than one that is read in parts."""
        each = FEWEST_STEPS if fusion.normalizes and self.is_spread else self.steps
        in_a_sector = SECTOR * (self.terms.in_a_word if self.length.is_const else 1)
        return minimum(ceil_div(self.length, each), in_a_sector if self.is_spread else VECTORS_IN_A_SECTOR)

    def _local_bytes(self, fusion: Fusion) -> int:
        """For each item. The reductions of one type use it in turn."""
        folds = [Fold.of(fused.stage) for fused in fusion.operations if fused.stage.reduction]
        ordered = sum(dtype.itemsize for dtype in {fold.dtype for fold in folds if fold.is_ordered})
        combined = sum(dtype.itemsize for dtype in {fold.as_integers.dtype for fold in folds})
        return (self.steps * self.is_spread + self.batches) * ordered + Team.CELLS * combined
