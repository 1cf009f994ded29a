"""Many registers from many, where one instruction picks any lanes of two: rounds of such permutes on whole registers.

    wanted  a0 b0 c0 d0    a1 b1 c1 d1     ->     from  a0 b0 a1 b1  and  c0 d0 c1 d1

Each round halves the sources that a register draws on, so n registers take n log n permutes rather than n * n.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tdsl.backends.route.steps import ROOM, ZERO, Step, Wanted, addresses, register
from tdsl.backends.route.windows import Sources

FEWEST_SOURCES = 4  # with fewer there is nothing to share


def butterfly(registers: Sequence[Wanted], sources: Sources) -> Iterator[Step | None]:
    width = sources.width
    windows: dict[int, int] = {}  # the start of the one that each address is taken from
    for address in {address for wanted in registers for address in addresses(wanted)}:
        source, position = divmod(address, ROOM)
        windows[address] = source * ROOM + min(position - position % width, sources.lengths[source] - width)
    starts = sorted(set(windows.values()))
    most = max(len({windows[address] for address in addresses(wanted)}) for wanted in registers)
    is_whole = all(sources.lengths[address // ROOM] >= width for address in windows)
    if most < FEWEST_SOURCES or not is_whole or any(ZERO in wanted for wanted in registers):
        yield None
        return
    operands = [sources.whole_window(s) if sources.in_memory(s) else register(s // ROOM) for s in starts]
    shifts = {start: number * width - start for number, start in enumerate(starts)}
    picks = [[None if a is None else a + shifts[windows[a]] for a in wanted] for wanted in registers]
    yield from _rounds(picks, operands, sources)


def _rounds(wanted: Sequence[Sequence[int | None]], operands: list[Step], sources: Sources) -> list[Step]:
    """Each register joins two parts: one from the first half of its operands, and one from the rest."""
    width = sources.width
    # The parts that draw on the same operands are packed side by side, as many as fit.
    packs: dict[tuple[int, ...], list[list[int]]] = defaultdict(lambda: [[]])
    homes: list[dict[int, tuple[tuple[int, ...], int, int]]] = []
    for picks in wanted:
        own = addresses(picks)
        used = sorted({pick // width for pick in own})
        homes.append({})
        half = (len(used) + 2) // 4 * 2
        for side in (tuple(used[:half]), tuple(used[half:])) if len(used) > 2 else ():
            part = [pick for pick in dict.fromkeys(own) if side[0] <= pick // width <= side[-1]]
            if len(side) > 1:
                packs[side] += [[]] if len(packs[side][-1]) + len(part) > width else []
                pack = packs[side][-1]
                homes[-1] |= {pick: (side, len(packs[side]) - 1, len(pack) + k) for k, pick in enumerate(part)}
                pack += part
    keys = [(side, number) for side in packs for number in range(len(packs[side]))]
    filled = [[*packs[side][number], *[None] * (width - len(packs[side][number]))] for side, number in keys]
    offered = [*operands, *(_rounds(filled, operands, sources) if keys else ())]
    firsts = {key: k * width for k, key in enumerate(keys, len(operands))}
    return [
        sources.permute(offered, [firsts[home[p][:2]] + home[p][2] if p in home else p for p in picks])
        for picks, home in zip(wanted, homes)
    ]
