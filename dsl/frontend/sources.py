"""Source text from a file, a string or a Python function."""

import inspect
import os
import re
from collections.abc import Callable
from typing import Any

from tdsl.backends import cache
from tdsl.frontend import limits
from tdsl.frontend.interface import Source
from tdsl.lowering.errors import Error
from tdsl.onnx import cached


def from_text(text: str, file: str = "<source>", folder: str = ".", first_line: int = 1) -> Source:
    limits.check(len(text), limits.SOURCE_CHARACTERS, f"the number of characters in {file}")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Source(text, file, os.path.abspath(folder), first_line)


def from_path(path: str | os.PathLike[str]) -> Source:
    file = os.fspath(path)
    if file.endswith(".onnx"):
        return Source(cached.source_text(file), file, cache.folder())
    try:
        with open(file, encoding="utf-8") as stream:
            return from_text(stream.read(limits.SOURCE_CHARACTERS + 1), file, os.path.dirname(file))
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise Error(f"cannot read {file}: {error}", hint="source files are UTF-8 text") from None


def data_files(source: Source) -> dict[str, str]:
    """The `contents` of each file that the source names for `load`, by path."""
    names = re.findall(r"""["']([^"'\n]+\.np[yz])["']""", f"{source.text} {source.captured}")
    return {path: contents(path) for path in (data_path(source, name) for name in dict.fromkeys(names))}


def data_path(source: Source, name: str) -> str:
    """A model's weights are in the cache, and are put back if it has dropped them."""
    path = os.path.join(source.folder, name)
    if source.file.endswith(".onnx") and not cache.touch(path):
        cached.source_text(source.file)
    return path


def contents(path: str) -> str:
    """What tells whether a file has changed: the text of a source, and the digest of arrays. Empty if it is gone."""
    try:
        if not path.endswith((".npy", ".npz")):
            return from_path(path).text
        return cache.file_digest(path)
    except (Error, OSError, ValueError):
        return ""


def from_function(function: Callable[..., Any]) -> Source:
    """The function as it stands in its file, indentation and decorators included, so that errors point there."""
    try:
        lines, first_line = inspect.getsourcelines(function)
    except (OSError, TypeError):
        hint = "define it in a file or a notebook, or pass its text to tdsl.compile()"
        raise Error(f"cannot find the source of {function!r}", hint=hint) from None
    file = inspect.getfile(function)
    folder = os.path.dirname(file) if os.path.isfile(file) else "."
    return from_text("".join(lines), file, folder, first_line)._replace(captured=())
