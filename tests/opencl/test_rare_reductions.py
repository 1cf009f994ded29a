import pytest

import tdsl
from tdsl.lowering.gpu.rare_reductions import guard_rare_reductions
from tdsl.lowering.machine import PORTABLE
from tdsl.lowering.text.parser import parse


@pytest.mark.parametrize(
    ("call", "guarded"),
    [
        ("reduce_mean(x)", [False, False, True, True]),
        ("mean_stddev_normalize(x)", [False, False, True, True]),
        ("reduce_mean(x, 1), reduce_sum(x * 2.0**-64, 1)", [False, False]),
    ],
)
def test_only_reductions_that_nothing_else_needs_are_guarded(call, guarded):
    program = parse(tdsl.compile(f"def f(x: f32[H, W]): return {call}", "interp").f.ir("tensor"))
    stages = guard_rare_reductions(program, PORTABLE).stages
    assert [stage.body.op == "rarely" for stage in stages if stage.reduction] == guarded
