"""NumPy's functions that a kernel cannot call, and what to write instead."""

from tdsl.frontend.graph import Graph
from tdsl.frontend.suggestions import Rewrite
from tdsl.frontend.values import Value

_BY_MASK = "keep a fixed number of rows with compress(mask, x, size), or return the mask and call np.nonzero on that"
REFUSALS = {
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere"), _BY_MASK),
    "partition": "write `np.sort({0})`, which puts every element in its place",
    "argpartition": "write `np.argsort({0})`, or find the k greatest with top_k({0}, k) from tdsl.language",
}


def refuse(name: str, graph: Graph, /, *arguments: Value, **keywords: Value) -> Value:
    outside = f"compute `np.{name}({{*}})` in NumPy, and pass it to the kernel as an argument"
    hint = REFUSALS.get(name)
    raise Rewrite(f"a kernel cannot call np.{name}", hint=f"{hint}; or {outside}" if hint else outside)
