import numpy as np
import pytest
from frontend_support import elaborate, run

import tdsl
from tdsl.frontend import entry, namespaces, sources

CLEAN = 'def f(x: u8[N]):\n    """Doc."""\n    y = x + 16\n    return pad(y, 1)\n'
X = np.uint8([1, 2])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("    ", "\t"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.rstrip(),
        CLEAN + "    # the end",
        "\n        " + CLEAN.replace("\n", "\n        "),
        CLEAN.replace("\n", "  # café ☕\n\n \n# margin\n"),
        CLEAN.replace("y =", "é =").replace("(y", "(e\u0301"),
        CLEAN.replace("16", "\\\n 0x1_0"),
        CLEAN.replace("]", ",],").replace("(y, 1)", "(\ny,\n        1,\n    )"),
        CLEAN.replace("16\n    ", "16; "),
        CLEAN.replace("x", "int").replace("y", "kernel").replace("N", "float"),
    ],
)
def test_source_as_people_write_it(text, tmp_path):
    path = tmp_path / "résumé.tdsl"
    path.write_bytes(text.encode())
    assert run(text, X).tolist() == [0, 17, 18, 0]
    assert namespaces.load(sources.from_path(path)).names == ["f"]


def test_a_file_that_is_not_text(tmp_path):
    (tmp_path / "a.tdsl").write_bytes(b"\xff\xfe\x00")
    with pytest.raises(tdsl.Error, match="UTF-8"):
        sources.from_path(tmp_path / "a.tdsl")


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.tdsl").write_text(text)


def test_imports(tmp_path, monkeypatch):
    write(tmp_path, base="K = 3\ndef tile(x): return x", helpers="from base import K\ndef g(x):\n    return x * K")
    monkeypatch.chdir(tmp_path)
    text = "from helpers import (g as triple,)\nK = 1\ndef f(x):\n    return tile(triple(x) + K, 2)"
    assert run(text, X).tolist() == [4, 7, 4, 7]
    assert set(namespaces.load(sources.from_text(text)).files) == {
        str(tmp_path / f"{n}.tdsl") for n in ("base", "helpers")
    }
    with pytest.raises(tdsl.Error, match=r"helpers\.tdsl:3:14: .*cannot apply"):
        elaborate("from helpers import g\ndef f():\n    return g(None)")
    with pytest.raises(tdsl.Error, match="did you mean tile"):
        elaborate("from base import tyle")


def test_an_import_cycle(tmp_path):
    write(tmp_path, a="from b import g", b="from a import f")
    with pytest.raises(tdsl.Error, match=r"a\.tdsl -> b\.tdsl -> a\.tdsl"):
        namespaces.load(sources.from_path(tmp_path / "a.tdsl"))


def test_errors_in_a_python_function_point_into_its_file():
    def kernel(**options):
        return lambda function: function

    @kernel(target="c")
    def f(x: "tdsl.u8[4]"):
        return tdsl.ops.cast(x, tdsl.s8) + 200

    with pytest.raises(tdsl.Error, match="200 does not fit s8") as caught:
        entry.elaborate(namespaces.load(sources.from_function(f)), "f", {})
    assert caught.value.at[:3] == (__file__, f.__code__.co_firstlineno + 2, 42)
