"""One register from the bytes of others: a single instruction if there is one, else the cheapest of a few recipes.

    picks  a0 a3 a6 b1 b4 b7 c2 c5     ->     permute(blend(blend(a, b), c))

Picks count the bytes of the operands laid end to end.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tdsl.backends.route.moves import Moves, Shuffle
from tdsl.backends.route.steps import ZERO, Step, Wanted, addresses, constants, cost_of, register
from tdsl.lowering.ir.types import U8, integer
from tdsl.lowering.machine import BLOCK_BYTES

Picks = Wanted
Recipe = Callable[[list[Step], Picks], Iterator[Step]]
WORD_BYTES, DOUBLE_WORD_BYTES = 4, 8  # instruction sets that cannot move bytes between blocks can move these
UNION_COST = 0.6
COMPARED_UP_TO = 3  # operands. With more, the first recipe that applies is taken, which keeps the search linear.


class _Row(NamedTuple):
    shuffle: Shuffle
    choices: list[Sequence[int]]  # for each unit
    operands: int


class Permuter:
    """Call it with the operands and the picks."""

    def __init__(self, moves: Moves) -> None:
        self.moves, self.width = moves, moves.vector_bytes
        self._rows = []
        for shuffle in sorted(moves.shuffles, key=lambda shuffle: shuffle.cost):
            choices = [shuffle.choices(k) for k in range(self.width // shuffle.unit)]
            self._rows.append(_Row(shuffle, choices, max(map(max, choices)) // len(choices) + 1))
        self._least_free_unit = min(row.shuffle.unit for row in self._rows if len(row.choices[0]) >= len(row.choices))
        self._plan = lru_cache(maxsize=1 << 12)(self._cheapest)

    def __call__(self, operands: Sequence[Step], picks: Sequence[int | None]) -> Step:
        # Numbered by their first use, so that like patterns share a plan.
        width, numbers = self.width, dict[Step, int]()
        used = dict.fromkeys([pick // width for pick in addresses(picks)])
        shifts = {k: (numbers.setdefault(operands[k], len(numbers)) - k) * width for k in used}
        if any(shifts.values()):
            picks = [pick if pick is None or pick == ZERO else pick + shifts[pick // width] for pick in picks]
        return _bound(self._plan(tuple(picks)), list(numbers))

    def picks_freely(self, unit: int) -> bool:
        """Whether one instruction takes any units of two registers, across their blocks."""
        free = (row.shuffle.unit for row in self._rows if len(row.choices[0]) == 2 * len(row.choices))
        return self.width > BLOCK_BYTES and any(own <= unit for own in free)

    def blend_cost(self, unit: int) -> float:
        """About the least that each further operand adds, when units of this size are picked."""
        blends = (row.shuffle for row in self._rows if row.operands == len(row.choices[0]) == 2)
        return next(blend.cost for blend in blends if blend.unit <= unit)

    def _cheapest(self, picks: Picks) -> Step:
        """The steps from `register(0)`, `register(1)` and so on."""
        operands = [register(k) for k in range(max(addresses(picks), default=-1) // self.width + 1)]
        if not operands:
            return constants([0] * self.width, U8)
        if all(pick in (None, k) for k, pick in enumerate(picks)):
            return operands[0]
        single = self._single(operands, picks)
        if single and len(operands) <= 2:
            return single
        ways = [single] if single else []
        for recipe in self._recipes(len(operands), picks):
            ways += recipe(operands, picks)
            if ways and len(operands) > COMPARED_UP_TO:
                break
        return min(ways, key=cost_of)

    def _recipes(self, count: int, picks: Picks) -> list[Recipe]:
        sources = ((k, pick % self.width) for k, pick in enumerate(picks) if pick is not None and pick != ZERO)
        if all(k // BLOCK_BYTES == position // BLOCK_BYTES for k, position in sources):
            return [self._merge_first, self._in_parts]
        if self._least_free_unit not in _by_unit(_without_zeros(picks)):
            return [self._blocks_first, self._blocks_last, *([self._words_first] if count <= 2 else [])]
        if ZERO in picks:
            return [self._zeros_last, self._blocks_first]
        return [self._merge_first, self._in_parts, self._blocks_first, self._blocks_last]

    def _single(self, operands: list[Step], picks: Picks) -> Step | None:
        by_unit, count = _by_unit(picks), len(operands)
        for row in self._rows:
            doubled = count == 1 and row.operands == 2
            if row.shuffle.unit in by_unit and (doubled or count == row.operands):
                for swapped in (False, True) if count == 2 else (False,):
                    if places := _places(row, by_unit[row.shuffle.unit], swapped, doubled):
                        return _instruction(row, operands[::-1] if swapped else operands * (1 + doubled), places)
        return None

    def _merge_first(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        """Operands whose wanted bytes are at different positions are blended, and then shuffled as one."""
        width = self.width
        if all(pick is None or pick == ZERO or pick % width == k for k, pick in enumerate(picks)):
            return
        in_place: list[dict[int, int]] = [{} for _ in operands]
        for pick in addresses(picks):
            in_place[pick // width][pick % width] = pick
        blends: list[dict[int, int]] = []
        homes = [first_fit(blends, own) for own in in_place]
        if len(blends) < len(operands):
            merged = [self(operands, [blend.get(k) for k in range(width)]) for blend in blends]
            yield self(merged, _moved(picks, lambda pick: homes[pick // width] * width + pick % width))

    def _in_parts(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        """The bytes of some operands are put in their places, and those of the rest are added to them."""
        width, count = self.width, len(operands)

        def split(first: int, filler: int | None) -> tuple[Picks, Picks]:
            """The picks from the operands before this one, and from the rest."""
            head = tuple(pick if pick is None or pick < first * width else filler for pick in picks)
            return head, tuple(pick if pick is None or pick >= first * width else filler for pick in picks)

        head, tail = split(count - 1, None)
        onto_head = [k if pick is None else width + pick % width for k, pick in enumerate(tail)]
        if last := self._single(operands[:2], tuple(None if p is None else q for p, q in zip(picks, onto_head))):
            yield _bound(last, [self(operands, head), operands[-1]])
            return
        half = count - 1 if count < 4 else (count + 2) // 4 * 2
        are_words = WORD_BYTES in _by_unit(picks) and ZERO not in picks
        if are_words or count == 2:
            head, tail = split(half, None)
            blend = [None if p is None else k if q is None else k + width for k, (p, q) in enumerate(zip(picks, tail))]
            yield self([self(operands, head), self(operands, tail)], blend)
        if not are_words:
            yield Step(self.moves.union, tuple(self(operands, part) for part in split(half, ZERO)), UNION_COST)

    def _zeros_last(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        kept = [pick if pick is None or pick == ZERO else k for k, pick in enumerate(picks)]
        yield self([self(operands, _without_zeros(picks))], kept)

    def _blocks_first(self, operands: list[Step], picks: Picks, unit: int = BLOCK_BYTES) -> Iterator[Step]:
        """Whole blocks go to the blocks that want some of their bytes, which are then shuffled there."""
        width, slots = self.width, BLOCK_BYTES // unit
        if unit in _by_unit(picks) and ZERO not in picks:
            return
        layers: dict[int, list[int | None]] = defaultdict(lambda: [None] * width)
        within: list[int | None] = []
        for start in range(0, width, BLOCK_BYTES):
            block, homes = picks[start : start + BLOCK_BYTES], {}
            for number, source in enumerate(sorted({pick // unit for pick in addresses(block)})):
                layer, position = number // slots, start + number % slots * unit
                layers[layer][position : position + unit] = range(source * unit, (source + 1) * unit)
                homes[source] = layer * width + position
            within += [pick if pick is None or pick == ZERO else homes[pick // unit] + pick % unit for pick in block]
        yield self([self(operands, layer) for layer in layers.values()], within)

    def _words_first(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        return self._blocks_first(operands, picks, WORD_BYTES)

    def _blocks_last(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        """Each double word is made in the block that its bytes come from, and then goes to its own."""
        width, unit = self.width, DOUBLE_WORD_BYTES
        free = [list(range(start, start + BLOCK_BYTES, unit)) for start in range(0, width, BLOCK_BYTES)]
        within: list[int | None] = [None] * width
        across: list[int | None] = [None] * width
        for start in range(0, width, unit):
            piece = picks[start : start + unit]
            blocks = {pick % width // BLOCK_BYTES for pick in addresses(piece)}
            if set(piece) == {None}:
                continue
            if len(blocks) != 1 or not free[min(blocks)]:
                return
            position = free[min(blocks)].pop(0)
            within[position : position + unit] = piece
            across[start : start + unit] = range(position, position + unit)
        if last := self._single(operands[:1], tuple(across)):
            yield _bound(last, [self(operands, within)])


def _without_zeros(picks: Picks) -> Picks:
    return tuple(None if pick == ZERO else pick for pick in picks)


def _moved(picks: Picks, move: Callable[[int], int]) -> list[int | None]:
    return [pick if pick is None or pick == ZERO else move(pick) for pick in picks]


def first_fit(layers: list[dict[int, int]], picks: dict[int, int]) -> int:
    """Adds the picks to the first layer that has no others at their positions, and says which that is."""
    for number, layer in enumerate(layers):
        if all(layer.get(position, pick) == pick for position, pick in picks.items()):
            layer.update(picks)
            return number
    layers.append(dict(picks))
    return len(layers) - 1


def _bound(plan: Step, operands: Sequence[Step]) -> Step:
    if plan.code == "register":
        return operands[int(plan.data)]
    return (
        Step(plan.code, tuple(_bound(each, operands) for each in plan.operands), *plan[2:]) if plan.operands else plan
    )


@lru_cache(maxsize=64)
def _by_unit(picks: Picks) -> dict[int, Picks]:
    """The same picks in each size of unit that moves as a whole."""
    found = {1: picks}
    while len(picks) > 2:
        wider: list[int | None] = []
        for low, high in zip(picks[::2], picks[1::2]):
            if low in (None, ZERO) and high in (None, ZERO):
                wider.append(low or high)
            elif low is None and high and high % 2:
                wider.append(high // 2)
            elif low is not None and low % 2 == 0 and high in (None, low + 1):
                wider.append(low // 2)
            else:
                return found
        found[1 << len(found)] = picks = tuple(wider)
    return found


def _places(row: _Row, units: Picks, swapped: bool, doubled: bool) -> list[int] | None:
    """Each unit's place among its choices, if they all have one. `doubled` is for one register as both operands."""
    count = len(units)
    period = row.shuffle.period or count
    places: dict[int, int] = {}
    for k, unit in enumerate(units):
        if unit is None:
            continue
        if unit == ZERO:
            place = ZERO if row.shuffle.zeroes else None
        else:
            choices, unit = row.choices[k], (unit + count) % (2 * count) if swapped else unit
            unit += count if doubled and unit not in choices else 0
            place = choices.index(unit) if unit in choices else None
        if place is None or places.setdefault(k % period, place) != place:
            return None
    return [places.get(k, 0) for k in range(period)]


def _instruction(row: _Row, operands: list[Step], places: list[int]) -> Step:
    shuffle, last = row.shuffle, len(row.choices[0]) - 1
    code, unsigned = shuffle.code, integer(min(8 * shuffle.unit, 64), False)
    if "{kept}" in code:
        code = code.replace("{kept}", hex(sum((place != ZERO) << k for k, place in enumerate(places))))
    if "{bits}" in code:
        code = code.replace("{bits}", hex(sum(place << k * last.bit_length() for k, place in enumerate(places))))
    elif "{indices}" in code:
        code = code.replace("{indices}", f"@{len(operands)}")
        operands = [*operands, constants([place & unsigned.max for place in places], unsigned)]
    elif "{mask}" in code:
        code = code.replace("{mask}", f"@{len(operands)}")
        operands = [*operands, constants([unsigned.max * (place == last) for place in places], unsigned)]
    return Step(code, tuple(operands), shuffle.cost, shuffle.dtype or unsigned)
