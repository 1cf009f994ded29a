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


def example(name, target):
    program, _ = entry.elaborate(WORKLOADS[name], name, {}, target)
    rng, sizes = np.random.default_rng(0), SIZES | SPECIAL.get(name, {})
    arrays = [random_array(p.dtype, shape_of(p.shape, sizes), "plain", rng) for p in program.parameters]
    return program, arrays, run_program(program, arrays)


@pytest.mark.parametrize("name", WORKLOADS)
def test_dumps_after_every_pass(name):
    # Each workload takes one CPU machine in turn: they share their passes.
    for machine in (MACHINES[("neon", "avx2", "neon", "c")[list(WORKLOADS).index(name) % 4]], SMALL_GPU):
        program, arrays, expected = example(name, machine.name)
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
def test_as_mlir(name):
    assert wrong_result(*example(name, "c")) is None
