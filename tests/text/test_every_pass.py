"""After every pass, each workload's dump verifies, comes back as the same nodes, and computes the same bits."""

from pathlib import Path

import numpy as np
import pytest
from text.mlir_runner import wrong_result

from tdsl.backends.machines import MACHINES
from tdsl.command.samples import random_array
from tdsl.frontend import entry, namespaces, sources
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.interp.tensors import run_program, shape_of
from tdsl.lowering.ir.labels import recording
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.machine import OPENCL
from tdsl.lowering.pipeline import lower
from tdsl.lowering.text.parser import parse
from tdsl.lowering.text.printer import dump

WORKLOADS = {}
for path in sorted((Path(__file__).parents[2] / "examples/workloads").glob("*.tdsl")):
    module = namespaces.load(sources.from_text(path.read_text().replace("SIZE = 640", "SIZE = 10")))
    WORKLOADS |= {name: module for name in module.names if entry.signature(module, name).is_typed}

SIZES = {"H": 2, "W": 38, "N": 19, "C": 3, "G": 9, "K": 3}
SPECIAL = {
    "refill_border": {"H": 7},
    "tile_narrow": {"H": 1, "W": 7},
    "develop_raw10": {"G": 5},
    "preprocess": {"H": 1, "W": 18},
    "residual": {"N": 2, "W": 7},
    "decode_boxes": {"H": 1, "W": 9},
    "letterbox": {"H": 7, "W": 11},
}
SMALL_GPU = OPENCL._replace(max_work_group=16)  # every item of a group is interpreted, idle or not


def with_values(program, sizes):
    rng = np.random.default_rng(0)
    arrays = [random_array(p.dtype, shape_of(p.shape, sizes), "plain", rng) for p in program.inputs]
    return program, arrays, run_program(program, arrays)


def example(name, target):
    return with_values(entry.elaborate(WORKLOADS[name], name, {}, target)[0], SIZES | SPECIAL.get(name, {}))


def check_every_pass(machine, program, arrays, expected):
    lowered, before = lower(program, machine), None
    for step, ir in lowered.steps:
        if ir == before:
            continue
        with recording(lowered.labels):
            before = parse(dump(ir))
        assert before == ir, step
        verify(before)
        results = run_program(ir, arrays) if isinstance(ir, Program) else run_kernel(ir, arrays, threads=2)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, f"after {step} for {machine.name}", strict=True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_dumps_after_every_pass(name):
    # Each workload takes one CPU machine in turn: they share their passes.
    for machine in (MACHINES[("neon", "avx2", "neon", "c")[list(WORKLOADS).index(name) % 4]], SMALL_GPU):
        check_every_pass(machine, *example(name, machine.name))


CONTRACTIONS = {
    "floats": ("def f(a: f32[M, K], b: f32[K, 20]): return max(a @ b, 0.0)", {"M": 2, "K": 5}),
    "codes": (
        "def f(x: qasymm8(0.5, 9)[H, W, 3]):\n"
        "    w = quantize(reshape(array([k % 37 - 9.0 for k in range(288)]), (2, 3, 3, 16)), qsymm8(0.25))\n"
        "    return conv(x, w, padding=1, dtype=f32), array([k % 3 > 0 for k in range(40)])[arange(W)]",
        {"H": 1, "W": 2},
    ),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_contractions_after_every_pass_and_as_mlir(name):
    source, sizes = CONTRACTIONS[name]
    program, _ = entry.elaborate(namespaces.load(sources.from_text(source)), "f", {}, "interp")
    for machine in (MACHINES["neon"], SMALL_GPU):
        check_every_pass(machine, *with_values(program, sizes))
    assert wrong_result(*with_values(program, sizes | {"K": 600})) is None


@pytest.mark.parametrize("name", WORKLOADS)
def test_as_mlir(name):
    assert wrong_result(*example(name, "c")) is None
