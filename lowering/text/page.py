"""One self-contained HTML page: the source, each pass as a diff, and the generated code, linked by source line."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from html import escape
from importlib.resources import files
from string import Template

from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.program import Program
from tdsl.lowering.text.printer import Line, dump_lines

# How generated C and OpenCL say which source line a statement came from.
_LINE_COMMENT = re.compile(r"(?://|/\*).*\bline (\d+)")
_DEFINITION = re.compile(r"\s*const (?!int64_t )\w+ (\w+) =")


def render_page(title: str, source: str, steps: Sequence[tuple[str, Program | LoopProgram]], code: str) -> str:
    """Call it while the lowering's labels are being recorded: they link the lines."""
    dumps = [dump_lines(ir) for _, ir in steps]
    passes = [_pass(name, dumps[max(k - 1, 0)], dumps[k], first=k == 0) for k, (name, _) in enumerate(steps)]
    source_rows = (_row(Line(text, k), k, ' tabindex="0"') for k, text in enumerate(re.split(r"\r\n?|\n", source), 1))
    code_rows = (_row(line, k) for k, line in enumerate(_code_lines(code), 1))
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(title), source=_text(source_rows), passes="".join(passes), code=_text(code_rows)
    )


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


def _pass(name: str, before: list[Line], after: list[Line], first: bool) -> str:
    rows, added, removed = [], 0, 0
    matcher = SequenceMatcher(None, [line.text for line in before], [line.text for line in after])
    for change, old_start, old_stop, start, stop in matcher.get_opcodes():
        if change == "equal":
            rows += [_row(line, "") for line in after[start:stop]]
        else:
            rows += [_row(line, "-", ' class="removed"') for line in before[old_start:old_stop]]
            rows += [_row(line, "+", ' class="added"') for line in after[start:stop]]
            added, removed = added + stop - start, removed + old_stop - old_start
    changed = first or added or removed
    note = f"{len(after)} lines" if first else f"+{added} -{removed}" if changed else "no change"
    summary = f"<summary>{escape(name)} <small>{note}</small></summary>"
    return f"<details{' open' if first else ''}>{summary}{_text(rows if changed else [])}</details>\n"


def _row(line: Line, mark: int | str, attributes: str = "") -> str:
    link = f' data-line="{line.source}"' if line.source else ""
    return f'<div data-mark="{mark}"{link}{attributes}>{escape(line.text)}</div>\n'


def _text(rows: Iterable[str]) -> str:
    return f'<div class="text">{"".join(rows)}</div>'
