"""Tuning records: the schedule that `tune` chose, as a small JSON file outside the cache."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

from tdsl.lowering.errors import Error

_VERSION = 1
_FIELDS = {"vector": int, "unroll": int, "rows": int, "work_group": int, "parallel": int}
_LIST_FIELDS = {"tile": int, "order": int, "store": str, "keep": str, "inline": str}
_LARGEST = 1 << 30

Choices = dict[str, Any]  # fields of a `Schedule`


def read(names: Sequence[str]) -> Choices:
    """The first of these records that exists. Nothing if there is none, or this release does not understand it."""
    path = next(filter(os.path.exists, map(_path, names)), None)
    if path is None:
        return {}
    import json

    try:
        with open(path, encoding="utf-8-sig") as file:
            record = json.load(file)
        if record["version"] != _VERSION:
            raise ValueError(f"it has version {record['version']}, not {_VERSION}")
        return {field: _checked(field, value) for field, value in record["schedule"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        warnings.warn(f"tdsl is ignoring the tuning record {path}: {error}", stacklevel=1)
        return {}


def write(name: str, function: str, target: str, choices: Choices) -> str:
    import json

    path = _path(name)
    draft = f"{path}.{os.getpid()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "w", encoding="utf-8") as file:
            json.dump({"version": _VERSION, "function": function, "target": target, "schedule": choices}, file)
        os.replace(draft, path)
    except OSError as error:
        hint = f"set TDSL_TUNING_DIR to another folder; the best schedule was {choices}"
        raise Error(f"cannot save the tuning record {path}: {error.strerror}", hint=hint) from None
    return path


def _checked(field: str, value: Any) -> Any:
    kind, items = (_LIST_FIELDS.get(field), value) if isinstance(value, list) else (_FIELDS.get(field), [value])
    least = 0 if field in ("order", "parallel") else 1
    has_type = kind is not None and all(type(item) is kind for item in items)
    if not has_type or (kind is int and not all(least <= item <= _LARGEST for item in items)):
        raise ValueError(f"{field}={value!r} is not part of a schedule")
    return tuple(value) if isinstance(value, list) else value


def _path(name: str) -> str:
    usual = os.path.join(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tdsl", "tuning")
    folder = os.environ.get("TDSL_TUNING_DIR") or usual
    return os.path.join(os.path.expanduser(folder), f"{name}.json")
