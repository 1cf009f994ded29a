"""A contraction as a stage of register tiles, and the stages that feed it.

stage y[i, j] in [M, N]                 stage y.panels[p, k, j, g] in [(N + 63) // 64, K, 64, 1]: b[k, 64 * p + j]
  dot over k in K              ->       stage y.tiles[m, n] in [M, N] tile=[6, 64]
  product(a[i, k], b[k, j])               dot over k in K, g in 1: product(a[m, k], y.panels[n // 64, k, n % 64, g])
                                        stage y[i, j] in [M, N]: y.tiles[i, j]
"""

from dataclasses import replace

from tdsl.lowering.analysis.cost import typical_count, typical_extent
from tdsl.lowering.contract.axes import Extents, raveled, unraveled
from tdsl.lowering.contract.chains import nested
from tdsl.lowering.contract.operands import Contraction, Footprint, Tensors, footprint
from tdsl.lowering.contract.shapes import Tiling
from tdsl.lowering.contract.variables import NEIGHBOUR
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import apply, cast, ceil_div, lt, minimum, product, select
from tdsl.lowering.ir.expr import Expr, const, product_term, read, var
from tdsl.lowering.ir.program import Reduction, Stage
from tdsl.lowering.ir.rewrite import substitute
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.machine import CACHE_LINE, CACHED_BYTES

ROW, COLUMN = var("tile.row"), var("tile.column")  # of the whole product
MEMBER = var("tile.member")  # of a group of terms that one instruction sums
STRAND = var("tile.strand")  # see `_strand`


