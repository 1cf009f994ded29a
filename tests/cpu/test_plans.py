"""What the passes decide: what fuses, what is kept, and what the interior of a row holds."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tdsl
from tdsl.lowering.analysis.trace import trace
from tdsl.lowering.interp import loops as interpreter
from tdsl.lowering.interp.tensors import value_of
from tdsl.lowering.ir.expr import walk
from tdsl.lowering.ir.loops import Sweep, descendants, expressions
from tdsl.lowering.ir.types import INDEX
from tdsl.lowering.text.parser import parse

WORKLOADS = Path(__file__).resolve().parents[2] / "examples" / "workloads"
FUSED = ["preprocess", "gaussian", "sobel", "swish_bias", "gelu_f32", "softmax_rows"]
PIPELINES = ["letterbox", "nv12_to_rgb", "develop_raw10", "residual", "decode_boxes", "mix_audio"]
RANDOM = np.random.default_rng(0)


def workload(name, target="neon"):
    return getattr(tdsl.compile(WORKLOADS / f"{'fused' if name in FUSED else 'pipelines'}.tdsl", target=target), name)


def blur(x):
    p = np.pad(x, 1, mode="edge").astype(np.uint16)
    rows = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    return ((rows[:-2] + 2 * rows[1:-1] + rows[2:] + 8) >> 4).astype(np.uint8)


def with_gaussian(function, target="cpu"):
    return tdsl.compile((WORKLOADS / "fused.tdsl").read_text() + function, target=target).f


@pytest.mark.parametrize("axes", [0, 1, (0, 1)])
def test_a_mean_takes_its_second_sum_only_when_the_first_overflows(axes):
    def loads(function):
        kernel = parse(tdsl.compile(f"def f(x: f32[H, W]): return {function}(x, {axes})", "neon").f.ir("vector"))
        visits = trace(kernel, {}).items()
        nodes = ((node, times) for visit, times in visits for node in walk(*expressions(visit.statement)))
        return sum(times * node.lanes for node, times in nodes if node.op == "load" and node.attr[0] == "x")

    assert loads("reduce_mean") == loads("reduce_sum") > 0


@pytest.mark.parametrize("name", [*FUSED, "letterbox", "nv12_to_rgb"])
def test_no_intermediate_grows_with_the_image(name):
    kernel = parse(workload(name).ir("vector"))
    sizes = {"H": 1000, "W": 1000}
    assert all(value_of(memory.size, sizes) < 20_000 for memory in kernel.memories)


@pytest.mark.parametrize("target", ["neon", "cpu"])
@pytest.mark.parametrize("name", FUSED + PIPELINES)
def test_only_gathers_are_scalar(name, target):
    report = workload(name, target).explain()
    assert "elements a step" in report
    assert all("gathered" in line for line in report.splitlines() if "scalar" in line)


def test_borders_and_tiles_cost_nothing_in_the_interior():
    source = "def f(x: u8[H, W]):\n    return sub(tile(pad(x, 2, mode='reflect'), (1, 7)), 3)[:, 1:]\n"
    sweeps = [
        node for node in descendants(parse(tdsl.compile(source, "neon").f.ir("vector"))) if isinstance(node, Sweep)
    ]
    assert sweeps
    for sweep in sweeps:
        moving = [
            node for node in walk(*expressions(*sweep.steps)) if node.uses(sweep.variable) and node.dtype is INDEX
        ]
        assert {node.op for node in moving} <= {"var", "add", "sub", "mul"}


def test_no_row_of_a_chain_is_computed_twice(monkeypatch):
    chain = with_gaussian(f"def f(x: u8[H, W]):\n    return {'gaussian(' * 4}x{')' * 4}\n", "neon")
    program, stored, write = parse(chain.ir("loop")), Counter(), interpreter._Memory.write

    def counting(memory, offsets, values):
        stored[memory.name] += offsets.size
        write(memory, offsets, values)

    monkeypatch.setattr(interpreter._Memory, "write", counting)
    interpreter.run_kernel(program, [RANDOM.integers(0, 256, (23, 2), np.uint8)])
    assert len(stored) > 4
    assert max(stored.values()) <= (23 + 2) * 2


def test_a_chain_of_stencils_keeps_rows():
    chain = with_gaussian(f"def f(x: u8[H, W]):\n    return {'gaussian(' * 6}x{')' * 6}\n")
    assert "1 pass," in chain.explain()
    assert "stored" not in chain.explain()
    for shape in ((1, 1), (5, 70), (700, 333)):
        expected = image = RANDOM.integers(0, 256, shape, np.uint8)
        for _ in range(6):
            expected = blur(expected)
        np.testing.assert_array_equal(chain(image), expected)


@pytest.mark.parametrize(
    ("schedule", "said"),
    [
        ('store=("rows",)', "stored, u16[H + 2, W]"),
        ('keep=("rows",), rows=2', "kept, "),
        ("tile=(8, 256), vector=64, unroll=3, parallel=1", "192 elements a step"),
        ("order=(1, 0)", "scalar (line"),
    ],
)
def test_a_schedule_changes_the_plan_and_not_the_result(schedule, said):
    source = (WORKLOADS / "fused.tdsl").read_text().replace("def gaussian", f"@schedule({schedule})\ndef gaussian")
    gaussian, image = tdsl.compile(source).gaussian, RANDOM.integers(0, 256, (37, 301), np.uint8)
    assert said in gaussian.explain()
    np.testing.assert_array_equal(gaussian(image), blur(image))


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("vector=3", "cannot make vectors of 3"),
        ('inline=("total",)', "it is a reduction"),
        ('keep=("total",)', "cannot keep rows of total"),
    ],
)
def test_an_impossible_schedule_says_why(schedule, reason):
    source = f"@schedule({schedule})\ndef f(x: f32[H, W]):\n    total = reduce_max(x, axis=0)\n    return x / total\n"
    with pytest.raises(tdsl.Error, match=reason):
        tdsl.compile(source).f(np.ones((3, 40), np.float32))


@pytest.mark.parametrize("target", ["cpu", "neon", "c"])
def test_tables_and_fitted_lines_give_the_bits_of_the_arithmetic(target):
    preprocess = workload("preprocess", target)
    image = np.resize(np.arange(256, dtype=np.uint8), (3, 256, 3))
    # Gentle, steep, falling, flat and undefined lines: the fit holds for some and the table serves the rest.
    for slope in (0.0171, 0.003, 0.02, 0.5, -0.013, 0.0, np.inf, np.nan):
        mean, inv_std = np.float32([103.5, 116.28, 0]), np.float32([slope, slope * 1.01, slope])
        with np.errstate(invalid="ignore"):
            steps = np.rint((image.astype(np.float32) - mean) * inv_std / np.float32(0.02))
        expected = np.clip(np.where(np.isnan(steps), 0, steps) - 3, -128, 127).astype(np.int8).transpose(2, 0, 1)
        np.testing.assert_array_equal(preprocess(image, mean, inv_std)[:, 4:-4], expected)


def test_an_operation_without_an_instruction_is_reported():
    divide = tdsl.compile("def f(a: u64[N], b: u64[N]):\n    return a // b\n", "neon").f
    assert "scalar (line 2): no vector floordiv from u64" in divide.explain()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_float_sum_stays_accurate(threads):
    total = tdsl.compile("def f(x: f32[N]):\n    return reduce_sum(x)\n", threads=threads).f
    tenth = np.float32(0.1)
    assert total(np.broadcast_to(tenth, 100_000_000)) == pytest.approx(1e8 * float(tenth), rel=1e-6)


def test_a_subsampled_result_that_is_read_again_is_computed_only_where_it_is_kept():
    source = "def half(x): return separable_conv(x, (1, 2, 1), (1, 2, 1))[::2, ::2]\n"
    source += "def f(x: f32[H, W]):\n    a = half(x)\n    return a, half(a)\n"
    assert "stored" not in tdsl.compile(source).f.explain()


def test_rows_that_are_converted_to_floats_are_not_worked_out_for_each_reader():
    source = "def f(x: {}[H, W], k: f32[3]): return separable_conv(x, k, k)"
    assert "kept" in tdsl.compile(source.format("u8")).f.explain()
    assert "kept" not in tdsl.compile(source.format("f32")).f.explain()


@pytest.mark.parametrize("width", [37, 64, 128])
def test_a_transpose_is_right_wherever_its_tiles_end(width, target):
    kernel = tdsl.compile("def f(x: s32[H, W], y: s32[W, H]): return transpose(x) + y", target).f
    for height in (0, 3, 63, 64, 127, 128, 191, 192, 319, 320, 577):
        x, y = (RANDOM.integers(0, 999, shape, np.int32) for shape in ((height, width), (width, height)))
        expected = x.T + y
        np.testing.assert_array_equal(kernel(x, y, out=y), expected)


def test_a_reshaped_parameter_is_reduced_where_it_lies():
    zones = "reshape(x, (4, H // 4, 5, W // 5, 3))"
    kernel = tdsl.compile(f"def f(x: u8[H, W, 3]): return reduce_sum({zones}, (1, 3), dtype=u32)").f
    whole = np.random.default_rng(0).integers(0, 256, (100, 400, 3), np.uint8)
    assert "kept" not in kernel.explain(whole)
    for x in (whole, whole[:, :385], whole[::-1], whole[:4, :5]):
        np.testing.assert_array_equal(kernel(x), x.reshape(4, len(x) // 4, 5, -1, 3).sum((1, 3)))
