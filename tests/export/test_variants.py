"""Which kernels an exported file holds, and that a call gets the right one."""

import re

import numpy as np
import pytest
from export_support import BAD_SHAPE, HOST, Library, export, floats, saved

from tdsl.command.main import main

SOURCE = """\
def mirror(x: u8[H, W, C]):
    return x[:, ::-1]

def invert(x: u8[H, W, C]):
    return ~x

def slope(x: s16[H, W]):
    return x[1:, 1:] - x[:-1, :-1]

def pairs(x: u8[N, K]):
    assert K % 2 == 0, "the rows must be even"
    return x[:, ::-1]

def looked_up(x: u8[N]):
    return array([5, 3, 9, 1, 7, 2, 8, 4], s16)[x & 7]
"""


def purposes(code):
    found = {}
    for name, purpose in re.findall(r"/\* ---- (\w+) on \S+ for (.*) ----", code.read_text()):
        found.setdefault(name, []).append(purpose)
    return found


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    return export(saved(folder, SOURCE), HOST, folder)


@pytest.fixture(scope="module")
def library(code):
    return Library(code, ["gcc"])


def test_a_kernel_is_kept_only_where_its_loops_are_better(code):
    general = "rows at any distance"
    assert purposes(code) == {
        "mirror": ["C = 1", "C = 2", "C = 3", "C = 4", general],
        "invert": ["dense tensors", "rows that join up", general],
        "slope": [general],
        "pairs": ["K = 2", "K = 4", general],
        "looked_up": [general],
    }


def test_gathered_pixels_keep_a_kernel_for_dense_images(tmp_path):
    source = saved(tmp_path, "def pick(x: u8[H, W, 3], at: s32[N]):\n    return x[:, at]\n")
    assert purposes(export(source, HOST, tmp_path)) == {"pick": ["dense tensors", "rows at any distance"]}


@pytest.mark.parametrize("channels", range(6))
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, 3:], np.s_[:, ::2]])
def test_every_length_and_layout_is_served(library, channels, view):
    x = pixels(5, 90, channels)[view]
    for name, expected in (("mirror", x[:, ::-1]), ("invert", ~x)):
        assert library.call(name, x, out := np.zeros(x.shape, np.uint8)) == 0 and np.array_equal(out, expected)


def test_a_covered_length_runs_its_own_kernel(code):
    marked = code.with_stem("marked")
    marked.write_text(re.sub(r"(static void tdsl2_my_kernels_mirror_run.*)", r"\1 return;", code.read_text()))
    marked.with_suffix(".h").write_text(code.with_suffix(".h").read_text())
    library = Library(marked, ["gcc", "-w"])
    outs = [np.zeros((4, 50, channels), np.uint8) for channels in range(1, 6)]
    assert [library.call("mirror", out + 1, out) for out in outs] == [0] * 5
    assert [out.shape[2] for out in outs if not out.any()] == [3]


def test_constants_are_inside_the_file(library):
    x = pixels(70)
    assert library.call("looked_up", x, out := np.zeros(70, np.int16)) == 0
    assert np.array_equal(out, np.int16([5, 3, 9, 1, 7, 2, 8, 4])[x & 7])


def test_a_size_is_fixed_or_its_lengths_are_named(tmp_path):
    source, chosen = saved(tmp_path, SOURCE), ["-f", "mirror", "-f", "slope"]
    assert purposes(export(source, "c", tmp_path, *chosen, "--cover", "C=3,8"))["mirror"][:-1] == ["C = 3", "C = 8"]
    assert len(purposes(export(source, "c", tmp_path, *chosen, "--cover", "none"))["mirror"]) == 1
    code = export(source, "c", tmp_path, *chosen, "C=3")
    assert purposes(code) == {name: ["rows at any distance"] for name in ("mirror", "slope")}
    assert "u8[H, W, 3]" in code.with_suffix(".h").read_text()
    library, x = Library(code, ["gcc"]), pixels(4, 50, 3)
    assert library.call("mirror", x, out := x * 0) == 0 and np.array_equal(out, x[:, ::-1])
    assert library.query("mirror", [(4, 50, 4)], 3)[0] == BAD_SHAPE


def test_a_small_export_has_one_kernel_for_each_function(code, tmp_path):
    small = export(saved(tmp_path, SOURCE), HOST, tmp_path, "--small")
    assert {len(kernels) for kernels in purposes(small).values()} == {1}
    assert small.stat().st_size < code.stat().st_size
    x = pixels(5, 90, 3)
    assert Library(small, ["gcc"]).call("mirror", x, out := x * 0) == 0 and np.array_equal(out, x[:, ::-1])


def test_large_results_are_streamed_exactly(tmp_path):
    code = export(saved(tmp_path, "def twice(x: f32[H, W]):\n    return x + x\n"), HOST, tmp_path)
    library, x = Library(code, ["gcc", "-DTDSL_CACHE_BYTES=1000"]), floats(7, 1003)
    for out in (np.zeros_like(x), np.zeros((7, 1010), np.float32)[:, 3:-4]):
        assert library.call("twice", x, out) == 0 and np.array_equal(out, x + x)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-t c K=3", "the rows must be even (here K = 3)"),
        ("-t c Q=3", "no parameter or size Q"),
        ("-t c --cover Q=3", "no size Q to cover"),
        ("-t c -f mirror -f mirorr", "no function mirorr"),
        ("-t neon+sve", "neon has no feature sve"),
        ("-t neon -t avx2", "two architectures"),
        ("-t neon+fp16 -t neon+dotprod", "the features of both"),
        ("-t neon -t opencl", "together with a CPU target"),
        ("-t neon --work-group 64", "for the opencl target"),
    ],
)
def test_what_cannot_be_exported_says_why(tmp_path, capsys, words, message):
    assert main(["export", str(saved(tmp_path, SOURCE)), "-o", str(tmp_path / "out"), *words.split()]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
