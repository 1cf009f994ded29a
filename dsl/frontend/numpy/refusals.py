"""NumPy's functions that a kernel cannot call, and what to write instead."""

import re

from tdsl.frontend.graph import Graph
from tdsl.frontend.suggestions import Rewrite
from tdsl.frontend.values import Value

_BY_MASK = "return the mask, and call np.nonzero on it after the kernel; or choose with np.where(mask, a, b)"
REFUSALS = {
    "cumsum": "along a short last axis, write `({0}[..., None, :] * np.tri({0}.shape[-1], dtype={0}.dtype)).sum(-1)`",
    "bincount": "for 256 values, write `({0}[:, None] == np.arange(256)).sum(axis=0)`",
    "histogram": "count with (x.reshape(-1, 1) == np.arange(256)).sum(axis=0), after scaling x to its bins",
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere"), _BY_MASK),
    **dict.fromkeys(("cumprod", "sort", "argsort"), ""),
}


def refuse(name: str, graph: Graph, /, *arguments: Value, **keywords: Value) -> Value:
    outside = f"compute `np.{name}({{*}})` in NumPy, and pass it to the kernel as an argument"
    hint = _without_einsum(*arguments) if name == "einsum" and arguments else REFUSALS.get(name)
    raise Rewrite(f"a kernel cannot call np.{name}", hint=f"{hint}; or {outside}" if hint else outside)


def _without_einsum(subscripts: Value, *operands: Value) -> str | None:
    """Each operand with its axes in one order, so that they broadcast; then their product, summed."""
    match = re.fullmatch(
        r"([a-zA-Z,]+)->([a-zA-Z]*)", re.sub(r"(^|,|>)\.\.\.", r"\1", str(subscripts).replace(" ", ""))
    )
    terms = match[1].split(",") if match else []
    if not match or any(len(set(term)) < len(term) for term in terms):
        return "multiply with broadcasting, and then sum"
    letters = list(dict.fromkeys(match[2] + "".join(terms)))
    factors = []
    for position, term in enumerate(terms, 1):
        factor, order = f"{{{position}}}", [term.index(c) - len(term) for c in letters if c in term]
        if order != sorted(order):
            factor = f"np.moveaxis({factor}, {order}, {sorted(order)})"
        keys = ", ".join(":" if letter in term else "None" for letter in letters)
        factors.append(f"{factor}[..., {keys}]" if "None" in keys else factor)
    return f"write `({' * '.join(factors)}).sum(axis={tuple(range(len(match[2]) - len(letters), 0))})`"
