"""How large a program may be. Each limit is far above real use, and keeps a refusal quick."""

from tdsl.lowering.errors import Error

SOURCE_CHARACTERS = 1_000_000
NESTING = 64  # of brackets, and of blocks
IMPORT_DEPTH = 32
CALL_DEPTH = 50
RANK = 16
LENGTH = 65_536  # of a tuple, a range or a string
INTEGER_BITS = 4096
ELEMENTS = 1 << 40  # in one tensor
STEPS = 600_000  # to unroll a function; evaluating one piece of syntax is one step


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Error(f"{what} is over the limit of {limit:,}")


class Budget:
    def __init__(self) -> None:
        self.left = STEPS

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            hint = "loops and calls are unrolled; use compute() or a reduction for work that grows with the data"
            raise Error(f"the unrolled program is over the limit of {STEPS:,} steps", hint=hint)
