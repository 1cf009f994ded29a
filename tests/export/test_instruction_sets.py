"""Optional instructions, chosen when the program runs, on emulated CPUs that have more or fewer of them."""

import platform
import subprocess

import numpy as np
import pytest
from export_support import STRICT, UNSUPPORTED_CPU, export, run, saved

SOURCE = """\
def f(x: f16[N], y: u8[N]):
    return x * x + x, reduce_sum(y, dtype=s32)
"""
# It writes which instruction set was chosen, then the results.
CALLER = """\
#include "k.c"
#include <stdio.h>
int main(void) {
    static uint16_t x[999], out[999];
    static uint8_t y[999], scratch[1 << 16];
    const int64_t shape[] = {999};
    int32_t total, set = tdsl_instruction_set();
    for (int k = 0; k < 999; k++) x[k] = k * 23, y[k] = k * 7;
    const int asked = k_f_query(shape, shape, NULL, 1, NULL);
    const int status = k_f(x, shape, NULL, y, shape, NULL, out, shape, NULL, &total, scratch, sizeof scratch, NULL);
    if (status || asked) return status == asked ? status : 99;
    return !(fwrite(&set, 4, 1, stdout) && fwrite(out, sizeof out, 1, stdout) && fwrite(&total, 4, 1, stdout));
}
"""
ARM = ["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu"]


def built(folder, compiler, first, *more):
    export(saved(folder, SOURCE, "k"), first, folder, *(f"--target={target}" for target in more))
    (folder / "caller.c").write_text(CALLER)
    run(*compiler, *STRICT, "-static", "caller.c", "-o", "caller", "-lm", cwd=folder)
    return folder / "caller"


def chosen_on(*command):
    """The position of the instruction set, or None if the CPU was refused."""
    done = subprocess.run(command, capture_output=True)
    if done.returncode == UNSUPPORTED_CPU:
        return None
    x, y = (np.arange(999, dtype="u2") * 23).view("f2"), (np.arange(999) * 7).astype("u1")
    assert done.returncode == 0 and done.stdout[4:] == (x * x + x).tobytes() + np.int32(y.sum()).tobytes()
    return done.stdout[0]


@pytest.mark.parametrize("compiler", ARM, ids=["gcc", "clang"])
def test_each_arm_core_gets_the_best_that_it_can_run(tmp_path, compiler):
    program = built(tmp_path, compiler, "neon+dotprod+fp16", "neon", "neon+fp16+dotprod+i8mm")
    cores = ("max", "neoverse-n1", "cortex-a53")
    assert [chosen_on("qemu-aarch64", "-cpu", core, program) for core in cores] == [0, 1, 2]
    assert "vmulq_f16" in (tmp_path / "k.c").read_text()


def test_an_arm_core_without_the_features_gets_a_status(tmp_path):
    program = built(tmp_path, ARM[0], "neon+fp16")
    assert [chosen_on("qemu-aarch64", "-cpu", core, program) for core in ("neoverse-n1", "cortex-a53")] == [0, None]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
@pytest.mark.parametrize(("compiler", "last"), [("gcc", "c"), ("clang", "avx2")])
def test_each_x86_cpu_gets_the_best_that_it_can_run(tmp_path, compiler, last):
    program = built(tmp_path, [compiler], "avx512+vbmi+vnni", "avx2", last)
    assert chosen_on("qemu-x86_64", "-cpu", "Haswell", program) == 1
    assert chosen_on("qemu-x86_64", "-cpu", "Nehalem", program) == (2 if last == "c" else None)
    with open("/proc/cpuinfo") as described:
        assert chosen_on(program) == (0 if {"avx512vbmi", "avx512_vnni"} <= set(described.read().split()) else 1)
