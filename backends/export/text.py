"""Pieces of C text. Whatever users wrote stays a name, a comment or a string."""

import re
import textwrap
from collections.abc import Iterable
from importlib.resources import files

# Every compiler that matters takes far longer strings than the standard asks, and reads them faster than lists.
LONG_STRINGS = '#pragma GCC diagnostic ignored "-Woverlength-strings"'

_ESCAPES = [chr(b) if 32 <= b < 127 and chr(b) not in '"?\\' else f"\\{b:03o}" for b in range(256)]
_ESCAPES[ord("\n")] = "\\n"


def resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"))


def comment(*lines: str) -> str:
    """Users' text cannot end the comment, open another or join two lines."""
    safe = (re.sub(r"[^ -~]|\\|\*(?=/)|(?<=/)\*|(?<=\?)\?", "_", line) for line in lines)
    return "/* " + "\n * ".join(safe).replace(" \n", "\n") + " */"


def string(lines: Iterable[bytes]) -> str:
    """A string literal, with each piece on a line of its own."""
    return "".join(f'\n"{"".join(map(_ESCAPES.__getitem__, line))}"' for line in lines) or '""'


def array(element: str, items: Iterable[object]) -> str:
    """A pointer to constants, for use outside functions."""
    listed = textwrap.fill(", ".join(map(str, items)), 120, subsequent_indent="\t\t", break_on_hyphens=False)
    return f"(const {element}[]){{{listed}}}" if listed else "NULL"


def compact(code: str) -> str:
    """A third of a kernel's text would be indentation, and the `const` of values that never change anyway."""
    code = re.sub(r"^( +)const (?=\w+ \w+ = )", r"\1", code, flags=re.MULTILINE)
    return re.sub(r"^(    )+", lambda found: "\t" * (len(found[0]) // 4), code, flags=re.MULTILINE)


def joined(*parts: str) -> str:
    return "\n\n".join(part.strip() for part in parts if part) + "\n"
