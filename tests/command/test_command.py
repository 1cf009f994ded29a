"""The `tdsl` command, as a user types it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from text.samples import DUMPS

from tdsl.command import verifying
from tdsl.command.functions import SourceFunction
from tdsl.command.main import main

SOURCE = """\
def invert(img: u8[H, W, 3]):
    return 255 - img

def grey(img: u8[H, W]):
    assert W % 2 == 0, "the width must be even"
    return img >> 1

def scale(x: f32[N, 2], shift: f32[2], gain: f32 = 1.0):
    y = (x + shift) * gain
    return y, reduce_max(y)

def convert(x, to: dtype, policy: str = "saturate", times: tuple = (1,)):
    return tile(cast(x, to, policy=policy), times)

def real(x):
    return dequantize(x)
"""
RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
X = np.arange(10, dtype=np.float32).reshape(5, 2)


@pytest.fixture
def tdsl(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of samples, and returns what it prints."""
    monkeypatch.chdir(tmp_path)
    Path("k.tdsl").write_text(SOURCE)
    Image.fromarray(RGB).save("rgb.png")
    np.save("x.npy", X)

    def run(line, status=0):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, out + err
        return out + err if status else out

    return run


def test_run_on_images(tdsl):
    tdsl("run k.tdsl --function invert rgb.png -o 'new folder/out.PNG'")
    assert np.array_equal(Image.open("new folder/out.PNG"), 255 - RGB)
    Image.new("RGB", (16, 16), (200, 100, 50)).save("flat.jpg", quality=95)
    tdsl("run k.tdsl flat.jpg -f invert -o out.jpeg")
    assert np.abs(np.asarray(Image.open("out.jpeg")) - [55, 155, 205]).max() <= 3


