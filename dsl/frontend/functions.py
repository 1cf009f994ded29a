"""Scopes, function values, and matching a call's arguments to parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tdsl.frontend.namespaces import Definition
from tdsl.frontend.suggestions import suggest
from tdsl.frontend.syntax import Node
from tdsl.frontend.values import Value
from tdsl.lowering.errors import Error


class Scope:
    """The local names of a call, a lambda or a comprehension, somewhere within a top-level definition."""

    __slots__ = ("definition", "in_library", "names", "parent")

    def __init__(
        self, definition: Definition, parent: Scope | None = None, names: dict[str, Value] | None = None
    ) -> None:
        self.definition, self.parent, self.names = definition, parent, names or {}
        self.in_library = definition.namespace.is_library

    def child(self, names: dict[str, Value]) -> Scope:
        return Scope(self.definition, self, names)


class Formal(NamedTuple):
    """A parameter as declared. `is_rest` marks `*name`."""

    name: str
    node: Node
    annotation: Node | None = None
    default: Node | None = None
    keyword_only: bool = False
    is_rest: bool = False


def formals_of(parameters: Node) -> list[Formal]:
    formals, keyword_only = [], False
    for node in parameters.children:
        if node.data == "rest":
            if name := node.children[1]:
                formals.append(Formal(name.value, node, is_rest=True))
            keyword_only = True
        else:
            annotation = node.children[1] if node.data == "parameter" else None
            formals.append(Formal(node.children[0].value, node, annotation, node.children[-1], keyword_only))
    return formals


@dataclass(eq=False, repr=False)
class Function:
    name: str
    formals: list[Formal]
    defaults: dict[str, Value]
    body: Node  # a block, or a lambda's expression
    scope: Scope
    returns: Node | None = None

    def bind(self, positional: Sequence[Value], keywords: Mapping[str, Value]) -> dict[str, Value]:
        bound, rest = {}, list(positional)
        for formal in self.formals:
            if formal.is_rest:
                bound[formal.name], rest = tuple(rest), []
            elif rest and not formal.keyword_only:
                bound[formal.name] = rest.pop(0)
        if rest:
            by_keyword = next(
                (f"pass {f.name} by keyword, as {f.name}=..." for f in self.formals if f.keyword_only), None
            )
            raise Error(
                f"{self.name} takes at most {len(bound)} positional arguments, not {len(positional)}", hint=by_keyword
            )
        names = [formal.name for formal in self.formals]
        for name, value in keywords.items():
            if name not in names:
                hint = suggest(name, names) or f"its parameters are {', '.join(names)}"
                raise Error(f"{self.name} has no parameter {name}", hint=hint)
            if name in bound:
                raise Error(f"{self.name} is given {name} twice")
            bound[name] = value
        bound = self.defaults | bound
        if len(bound) < len(names) and (missing := [name for name in names if name not in bound]):
            raise Error(f"{self.name} needs a value for {', '.join(missing)}")
        return bound
