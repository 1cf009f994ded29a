"""Asks for what a contraction needs next while its tiles are busy with this panel. Each tile asks for a part.

for tile from 0 to 4                      for tile from 0 to 4
  for r from 0 to 256             ->        for r from 0 to 256
    assign total = ...w@(64 * r)...           prefetch w@(64 * (r + 256) + 16 * tile)
                                              assign total = ...w@(64 * r)...
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.contract.variables import CHAIN_NUMBER, COLUMN, PANEL, ROW, TERM, TILE
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.index import linear
from tdsl.lowering.ir.loops import Assign, Block, For, LoopProgram, Node, Prefetch, Write, expressions, transform
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.ir.program import Buffer
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.machine import CACHE_LINE, CACHED_BYTES, NEAR_BYTES, Machine


def for_the_epilogue(write: Write, rows: int, columns: int, buffers: Mapping[str, Buffer], totals: str) -> Block:
    """The pieces of large tensors that a tile's totals will meet, each of which lies far from the one before."""
    loads = (node for node in walk(write.value) if node.op == "load" and node.attr[0] != totals)
    places = [(write.memory, write.offset), *((node.attr[0], node.args[0]) for node in loads)]
    found: list[Prefetch] = []
    for name, offset in places:
        itemsize = buffers[name].dtype.itemsize
        is_large = typical_extent(product(buffers[name].shape)) * itemsize > CACHED_BYTES
        is_piece = step_of(offset, COLUMN, columns) == 1 and abs(step_of(offset, ROW, rows) or 0) > columns
        if is_large and is_piece and not offset.reads_memory:
            first = substitute(offset, {COLUMN: const(0)})
            found += [Prefetch(name, first + k) for k in _ends_of_lines(columns, itemsize)]
    return (For(ROW, TILE, TILE + rows, tuple(found)),) if found else ()


def for_the_next_panel(packing: Nest, chains: Expr, rows: int) -> Block:
    """A line of each of the rows that it is cut from, if those are long. `prefetch_panels` spreads them out."""
    (term, count), (column, width), (member, group) = packing.loops.items()
    loads = [node for node in packing.loads if step_of(node.args[0], column, width.attr) == 1]
    if len(loads) != 1 or not group.equals(1) or loads[0].args[0].reads_memory:
        return ()
    offset, itemsize = loads[0].args[0], loads[0].dtype.itemsize
    if abs(step_of(offset, term, CHAIN) or 0) * itemsize <= NEAR_BYTES:
        return ()
    line, following = CACHE_LINE // itemsize, const(1) if chains.equals(1) else CHAIN_NUMBER + 1
    own = TILE // rows % ceil(width.attr / line) * line + line - 1
    at = {CHAIN_NUMBER: following % chains, PANEL: PANEL + following // chains, term: TERM, column: own}
    return (For(TERM, const(0), count, (Prefetch(loads[0].attr[0], substitute(offset, at | {member: const(0)})),)),)


def _ends_of_lines(length: int, itemsize: int) -> range:
    """An element in each line of a piece but the first, which the piece before has brought."""
    return range(length - 1, -1, -CACHE_LINE // itemsize)


def prefetch_panels(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Puts requests in the tiles' inner loops: for the next chain of a large `b`, and those of a loop over `TERM`."""
    # Constants that together overflow the cache are all cold by the time that they are needed again.
    sizes = {each.name: typical_extent(each.size) * each.dtype.itemsize for each in program.memories}
    sizes |= {each.name: typical_extent(product(each.shape)) * each.dtype.itemsize for each in program.inputs}
    weights = {each.name: len(each.values or ()) for each in program.constants}
    sizes |= dict.fromkeys(weights, sum(weights.values()))
    cold = {name for name, size in sizes.items() if size > CACHED_BYTES}

    def in_tiles(tiles: Node) -> Node:
        if not isinstance(tiles, For) or tiles.variable is not TILE:
            return tiles
        asked = next((node for node in tiles.body if isinstance(node, For) and node.variable is TERM), None)

        def in_terms(terms: Node) -> Node:
            if not (isinstance(terms, For) and isinstance(terms.body[-1], Assign)):
                return terms
            turns = (substitution({TERM: terms.variable + k}) for k in range(terms.step))
            own = [transform(each, expr=turn) for turn in turns for each in asked.body] if asked else []
            return replace(terms, body=(*own, *_prefetches(terms, tiles, cold), *terms.body))

        return transform(replace(tiles, body=tuple(node for node in tiles.body if node is not asked)), node=in_terms)

    return transform(program, node=in_tiles) if machine.vector_bytes else program


def _prefetches(terms: For, tiles: For, cold: set[str]) -> Iterator[Prefetch]:
    loads = defaultdict[str, list[Expr]](list)
    for node in walk(*expressions(*terms.body)):
        if node.op == "load" and node.attr[0] in cold and node.uses(terms.variable) and not node.uses(TILE):
            loads[node.attr[0]].append(node)
    for name, nodes in loads.items():
        offset, line, length = nodes[0].args[0], CACHE_LINE // nodes[0].dtype.itemsize, sum(x.lanes for x in nodes)
        slope = linear(offset, terms.variable)
        if not slope or not (slope[0] * terms.step).equals(length):
            continue  # they lie apart
        lines, span = ceil(length / line), tiles.stop - tiles.start
        sharers = next((count for count in range(1, lines) if Facts().at_most(span, count * tiles.step)), lines)
        own = ceil(lines / sharers)
        first = (TILE - tiles.start) // tiles.step % sharers * own
        if not Facts().at_most(span, tiles.step):  # a lone tile only waits for memory, however early it asks
            yield from (Prefetch(name, offset + slope[0] * CHAIN + (first + k) * line) for k in range(own))
