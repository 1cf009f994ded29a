"""The two kinds of fault: the user's, and the compiler's own."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Span(NamedTuple):
    """A place in a source file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    text: str
    width: int = 1

    def excerpt(self) -> str:
        # Tabs are kept, so that the caret lines up however wide they are shown.
        indent = "".join(c if c == "\t" else " " for c in self.text[: self.column - 1])
        return f"    {self.text}\n    {indent}{'^' * max(self.width, 1)}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class Error(Exception):
    """A mistake in a program, its arguments or the set-up, with its place and a way out where there is one."""

    __module__ = "tdsl"

    def __init__(self, message: str, at: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, at, hint)
        self.message, self.at, self.hint = message, at, hint

    def forget_frames(self) -> None:
        self.__traceback__ = self.__context__ = self.__cause__ = None

    def __str__(self) -> str:
        text = f"{self.at}: {self.message}\n{self.at.excerpt()}" if self.at else self.message
        return f"{text}\nhint: {self.hint}" if self.hint else text


def user_facing(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Has an `Error` seem to come from the call itself, so that its traceback holds only the caller's frames."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except Error as error:
            error.forget_frames()
            raise  # which, being bare, does not add this frame

    return call


class CompilerBug(Exception):
    """A fault in tdsl itself. It is not an `Error`, so that code which handles bad input does not hide it."""
