"""Random programs against the reference. tools/fuzz_programs.py runs many more."""

import random

import numpy as np
import pytest
from fuzz.checking import check
from fuzz.programs import generate, programs, scalar_programs
from hypothesis import HealthCheck, Phase, given, seed, settings

import tdsl

EXAMPLES = {"cpu": 30, "c": 12, "neon": 10, "opencl": 4, "interp": 100}
QUICK = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


def test_every_target_gives_the_reference_s_bits(target):
    @seed(target)
    @settings(QUICK, max_examples=EXAMPLES[target])
    @given(programs)
    def agrees(program):
        check(program, target)

    agrees()


@pytest.mark.parametrize("target, count", [("interp", 80), ("cpu", 10)])
def test_constants_fold_to_the_values_of_run_time(target, count):
    @seed(target)
    @settings(QUICK, max_examples=count)
    @given(scalar_programs)
    def agrees(program):
        check(program, target)

    agrees()


def test_a_wrong_bit_is_noticed(monkeypatch):
    compile_correctly = tdsl.compile

    def compile_wrongly(*args, **kwargs):
        module = compile_correctly(*args, **kwargs)
        right = module.f.__call__

        def wrong(*arguments, out):
            right(*arguments, out=out)
            last = out[-1] if isinstance(out, tuple) else out
            last.view(f"u{last.itemsize}").flat[-1] ^= np.uint8(1)

        module.f.__call__ = wrong
        return module

    program = generate(random.Random(1))
    monkeypatch.setattr(tdsl, "compile", compile_wrongly)
    with pytest.raises(AssertionError, match="has 1 of"):
        check(program, "interp")
