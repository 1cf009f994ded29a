"""A short test of an installed tdsl, for systems and versions that the whole suite does not run on.

    python tools/smoke.py cpu c

It runs the README's quick start, and on each target that is named a sample of the conformance cases, a threaded call
and a repeated one. Whichever of Dask, Pillow and Pygments are installed are tried too.
"""

import itertools
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import tdsl

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "conformance"))

import cases  # noqa: E402
import check  # noqa: E402

SAMPLE = 12  # cases
SOURCE = "def double(x: u8[H, W]):\n    return x + x\n"


class Lent:
    """An array that offers only DLPack, as other frameworks' tensors do."""

    def __init__(self, array: np.ndarray) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def quick_start() -> None:
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0], {})


def calls(target: str) -> None:
    kernel = tdsl.compile(SOURCE, target=target, threads=2).double
    x = np.random.default_rng(0).integers(0, 128, (2001, 2003), np.uint8)
    out = np.empty_like(x)
    for given in (out, out, Lent(out)):
        out[...] = 0
        kernel(x, out=given)
        assert np.array_equal(out, 2 * x)
    if target == "cpu":
        assert kernel.__call__.__name__ == "dispatch", "repeated calls go through Python"


def extras() -> None:
    x = np.arange(64, dtype=np.uint8).reshape(8, 8)
    module = tdsl.compile(SOURCE)
    if find_spec("dask"):
        import dask.array

        assert np.array_equal(module.double(dask.array.from_array(x, 4)).compute(), 2 * x)
    if find_spec("pygments"):
        assert "double" in module.double.ir()._repr_html_()
    if find_spec("PIL"):
        from PIL import Image

        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "f.tdsl").write_text("def double(x: u16[H, W]):\n    return x + x\n", encoding="utf-8")
            Image.fromarray(x.astype(np.uint16) * 300).save(Path(folder, "in.png"))
            command = "from tdsl.command.main import main; raise SystemExit(main())"
            subprocess.run(
                [sys.executable, "-c", command, "run", "f.tdsl", "in.png", "-o", "out.npy"], cwd=folder, check=True
            )
            assert np.array_equal(np.load(Path(folder, "out.npy")), x.astype(np.uint16) * 600)


def main() -> None:
    print(f"{platform.system()}, Python {platform.python_version()}, NumPy {version('numpy')}")
    for name, status in tdsl.targets().items():
        print(f"{name}: {status}")
    quick_start()
    extras()
    everything = list(itertools.chain(cases.edges(), cases.workloads(), cases.recordings()))
    targets = sys.argv[1:] or ["cpu"]
    for first, target in enumerate(targets):
        calls(target)
        if not check.run(everything[first :: len(everything) // SAMPLE + 1], target, against="interp"):
            sys.exit(1)
    print("passed")


if __name__ == "__main__":
    main()
