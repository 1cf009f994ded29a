"""Chooses the transformations of a nest for a CPU: by what they cost, or as a schedule says."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from tdsl.lowering.analysis.cost import cost, typical_count, typical_extent, usual_operands
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.contract.costs import rows_at_once
from tdsl.lowering.cpu.cost_model import element_cost, fills_vectors
from tdsl.lowering.cpu.line_buffers import keyed_loops
from tdsl.lowering.cpu.transposes import FEWEST_COLUMNS, find_transpose
from tdsl.lowering.ir.build import ceil_div, le, lt, minimum, ne, select
from tdsl.lowering.ir.expr import Expr, const, var, walk
from tdsl.lowering.ir.layout import SHORT_AXIS, SHORT_ROW
from tdsl.lowering.ir.loops import IN_PLACE
from tdsl.lowering.ir.ops import SEQUENTIAL_OPS
from tdsl.lowering.ir.program import is_short, reductions_in
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.loops.butterflies import butterfly_loops
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.pieces import MANY_PIECES, abbreviated, choices, chooses_by, longest_chain, partition
from tdsl.lowering.loops.transform import (
    jam,
    merge_all,
    outer_of,
    reorder,
    restrict,
    split,
    split_at_least,
    split_periods,
    unroll,
    without_single_turns,
)
from tdsl.lowering.machine import NEAR_BYTES, Machine

FOLLOWED_ROWS = 16  # along which hardware can fetch ahead at once
MAX_TRANSPOSED_COST = 640  # of a block's rows; beyond it, arithmetic outweighs the loads that a transpose saves
MAX_COPIES = 8  # of one value, written to several places at once
MAX_JAMMED_COST = 12  # for each register of the machine; more would not fit them
JAMMED_COST_OF_A_WEIGHT, MAX_JAMMED_WEIGHTS = 28, 64
MAX_JAMMED_WRITES = 12
CHAINS_AT_ONCE = (4, 5, 6, 7)  # the first that leaves no rows over
CHANNELS_AT_ONCE, MOST_WEIGHTS, LONGEST_ROW = 32, 3000, 840
LEAST_SAVING = 0.12
UNALIGNED_COST = 1  # more for each load of a stencil, which mostly crosses cache lines


class Part(NamedTuple):
    """A nest that is ready to become loops."""

    nest: Nest
    has_vectors: bool  # along its last loop
    is_minor: bool = False
    is_rest: bool = False  # the few rows after the blocks of the part before, whose other loops it has


class Request(NamedTuple):
    """A schedule, in terms of a nest's loops."""

    vector: Expr | None = None
    tiles: Mapping[Expr, int] | None = None
    rows: int | None = None
    fixed: tuple[Expr, ...] = ()  # loops that are not to be unrolled


def arrange(nest: Nest, facts: Facts, machine: Machine, request: Request | None = None) -> list[Part]:
    """Parts that together write what the nest does. With a request, loops are neither split by period nor merged."""
    has_butterflies = False
    if request is None:
        nest = without_single_turns(nest)
        if (outputs := butterfly_loops(nest)) and outputs != list(nest.loops)[-len(outputs) :]:
            nest, has_butterflies = unroll(nest, *outputs), True
        if pieces := _many_pieces(nest):
            arranged = ((arrange(piece, facts, machine), restore) for piece, restore in map(abbreviated, pieces))
            return [part._replace(nest=part.nest.map(restore)) for parts, restore in arranged for part in parts]
        nest = merge_all(split_periods(nest, facts))
    request = request or Request()
    vector: Expr | None
    if request.vector:
        nest, vector = (
            reorder(nest, [*(each for each in nest.loops if each is not request.vector), request.vector]),
            request.vector,
        )
    else:
        nest, vector = _with_vector_loop(nest, request.fixed, machine, shares=not has_butterflies)
    outer = [variable for variable in nest.loops if variable is not vector]
    tiles, rows, transposes = {v: const(n) for v, n in (request.tiles or {}).items()}, request.rows, False
    if vector and not request.vector and (transpose := find_transpose(nest, vector, outer)):
        across, side, own_tiles = transpose
        outer, transposes = [*(each for each in outer if each is not across), across], not rows
        is_worth_shuffling = machine.vector_bytes and side * cost(*nest.values) <= MAX_TRANSPOSED_COST
        nest, rows = reorder(nest, [*outer, vector]), rows or (side if is_worth_shuffling else 1)
        tiles = tiles or own_tiles
    elif vector and not request.vector and not tiles and _cuts_rows(nest, vector, outer):
        return [Part(_with_few_rows_at_once(nest, *outer[-2:]), True)]
    elif vector and outer and not rows and machine.vector_bytes:
        rows = _best_rows(nest, outer[-1], vector, facts, machine)
        tiles = tiles or _tiles_for_weights(nest, outer[-1], vector)
    parts = [Part(nest, vector is not None)]
    if outer and rows and rows > 1:
        tiles |= {outer[-1]: ceil_div(tiles[outer[-1]], rows)} if outer[-1] in tiles else {}
        parts = _in_blocks(parts[0], outer[-1], rows, transposes and not nest.is_update)
    if not tiles:
        return parts
    tiled = _tiled(parts[0].nest, tiles, vector if transposes and not request.tiles else None)
    return [parts[0]._replace(nest=tiled), *(part._replace(is_rest=False) for part in parts[1:])]