def tiled(stage: Stage, tiling: Tiling, tensors: Tensors) -> Expr:
    """Adds the stages, and gives the contraction's value in terms of its kept axes."""
    operands, group = tiling.operands, tiling.operands.group
    contraction = _best_axis_last(tiling.contraction._replace(a=operands.a.values, b=operands.b.values), tensors)
    a = _scalars(stage, contraction, tiling, tensors)
    if tiling.packs:
        b = _panels(stage, contraction, tiling, tensors)
    else:
        b = substitute(contraction.b, dict.fromkeys(tiling.columns, COLUMN))
    inner, length = list(contraction.summed.items())[-1]
    neighbour = COLUMN % tiling.columns.get(NEIGHBOUR, const(1))
    in_tile = substitute(a, {**unraveled(ROW, tiling.rows), inner: inner * group + MEMBER, NEIGHBOUR: neighbour})
    extents = tiling.batch | {ROW: product(tiling.rows.values()), COLUMN: product(tiling.columns.values())}
    steps = tuple((contraction.summed | {inner: ceil_div(length, group)}).items())
    tiles = Stage(
        tensors.fresh(f"{stage.name}.tiles"),
        tuple(extents),
        tuple(extents.values()),
        product_term(cast(in_tile, operands.dtype), cast(b, operands.dtype)),
        Reduction("dot", MEMBER, const(group), steps),
    )
    if contraction.is_in_pairs:
        term = substitute(in_tile * b, {MEMBER: const(0)})
        tiles = replace(tiles, body=term, reduction=Reduction("add", inner, length))
    tensors.append(replace(tiles, line=stage.line, place="block", tile=tiling.tile, fused=stage.fused))
    total = read(tiles.name, operands.dtype, (*tiling.batch, raveled(tiling.rows), raveled(tiling.columns)))

    def sum_of(operand: Expr) -> Expr:
        own = {axis: extent for axis, extent in contraction.kept.items() if operand.uses(axis)}
        name = tensors.add("sums", own, nested("add", cast(operand, total.dtype), contraction.summed), stage)
        return read(name, total.dtype, own)

    if not operands.b.offset.equals(0):
        total -= sum_of(a) * operands.b.offset
    if not operands.a.offset.equals(0):
        total -= sum_of(cast(contraction.b, total.dtype) - operands.b.offset) * operands.a.offset
    if tiling.woven:
        axis, count = tiling.woven
        total = substitute(total, {axis: axis // count, NEIGHBOUR: axis % count})
    return cast(total, stage.dtype)


def _best_axis_last(contraction: Contraction, tensors: Tensors) -> Contraction:
    """Integers may be summed in any order. Groups of terms are best taken along a long axis that is no window."""
    if contraction.a.dtype.is_float:
        return contraction
    own = footprint(contraction.a, contraction).extents

    def merit(axis: Expr) -> tuple[bool, int]:
        return axis in own, typical_extent(contraction.summed[axis])

    last = max(reversed(contraction.summed), key=merit)
    others = {axis: extent for axis, extent in contraction.summed.items() if axis is not last}
    return contraction._replace(summed=others | {last: contraction.summed[last]})


def _scalars(stage: Stage, contraction: Contraction, tiling: Tiling, tensors: Tensors) -> Expr:
    """A read of `a` from memory in which whole groups of terms lie side by side. It is a copy only if it has to be."""
    a, group = contraction.a, tiling.operands.group
    inner, length = list(contraction.summed.items())[-1]
    has_whole_groups = tensors.facts.simplify(length % group).equals(0)
    if a.op == "read" and has_whole_groups and _is_direct(a, contraction, tiling, tensors):
        return a
    values = footprint(a, contraction)
    holder = next((axis for axis, position in values.positions.items() if position.uses(inner)), None)
    if group > 1 and not (holder and index.divide(values.positions[holder], inner)[0].equals(1)):
        values, holder = _with_axis(inner, a, contraction), inner
    values = tensors.in_memory_order(values)
    values = values.reordered(sorted(values.extents, key=lambda axis: axis not in tiling.batch))
    last = [axis for axis in (holder, NEIGHBOUR) if axis and axis in values.extents]
    values = values.reordered([*(axis for axis in values.extents if axis not in last), *last])
    if holder and not has_whole_groups:
        extent = values.extents[holder]
        padded = ceil_div(length, group) * group if holder is inner else select(lt(0, extent), extent + group - 1, 0)
        values = values._replace(
            extents=values.extents | {holder: padded}, body=apply("when", lt(holder, extent), values.body, 0)
        )
    return tensors.holding("packed", values, stage, "store")


def _with_axis(axis: Expr, operand: Expr, contraction: Contraction) -> Footprint:
    """The footprint in which this summed axis stays one of its own."""
    others = {each: extent for each, extent in contraction.summed.items() if each is not axis}
    extents, body, positions = footprint(operand, contraction._replace(summed=others))
    return Footprint(extents | {axis: contraction.summed[axis]}, body, positions | {axis: axis})


def _is_direct(a: Expr, contraction: Contraction, tiling: Tiling, tensors: Tensors) -> bool:
    offset, inner = flat_offset(tensors.buffers[a.attr], a.args), list(contraction.summed)[-1]
    lines = [index.linear(offset, axis) for axis in contraction.summed]
    if offset.reads_memory or not all(line and not line[0].uses_any(contraction.extents) for line in lines):
        return False
    if tiling.woven:
        return index.divide(offset, NEIGHBOUR)[0].equals(1)
    if index.divide(offset, inner)[0].equals(1):
        return True
    # Terms that lie apart waste the cache, which matters only if they are read for many panels.
    is_near = tensors.are_near(a, inner, contraction.summed[inner])
    is_one_panel = typical_extent(product(tiling.columns.values())) <= tiling.tile[1]
    return tiling.operands.group == 1 and (is_near or is_one_panel)


def _panels(stage: Stage, contraction: Contraction, tiling: Tiling, tensors: Tensors) -> Expr:
    """A read of a copy of `b` that lies in the order in which the tiles need it, with zeros to fill it up."""
    b, group, width = contraction.b, tiling.operands.group, tiling.tile[1]
    inner, length = list(contraction.summed.items())[-1]
    panel, count = var("tile.panel"), product(tiling.columns.values())
    column, term = panel * width + COLUMN, inner * group + MEMBER
    # The terms that fill the last group are zeros in `a`, unless they are those of the next window.
    may_repeat = inner in footprint(contraction.a, contraction).extents
    is_whole = (length % group).equals(0)
    in_panel = substitute(b, unraveled(column, tiling.columns))
    body = substitute(in_panel, {inner: term})
    if may_repeat and not is_whole:
        body = apply("when", lt(inner, length // group), body, substitute(in_panel, {inner: minimum(term, length - 1)}))
    if not (count % width).equals(0):
        body = apply("when", lt(column, count), body, 0)
    if not (is_whole or may_repeat):
        body = apply("when", lt(term, length), body, 0)
    batch: Extents = {axis: extent for axis, extent in tiling.batch.items() if b.uses(axis)}
    steps = contraction.summed | {inner: ceil_div(length, group)}
    strand = _strand(contraction, tiling, tensors)
    strands = {STRAND: const(width // strand)} if strand < width else {}
    body = substitute(body, {COLUMN: STRAND * strand + COLUMN}) if strands else body
    extents = batch | {panel: ceil_div(count, width)} | strands | steps | {COLUMN: const(strand), MEMBER: const(group)}
    # A panel is packed as it is needed, unless it serves several batches or takes a single line from each long row.
    is_narrow = width * b.dtype.itemsize <= CACHE_LINE and not tensors.are_near(b, inner, length)
    is_stored = is_narrow or batch != tiling.batch or tensors.is_constant(b, contraction.extents)
    name = tensors.add("panels", extents, body, stage, "store" if is_stored else "block")
    in_strands = [COLUMN % width // strand] if strands else []
    return read(name, b.dtype, (*batch, COLUMN // width, *in_strands, *steps, COLUMN % strand, MEMBER))


def _strand(contraction: Contraction, tiling: Tiling, tensors: Tensors) -> int:
    """The columns of a panel that lie side by side. A lone tile waits for memory, which is faster in several runs."""
    (rows, width), b = tiling.tile, contraction.b
    is_lone = typical_count(tiling.rows) <= rows and tensors.is_constant(b, contraction.extents)
    line = CACHE_LINE // (b.dtype.itemsize * tiling.operands.group)
    is_large = typical_count(contraction.summed | tiling.columns) * b.dtype.itemsize > CACHED_BYTES
    return line if is_lone and is_large and width % line == 0 else width
