"""What people meant. Where that is not plain, nothing is suggested."""

import builtins
import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tdsl.dtypes import PLAIN_TYPES
from tdsl.lowering.errors import Error

# Names from NumPy, PyTorch and C, and the language's own for the same thing.
FOREIGN_NAMES = {
    **{dtype.numpy.name + suffix: name for name, dtype in PLAIN_TYPES.items() for suffix in ("", "_t")},
    **{f"i{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"half": "f16", "double": "f64", "where": "select", "clip": "clamp", "astype": "cast", "flip": "reverse"},
    **{"minimum": "min", "maximum": "max", "mean": "reduce_mean", "prod": "reduce_prod", "permute": "transpose"},
    **{"amin": "reduce_min", "amax": "reduce_max", "std": "reduce_std", "var": "reduce_variance", "take": "gather"},
    **{"power": "pow", "absolute": "abs", "rint": "round", "ravel": "flatten", "cat": "concatenate"},
    **{"concat": "concatenate", "zeros": "full", "ones": "full", "dim": "axis", "keepdim": "keepdims"},
}
_IDIOMS = {
    **dict.fromkeys(("np", "numpy"), "write `import numpy as np` at the top of the file"),
    **{name: f'write activation(x, "{name}")' for name in ("relu", "gelu", "elu", "swish")},
    "math": "write `import math` at the top of the file",
    "print": "a kernel cannot print; return the value, or see kernel.explain()",
}
INSTEAD_OF_LOOPS = (
    "work on whole tensors: x[1:] - x[:-1] for neighbours, reduce_sum(x, axis=0) for a total, "
    "or compute((N,), lambda i: ...) to give each element by its index"
)
# What the functions that Python has for a few values are called for a whole tensor.
REDUCTIONS = {"min": "reduce_min", "max": "reduce_max", "sum": "reduce_sum", "all": "reduce_min", "any": "reduce_max"}


class Rewrite(Error):
    """An error whose hint has `{0}`, `{1}` and `{*}` in place of the operands as the user wrote them."""

    def filled(self, operands: Sequence[str], everything: str) -> Error:
        texts = {"*": everything, **{str(k): text for k, text in enumerate(operands)}}
        return Error(self.message, self.at, re.sub(r"\{([\d*])\}", lambda m: texts.get(m[1], "x"), self.hint or ""))


def suggest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one is another word for, or a slip of the fingers away from."""
    known = list(known)
    matches = [other for other in known if other == FOREIGN_NAMES.get(name) or other.lower() == name.lower()]
    matches = matches or [other for other in known if _is_slip(name, other)]
    return f"did you mean {' or '.join(list(dict.fromkeys(matches))[:2])}?" if matches else None


def for_undefined(name: str, standard: Collection[str], own: Iterable[str]) -> str | None:
    """A word that means something elsewhere is no slip for one of the language's."""
    if name in _IDIOMS:
        return _IDIOMS[name]
    if FOREIGN_NAMES.get(name) in standard or not any(name in vars(each) for each in (np, math, builtins)):
        return suggest(name, [*own, *standard])
    return suggest(name, own)


def _is_slip(a: str, b: str) -> bool:
    """One letter added, dropped or changed, or two swapped. Digits tell names apart, so they are never slips."""
    if min(len(a), len(b)) < 3 or re.sub(r"\D", "", a) != re.sub(r"\D", "", b):
        return False
    k = next((k for k, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))
    a, b = a[k:], b[k:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]
