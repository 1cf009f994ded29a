from dataclasses import replace

import numpy as np
import opencl_support
import pytest
from oclgrind_support import assert_clean_under_oclgrind
from opencl_support import KINDS, SOURCE, assert_same, check, values

import tdsl
from tdsl.backends.opencl.generate import generate
from tdsl.backends.opencl.manifest import reciprocal
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.machine import OPENCL
from tdsl.lowering.pipeline import lower


@pytest.fixture(scope="module")
def module():
    return tdsl.compile(SOURCE, target="opencl")


def program_of(kernel):
    return kernel._function.declared_variants().program()


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_kernel_matches_numpy(module, name):
    check(module, name)


def test_each_kind_of_kernel_is_clean_under_oclgrind(tmp_path):
    assert_clean_under_oclgrind(opencl_support.__file__, tmp_path)


@pytest.mark.parametrize("name", ["stencil", "planes", "column_sums", "whole_rows"])
def test_the_loop_and_vector_stages_run_on_a_small_device(module, name):
    lowered = lower(program_of(getattr(module, name)), OPENCL._replace(max_work_group=4, local_bytes=1024))
    arguments = KINDS[name].arguments(*((12, 50) if name == "stencil" else (3, 50)))
    for stage in ("loop", "vector"):
        assert_same(run_kernel(lowered.at(stage), arguments)[0], KINDS[name].meaning(*arguments))


def test_the_interior_has_no_clamp_and_writes_whole_aligned_vectors(module):
    source = module.border.source()
    interior = source[source.index("__kernel") :].split("} else {")[0].split("    if (")[-1]
    assert "WRITE(uint4" in interior
    assert "SHIFTED(" in interior
    assert not any(word in interior for word in ("min(", "max(", "QUOTIENT", "REMAINDER"))


def test_a_clamp_that_keeps_coming_round_leaves_an_interior():
    source = "def f(x: u8[N]):\n    return compute((N // 4 * 4,), lambda i: x[i // 4 * 4 + min(i % 4, 2)])"
    kernel, x = tdsl.compile(source, target="opencl").f, values("u1", 203)
    assert "WRITE(uint4" in kernel.source()
    assert_same(kernel(x), x[:200].reshape(50, 4)[:, [0, 1, 2, 2]].ravel())


def test_a_row_and_its_reductions_take_one_launch(module):
    assert len(module.whole_rows(tdsl.to_device(values("f4", 5, 300))).events) == 1


def test_indices_have_32_bits_only_where_they_fit(module):
    (entrance,) = generate(module.border._lowered()).entrances

    def fits(height, width):
        return entrance.indices.fit_32_bits(entrance.formulas({"H": height, "W": width}))

    assert fits(1, 1)
    assert fits(30_000, 30_001)
    assert not fits(46_341, 46_341)


def test_index_arithmetic_past_32_bits_is_exact():
    source = "def f(x: u8[N]):\n    return x[arange(N) * 1_000_003 * N % (N - 1)]"
    x = values("u1", 301)
    assert_same(tdsl.compile(source, target="opencl").f(x), x[np.arange(301) * 1_000_003 * 301 % 300])


def test_reciprocals_divide_exactly():
    for divisor in (1, 2, 3, 7, 641, 1920, 65_537, 2**30, 2**30 + 1, 2**31 - 1):
        factor, shift = reciprocal(divisor)
        top = (2**31 - 1) // divisor * divisor
        assert factor < 2**32
        for a in (0, divisor - 1, divisor, top - 1, top, 2**31 - 1):
            assert (2 * a * factor) >> (32 + shift) == a // divisor


def test_quantizing_through_a_reciprocal_rounds_as_division_does():
    scale = np.float32(0.0234567)
    ties = (np.arange(-33000, 33000, dtype="f4") + 0.5) * scale
    x = np.concatenate([np.nextafter(ties, -1e9), ties, np.nextafter(ties, 1e9), np.float32([np.inf, -3e38, 1e-44])])
    with np.errstate(over="ignore"):
        expected = np.rint(x / scale).clip(-32768, 32767).astype("i2")
    source = f"def f(x: f32[N]):\n    return quantize(x, qsymm16({float(scale)}))"
    assert_same(tdsl.compile(source, target="opencl").f(x), expected)


def test_a_schedule_changes_the_code_and_not_the_result():
    scheduled = SOURCE.replace("def stencil", "@schedule(work_group=16, vector=4, unroll=2, rows=3)\ndef stencil")
    module = tdsl.compile(scheduled, target="opencl")
    assert "reqd_work_group_size(16, 1, 1)" in module.stencil.source()
    check(module, "stencil")


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ({"work_group": 48}, "power of two up to 256"),
        ({"work_group": 512}, "power of two up to 256"),
        ({"vector": 32}, "power of two up to 16"),
        ({"rows": 17}, "at most 16 rows"),
        ({"work_group": 256, "rows": 8}, "16384 bytes of local memory"),
    ],
)
def test_an_impossible_schedule_says_why(module, choice, reason):
    program = program_of(module.stencil)
    with pytest.raises(tdsl.Error, match=reason):
        lower(replace(program, schedule=replace(program.schedule, **choice)), OPENCL)


def test_a_call_with_an_empty_result_waits_for_the_kernels_that_read_its_arrays(monkeypatch):
    import pyopencl as cl

    from tdsl.backends.opencl.launch import Call

    events, enqueue = [], Call.enqueue
    monkeypatch.setattr(Call, "enqueue", lambda *arguments: events.extend(enqueue(*arguments)) or events)
    kernel = tdsl.compile("def f(x: f32[H, W]): return cumsum(x, 0)[:-1]", target="opencl").f
    assert kernel(np.ones((1, 5000), np.float32)).size == 0
    assert {event.command_execution_status for event in events} == {cl.command_execution_status.COMPLETE}
