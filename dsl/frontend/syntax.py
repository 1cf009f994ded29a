"""The syntax tree, and the places and spellings of its nodes."""

import io
import pickle
from typing import Any

from lark import Token
from lark.exceptions import UnexpectedCharacters

from tdsl.frontend.interface import Source
from tdsl.lowering.errors import Span


class Node:
    """`data` names a rule of the grammar. A child is a node, a token, or None for an optional part left out."""

    __slots__ = ("children", "data")

    def __init__(self, data: str, children: list[Any]) -> None:
        self.data, self.children = str(data), children


def pack(node: Node) -> bytes:
    """A pickle of the tree. Lark's own would lose either the text of a literal or its value."""
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.dispatch_table = {Token: lambda t: (_token, (t.type, str(t), t.value, t.line, t.column))}
    pickler.dump(node)
    return stream.getvalue()


def _token(kind: str, text: str, value: Any, line: int, column: int) -> Token:
    token = Token(kind, text, None, line, column)
    token.value = value
    return token


def first_token(node: Node) -> Token:
    first: Node | Token = node
    while isinstance(first, Node):
        first = next(child for child in first.children if isinstance(child, Token) or (child and child.children))
    return first


def span(source: Source, place: Node | Token | UnexpectedCharacters) -> Span:
    """Where a node starts, or a token is."""
    place = first_token(place) if isinstance(place, Node) else place
    lines = source.text.split("\n")
    row, column = min(max(line_of(place), 1), len(lines)), place.column or 1
    width = min(len(place), len(lines[row - 1]) - column + 1) if isinstance(place, Token) else 1
    return Span(source.file, source.first_line + row - 1, column, lines[row - 1], max(width, 1))


def line_of(token: Token | UnexpectedCharacters) -> int:
    """Within the source text, not counting the line that `parse` puts before it."""
    return (token.line or 0) - 1


def subtrees(node: Node) -> list[Node]:
    return [child for child in node.children if isinstance(child, Node)]


def name_of(node: Node | None) -> str | None:
    """The name, if the node is nothing but one."""
    return str(node.children[0].value) if node is not None and node.data == "name" else None


def is_list(node: Node) -> bool:
    """Whether a tuple is written in square brackets."""
    return isinstance(node.children[0], Token) and node.children[0] == "["


# From the loosest to the tightest: kinds of node, and the symbols of chains.
_LEVELS = (
    "lambda conditional",
    "logic",
    "not",
    "comparison",
    "|",
    "^",
    "&",
    "<< >>",
    "+ -",
    "* / // % @",
    "unary",
    "**",
)
_PRECEDENCE = {key: level for level, keys in enumerate(_LEVELS) for key in keys.split()}
_FORMS = {
    "attribute": "{}.{}",
    "keyword": "{}={}",
    "conditional": "{} if {} else {}",
    "lambda": "{} {}: {}",
    "each": "{} {} in {}",
    "only": "if {}",
    "listed": "{}{}]",
}


def _precedence(node: Node) -> int:
    return _PRECEDENCE.get(str(node.children[1]) if node.data == "chain" else node.data, len(_LEVELS))


def spell(node: Node | Token | None, within: int = -1) -> str:
    """An expression as text. `within` is the precedence of the operator that it is an operand of."""
    if not isinstance(node, Node):
        return str(node or "")
    if _precedence(node) <= within:
        return f"({spell(node)})"
    if node.data in ("call", "subscript", "attribute"):
        owner, *rest = node.children
        if node.data == "subscript" and rest[0].data == "tuple" and not is_list(rest[0]):
            rest = subtrees(rest[0]) or rest
        form = {"call": "{}({})", "subscript": "{}[{}]", **_FORMS}[node.data]
        return form.format(spell_operand(owner), ", ".join(map(spell, rest)))
    if node.data == "tuple":
        items = list(map(spell, subtrees(node)))
        return f"[{', '.join(items)}]" if is_list(node) else f"({', '.join(items)}{',' * (len(items) == 1)})"
    if node.data == "slice":
        return ":".join(map(spell, subtrees(node)))
    parts = [spell(child, _precedence(node) if _precedence(node) < len(_LEVELS) else -1) for child in node.children]
    if node.data in _FORMS:
        return _FORMS[node.data].format(*parts)
    return {"unary": "", "starred": "", "lambda_parameters": ", "}.get(node.data, " ").join(filter(None, parts))


def spell_operand(node: Node) -> str:
    """As text that any operator, subscript or attribute may follow."""
    return spell(node, len(_LEVELS) - 1)