def _many_pieces(nest: Nest) -> list[Nest] | None:
    if len(nest.writes) > 1 or len(choices(chain := longest_chain(nest.values[0]))) <= MANY_PIECES:
        return None
    test, loops = chain.args[0], list(nest.loops)
    variable = next((each for each in loops if test.uses(each)), None)
    if variable is None or any(extent.uses(variable) for extent in nest.loops.values()):
        return None
    return (
        None
        if _count({each: nest.loops[each] for each in loops[loops.index(variable) :]})
        else partition(nest, variable)
    )


def _count(loops: Mapping[Expr, Expr]) -> int | None:
    """Their positions, if they are few enough to write out."""
    count = prod(extent.attr if extent.is_const else SHORT_ROW + 1 for extent in loops.values())
    return count if 0 < count <= SHORT_ROW else None


def _with_vector_loop(nest: Nest, fixed: tuple[Expr, ...], machine: Machine, shares: bool) -> tuple[Nest, Expr | None]:
    """The nest with its channels unrolled, and its last loop if vectors are to run along that.

    With `shares`, outer loops may be unrolled too. A butterfly leaves no registers for that.
    """
    loops, keyed = list(nest.loops), keyed_loops(nest)
    if loops and loops[-1] not in keyed and fills_vectors(nest, loops[-1], machine):
        return unroll(nest, *(_sharing_loops(nest, loops[-1], (), fixed) if shares else ())), loops[-1]
    totals = [node for node in walk(*reductions_in(*nest.values)) if node.op == "reduce"]
    usual = set(walk(*nest.values, operands=usual_operands)) if totals else set()
    totals = [node for node in totals if node in usual and not reductions_in(node.args[0])]
    costs: dict[tuple[Expr | None, tuple[Expr, ...]], float] = {}
    for k in reversed(range(len(loops) + 1)):
        channels = {each: nest.loops[each] for each in loops[k:]}
        if not _count(channels) or any(each in fixed for each in channels):
            break
        for total in () if any(each.attr in SEQUENTIAL_OPS for each in totals) else totals[:1]:
            # Reductions of one length will share a loop, and its vectors.
            alike = nest.map(
                substitution({each.args[1]: total.args[1] for each in totals if each.args[2] is total.args[2]})
            )
            costs[None, tuple(channels)] = element_cost(alike, total.args[1], total.args[2], channels, machine)
        if k and (last := loops[k - 1]) not in keyed:
            costs[last, tuple(channels)] = element_cost(nest, last, nest.loops[last], channels, machine)
    vector, inner = min(costs, key=costs.__getitem__, default=(None, ()))
    shared = _sharing_loops(nest, vector, inner, fixed) if vector and shares else []
    return unroll(nest, *shared, *inner), vector


