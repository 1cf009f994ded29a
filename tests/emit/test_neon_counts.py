"""Executed instructions can be counted exactly, so they can guard the speed of NEON code on any machine."""

import importlib
from pathlib import Path

import pytest

# For each output element. These leave about a tenth for another release of gcc, but never more than the goals do.
CEILINGS = {
    "sub_u8": 0.21,
    "sub_q8": 1.15,
    "sub_f32": 0.85,
    "sub_mean": 0.7,
    "cast_u8": 0.72,
    "cast_f16": 0.66,
    "exp_f32": 6.5,
    "log_f32": 7.6,
    "sin_f32": 7.0,
    "rsqrt_f32": 5.1,  # a root and a division would be fewer instructions, but more cycles
    "tile_narrow": 0.12,
    "tile_wide": 0.29,
    "pad_replicate": 0.34,
    "refill_border": 1.9,
    "preprocess": 1.65,
    "gelu_f32": 6.3,
    "softmax_rows": 9.0,
}

# A sample of benchmarks/sweep.py: for each program, a length that is compared with its name and with the next length.
SWEPT = {
    "broadcast_along": 32,
    "broadcast_across": 5,
    "row_sum": 16,
    "row_max": 32,
    "argmax": 16,
    "softmax": 4,
    "mirror": 3,
    "tile": 5,
    "pad": 16,
    "concatenate": 16,
    "to_planes": 5,
    "normalize": 16,
    "filter": 16,
}


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize("name", CEILINGS)
def test_a_workload_takes_no_more_instructions_than_before(name, benchmark_module):
    case = benchmark_module("neon").Case(name)
    # No instruction stores more than 64 bytes.
    assert case.expected.itemsize / 64 < case.ours().instructions / case.elements <= CEILINGS[name]


@pytest.mark.parametrize(("name", "length"), SWEPT.items())
def test_neither_a_name_nor_the_next_length_is_a_cliff(name, length, benchmark_module):
    sweep = benchmark_module("sweep")
    cost, longer = sweep.counted(name, length), sweep.instructions(name, length + 1, is_named=True)
    assert cost.named <= sweep.NAME_GOAL * cost.number
    assert max(cost.named, longer) <= sweep.NEIGHBOUR_GOAL * min(cost.named, longer)


def test_a_large_product_is_mostly_multiply_adds(benchmark_module, arm_core):
    arm_core("dotprod")
    products = benchmark_module("neon_products")
    product = products.PRODUCTS["s8 by s8"]
    assert 1 < products.instructions_for_each_multiply_add(product, products.traced(product)) <= 1.5


def test_a_trace_is_counted_and_split_into_its_loops(benchmark_module):
    blocks = {"row": ("add",), "step": ("ldr", "str"), "end": ("cmp",)}
    trace = benchmark_module("neon_trace").Trace(blocks, ["row", "step", "step", "step", "end"] * 2)
    assert trace.instructions == 16
    assert trace.loops() == {("ldr", "str"): 4, ("add", "ldr", "str", "cmp"): 1}
