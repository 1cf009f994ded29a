"""A short test of an installed tdsl, for systems and versions that the whole suite does not run on.

    python tools/smoke.py cpu c

It runs the README's quick start, and tries whichever of Dask, Pillow, Pygments and ONNX are installed. On each target
that is named it runs threaded and repeated calls, a product with bound weights, a scan, a sort and a sample of the
conformance cases. For `cpu` it also starts a second process from the cache, and builds and calls an export.
"""

import ctypes
import itertools
import platform
import re
import runpy
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tdsl
from tdsl.backends.cache import library_path
from tdsl.backends.runtime.toolchain import Compiler

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "conformance"))

import cases  # noqa: E402
import check  # noqa: E402

SAMPLE = 12  # cases
SOURCE = """
def double(x: u8[H, W]):
    return x + x

def layer(x: f32[M, K], w: f32[K, N]):
    return max(x @ w, 0)

def running_sum_in_order(x: f32[H, W]):
    return sort(cumsum(x, 1), 1)
"""
SECOND_PROCESS = """
import sys, numpy as np, tdsl
layer = tdsl.compile(sys.argv[1], threads=2).layer.bind(w=np.load("w.npy"))
np.save("y.npy", layer(np.load("x.npy")))
print("lark" in sys.modules or "tdsl.lowering.pipeline" in sys.modules)
"""
# Small whole numbers, whose sums are exact in any order. The weights are enough to be kept in a file, and mapped.
X, W = (np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in [(40, 512), (512, 640)])
Y = np.maximum(X @ W, 0)


class Lent:
    """An array that offers only DLPack, as other frameworks' tensors do."""

    def __init__(self, array: np.ndarray) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def python(folder: Path, *arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE).stdout.decode()


def command(folder: Path, line: str) -> None:
    python(folder, "-c", "from tdsl.command.main import main; raise SystemExit(main())", *line.split())


def quick_start(folder: Path) -> None:
    code = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0]
    (folder / "start.py").write_text(code, encoding="utf-8")
    runpy.run_path(str(folder / "start.py"))


def extras(folder: Path) -> None:
    x = np.arange(64, dtype=np.uint8).reshape(8, 8)
    module = tdsl.compile(SOURCE)
    if find_spec("dask"):
        import dask.array

        assert np.array_equal(module.double(dask.array.from_array(x, 4)).compute(), 2 * x)
    if find_spec("pygments"):
        assert "double" in module.double.ir()._repr_html_()
    if find_spec("PIL"):
        from PIL import Image

        (folder / "deep.tdsl").write_text("def double(x: u16[H, W]):\n    return x + x\n", encoding="utf-8")
        Image.fromarray(x.astype(np.uint16) * 300).save(folder / "in.png")
        command(folder, "run deep.tdsl in.png -o out.npy")
        assert np.array_equal(np.load(folder / "out.npy"), x.astype(np.uint16) * 600)
    if find_spec("onnx"):
        model(folder)


def model(folder: Path) -> None:
    import onnx.parser

    layer = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        layer (float[batch, 512] x) => (float[batch, 640] y) { product = MatMul(x, w) y = Relu(product) }""")
    layer.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.save(layer, folder / "model.onnx")
    assert np.array_equal(tdsl.compile(folder / "model.onnx").main(X), Y)
    command(folder, "import model.onnx")
    assert np.array_equal(tdsl.compile(folder / "model.tdsl").main(X), Y)


def calls(target: str) -> None:
    module = tdsl.compile(SOURCE, target=target, threads=2)
    x = np.random.default_rng(0).integers(0, 128, (2001, 2003), np.uint8)
    out = np.empty_like(x)
    for given in (out, out, Lent(out)):
        out[...] = 0
        module.double(x, out=given)
        assert np.array_equal(out, 2 * x)
    if target == "cpu":
        assert module.double.__call__.__name__ == "dispatch", "repeated calls go through Python"
    assert np.array_equal(module.layer.bind(w=W)(X), Y)
    assert np.array_equal(module.running_sum_in_order(X), np.sort(X.cumsum(1)))


def second_process(folder: Path) -> None:
    """This one has the kernel and its weights open meanwhile."""
    layer = tdsl.compile(folder / "f.tdsl", threads=2).layer.bind(w=W)
    assert np.array_equal(layer(X), Y)
    np.save(folder / "x.npy", X)
    np.save(folder / "w.npy", W)
    assert python(folder, "-c", SECOND_PROCESS, str(folder / "f.tdsl")).strip() == "False", "it loaded the compiler"
    assert np.array_equal(np.load(folder / "y.npy"), Y)


def export(folder: Path) -> None:
    command(folder, "export f.tdsl -f double -t c -o .")
    library = ctypes.CDLL(library_path(Compiler.for_host().support([str(folder / "f.c")], "-shared")))
    x = np.arange(105, dtype=np.uint8).reshape(3, 35)
    out, shape = np.empty_like(x), (ctypes.c_int64 * 2)(*x.shape)
    status = library.f_double(x.ctypes, shape, None, out.ctypes, shape, None, None, ctypes.c_size_t(0), None)
    assert status == 0 and np.array_equal(out, 2 * x)


def main(folder: Path, targets: list[str]) -> None:
    print(f"{platform.system()}, Python {platform.python_version()}, NumPy {version('numpy')}")
    for name, status in tdsl.targets().items():
        print(f"{name}: {status}")
    quick_start(folder)
    extras(folder)
    everything = list(itertools.chain(cases.edges(), cases.workloads(), cases.recordings()))
    for first, target in enumerate(targets):
        calls(target)
        if not check.run(everything[first :: len(everything) // SAMPLE + 1], target, against="interp"):
            sys.exit(1)
    if "cpu" in targets:
        (folder / "f.tdsl").write_text(SOURCE, encoding="utf-8")
        second_process(folder)
        export(folder)
    print("passed")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
