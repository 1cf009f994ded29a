"""The built wheel, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
from runtime_support import ROOT

FOLDERS = {"dsl": "tdsl", "backends": "tdsl/backends", "lowering": "tdsl/lowering", "stdlib": "tdsl/stdlib"}
CODE = """
import numpy as np, tdsl
for target in ("cpu", "neon", "opencl"):
    print(*tdsl.ops.sub(np.uint8([5, 1]), np.uint8([2, 3]), target=target))
print(tdsl.__file__)
"""


def test_the_wheel_holds_every_file_and_works(tmp_path):
    tree, site = tmp_path / "tree", tmp_path / "site"
    expected = set()
    for folder, package in FOLDERS.items():
        copy = shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{package}/{path.relative_to(copy)}" for path in copy.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tree)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, tree], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected - set(wheel.namelist()) == set()
        wheel.extractall(site)

    # Without `site`, an editable install of the checkout cannot fill a gap.
    dependencies = np.__path__[0].removesuffix("numpy")
    code = f"import sys; sys.path[:0] = {[str(site), dependencies]}\n{CODE}"
    done = subprocess.run([sys.executable, "-S", "-c", code], cwd=site.parent, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["3 0"] * 3 + [str(site / "tdsl" / "__init__.py")], done.stderr


def test_the_smoke_test_for_other_systems_runs_here():
    subprocess.run([sys.executable, ROOT / "tools" / "smoke.py"], check=True)
