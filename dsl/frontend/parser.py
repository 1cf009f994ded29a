"""From source text to a syntax tree, or to an error that points at the fault."""

import ast
import io
import keyword
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import cast

import lark
from lark import Lark, Token
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from tdsl.backends import cache as disk
from tdsl.frontend import limits
from tdsl.frontend.interface import Source
from tdsl.frontend.syntax import Node, span
from tdsl.lowering.errors import Error, Span

CLOSERS = {"(": ")", "[": "]"}
CONSTANTS = {"TRUE": True, "FALSE": False, "NONE": None, "ELLIPSIS": ...}
# Python's keywords that are not tdsl's, and what to do instead.
FOREIGN_KEYWORDS = {
    **dict.fromkeys(keyword.kwlist),
    "while": "use `for` over a compile-time range",
    "try": "test the case with `if`, or catch the error around the call",
}
SPELLINGS = {"_NEWLINE": "end of line", "_INDENT": "indent", "_DEDENT": "end of block", "$END": "end of file"}
# What to say is missing: the first of these that the parser would accept.
EXPECTATIONS = {
    "_INDENT": "an indented block",
    "NUMBER": "an expression",
    "NAME": "a name",
    "RPAR": "',' or ')'",
    "RSQB": "',' or ']'",
    "COLON": "':'",
    "ELSE": "'else'",
}


class _Fault(Exception):
    def __init__(self, token: Token, message: str, hint: str | None = None) -> None:
        self.token, self.message, self.hint = token, message, hint


class Indenter(PostLex):
    """Turns indentation into tokens, and gives each literal its value. The first line sets the left margin."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        margins: list[int] = []
        brackets: list[Token] = []
        line_start = line_end = None
        for token in stream:
            if token.type == "_NEWLINE":
                if not brackets:
                    line_start, line_end = token, line_end or token
                continue
            if line_start and line_end:
                if margins:
                    yield line_end
                yield from _indentation(margins, len(line_start.expandtabs()), token)
                line_start = line_end = None
            _match_brackets(brackets, token)
            yield _with_value(token)
        if brackets:
            raise _Fault(brackets[-1], f"this '{brackets[-1]}' is never closed")
        if margins and line_end:
            yield line_end
            yield from (Token.new_borrow_pos("_DEDENT", "", line_end) for _ in margins[1:])


def _indentation(margins: list[int], width: int, first: Token) -> Iterator[Token]:
    if not margins or width > margins[-1]:
        margins.append(width)
        if len(margins) > limits.NESTING:
            raise _Fault(first, f"the nesting of blocks is over the limit of {limits.NESTING}")
        if len(margins) > 1:
            yield Token.new_borrow_pos("_INDENT", "", first)
    elif width not in margins:
        raise _Fault(first, "this line's indentation matches no outer block")
    while width < margins[-1]:
        margins.pop()
        yield Token.new_borrow_pos("_DEDENT", "", first)


def _match_brackets(brackets: list[Token], token: Token) -> None:
    if token in CLOSERS:
        brackets.append(token)
        if len(brackets) > limits.NESTING:
            raise _Fault(token, f"the nesting of brackets is over the limit of {limits.NESTING}")
    elif token.type in ("RPAR", "RSQB") and (not brackets or CLOSERS[brackets.pop()] != token):
        raise _Fault(token, f"this '{token}' closes nothing")
    elif brackets and token.type in ("RETURN", "DEF", "ASSERT"):
        raise _Fault(brackets[-1], f"this '{brackets[-1]}' is never closed")


def _with_value(token: Token) -> Token:
    if token.type == "NAME":
        if token in FOREIGN_KEYWORDS:
            raise _Fault(token, f"tdsl has no `{token}`", FOREIGN_KEYWORDS[token])
        token.value = unicodedata.normalize("NFKC", token.value)
        if not token.value.isidentifier():
            raise _Fault(token, f"{token.value!r} is not a valid name")
    elif token.type in CONSTANTS:
        token.value = CONSTANTS[token.type]
    elif token.type in ("NUMBER", "STRING"):
        try:
            token.value = _number(token) if token.type == "NUMBER" else _string(token)
        except (SyntaxError, ValueError):
            raise _Fault(token, f"this is not a valid {token.type.lower()}") from None
    return token


def _number(text: str) -> float:
    if not text.lower().startswith("0x") and set(text) & set(".eE"):
        return float(text)
    if (value := int(text, 0)).bit_length() > limits.INTEGER_BITS:
        raise ValueError(text)
    return value


def _string(text: str) -> str:
    quoted = text.lstrip("rf")
    return str(ast.literal_eval("r" + quoted if "r" in text[: -len(quoted)] else quoted))


@cache
def _parser() -> Lark:
    """Building the tables takes far longer than loading them, so they are cached."""
    key = disk.key("parser", disk.installation(), lark.__version__)
    if entry := disk.get(key):
        return Lark.load(io.BytesIO(entry.artifact))
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    parser = Lark(grammar, parser="lalr", lexer="basic", postlex=Indenter(), tree_class=Node)
    parser.save(tables := io.BytesIO())
    disk.put(key, tables.getvalue())
    return parser


def parse(source: Source) -> list[Node]:
    """The top-level statements."""
    try:
        return cast(Node, _parser().parse(f"\n{source.text}\n")).children
    except _Fault as fault:
        raise Error(fault.message, span(source, fault.token), fault.hint) from None
    except UnexpectedCharacters as error:
        message = "this string is never closed" if error.char in "'\"" else f"unexpected character {error.char!r}"
        hint = "a kernel cannot make a dictionary or a set; use tuples" if error.char == "{" else None
        raise Error(message, span(source, error), hint) from None
    except UnexpectedToken as error:
        raise _unexpected(error.token, error.accepts or error.expected, span(source, error.token)) from None


def _unexpected(token: Token, accepted: set[str], at: Span) -> Error:
    message = f"unexpected {SPELLINGS.get(token.type, repr(str(token)))}"
    missing = next((text for kind, text in EXPECTATIONS.items() if kind in accepted), None)
    return Error(f"{message}: expected {missing}" if missing and token.type != "_INDENT" else message, at)


@lru_cache(maxsize=1024)
def parse_expression(text: str, line: int = 1, column: int = 1) -> Node:
    """An expression held in a string whose quote is at this place. Its syntax errors have no place of their own."""
    try:
        statements = parse(Source("\n" * (line - 1) + " " * (column - 1) + f"({text})", "", ""))
    except Error as error:
        raise Error(f"in {text!r}: {error.message}") from None
    if len(statements) != 1 or statements[0].data != "discard":
        raise Error(f"{text!r} is not an expression")
    expression: Node = statements[0].children[0]
    return expression
