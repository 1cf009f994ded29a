"""The complex arrays that `np.fft` gives. Each is two real tensors, and none is a kernel's argument or result."""

from dataclasses import replace

from tdsl.frontend.graph import Graph
from tdsl.frontend.namespaces import numpy_library
from tdsl.frontend.values import Complex, Value
from tdsl.lowering.errors import Error

# For each operator and NumPy function, its meaning in `transforms.tdsl`.
_MEANINGS = {
    **dict.fromkeys(("abs", "absolute"), "complex_abs"),
    **dict.fromkeys(("neg", "negative"), "complex_neg"),
    **dict.fromkeys(("sub", "subtract"), "complex_sub"),
    **dict.fromkeys(("mul", "multiply"), "complex_times"),
    **dict.fromkeys(("div", "truediv", "divide"), "complex_div"),
    "add": "complex_add",
}
_TAKE_EITHER_KIND = ("fft.", "real", "imag", "angle", "conj")


def refusal(what: str) -> Error:
    return Error(f"a kernel cannot {what} a complex array", hint="use its parts, z.real and z.imag, or np.abs(z)")


def takes_either_kind(name: str) -> bool:
    return name.startswith(_TAKE_EITHER_KIND)


def operate(graph: Graph, name: str, *operands: Value) -> Value:
    if name not in _MEANINGS:
        raise refusal(f"apply {name.lstrip('.')} to")
    return graph.call(graph.library(_MEANINGS[name], numpy_library), *operands)


def new(graph: Graph, real: Value, imag: Value) -> Complex:
    """Its parts have one shape and type, and memory of their own."""
    alike = graph.call(graph.library("_alike_parts", numpy_library), real, imag)
    return Complex(*map(replace, alike))
