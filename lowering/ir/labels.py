"""Which named value of the source an expression came from.

Interned nodes are shared between programs, so this is kept beside them, for the length of one compilation.
Labels name variables in dumps and generated code. They never affect what is computed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tdsl.lowering.ir.expr import Expr


class Label(NamedTuple):
    name: str
    line: int


_labels: ContextVar[dict[Expr, Label] | None] = ContextVar("labels", default=None)


@contextmanager
def recording(labels: dict[Expr, Label]) -> Iterator[None]:
    """Keep labels in, and look them up in, this table."""
    token = _labels.set(labels)
    try:
        yield
    finally:
        _labels.reset(token)


def label_of(node: Expr) -> Label | None:
    return (_labels.get() or {}).get(node)


def attach(node: Expr, label: Label | None) -> Expr:
    labels = _labels.get()
    if label and labels is not None and node.args:
        labels.setdefault(node, label)
    return node


def inherit(new: Expr, old: Expr) -> Expr:
    return new if new is old else attach(new, label_of(old))
