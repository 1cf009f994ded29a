"""Lowering grows in proportion to the program. Its work is counted in expressions made, which no clock affects."""

import numpy as np
import pytest

import tdsl
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.text.parser import parse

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


def joining(count, text):
    names = ", ".join(f"x{k}" for k in range(count))
    return f"def f({names}): return {text.format(f'({names})')}"


@pytest.mark.parametrize("target", ["cpu", "c", "neon"])
@pytest.mark.parametrize(("shape", "axis"), [((0,), 0), ((0, 37), 0), ((3, 0), 1), ((2, 0, 3), 1), ((2, 9, 0), 2)])
def test_the_pieces_of_a_concatenation_share_a_kernel(shape, axis, target):
    kernel, random = tdsl.compile(joining(12, f"concatenate({{}}, {axis}) + 1"), target).f, np.random.default_rng(0)
    for lengths in (range(20, 200, 15), [40, 0, 1, 33, 7, 0, 64, 2, 19, 130, 5, 0]):
        xs = [random.integers(0, 99, [n or length for n in shape], np.int16) for length in lengths]
        np.testing.assert_array_equal(kernel(*xs), np.concatenate(xs, axis) + 1)
    xs = [random.integers(0, 99, [n or 20 + k for n in shape], np.int16) for k in range(12)]
    assert kernel.source(*xs).count("static void tdsl_pass") <= 3
    assert "12 passes" in kernel.explain(*xs)
    shared = parse(kernel.ir("vector", *xs))
    np.testing.assert_array_equal(run_kernel(shared, xs)[0], np.concatenate(xs, axis) + 1)


def test_shared_pieces_may_be_views():
    kernel = tdsl.compile(joining(9, "concatenate({}, 1)")).f
    whole = np.arange(40000, dtype=np.float32).reshape(100, -1)
    for xs in ([whole[:20, k : 30 + 9 * k : 2] for k in range(9)], [whole[k : 20 + 3 * k, :17].T for k in range(9)]):
        np.testing.assert_array_equal(kernel(*xs), np.concatenate(xs, 1))
