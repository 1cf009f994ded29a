"""The example programs, built by CMake for this machine and for a board."""

import re
import subprocess

import numpy as np
import pytest
from export_support import EXAMPLES, HOST, STRICT, export, run

SHARPEN = EXAMPLES / "export/sharpen.tdsl"
IMAGE, HEAD = np.random.default_rng(0).integers(0, 256, (401, 643), np.uint8), b"P5\n643 401\n255\n"


def built(folder, *settings):
    run("cmake", "-S", SHARPEN.parent, "-B", folder / "build", f"-DKERNELS={folder}", *settings)
    run("cmake", "--build", folder / "build")
    return folder / "build"


def check(*command, **options):
    p = np.pad(IMAGE, 1, mode="edge").astype(np.float32)
    rows = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    blurred = (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 16
    expected = np.clip(np.rint(IMAGE + (IMAGE - blurred) * np.float32(1.3)), 0, 255).astype(np.uint8)
    assert run(*command, input=HEAD + IMAGE.tobytes(), **options) == HEAD + expected.tobytes()


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """In a project whose own flags would spoil the results."""
    folder = tmp_path_factory.mktemp("cmake") / "my kernels"
    for target in (HOST, "opencl"):
        export(SHARPEN, target, folder)
    return built(folder, "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror -march=native -ffp-contract=fast -ffinite-math-only")


def test_on_this_cpu(programs):
    check(programs / "sharpen")


def test_on_opencl(programs):
    check(programs / "sharpen_on_gpu")


def test_on_a_strict_opencl_driver(programs, strict_driver):
    check(programs / "sharpen_on_gpu", env=strict_driver | {"STRICT_EMBEDDED": "1"})
    tiny = strict_driver | {"STRICT_KERNEL_GROUP": "12"}
    refused = subprocess.run(programs / "sharpen_on_gpu", input=HEAD + IMAGE.tobytes(), env=tiny, capture_output=True)
    assert (refused.returncode, refused.stdout) == (1, b"") and b"export with --work-group 8" in refused.stderr


def test_cross_compiled_and_run_under_qemu(tmp_path):
    code = export(SHARPEN, "neon", tmp_path)
    settings = "SYSTEM_NAME=Linux SYSTEM_PROCESSOR=aarch64 C_COMPILER=aarch64-linux-gnu-gcc EXE_LINKER_FLAGS=-static"
    folder = built(tmp_path, *(f"-DCMAKE_{setting}" for setting in settings.split()))
    check("qemu-aarch64", "-cpu", "cortex-a53", folder / "sharpen")
    for compiler in (["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu"]):
        assembly = run(*compiler, *STRICT, "-S", code, "-o", "-")
        assert b"fmul" in assembly and not re.search(rb"\b(fmla|fmls|fmadd|fmsub)\b", assembly)


def test_clean_under_sanitizers(tmp_path):
    sources = [f"-I{tmp_path}", SHARPEN.with_name("main.c"), SHARPEN.with_name("pgm.c"), export(SHARPEN, "c", tmp_path)]
    run("gcc", "-fsanitize=address,undefined", "-pthread", *sources, "-o", tmp_path / "sharpen", "-lm")
    check(tmp_path / "sharpen")
