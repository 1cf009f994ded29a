"""The loops of a contraction's task, from the outermost in."""

from tdsl.lowering.ir.expr import var

FIRST = var("block.first")  # the first row of a block
PANEL = var("block.panel")
CHAIN_NUMBER = var("block.chain")
TILE = var("block.tile")  # its first row, counted within the block
TERM = var("block.term")
ROW, COLUMN = var("block.row"), var("block.column")  # within the block and the panel
NEIGHBOUR = var("block.neighbour")  # which of the members of a batch that share a vector
