"""What a mistyped name was probably meant to be."""

from collections.abc import Iterable

from tdsl.dtypes import PLAIN_TYPES

# Names from NumPy and C.
FOREIGN_NAMES = {
    **{dtype.numpy.name + suffix: name for name, dtype in PLAIN_TYPES.items() for suffix in ("", "_t")},
    **{f"i{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    **{"half": "f16", "double": "f64", "where": "select", "clip": "clamp", "astype": "cast", "flip": "reverse"},
    **{"minimum": "min", "maximum": "max", "mean": "reduce_mean", "prod": "reduce_prod", "T": "transpose"},
}


def suggest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches  # slow to import, and needed only for errors

    known = list(known)
    if FOREIGN_NAMES.get(name) in known:
        return f"did you mean {FOREIGN_NAMES[name]}?"
    matches = [other for other in known if other.lower() == name.lower()] or get_close_matches(name[:100], known, 1)
    return f"did you mean {matches[0]}?" if matches else None
