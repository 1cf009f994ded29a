"""Markdown tables, and their places in the manual's performance page."""

import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()


def publish(marker: str, text: str, name: str = "performance.md") -> None:
    """Replace what stands between `<!-- marker -->` and `<!-- /marker -->`, or add both at the end of the page."""
    page = DOCS / name
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, found, rest = (page.read_text("utf-8") if page.exists() else "# Performance\n").partition(opening)
    before, after = (before, rest.split(closing, 1)[1]) if found else (before + "\n", "\n")
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", "utf-8")
