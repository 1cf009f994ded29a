"""Scopes, function values, and matching a call's arguments to parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tdsl.frontend.namespaces import Definition
from tdsl.frontend.suggestions import REDUCTIONS, Rewrite, suggest
from tdsl.frontend.syntax import Node, spell
from tdsl.frontend.values import Builtin, Tensor, Value, shape_of
from tdsl.lowering.errors import Error

Returned = tuple[Value, Node]  # a function's result, and its `return` statement


class Scope:
    """The local names of a call, a lambda or a comprehension, somewhere within a top-level definition."""

    __slots__ = (
        "arguments",
        "definition",
        "early_returns",
        "follows_numpy",
        "in_library",
        "names",
        "parent",
        "purpose",
    )

    def __init__(
        self, definition: Definition, parent: Scope | None = None, names: dict[str, Value] | None = None
    ) -> None:
        self.definition, self.parent, self.names = definition, parent, names or {}
        self.in_library, self.follows_numpy = definition.namespace.is_library, definition.namespace.follows_numpy
        self.arguments: tuple[Value, ...] = ()
        self.purpose = "the result"  # what the caller will name the result
        self.early_returns: tuple[tuple[Tensor, Value], ...] = ()  # each with the run-time test that it is made under

    def child(self, names: dict[str, Value]) -> Scope:
        return Scope(self.definition, self, names)

    def visible(self) -> list[str]:
        return [*self.names, *(self.parent.visible() if self.parent else ())]


class Formal(NamedTuple):
    """A parameter as declared. `is_rest` marks `*name`."""

    name: str
    node: Node
    annotation: Node | None = None
    default: Node | None = None
    keyword_only: bool = False
    is_rest: bool = False


# What Python's type hints are made of, and tdsl's are not.
_HINT_WORDS = {
    *("ndarray", "NDArray", "ArrayLike", "DTypeLike", "Any", "Optional", "Union", "Literal", "Callable", "None", "|"),
    *("Tuple", "List", "list", "Sequence", "Iterable"),
}


def own_annotation(node: Node | None, scope: Scope) -> Node | None:
    """The annotation, unless it is one of Python's type hints, which NumPy code may have and which say nothing."""
    if node is None or not scope.follows_numpy:
        return node
    words = set(re.findall(r"\w+|\|", text := spell(node)))
    is_hint = words & _HINT_WORDS or re.search(r"tuple\[(int|float|bool|str|tuple)\b", text)
    return None if is_hint else node


def formals_of(parameters: Node, scope: Scope) -> list[Formal]:
    formals, keyword_only = [], False
    for node in parameters.children:
        if node.data == "rest":
            if name := node.children[1]:
                formals.append(Formal(name.value, node, is_rest=True))
            keyword_only = True
        else:
            annotation = own_annotation(node.children[1], scope) if node.data == "parameter" else None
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
    bound: dict[str, Value] = field(default_factory=dict)  # the parameters that `kernel.bind` has fixed

    @property
    def open_formals(self) -> list[Formal]:
        return [formal for formal in self.formals if formal.name not in self.bound] if self.bound else self.formals

    def bind(self, positional: Sequence[Value], keywords: Mapping[str, Value]) -> dict[str, Value]:
        bound, rest, formals = {}, list(positional), self.open_formals
        for formal in formals:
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
        names = [formal.name for formal in formals]
        for name, value in keywords.items():
            if name not in names:
                hint = suggest(name, names) or f"its parameters are {', '.join(names)}"
                raise Error(f"{self.name} has no parameter {name}", hint=hint)
            if name in bound:
                raise Error(f"{self.name} is given {name} twice")
            bound[name] = value
        bound = self.defaults | bound
        if not bound.keys() >= set(names):
            missing = [name for name in names if name not in bound]
            raise Error(f"{self.name} needs a value for {', '.join(missing)}")
        return bound | self.bound if self.bound else bound


def check_builtin_call(function: Builtin, count: int, keywords: tuple[str, ...]) -> None:
    if (count, keywords) not in function.accepted:
        try:
            inspect.signature(function.run).bind(None, *range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            raise Error(f"in the call of {function.name}: {error}") from None
        function.accepted.add((count, keywords))


def check_not_a_reduction(function: Value, positional: Sequence[Value], keywords: Mapping[str, Value]) -> None:
    """Python's `max` and its kin, called as NumPy's would be."""
    is_standard = isinstance(function, Builtin) or (isinstance(function, Function) and function.scope.in_library)
    if not (is_standard and function.name in REDUCTIONS and positional and shape_of(positional[0])):
        return
    is_alone = isinstance(function, Function) and len(positional) + len(keywords) == 1
    if is_alone or keywords.keys() & {"axis", "keepdims"}:
        message = f"{function.name} takes separate values, and does not reduce a tensor"
        raise Rewrite(message, hint=f"write `{REDUCTIONS[function.name]}({{*}})`")
