"""One line of a dump as tokens, and the names, numbers and lists that they spell."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tdsl.lowering.errors import Error, Span
from tdsl.lowering.text import syntax

MAX_LIST = 4096
MAX_NUMBER_LENGTH = 40

TOKEN = re.compile(
    rf"""(?P<comment>\#.*)
       | (?P<number>[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)
       | (?P<name>{syntax.NAME.pattern})
       | (?P<value>%\w+(?:\.\w+)*)
       | (?P<string>"(?:[^"\\]|\\.)*"?)
       | (?P<symbol>\.\.|//|<<|>>|[=!<]=|\S)""",
    re.VERBOSE,
)

T = TypeVar("T")


class Token(NamedTuple):
    kind: str
    text: str
    column: int


class Cursor:
    """Reads one line from left to right."""

    def __init__(self, file: str, number: int, text: str) -> None:
        self.file, self.number, self.text = file, number, text
        self.indent = len(text) - len(text.lstrip())
        self._matches = TOKEN.finditer(text)
        self.token = self.previous = Token("end", "", 0)
        self.take()

    def take(self) -> Token:
        self.previous, match = self.token, next(self._matches, None)
        if match is None or match.lastgroup == "comment":
            self.token = Token("end", "", match.start() if match else len(self.text))
        else:
            self.token = Token(str(match.lastgroup), match[0], match.start())
        return self.previous

    def error(self, message: str, token: Token | None = None, hint: str | None = None) -> Error:
        _, text, column = token or self.token
        return Error(message, Span(self.file, self.number, column + 1, self.text, len(text)), hint)

    def expected(self, what: str) -> Error:
        found = "the end of the line" if self.token.kind == "end" else repr(self.token.text[:40])
        return self.error(f"expected {what}, found {found}")

    def accept(self, text: str) -> bool:
        return self.token.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(repr(text) if text else "the end of the line")

    def name(self) -> str:
        if self.token.kind == "name":
            return self.take().text
        if self.token.kind != "string":
            raise self.expected("a name")
        try:
            return str(json.loads(self.take().text))
        except ValueError:
            raise self.error("this is not a valid JSON string", self.previous) from None

    def at_number(self) -> bool:
        return self.token.kind == "number" or self.token.text in ("-", *syntax.WORDS)

    def number_or_bool(self) -> float:
        negative = self.accept("-")
        kind, text, _ = self.token
        if (kind != "number" and text not in syntax.WORDS) or len(text) > MAX_NUMBER_LENGTH:
            raise self.expected(f"a number of at most {MAX_NUMBER_LENGTH} characters")
        self.take()
        value = syntax.WORDS[text] if kind != "number" else int(text) if text.isdigit() else float(text)
        return -value if negative else value

    def integer(self) -> int:
        value = self.number_or_bool()
        if type(value) is not int or abs(value) >= 1 << 63:
            raise self.error("expected a whole number that fits 64 bits", self.previous)
        return value

    def separated(self, item: Callable[[], T], *closers: str) -> tuple[T, ...]:
        """Items between commas, up to one of the closing symbols, which is left unread."""
        items = []
        while self.token.text not in closers:
            items.append(item())
            if not self.accept(","):
                break
        return tuple(items)

    def bracketed(self, item: Callable[[], T]) -> tuple[T, ...]:
        self.expect("[")
        items = self.separated(item, "]")
        self.expect("]")
        return items

    def numbers(self) -> tuple[Any, ...]:
        """A list in which `first..last by step` stands for evenly spaced whole numbers."""
        found: list[float] = []

        def run() -> None:
            first = self.number_or_bool()
            if type(first) is int and self.accept(".."):
                last, step = self.integer(), self.integer() if self.accept("by") else 1
                if step == 0 or (last - first) % step or (last - first) // step < 0:
                    raise self.error(f"steps of {step} do not lead from {first} to {last}", self.previous)
                found.extend(range(first, last + step, step)[: MAX_LIST + 1])
            else:
                found.append(first)
            if len(found) > MAX_LIST:
                raise self.error(f"a list may hold at most {MAX_LIST} numbers", self.previous)

        self.bracketed(run)
        return tuple(found)