def _sharing_loops(nest: Nest, vector: Expr, channels: tuple[Expr, ...], fixed: tuple[Expr, ...]) -> list[Expr]:
    """The short outer loops whose positions take what they need from the same places, such as the planes of a pixel."""
    moving = [node.args[0] for node in nest.loads if node.uses(vector)]
    count, copies = prod(nest.loops[each].attr for each in channels), 1
    shared: list[Expr] = []
    for variable, extent in reversed(list(nest.loops.items())):
        if (
            variable in (vector, *channels, *fixed)
            or not is_short(extent)
            or any(n.uses(variable) for n in nest.loops.values())
        ):
            continue
        if not any(value.uses(variable) for value in nest.values):
            is_worth_it = copies * extent.attr <= MAX_COPIES
            copies *= extent.attr if is_worth_it else 1
        else:
            lies_between = any(_lies_between(offset, variable, vector, nest) for offset in moving)
            is_chosen = any(chooses_by(value, variable) for value in nest.values)
            is_worth_it = (
                lies_between or is_chosen or variable in keyed_loops(nest)
            ) and count * extent.attr <= SHORT_AXIS
            count *= extent.attr if is_worth_it else 1
        shared[:0] = [variable] if is_worth_it else []
    return shared


def _lies_between(offset: Expr, variable: Expr, vector: Expr, nest: Nest) -> bool:
    """Whether the variable picks among the elements that a step of the vector loop passes over, or within a line."""
    own, step = (step_of(offset, each, typical_extent(nest.loops[each])) for each in (variable, vector))
    if step is None:
        return own is not None and abs(own) <= SHORT_AXIS
    is_in_line = any(node.op == "line" for node in walk(offset))
    return own is not None and (0 < abs(own) < abs(step) or is_in_line)


def _cuts_rows(nest: Nest, vector: Expr, outer: list[Expr]) -> bool:
    """Whether it reads a short piece of each of many long rows, and then comes back for the next piece."""
    is_ragged = any(extent.uses_any(nest.loops) for extent in nest.loops.values())
    if len(outer) < 2 or len(nest.loads) != 1 or is_ragged or keyed_loops(nest) or reductions_in(*nest.values):
        return False
    (node,), lengths = nest.loads, [typical_extent(nest.loops[each]) for each in (*outer[-2:], vector)]
    piece, row, element = (step_of(node.args[0], *pair) for pair in zip((*outer[-2:], vector), lengths))
    if not (piece and row and element):
        return False
    return piece == element * lengths[2] and piece * node.dtype.itemsize < NEAR_BYTES < row * node.dtype.itemsize


def _with_few_rows_at_once(nest: Nest, piece: Expr, row: Expr) -> Nest:
    order, corner = list(nest.loops), outer_of(row, nest)
    order.insert(order.index(piece), corner)
    return reorder(split(nest, row, const(FOLLOWED_ROWS)), order)