def test_images_as_other_programs_save_them(tdsl):
    image, turned = Image.fromarray(RGB), Image.Exif()
    turned[0x0112] = 6
    image.convert("RGBA").save("alpha.png")
    image.quantize(256).save("palette=1.png")
    image.rotate(90, expand=True).save("turned.png", exif=turned)
    np.save("columns.npy", np.asfortranarray(RGB))
    for name in ("alpha.png", "palette=1.png", "turned.png", "columns.npy"):
        tdsl(f"run k.tdsl -f invert {name} -o out.npy")
        assert np.array_equal(np.load("out.npy"), 255 - RGB), name
    Image.fromarray(RGB[..., [0, 0, 0]]).save("grey as colour.png")
    tdsl("run k.tdsl -f grey 'grey as colour.png' -o out.png")
    assert np.array_equal(Image.open("out.png"), RGB[..., 0] // 2)


@pytest.mark.parametrize(
    "inputs", ["x.npy 1,-2.5 gain=-2", "gain=-2.0 shift='[1, -2.5]' swapped.npy", "x.npy 1,-2.5 -2"]
)
def test_numbers_and_several_results(tdsl, inputs):
    np.save("swapped.npy", X.astype(">f4"))
    tdsl(f"run k.tdsl -f scale {inputs} -o y.npy -o top.npy")
    assert np.array_equal(np.load("y.npy"), (X + np.array([1, -2.5])) * -2)
    assert np.load("top.npy") == 3


def test_generic_functions(tdsl):
    np.save("codes.npy", np.array([12, 300], np.int16))
    assert tdsl("run k.tdsl -f convert codes.npy u8 policy=wrap times=2, -t interp") == "[12 44 12 44]\n"
    assert tdsl("run k.tdsl -f real 'qsymm16(0.5):codes.npy' -t interp") == "[  6. 150.]\n"
    assert "tensor x: f16[" in tdsl("ir k.tdsl -f convert 'f16[9]' to=s8")


def test_one_function_needs_no_name(tdsl):
    Path("one.tdsl").write_bytes(
        "\ufeffdef _twice(x):\r\n\treturn x + x\r\ndef f(x: s32):\r\n\treturn _twice(x)".encode()
    )
    assert tdsl("run one.tdsl 21 -t interp") == "42\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run k.tdsl rgb.png", "choose with --function: invert, grey"),
        ("run k.tdsl -f invrt rgb.png", "has no function invrt"),
        ("run none.tdsl", "cannot read none.tdsl: No such file"),
        ("run rgb.png k.tdsl", "not UTF-8 text"),
        ("run k.tdsl -f invert", "also needs img"),
        ("run k.tdsl -f invert none.png", "cannot read none.png: No such file"),
        ("run k.tdsl -f invert cut.png", "cannot read cut.png"),
        ("run k.tdsl -f invert objects.npy", "cannot read objects.npy"),
        ("run k.tdsl -f invert k.tdsl", "not a .npy, .png, .jpg or .jpeg file"),
        ("run k.tdsl -f invert x.npy", "but x.npy holds float32"),
        ("run k.tdsl -f invert rgb.png rgb.png", "no parameter left"),
        ("run k.tdsl -f invert '[[[1,2,300]]]'", "cannot hold 300"),
        ("run k.tdsl -f invert rgb.png -o out.gif", "not a .npy"),
        ("run k.tdsl -f invert rgb.png -o x.npy/out.png", "cannot write x.npy/out.png"),
        ("run k.tdsl -f grey 'u8[3,3]' -o rgb.png", "the width must be even"),
        ("run k.tdsl -f scale x.npy 1,2 gian=2", "no parameter or size gian"),
        ("run k.tdsl -f scale x.npy 1,2 gian=0.5", "no parameter gian"),
        ("run k.tdsl -f scale x.npy 'open(1)'", "cannot make sense"),
        ("run k.tdsl -f scale x.npy 1,2 -o x.npy", "has 2 results"),
        ("run k.tdsl -f scale x.npy 1,2 -o x.npy -o ./x.npy", "the same file"),
        ("run k.tdsl -f scale x.npy 1,2 -o x.npy -o rgb.png", "PNG cannot hold float32"),
        ("run k.tdsl -f invert 'u8[-1,2,3]'", "cannot make sense"),
        ("emit k.tdsl -f real", "depends on x"),
        ("bench k.tdsl -f grey W=3", "the width must be even"),
        ("opt k.tdsl", "not an IR dump"),
    ],
)
def test_mistakes_get_a_message_and_lose_nothing(tdsl, line, message):
    Path("cut.png").write_bytes(Path("rgb.png").read_bytes()[:90])
    np.save("objects.npy", np.array([{}]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in tdsl(f"{line} -t interp", status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_and_usage(tdsl):
    commands = re.findall(r"^    (\w+)  ", tdsl("--help"), re.MULTILINE)
    assert set(commands) == {
        "run",
        "ir",
        "opt",
        "emit",
        "explain",
        "bench",
        "tune",
        "targets",
        "verify",
        "export",
        "import",
    }
    assert all(f"usage: tdsl {name}" in tdsl(f"{name} --help") for name in commands)
    assert "required" in tdsl("", status=2)
    assert "invalid choice" in tdsl("run k.tdsl -t arm", status=2)
    assert "at least 1" in tdsl("run k.tdsl --threads 0", status=2)


def test_the_installed_script(tdsl):
    Path("bad.tdsl").write_text("def f(x: u8[N]):\n    return tyle(x, (2,))\n")
    done = subprocess.run([Path(sys.executable).with_name("tdsl"), "ir", "bad.tdsl"], capture_output=True, text=True)
    assert done.returncode == 1 and "bad.tdsl:2:12" in done.stderr and "Traceback" not in done.stderr


def test_looking_at_the_code(tdsl):
    assert "vshrq_n_u8" in tdsl("emit k.tdsl -f grey -t neon")
    assert "kernel void" in tdsl("emit k.tdsl -f grey -t opencl")
    assert ":u8x" in tdsl("ir k.tdsl -f grey -t neon --stage vector")
    assert "linalg.generic" in tdsl("ir k.tdsl -f grey --mlir")
    assert "grey on neon: 1 pass" in tdsl("explain k.tdsl -f grey -t neon")
    listed = [line.split()[0] for line in tdsl("targets").splitlines()]
    assert listed == ["cpu", "neon", "avx512", "avx2", "c", "opencl", "interp"]


@pytest.mark.parametrize("target", ["neon", "opencl"])
def test_dumps_run_and_take_one_pass_at_a_time(tdsl, target):
    tdsl("ir k.tdsl -f invert -o step.ir")
    order = tdsl(f"opt step.ir --pass none -t {target}", status=1).strip().rpartition(": ")[2].split(", ")
    assert "does not apply to the tensor stage" in tdsl(f"opt step.ir --pass {order[-1]} -t {target}", status=1)
    tdsl("run step.ir rgb.png -t c -o out.npy")
    assert np.array_equal(np.load("out.npy"), 255 - RGB)
    for name in order:
        tdsl(f"opt step.ir --pass {name} -t {target} -o step.ir")
        tdsl("run step.ir rgb.png -o out.npy")
        assert np.array_equal(np.load("out.npy"), 255 - RGB), name
    assert ":u8x" in Path("step.ir").read_text()
    assert "cannot be compiled" in tdsl("run step.ir rgb.png -t c", status=1)


@pytest.mark.parametrize("made_for, flags", [("opencl", "vectorize -t neon"), ("neon", "widen_lanes -t opencl")])
def test_a_pass_refuses_the_loops_of_the_other_kind_of_machine(tdsl, made_for, flags):
    tdsl(f"ir k.tdsl -f invert --stage loop -t {made_for} -o loops.ir")
    assert "was lowered for" in tdsl(f"opt loops.ir --pass {flags}", status=1)


@pytest.mark.parametrize("flags", ["", "-t c"])
def test_a_dump_that_works_in_place(tdsl, flags):
    Path("clear.ir").write_text(DUMPS["in_place"])
    assert tdsl(f"run clear.ir '[[1,2],[3,4]]' {flags}") == "[[1 2]\n [0 0]]\n"
    Path("clear.ir").write_text(DUMPS["in_place"].replace("H - 1", "H"))
    assert "not its result's" in tdsl(f"run clear.ir '[[1,2],[3,4]]' {flags}", status=1)


def test_bench_and_tune(tdsl, monkeypatch, tmp_path):
    monkeypatch.setenv("TDSL_TUNING_DIR", str(tmp_path / "records"))
    for target in ("cpu", "opencl"):
        assert re.match(
            r"grey img=u8\[64,100\]\n.*\nmedian .* GB/s", tdsl(f"bench k.tdsl -f grey H=64 W=100 -t {target}")
        )
    tdsl("tune k.tdsl -f grey H=8 W=64 --threads 1 -t c")
    assert len(list(Path("records").iterdir())) == 1


def test_verify_checks_every_target(tdsl):
    report = tdsl("verify k.tdsl -f grey")
    assert {"neon", "c", "opencl"} <= set(re.findall(r"^(\w+) +agrees", report, re.MULTILINE))
    assert "3 sets of random" in tdsl("verify k.tdsl -f convert 'f32[70]' u8 -t c --cases 3")
    assert "the given inputs" in tdsl("verify k.tdsl -f scale x.npy 1,2 -t c")


def test_verify_says_where_a_target_differs(tdsl, monkeypatch):
    compiled = SourceFunction.compiled

    def faulty(img):
        result = 255 - img
        result[2, 5:, 1] = img[2, 5:, 1]
        return result

    monkeypatch.setattr(SourceFunction, "compiled", lambda f, target: faulty if target == "c" else compiled(f, target))
    report = tdsl("verify k.tdsl -f invert rgb.png -t c -t cpu", status=1)
    assert f"result 0 at [2, 5, 1]: {RGB[2, 5, 1]} ({RGB[2, 5, 1]:#x}), not {255 - RGB[2, 5, 1]}" in report
    assert "3 of 144" in report and "img=u8[6,8,3]" in report and "cpu     agrees" in report


def test_verify_takes_a_whole_file(tdsl):
    report = tdsl("verify k.tdsl -t c --cases 2 H=3")
    assert re.findall(r"^(\w+), against .*\nc +agrees", report, re.MULTILINE) == ["invert", "grey", "scale"]
    assert re.findall(r"^(\w+) is skipped", report, re.MULTILINE) == ["convert", "real"]
    report = tdsl("verify k.tdsl -f grey -f scale -f invert -t c --cases 1 W=3 gain=2", status=1)
    assert "grey cannot be checked" in report and "must be even" in report and report.count("agrees") == 2


def test_a_flag_given_twice_is_not_half_ignored(tdsl):
    assert "-f/--function: is given twice" in tdsl("explain k.tdsl -f grey -f invert", status=2)
    assert "-t/--target: is given twice" in tdsl("bench k.tdsl -f grey -t c -t neon", status=2)
    tdsl("export k.tdsl -f grey -f invert -f grey -t c -o out")
    assert re.findall(r"int k_(\w+)_query", Path("out/k.h").read_text()) == ["grey", "invert"]


def test_a_16_bit_colour_png_is_named_as_such(tdsl):
    cv2.imwrite("deep.png", RGB[..., ::-1].astype(np.uint16) * 257)
    Path("deep.tdsl").write_text("def f(img: u16[H, W, 3]):\n    return img")
    report = tdsl("run deep.tdsl deep.png", status=1)
    assert "has 16 bits in each of several channels" in report and ".npy" in report
    tdsl("run k.tdsl -f invert deep.png -o out.npy -t interp")
    assert np.array_equal(np.load("out.npy"), 255 - RGB)


def test_only_nans_may_differ():
    nan, zero = np.array(np.nan, np.float32), np.array(0, np.float32)
    assert verifying.first_difference(nan, np.asarray(-nan)) is None
    assert "0x80000000" in verifying.first_difference(zero, np.asarray(-zero))
    assert "nan" in verifying.first_difference(nan, zero)
