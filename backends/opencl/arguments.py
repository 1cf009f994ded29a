"""A kernel's arguments as OpenCL C. A device may allow only 1,024 bytes of them, or 256 in the embedded profile."""

from typing import NamedTuple

ARGUMENT_BYTES = 8  # the most that a pointer, an index or a reciprocal takes


class Arguments(NamedTuple):
    pointers: dict[str, str]  # the declaration of each, by the name of its first element's offset
    numbers: list[str]
    reciprocals: list[str]

    @property
    def size(self) -> int:
        return ARGUMENT_BYTES * (2 * len(self.pointers) + len(self.numbers) + len(self.reciprocals))

    def one_by_one(self) -> str:
        buffers = [f"{pointer}, const INDEX {origin}" for origin, pointer in self.pointers.items()]
        numbers = [f"const INDEX {name}" for name in self.numbers]
        return ",\n    ".join([*buffers, *numbers]) + "".join(f" RECIPROCAL({name})" for name in self.reciprocals)

    def with_table(self) -> str:
        return ",\n    ".join([*self.pointers.values(), "const __global INDEX *table"])

    def from_table(self) -> list[str]:
        """The statements that give the kernel's body the same names."""
        indices = [*self.pointers, *self.numbers]
        return [f"const INDEX {name} = table[{k}];" for k, name in enumerate(indices)] + [
            f"RECIPROCAL_AT({name}, table + {len(indices) + 2 * k})" for k, name in enumerate(self.reciprocals)
        ]
