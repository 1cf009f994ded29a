"""The router: the cheapest loads, shuffles and stores that put bytes where they are wanted. It knows no IR.

`steps` has its terms, and `moves` what it needs to know of an instruction set. `permute` makes one register from
others, `windows` one from memory, `router` and `butterfly` many at once, and `pieces` stores them.
"""
