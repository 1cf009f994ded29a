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


def spell(node: Node | None) -> str:
    """An annotation as text."""
    if node is None:
        return ""
    first, *rest = [spell(child) if isinstance(child, Node) else str(child) for child in node.children] or [""]
    if node.data == "tuple":
        return f"({', '.join(map(spell, subtrees(node)))})"
    if node.data == "subscript":
        return f"{first}[{rest[0][1:-1] or '()' if node.children[1].data == 'tuple' else rest[0]}]"
    if node.data == "call":
        return f"{first}({', '.join(rest)})"
    if node.data == "chain":
        return " ".join(
            f"({part})" if getattr(child, "data", "") == "chain" else part
            for child, part in zip(node.children, [first, *rest])
        )
    return {"attribute": ".", "keyword": "="}.get(node.data, "").join([first, *rest])
