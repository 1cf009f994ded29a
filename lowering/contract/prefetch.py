"""Asks for a contraction's next panel while its tiles are busy with this one. Each tile asks for a part.

for tile from 0 to 4                      for tile from 0 to 4
  for r from 0 to 256             ->        for r from 0 to 256
    assign total = ...w@(64 * r)...           prefetch w@(64 * (r + 256) + 16 * tile)
                                              assign total = ...w@(64 * r)...
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from tdsl.lowering.analysis.cost import typical_extent
from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.contract.blocks import TILE
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.index import linear
from tdsl.lowering.ir.loops import Assign, For, LoopProgram, Node, Prefetch, expressions, transform
from tdsl.lowering.ir.ops import CHAIN
from tdsl.lowering.machine import CACHE_LINE, CACHED_BYTES, Machine


def prefetch_panels(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Constants that together overflow the cache are all cold by the time that they are needed again."""
    sizes = {each.name: typical_extent(each.size) * each.dtype.itemsize for each in program.memories}
    sizes |= {each.name: typical_extent(product(each.shape)) * each.dtype.itemsize for each in program.inputs}
    sizes |= dict.fromkeys((each.name for each in program.constants), sum(c.array.nbytes for c in program.constants))
    cold = {name for name, size in sizes.items() if size > CACHED_BYTES}

    def in_tiles(tiles: Node) -> Node:
        if not isinstance(tiles, For) or tiles.variable is not TILE:
            return tiles

        def in_terms(terms: Node) -> Node:
            if isinstance(terms, For) and isinstance(terms.body[-1], Assign):
                return replace(terms, body=(*_prefetches(terms, tiles, cold), *terms.body))
            return terms

        return transform(tiles, node=in_terms)

    return transform(program, node=in_tiles) if cold and machine.vector_bytes else program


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
