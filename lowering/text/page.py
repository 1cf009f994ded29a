"""One self-contained HTML page: the source, each pass as a diff, and the generated code, linked by source line.

A model has hundreds of thousands of lines. So the page holds them as data, each distinct line once, and `page.js`
draws only those that come into view.
"""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.program import Program
from tdsl.lowering.text.printer import INDENT, Line, dump_lines

# How generated C and OpenCL say which source line a statement came from.
_LINE_COMMENT = re.compile(r"(?://|/\*).*\bline (\d+)")
_DEFINITION = re.compile(r"\s*const (?!int64_t )\w+ (\w+) =")
_PROSE = re.compile(r'"""[\s\S]*?"""|/\*[\s\S]*?\*/|#.*')
_LONGEST_LINE = 2000  # a constant's values can fill megabytes
_SAME, _ADDED, _REMOVED, _IN_PROSE = range(4)  # as page.js has them

Row = tuple[Line, int]


def render_page(title: str, source: str, steps: Sequence[tuple[str, Program | LoopProgram]], code: str) -> str:
    """Call it while the lowering's labels are being recorded: they link the lines."""
    numbers: dict[Line, int] = {}

    def packed(rows: Sequence[Row]) -> list[int]:
        return [4 * numbers.setdefault(line, len(numbers)) + kind for line, kind in rows]

    passes: list[dict[str, Any]] = []
    before: list[Line] = []
    for name, ir in steps:
        after = dump_lines(ir)
        rows = list(_difference(before or after, after))
        added, removed = (sum(kind == wanted for _, kind in rows) for wanted in (_ADDED, _REMOVED))
        note = f"{len(after)} lines" if not before else f"+{added} -{removed}" if added or removed else "no change"
        passes.append({"name": name, "note": note, "rows": packed(rows if added or removed or not before else [])})
        before = after
    source_lines = [Line(text, k) for k, text in enumerate(re.split(r"\r\n?|\n", source), 1)]
    data = {"source": packed(_listing(source_lines)), "passes": passes, "code": packed(_listing(_code_lines(code)))}
    data["texts"] = [line.text[:_LONGEST_LINE] + "..." * (len(line.text) > _LONGEST_LINE) for line in numbers]
    data["origins"] = [line.source for line in numbers]
    page, script = (files(__package__).joinpath(name).read_text(encoding="utf-8") for name in ("page.html", "page.js"))
    # With no "<", nothing in the data can end its script.
    spelled = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(page).substitute(title=escape(title), data=spelled, script=script)


def _listing(lines: list[Line]) -> list[Row]:
    """Marks the later lines of a long comment or docstring, since the page colours each line by itself."""
    text, continued = "\n".join(line.text for line in lines), set[int]()
    for found in _PROSE.finditer(text):
        if "\n" in found[0]:
            first = text.count("\n", 0, found.start())
            continued.update(range(first + 1, first + 1 + found[0].count("\n")))
    return [(line, _IN_PROSE if k in continued else _SAME) for k, line in enumerate(lines)]


def _code_lines(code: str) -> list[Line]:
    """A value with no comment is part of the line that uses it next. Index arithmetic is part of none."""
    lines = []
    users: dict[str, int] = {}
    for text in reversed(code.replace("    ", "\t").split("\n")):
        defined, comment = _DEFINITION.match(text), _LINE_COMMENT.search(text)
        inherited = users.pop(defined[1], 0) if defined else 0
        lines.append(Line(text, source := int(comment[1]) if comment else inherited))
        if source:
            users |= dict.fromkeys(re.findall(r"\w+", text.partition("=")[2]), source)
    return lines[::-1]


def _difference(before: list[Line], after: list[Line]) -> Iterator[Row]:
    """Stages and nests are matched by name first, so that the time grows only in proportion to their number."""
    old, new = _parts(before), _parts(after)
    for change, old_start, old_stop, start, stop in _changes(list(map(_name, old)), list(map(_name, new))):
        if change == "equal":
            for pair in zip(old[old_start:old_stop], new[start:stop]):
                yield from _line_by_line(*pair)
        else:
            yield from ((line, _REMOVED) for part in old[old_start:old_stop] for line in part)
            yield from ((line, _ADDED) for part in new[start:stop] for line in part)


def _parts(lines: list[Line]) -> list[list[Line]]:
    """Each starts with a line near the margin that has others indented under it."""
    depths = [(len(line.text) - len(line.text.lstrip())) // len(INDENT) for line in lines]
    starts = [0, *(k for k in range(1, len(lines) - 1) if depths[k] < min(3, depths[k + 1]))]
    return [lines[start:stop] for start, stop in zip(starts, [*starts[1:], len(lines)])]


def _name(part: list[Line]) -> str:
    return " ".join(part[0].text.partition("[")[0].split()[:2])


def _line_by_line(before: list[Line], after: list[Line]) -> Iterator[Row]:
    for change, old_start, old_stop, start, stop in _changes([a.text for a in before], [b.text for b in after]):
        if change != "equal":
            yield from ((line, _REMOVED) for line in before[old_start:old_stop])
        yield from ((line, _SAME if change == "equal" else _ADDED) for line in after[start:stop])


def _changes(before: list[str], after: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, before, after).get_opcodes()
