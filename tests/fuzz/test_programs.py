"""Random programs against the reference. tools/fuzz_programs.py runs many more."""

import random

import numpy as np
import pytest
from fuzz.checking import check
from fuzz.memory import Step
from fuzz.programs import generate, programs, scalar_programs, written
from hypothesis import HealthCheck, Phase, given, seed, settings

import tdsl
from tdsl.api import variants

EXAMPLES = {"cpu": 30, "c": 12, "neon": 10, "opencl": 4, "interp": 100}
QUICK = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate])


def test_every_target_gives_the_reference_s_bits(target):
    @seed(target)
    @settings(QUICK, max_examples=EXAMPLES[target])
    @given(programs)
    def agrees(program):
        check(program, target)

    agrees()


def test_lesser_cpus_give_the_reference_s_bits(lesser_cpu):
    @seed(lesser_cpu)
    @settings(QUICK, max_examples=8)
    @given(programs)
    def agrees(program):
        check(program, lesser_cpu)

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


def test_small_calls_of_a_large_program_get_variants(monkeypatch):
    chosen, choose = [], variants.Variants.choose
    monkeypatch.setattr(variants.Variants, "choose", lambda *args: chosen.append(choose(*args)) or chosen[-1])
    layouts = (("v0", (Step(1, -2), Step(0))),)
    check(written([("u8", (140, 150, 160), (5, 6, 7))], "v0[::2]", layouts=layouts, calls=(0,), is_large=True), "cpu")
    assert {(variant.sizes, variant.layouts[0][1].factor) for variant in chosen} == {((("N1", 5),), -2)}
