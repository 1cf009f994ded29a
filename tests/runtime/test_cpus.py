"""Which instructions a CPU is given, and that a lesser CPU's code stays right when this one has better."""

import numpy as np
import pytest

import tdsl
from tdsl.api.targets import backend_for
from tdsl.backends.host import host
from tdsl.backends.machines import CPUS

AVX2, AVX512 = (frozenset(CPUS[name].base.extensions) for name in ("avx2", "avx512"))
SUMS = """
def sums(a: u8[H, W], b: s8[H, W]):
    return reduce_sum(cast(a, u32), axis=1), reduce_sum(cast(b, s32), axis=1)
"""


def assert_sums_of_bytes(target):
    a = np.random.default_rng(0).integers(0, 256, (4, 1301), np.uint8)
    a[0], a[1], a[2] = 255, 128, 127
    got = tdsl.compile(SUMS, target=target).sums(a, a.view(np.int8))
    assert [each.tolist() for each in got] == [a.sum(1).tolist(), a.view(np.int8).sum(1).tolist()]


@pytest.mark.parametrize(
    ("extensions", "without", "expected"),
    [
        (AVX512 | {"avx512vbmi", "avx512vnni"}, "", ("avx512", ("vbmi", "vnni"))),
        (AVX512 | {"avx512vbmi", "avx512vnni"}, "VBMI", ("avx512", ("vnni",))),
        (AVX512, "vnni, avx512", ("avx2", ())),
        (AVX512 - {"avx512bw"}, "", ("avx2", ())),
        (AVX2 - {"fma"}, "", ("c", ())),
    ],
)
def test_cpu_is_the_best_that_the_host_has(extensions, without, expected, monkeypatch):
    monkeypatch.setattr(host, "architecture", "x86_64")
    monkeypatch.setattr(host, "x86_extensions", extensions)
    monkeypatch.setenv("TDSL_WITHOUT", without)
    monkeypatch.setenv("TDSL_CFLAGS", "-DSIMULATED")  # or other tests would be given this back end
    machine = backend_for("cpu").machine
    assert (machine.name, machine.features) == expected


def test_a_misspelt_feature_is_refused(monkeypatch):
    monkeypatch.setenv("TDSL_WITHOUT", "avx-512")
    with pytest.raises(tdsl.Error, match=r"'avx-512'.*avx512, vbmi"):
        backend_for("cpu")


@pytest.mark.skipif(host.architecture == "aarch64", reason="nothing is emulated on Arm")
@pytest.mark.parametrize(
    ("core", "features"),
    [("cortex-a53", ()), ("neoverse-n1", ("fp16", "dotprod")), ("max", ("fp16", "dotprod", "i8mm"))],
)
def test_an_arm_core_is_asked_what_it_has(core, features, monkeypatch):
    monkeypatch.setenv("TDSL_QEMU_CPU", core)
    assert backend_for("neon").machine.features == features
    assert_sums_of_bytes("neon")


def test_sums_of_bytes_on_lesser_cpus(lesser_cpu):
    assert_sums_of_bytes(lesser_cpu)


@pytest.mark.skipif(host.architecture != "x86_64", reason="a schedule for avx2 is for x86")
@pytest.mark.parametrize("target", ["cpu", "avx2"])
def test_a_schedule_written_for_avx2_serves_any_newer_cpu(target):
    source = (
        f'@schedule(target="{target}", vector=8, store=("y",))\ndef f(x: f32[N]):\n    y = x * 2\n    return y + 1\n'
    )
    kernel, x = tdsl.compile(source).f, np.arange(99, dtype=np.float32)
    assert np.array_equal(kernel(x), 2 * x + 1)
    assert kernel._lowered().plan.schedule.vector == 8
