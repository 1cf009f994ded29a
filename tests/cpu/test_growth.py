"""Lowering grows in proportion to the program. Its work is counted in expressions made, which no clock affects."""

import pytest

import tdsl
from tdsl.lowering.ir.expr import Expr

STENCIL = """
def g(x):
    p = pad(x, ((0, 0), (1, 2)), "reflect")
    return p[:, :-3] + p[:, 1:-2] + p[:, 2:-1] + p[:, 3:]
"""
PROGRAMS = {
    "pads of reshapes": (
        3,
        lambda n: (
            "def f(x: f32[H, W]):\n"
            + "    x = pad(reshape(x, (x.shape[1], -1)), 1, 'reflect')\n" * n
            + "    return x\n"
        ),
    ),
    "stencils": (2, lambda n: f"{STENCIL}def f(x: f32[H, W]): return {'g(' * n}concatenate((x, g(x)), 0){')' * n}\n"),
    "concatenate": (
        25,
        lambda n: f"def f(x: f32[{n}, H, W]): return concatenate(tuple(x[k] for k in range({n})), 1)\n",
    ),
    "pooling": (512, lambda n: f"def f(x: f32[H, W]): return max_pool(x, {n}, axes=0)\n"),
}


@pytest.mark.parametrize("target", ["neon", "opencl"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_twice_the_program_is_about_twice_the_work(name, target, monkeypatch):
    made, new = [0], Expr.__new__

    def counting(*args):
        made[0] += 1
        return new(*args)

    def work(size):
        before = made[0]
        tdsl.compile(source(size), target).f.ir("vector")
        return made[0] - before

    size, source = PROGRAMS[name]
    monkeypatch.setattr(Expr, "__new__", staticmethod(counting))
    assert work(size) * 3 > work(2 * size)


@pytest.mark.parametrize("stride", [1, 3, 5])
def test_the_borders_of_a_strided_stencil_have_no_runs_of_their_own(stride):
    source = f"""def f(x: f32[N]):
        p = pad(x, 4, "reflect")
        return compute((N // {stride},), lambda i: reduce_sum(sqrt(p[i * {stride} + arange(9)])))"""
    assert tdsl.compile(source, "neon").f.source().count("A run: every index") <= 2
