"""Arithmetic on sizes as plain data, so that a cached kernel can work out shapes without the IR modules."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tdsl.lowering.ir.expr import Expr

# What is common on indices and tests. Any other operation is left to the IR's own definition.
_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le")},
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda test, a, b: a if test else b,
}


class Formulas(NamedTuple):
    """Expressions over sizes and variables, as steps in order: (op, type, constant or name, earlier steps)."""

    steps: tuple[tuple[str, str, Any, tuple[int, ...]], ...]
    roots: tuple[int, ...]

    @staticmethod
    def of(roots: Sequence[Expr]) -> Formulas:
        from tdsl.lowering.ir.expr import walk

        at = {node: position for position, node in enumerate(walk(*roots))}
        steps = tuple((node.op, node.dtype.name, node.attr, tuple(at[arg] for arg in node.args)) for node in at)
        return Formulas(steps, tuple(at[root] for root in roots))

    @property
    def names(self) -> list[str]:
        """The sizes and variables that it needs."""
        return [attr for op, _, attr, _ in self.steps if op in ("size", "var")]

    def __call__(self, variables: Mapping[str, int]) -> list[int]:
        values: list[Any] = []
        for op, dtype, attr, args in self.steps:
            if not args:
                values.append(attr if op == "const" else variables[attr])
            elif op in _PLAIN and dtype in ("index", "bool"):
                values.append(_PLAIN[op](*[values[arg] for arg in args]))
            elif (op, dtype) == ("not", "bool"):
                values.append(not values[args[0]])
            else:
                values.append(_evaluate(op, dtype, [(values[arg], self.steps[arg][1]) for arg in args]))
        return [int(values[root]) for root in self.roots]


def _evaluate(op: str, dtype: str, operands: list[tuple[Any, str]]) -> Any:
    import numpy as np

    from tdsl.lowering.ir.ops import evaluate
    from tdsl.lowering.ir.types import named

    return evaluate(op, named(dtype), *(np.asarray(value, named(kind).numpy) for value, kind in operands)).item()
