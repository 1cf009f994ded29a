"""Running totals by a whole group, a tile of steps at a time, in local memory.

The items fetch the tile's terms side by side. Each totals a run of them, the runs' totals are spread in log2(items)
rounds, and each item goes through its run again from the total before it. Then they write the outputs side by side.
"""

from collections.abc import Mapping, Sequence

from tdsl.lowering.gpu.grid import GROUP, ITEM, STEP, Grid, at, get, only_if, put, repeat
from tdsl.lowering.ir.build import TRUE, apply, eq, le, lt, maximum, product, select
from tdsl.lowering.ir.expr import Expr, carried, const, var
from tdsl.lowering.ir.loops import Assign, Barrier, Block, For, If, Let, Memory, storing, transform
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.sequences.recurrence import Recurrence
from tdsl.lowering.sequences.running import Running, running_totals

RUN = 7  # odd, so that neighbouring items use different banks of local memory
TILE = var("grid.tile")


def launch_prefixes(parts: Sequence[Recurrence], grid: Grid, when: Expr, ends: Expr = TRUE) -> None:
    """The parts have one batch, and pass their states on. `ends` says which of its positions write the last ones."""
    first, last = parts[0], parts[-1]
    items, state_bytes = grid.group_size, sum(state.dtype.itemsize for state in first.followers)
    while (items * (RUN + 2) + 1) * state_bytes > grid.machine.local_bytes:
        items = grid.smaller_group(items, last.name)
    sizes = {"tile": items * RUN + 1, "runs": 2 * items}
    memories = {
        state: [grid.memory(f"{last.name}.{role}", state.dtype, size, "group") for role, size in sizes.items()]
        for state in first.followers
    }
    firsts = Let(tuple(first.followers), tuple(state.first for state in first.states))
    lasts = only_if(eq(ITEM, 0) & ends, *storing(last.lasts)) if last.lasts else ()
    body = firsts, *(_by_tiles(part, memories, items) for part in parts), *lasts
    placed = tuple(transform(node, expr=at(GROUP, last.batch)) for node in body)
    grid.launch(last.name, product(last.batch.values()), items, placed, when)


def _by_tiles(recurrence: Recurrence, memories: Mapping[Expr, list[Memory]], items: int) -> For:
    within = STEP * items + ITEM
    own = recurrence.map(substitution({recurrence.step: TILE + within}))
    is_a_step, known, body = lt(TILE + within, own.length), dict[Expr, Expr](), Block()
    for total in running_totals(own.followers, with_floats=False) or ():
        tile, runs = memories[total.state]
        fetched = (put(tile, within + 1, substitution(known)(total.term)),)
        body += repeat(STEP, RUN, If(is_a_step, fetched, (put(tile, within + 1, total.nothing),)))
        body += Barrier(), *_totalled(total, tile, runs, items), Barrier()
        known |= {total.state: get(tile, within), total.following: get(tile, within + 1)}
    body += repeat(STEP, RUN, If(is_a_step, storing(own.map(substitution(known)).outputs))) if own.outputs else ()
    return For(TILE, const(0), own.length, (*body, Barrier()), items * RUN)


def _totalled(total: Running, tile: Memory, runs: Memory, items: int) -> Block:
    """The tile has a term at each place but the first. Afterwards it has the state before each step, and after all."""
    op, state, run = total.op, total.state, ITEM * RUN + STEP + 1
    own = carried(f"{state.attr}.own", state.dtype)
    adding = Assign((own,), (apply(op, own, get(tile, run)),))
    block: Block = Let((own,), (total.nothing,)), *repeat(STEP, RUN, adding)

    def earlier(half: int, distance: int) -> Expr:
        return select(le(distance, ITEM), get(runs, half * items + maximum(ITEM - distance, 0)), total.nothing)

    rounds = items.bit_length() - 1
    for k in range(rounds):
        block += (
            put(runs, k % 2 * items + ITEM, own),
            Barrier(),
            Assign((own,), (apply(op, own, earlier(k % 2, 1 << k)),)),
        )
    last = rounds % 2
    block += put(runs, last * items + ITEM, own), Barrier(), Assign((own,), (apply(op, state, earlier(last, 1)),))
    block += *only_if(eq(ITEM, 0), put(tile, 0, state)), *repeat(STEP, RUN, adding, put(tile, run, own))
    return *block, Assign((state,), (apply(op, state, get(runs, last * items + items - 1)),))
