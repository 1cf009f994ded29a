"""Chooses a contraction's kernel by its cost. Where sizes decide that, there are a few, and the host picks one."""

from collections.abc import Mapping
from math import log2, prod
from typing import NamedTuple

from tdsl.lowering.gpu.contractions.direct import Direct
from tdsl.lowering.gpu.contractions.nest import Contraction
from tdsl.lowering.gpu.contractions.pairwise import sums_for
from tdsl.lowering.gpu.contractions.sums import chains_of
from tdsl.lowering.gpu.contractions.tiled import Tile, tiles_for
from tdsl.lowering.gpu.grid import USUAL_GROUP, Grid
from tdsl.lowering.ir.build import FALSE, all_of, ceil_div, le, lt, maximum, product, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.program import Stage
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import program_facts

MOST_SPLIT_RESULTS = 1 << 21  # the parts of so many take three times the memory of a square product's factors
# The calls that kernels are built for: so many results for each of the device's items, and a batch of dot products.
RESULTS_FOR_AN_ITEM, BATCH = (4096, 24, 4), 64
SPLIT_PERCENT = 125  # the work with the parts' journey through memory

Kernel = Direct | Tile


class Extents(NamedTuple):
    batch: Expr
    rows: Expr
    columns: Expr
    terms: Expr


def launch_contraction(stage: Stage, epilogue: Stage | None, grid: Grid) -> None:
    """With an epilogue, that is what gets stored."""
    contraction = Contraction.of(stage, epilogue, grid.buffers, program_facts(grid.program))
    parts = (contraction.batch, *contraction.sides, contraction.terms)
    extents = Extents(*(product(loops.values()) for loops in parts))
    candidates: list[Kernel] = list(tiles_for(contraction, grid))
    if not (contraction.is_pairwise and candidates):
        candidates.insert(0, Direct(grid.group_size))
    works = {kernel: kernel.work(contraction, grid.machine) for kernel in candidates}
    kernels = dict.fromkeys(_cheapest(works, sample, grid.machine) for sample in _samples(extents, grid.machine))
    times = [_time(kernel, works[kernel], extents, grid.machine) for kernel in kernels]
    is_wanted, launches, any_split = lt(0, product(stage.shape)), [], FALSE
    for k, kernel in enumerate(kernels):
        beats = [lt(times[k], time) for time in times[:k]] + [le(times[k], time) for time in times[k + 1 :]]
        when, is_split = is_wanted & all_of(beats), _is_split(kernel, extents, grid.machine)
        launches.append((kernel, is_split, when))
        any_split |= when & is_split
    size = chains_of(extents.terms) * contraction.results
    partials = grid.scratch(f"{stage.name}.parts", stage.dtype, size, any_split)
    for kernel, is_split, when in launches:
        kernel.launch(contraction, is_split, partials, grid, when)
    sums_for(contraction)(contraction, grid, 1, 1, any_split, partials).launch_totals()


def _samples(extents: Extents, machine: Machine) -> list[Extents]:
    """Stand-ins for a call's extents, with more and fewer results. The best kernel for each of them gets built."""
    known = prod(n.attr for n in extents[:3] if n.is_const)
    unknown = sum(not n.is_const for n in (extents.rows, extents.columns))
    samples = []
    for share in RESULTS_FOR_AN_ITEM:
        rest = max(share * _busy_items(machine) // max(known, 1), 1)
        side = 1 << round(log2(rest) / max(unknown, 1))
        samples.append((1 if unknown else rest, side, side, CHAIN))
    samples.append((BATCH, 1, 1, CHAIN))
    filled = (Extents(*(n if n.is_const else const(k) for n, k in zip(extents, sample))) for sample in samples)
    return list(dict.fromkeys(filled))


def _cheapest(works: Mapping[Kernel, float], extents: Extents, machine: Machine) -> Kernel:
    return min(works, key=lambda kernel: _time(kernel, works[kernel], extents, machine).attr)


def _busy_items(machine: Machine) -> int:
    """With fewer than these, some of the device is idle."""
    return machine.compute_units * USUAL_GROUP


def _rounds(kernel: Kernel, extents: Extents, machine: Machine) -> tuple[Expr, Expr]:
    """The time of all the terms in a group, and of each chain in a group of its own, for each unit of work.

    The compute unit with the most groups decides it. One with few items is no faster than one that is just busy.
    """
    size, chains = kernel.size, maximum(chains_of(extents.terms), 1)
    groups = ceil_div(kernel.items(*extents[:3]), size)
    whole, split = (maximum(ceil_div(groups * k, machine.compute_units) * size, USUAL_GROUP) for k in (1, chains))
    return whole * 100, split * SPLIT_PERCENT // chains


def _is_split(kernel: Kernel, extents: Extents, machine: Machine) -> Expr:
    whole, split = _rounds(kernel, extents, machine)
    return lt(1, chains_of(extents.terms)) & lt(split, whole) & le(product(extents[:3]), MOST_SPLIT_RESULTS)


def _time(kernel: Kernel, work: float, extents: Extents, machine: Machine) -> Expr:
    whole, split = _rounds(kernel, extents, machine)
    return select(_is_split(kernel, extents, machine), split, whole) * round(work * 10)
