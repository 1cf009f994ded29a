"""The conformance cases. check.py runs all of them on a target; here the compiled targets get a spread."""

import functools
import itertools
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))

import cases
import check

import tdsl
from tdsl.backends.host import host
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime.target import Native
from tdsl.backends.runtime.toolchain import Compiler
from tdsl.lowering.pipeline import lower

COMPILED = ["cpu", "c", "neon", "opencl"]
RECORDINGS_APART = 24


@functools.cache
def workloads():
    return list(cases.workloads(sizes=((1, 1), (9, 67), (37, 259))))


def test_the_interpreter_passes_every_case():
    assert check.run(itertools.chain(cases.edges(), workloads(), cases.recordings()), "interp")


@pytest.mark.parametrize("target", COMPILED)
@pytest.mark.parametrize("file", ["operators", "fused", "pipelines"])
def test_workloads_match_the_reference_and_the_interpreter(target, file):
    assert check.run((case for case in workloads() if case.name.startswith(file)), target, against="interp")


@pytest.mark.parametrize("target", COMPILED)
def test_edge_values(target):
    assert check.run(cases.edges(), target, against="interp")


@pytest.mark.parametrize("target", COMPILED)
def test_recordings_of_compute_library(target):
    first = COMPILED.index(target) * RECORDINGS_APART // len(COMPILED)
    assert check.run(itertools.islice(cases.recordings(), first, None, RECORDINGS_APART), target, against="interp")


def test_lesser_cpus(lesser_cpu):
    files = ("operators", "fused", "pipelines") if lesser_cpu == "avx2" else "pipelines"
    assert check.run((case for case in workloads() if case.name.startswith(files)), lesser_cpu)


@pytest.mark.skipif(host.architecture != "x86_64" or host.has(CPUS["avx512"].base), reason="it is run, or is foreign")
def test_avx512_builds_where_it_cannot_run():
    backend = Native(CPUS["avx512"], Compiler.for_host(), lambda feature: True)
    for source, function in {(case.source, case.function) for case in workloads()}:
        program = getattr(tdsl.compile(source), function)._lowered().at("tensor")
        assert backend.build(lower(program, backend.machine))
