"""Channels that are all treated alike, once a row's borders are gone, are just more positions.

for x from 0 to W                                   for x from 0 to 2 * W
  y@(2 * x) = a@(2 * x + 2)                 ->        y@(x) = a@(x + 2)
  y@(2 * x + 1) = a@(2 * x + 3)
"""

from dataclasses import replace

from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.loops import For, Store
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.vector.steps import neighbouring_writes


def rerolled(loop: For) -> For:
    """The loop as it is, unless all that moves in it does so by the number of channels."""
    (store,), x = loop.body, loop.variable
    assert isinstance(store, Store)
    pixels = list(neighbouring_writes(store.writes))
    channels, firsts = len(pixels[0]), [pixel[0] for pixel in pixels]
    if channels == 1 or any(len(pixel) != channels for pixel in pixels):
        return loop
    nodes = walk(*(write.value for write in firsts), operands=lambda node: () if node.op == "load" else node.args)
    moving = [node for node in nodes if node.uses(x) and (node.op == "load" or node is x)]
    offsets = [*(node.args[0] if node.args else node for node in moving), *(write.offset for write in firsts)]
    if not all((line := index.linear(offset, x)) and line[0].equals(channels) for offset in offsets):
        return loop

    def moved(distance: Expr | int) -> list[Expr]:
        shift = substitution({node: load(node.attr[0], node.dtype, node.args[0] + distance) for node in moving})
        return [shift(write.value) for write in firsts]

    if any(moved(k) != [pixel[k].value for pixel in pixels] for k in range(1, channels)):
        return loop
    back = x - x * channels
    writes = (replace(write, offset=write.offset + back, value=value) for write, value in zip(firsts, moved(back)))
    return replace(loop, start=loop.start * channels, stop=loop.stop * channels, body=(Store(tuple(writes)),))
