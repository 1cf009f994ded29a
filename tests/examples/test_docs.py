"""The manual is true: its code runs, and its generated page is current.

A page's blocks run in order, in one namespace, in a scratch folder that holds a copy of examples/. A tdsl block whose
first line is `# name.tdsl` is saved there under that name.
"""

import re
import runpy
import shutil
import sys
import textwrap
import types
from pathlib import Path

import pytest

import tdsl

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(python|tdsl)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
reference = types.SimpleNamespace(**runpy.run_path(ROOT / "tools" / "operator_reference.py"))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    reader = types.ModuleType(f"{page.stem}_reader")
    monkeypatch.setitem(sys.modules, reader.__name__, reader)
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        code, line = textwrap.dedent(block[3]), text.count("\n", 0, block.start(3))
        if block[2] == "tdsl":
            if name := re.match(r"# (\w+\.tdsl)\n", code):
                Path(name[1]).write_text(code, "utf-8")
            tdsl.compile(code, target="interp")
        else:
            # In a file, since @tdsl.kernel reads its function's source, and at the page's own line numbers.
            script = tmp_path / f"{page.stem}_{line}.py"
            script.write_text("\n" * line + code, "utf-8")
            exec(compile(script.read_text("utf-8"), script, "exec"), vars(reader))


def test_the_operator_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run python tools/operator_reference.py"


def test_the_operator_reference_has_every_operator():
    assert sorted(re.findall(r"^### (\w+)$", reference.page(), re.MULTILINE)) == dir(tdsl.ops)


def test_compute_librarys_names_map_to_real_operators():
    ours = " ".join(
        row.split("|")[2] for row in reference.MIGRATION.read_text("utf-8").splitlines() if row[:3] == "| `"
    )
    assert set(re.findall(r"`(\w+)`", ours)) - set(dir(tdsl.ops)) == set()
