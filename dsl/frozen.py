"""A frozen dataclass without `dataclasses`, whose import would be a seventh of a start from the cache."""

from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True)
class Frozen:
    """A subclass annotates its fields, which are given by position. Unlike a `NamedTuple`, it is no tuple."""

    def __init__(self, *values: Any) -> None:
        vars(self).update(zip(type(self).__annotations__, values, strict=True))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"
