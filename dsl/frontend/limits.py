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
KNOWN_ELEMENTS = 1 << 22  # in a tensor whose values are needed at compile time
# Evaluating one piece of syntax is one step. Each piece that the user wrote earns some back the first time it is met,
# so a program may be as long as its file, while a loop or a recursion that runs away is soon stopped.
STEPS = 1_200_000
STEPS_EARNED = 2_500


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Error(f"{what} is over the limit of {limit:,}")


class Budget:
    def __init__(self) -> None:
        self.left = STEPS

    def earn(self) -> None:
        self.left = min(self.left + STEPS_EARNED, STEPS)

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            hint = "loops and calls are unrolled; use compute() or a reduction for work that grows with the data"
            raise Error(f"the code unrolled from here is over the limit of {STEPS:,} steps", hint=hint)
