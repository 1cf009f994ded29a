"""The manual is true: its code runs, and its generated page is current.

A page's blocks run in order, in one namespace, in a scratch folder that holds a copy of examples/. A tdsl block whose
first line is `# name.tdsl` is saved there under that name.
"""

import re
import runpy
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

import tdsl
import tdsl.language
from tdsl.lowering.pipeline import PASSES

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


def test_the_walk_from_source_to_neon_shows_what_the_compiler_prints(tmp_path, monkeypatch):
    walk = (ROOT / "docs/architecture.md").read_text("utf-8").split("## One program")[1].split("\n## ")[0]
    source, *shown = re.findall(r"```\w+\n(.*?)```", walk, re.DOTALL)
    monkeypatch.setenv("TDSL_DUMP", str(tmp_path))
    code = tdsl.compile(source, "neon").blend.source()
    dumps = {path.name.split(".")[-2]: path.read_text("utf-8") for path in tmp_path.glob("*.ir")}
    steps = [dumps[name] for name in ("source", "place", "build_loops", "lift", "vectorize")]
    for block, printed in zip(shown, [*steps, code], strict=True):
        assert " ".join(block.split()) in " ".join(printed.split())


def test_the_tables_of_passes_follow_the_pipeline():
    tables = (ROOT / "docs/architecture.md").read_text("utf-8").split("## The passes")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` ", tables, re.MULTILINE) == [each.name for each in PASSES]


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "examples/README.md"]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page.name


def test_the_operator_reference_and_the_stubs_are_current():
    for path, text in reference.files().items():
        assert path.read_text("utf-8") == text, "run python tools/operator_reference.py"


def test_the_stub_of_the_language_has_its_names():
    stub = (ROOT / "dsl" / "language.pyi").read_text("utf-8")
    names = re.findall(r"^(?:def |class |from .* as |(?=\w+(?::| =)))([^\W_]\w*)", stub, re.MULTILINE)
    assert sorted(names) == dir(tdsl.language)


def test_the_tutorials_files_are_clean_under_ruff_and_pyright(tmp_path):
    """Pyright cannot follow the mapping of folders to packages, so it reads a copy."""
    for folder, package in {"dsl": "", "backends": "backends", "lowering": "lowering"}.items():
        shutil.copytree(ROOT / folder, tmp_path / "tdsl" / package, ignore=shutil.ignore_patterns("__pycache__"))
    blocks = [block[3] for block in BLOCK.finditer((ROOT / "docs/tutorial.md").read_text()) if block[2] == "python"]
    files = {re.match(r"# (\w+\.py)\n", code)[1]: code for code in blocks}
    for name, code in files.items():
        (tmp_path / name).write_text(code, "utf-8")
    assert len(files) >= 3
    for command in (["ruff", "check", "--isolated"], ["pyright", "--warnings", "--pythonpath", sys.executable]):
        run = subprocess.run([sys.executable, "-m", *command, *files], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr


def test_the_operator_reference_has_every_operator():
    assert sorted(re.findall(r"^### (\w+)$", reference.page(), re.MULTILINE)) == dir(tdsl.ops)


def test_compute_librarys_names_map_to_real_operators():
    ours = " ".join(
        row.split("|")[2] for row in reference.MIGRATION.read_text("utf-8").splitlines() if row[:3] == "| `"
    )
    assert set(re.findall(r"`(\w+)`", ours)) - set(dir(tdsl.ops)) == set()
