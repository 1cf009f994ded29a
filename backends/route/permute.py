"""One register from the bytes of others: a single instruction if there is one, else the cheapest of a few recipes.

    picks  a0 a3 a6 b1 b4 b7 c2 c5     ->     permute(blend(blend(a, b), c))

Picks count the bytes of the operands laid end to end.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from tdsl.backends.route.moves import Moves, Shuffle
from tdsl.backends.route.steps import ZERO, Step, Wanted, addresses, constants, cost_of, register
from tdsl.lowering.ir.types import U8, integer
from tdsl.lowering.machine import BLOCK_BYTES

Picks = Wanted
WORD_BYTES, DOUBLE_WORD_BYTES = 4, 8  # instruction sets that cannot move bytes between blocks can move these
UNION_COST = 0.6


class Permuter:
    def __init__(self, moves: Moves) -> None:
        self.moves, self.width = moves, moves.vector_bytes
        self.rows = [(row, self._operand_count(row)) for row in sorted(moves.shuffles, key=lambda row: row.cost)]
        self._plan = lru_cache(maxsize=1 << 12)(self._cheapest)

    def _operand_count(self, row: Shuffle) -> int:
        units = self.width // row.unit
        return max(max(row.choices(k)) for k in range(units)) // units + 1

    def __call__(self, operands: Sequence[Step], picks: Sequence[int | None]) -> Step:
        # Numbered by their first use, so that like patterns share a plan.
        width, numbers = self.width, dict[Step, int]()
        used = dict.fromkeys(pick // width for pick in addresses(tuple(picks)))
        shifts = {k: (numbers.setdefault(operands[k], len(numbers)) - k) * width for k in used}
        plan = self._plan(tuple(pick if pick in (None, ZERO) else pick + shifts[pick // width] for pick in picks))
        return _bound(plan, list(numbers))

    def _cheapest(self, picks: Picks) -> Step:
        """The steps from `register(0)`, `register(1)` and so on."""
        operands = [register(k) for k in range(max(addresses(picks), default=-1) // self.width + 1)]
        if not operands:
            return constants([0] * self.width, U8)
        if all(pick in (None, k) for k, pick in enumerate(picks)):
            return operands[0]
        single = self._single(operands, picks)
        if single and len(operands) <= 2 and single.cost < 2:
            return single
        recipes = (self._merge_first, self._in_parts, self._blocks_first, self._blocks_last)
        ways = [single, *(way for recipe in recipes for way in recipe(operands, picks))]
        return min(filter(None, ways), key=cost_of)

    def _single(self, operands: list[Step], picks: Picks) -> Step | None:
        by_unit = _by_unit(picks)
        for row, count in self.rows:
            if row.unit not in by_unit or len(operands) not in (count, count == 2):
                continue
            for swapped in (False, True)[: 1 + (len(operands) == 2)]:
                places = _places(row, by_unit[row.unit], swapped, doubled=len(operands) < count)
                if places is not None:
                    return _instruction(row, (operands[::-1] if swapped else operands * 2)[:count], places)
        return None

    def _merge_first(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        """Operands whose wanted bytes are at different positions are blended, and then shuffled as one."""
        width = self.width
        positions: list[set[int]] = [set() for _ in operands]
        for pick in addresses(picks):
            positions[pick // width].add(pick % width)
        blends: list[dict[int, int]] = []
        homes = [
            first_fit(blends, {position: k * width + position for position in own}) for k, own in enumerate(positions)
        ]
        if len(blends) < len(operands) and any(
            pick not in (None, ZERO) and pick % width != k for k, pick in enumerate(picks)
        ):
            merged = [self(operands, [blend.get(k) for k in range(width)]) for blend in blends]
            yield self(merged, [p if p in (None, ZERO) else homes[p // width] * width + p % width for p in picks])

    def _in_parts(self, operands: list[Step], picks: Picks) -> Iterator[Step | None]:
        """The bytes of some operands are put in their places, and those of the rest are added to them."""
        width, count = self.width, len(operands)
        if count == 1:
            return

        def split(first: int, filler: int | None) -> tuple[list[int | None], list[int | None]]:
            late = [pick is not None and pick >= first * width for pick in picks]
            head = [filler if is_late else pick for pick, is_late in zip(picks, late)]
            return head, [pick if is_late or pick is None else filler for pick, is_late in zip(picks, late)]

        head, tail = split(count - 1, None)
        onto_head = tuple(
            k if early is not None else late and late % width + width for k, (early, late) in enumerate(zip(head, tail))
        )
        if last := self._single([register(0), register(1)], onto_head):
            yield _bound(last, [self(operands, head), operands[-1]])
            return
        half = (count + 1) // 2 if count < 4 else (count + 2) // 4 * 2
        if ZERO not in picks or count == 2:
            head, tail = split(half, None)
            blend = [k if a is not None else b and k + width for k, (a, b) in enumerate(zip(head, tail))]
            yield self([self(operands, head), self(operands, tail)], blend)
        if ZERO in picks or WORD_BYTES not in _by_unit(picks):
            yield Step(self.moves.union, tuple(self(operands, part) for part in split(half, ZERO)), UNION_COST)

    def _blocks_first(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        """Whole blocks or words go to the blocks that want some of their bytes, which are then shuffled there."""
        width, by_unit = self.width, _by_unit(picks)
        for unit in (BLOCK_BYTES, WORD_BYTES) if self._crosses_blocks(picks) else ():
            if unit in by_unit and ZERO not in picks:
                return
            slots = BLOCK_BYTES // unit
            layers: list[list[int | None]] = []
            within = list(picks)
            for start in range(0, width, BLOCK_BYTES):
                block = picks[start : start + BLOCK_BYTES]
                homes = {}
                for number, source in enumerate(sorted({pick // unit for pick in addresses(block)})):
                    layer, position = number // slots, start + number % slots * unit
                    layers += [[None] * width] if layer == len(layers) else []
                    layers[layer][position : position + unit] = range(source * unit, (source + 1) * unit)
                    homes[source] = layer * width + position
                within[start : start + BLOCK_BYTES] = [
                    p if p in (None, ZERO) else homes[p // unit] + p % unit for p in block
                ]
            yield self([self(operands, layer) for layer in layers], within)

    def _blocks_last(self, operands: list[Step], picks: Picks) -> Iterator[Step]:
        """Each double word is made in the block that its bytes come from, and then goes to its own."""
        width, unit = self.width, DOUBLE_WORD_BYTES
        if not self._crosses_blocks(picks):
            return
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
        if last := self._single([register(0)], tuple(across)):
            yield _bound(last, [self(operands, within)])

    def _crosses_blocks(self, picks: Picks) -> bool:
        sources = ((k, pick % self.width) for k, pick in enumerate(picks) if pick is not None and pick != ZERO)
        return any(k // BLOCK_BYTES != position // BLOCK_BYTES for k, position in sources)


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


def _places(row: Shuffle, units: Picks, swapped: bool, doubled: bool) -> list[int] | None:
    """Each unit's place among its choices, if they all have one. `doubled` is for one register as both operands."""
    count = len(units)
    period = row.period or count
    places: dict[int, int] = {}
    for k, unit in enumerate(units):
        if unit is None:
            continue
        if unit == ZERO:
            place = ZERO if row.zeroes else None
        else:
            choices, unit = row.choices(k), (unit + count) % (2 * count) if swapped else unit
            unit += count if doubled and unit not in choices else 0
            place = choices.index(unit) if unit in choices else None
        if place is None or places.setdefault(k % period, place) != place:
            return None
    return [places.get(k, 0) for k in range(period)]


def _instruction(row: Shuffle, operands: list[Step], places: list[int]) -> Step:
    unsigned, last = integer(min(8 * row.unit, 64), False), len(row.choices(0)) - 1
    code = row.code.replace(
        "{bits}", hex(sum(max(place, 0) << k * last.bit_length() for k, place in enumerate(places)))
    )
    controls = {
        "{indices}": map(unsigned.wrap, places),
        "{mask}": (unsigned.max * (place == last) for place in places),
    }
    for name, values in controls.items():
        if name in code:
            code, operands = code.replace(name, f"@{len(operands)}"), [*operands, constants(values, unsigned)]
    return Step(code, tuple(operands), row.cost, row.dtype or unsigned)