def _best_rows(nest: Nest, row: Expr, vector: Expr, facts: Facts, machine: Machine) -> int:
    """How many rows have enough work in common, as those of a stencil do."""
    if nest.loops[vector].uses(row) or nest.loops[row].uses_any(nest.loops):
        return 1
    if _shares_transposes(nest, row, vector) and typical_extent(nest.loops[row]) <= rows_at_once(machine):
        return typical_extent(nest.loops[row])
    if _shares_factors(nest, row, vector):
        return next((rows for rows in CHAINS_AT_ONCE if (nest.loops[row] % rows).equals(0)), CHAINS_AT_ONCE[0])

    def moving_cost(block: Nest) -> float:
        values = list(map(facts.within(block.loops).simplify, block.values))
        steady = [arg for node in walk(*values) if node.uses(vector) for arg in node.args if not arg.uses(vector)]
        loads = sum(node.op == "load" and node.uses(vector) for node in walk(*values))
        return cost(*values) - cost(*steady) + UNALIGNED_COST * loads

    best, single = 1, moving_cost(nest)
    least = single
    # Weights that fill vectors are loaded once for all the rows, which is worth far more code.
    weights = sum(node.uses(vector) and not node.uses(row) for node in nest.loads)
    most = max(MAX_JAMMED_COST * machine.registers, JAMMED_COST_OF_A_WEIGHT * min(weights, MAX_JAMMED_WEIGHTS))
    most *= len(nest.writes) if len({write.memory for write in nest.writes}) == 1 else 1  # channels share vectors
    for rows in (2, 4):
        is_too_much = rows * single > most or rows * len(nest.writes) > MAX_JAMMED_WRITES
        if is_too_much or rows > typical_extent(nest.loops[row]):
            break
        shared = moving_cost(jam(nest, row, rows, nest.loops[row] // rows)) / rows
        if shared >= (1 - LEAST_SAVING) * least:
            break
        best, least = rows, shared
    return best


def _tiles_for_weights(nest: Nest, row: Expr, vector: Expr) -> dict[Expr, Expr]:
    """If each row takes more weights than the first-level cache keeps, the rows take a few channels at a time."""
    channels = nest.loops[vector]
    if not (_shares_factors(nest, row, vector) and channels.is_const and channels.attr % CHANNELS_AT_ONCE == 0):
        return {}
    taps = {node.args[1]: node.args[2] for node in walk(*nest.values) if node.op == "reduce"}
    terms = typical_count(taps)
    return {row: const(LONGEST_ROW), vector: const(CHANNELS_AT_ONCE)} if terms * channels.attr > MOST_WEIGHTS else {}


def _shares_factors(nest: Nest, row: Expr, vector: Expr) -> bool:
    """Whether the rows' chains of multiply-adds all load the same vectors."""
    factors = (factor for node in walk(*nest.values) if node.op == "product" for factor in node.args)
    is_shared = any(factor.uses(vector) and not factor.uses(row) for factor in factors)
    return is_shared and len(nest.writes) == 1 and typical_extent(nest.loops[row]) >= CHAINS_AT_ONCE[0]


def _shares_transposes(nest: Nest, row: Expr, vector: Expr) -> bool:
    """Whether the rows' chains of multiply-adds all load the same vectors, whose lanes lie apart."""
    factors = (factor for node in walk(*nest.values) if node.op == "product" for factor in node.args)
    offsets = (node.args[0] for node in walk(*factors) if node.op == "load" and not node.uses(row))
    return len(nest.writes) == 1 and any(abs(step_of(offset, vector, 2) or 0) > 1 for offset in offsets)


def _in_blocks(part: Part, row: Expr, rows: int, overlaps: bool) -> list[Part]:
    """Blocks of rows, then the rows that are left. If the last block `overlaps` the one before, that is seldom any."""
    nest, extent = part.nest, part.nest.loops[row]
    blocks, first = extent // rows, None
    if overlaps and not (extent % rows).equals(0):
        cannot = lt(extent, rows) | ne(var(IN_PLACE), 0)
        blocks, first = select(cannot, blocks, ceil_div(extent, rows)), minimum(row * rows, extent - rows)
        left = select(cannot, extent % rows, const(0))
    else:
        left = extent % rows
    whole = Part(jam(nest, row, rows, blocks, first), part.has_vectors)
    rest = Part(restrict(nest, row, extent - left, left), part.has_vectors and not overlaps, is_minor=True)
    rest = rest._replace(is_rest=not extent.uses_any(nest.loops))
    return [whole] if left.equals(0) else [whole, rest]


def _tiled(nest: Nest, tiles: Mapping[Expr, Expr], vector: Expr | None) -> Nest:
    """The loops over tiles go outside all the loops that are tiled. No tile is too short for vectors along `vector`."""
    tiled = [each for each, extent in nest.loops.items() if each in tiles and not le(extent, tiles[each]).equals(True)]
    if not tiled:
        return nest
    order, corners = list(nest.loops), []
    for variable in tiled:
        corners.append(outer_of(variable, nest))
        if variable is vector:
            nest = split_at_least(nest, variable, tiles[variable], FEWEST_COLUMNS)
        else:
            nest = split(nest, variable, tiles[variable])
    first = min(order.index(each) for each in order if each in tiles)
    return reorder(nest, [*order[:first], *corners, *order[first:]])
