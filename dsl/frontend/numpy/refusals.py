"""NumPy's functions that a kernel cannot call, and what to write instead."""

from tdsl.frontend.graph import Graph
from tdsl.frontend.suggestions import Rewrite
from tdsl.frontend.values import Value

_BY_MASK = "return the mask, and call np.nonzero on it after the kernel; or choose with np.where(mask, a, b)"
REFUSALS = {
    "cumsum": "along a short last axis, write `({0}[..., None, :] * np.tri({0}.shape[-1], dtype={0}.dtype)).sum(-1)`",
    "bincount": "for 256 values, write `({0}[:, None] == np.arange(256)).sum(axis=0)`",
    "histogram": "count with (x.reshape(-1, 1) == np.arange(256)).sum(axis=0), after scaling x to its bins",
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere"), _BY_MASK),
    "cumprod": "",
    "partition": "write `np.sort({0})`, which puts every element in its place",
    "argpartition": "write `np.argsort({0})`, or find the k greatest with top_k({0}, k) from tdsl.language",
}


def refuse(name: str, graph: Graph, /, *arguments: Value, **keywords: Value) -> Value:
    outside = f"compute `np.{name}({{*}})` in NumPy, and pass it to the kernel as an argument"
    hint = REFUSALS.get(name)
    raise Rewrite(f"a kernel cannot call np.{name}", hint=f"{hint}; or {outside}" if hint else outside)
