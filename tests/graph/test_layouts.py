"""Which axis of an intermediate lies along memory."""

import numpy as np
from frontend_support import elaborate
from numpy.testing import assert_array_equal

from tdsl.backends.machines import CPUS
from tdsl.lowering.graph.layouts import choose_layouts
from tdsl.lowering.interp.tensors import run_program
from tdsl.lowering.ir.verify import verify

RANDOM = np.random.default_rng(0)


def shapes_after(folder, text, x, **shapes):
    """Of the stages, once the pass is seen to change no value. The keywords are the shapes of constants."""
    np.savez(folder / "w.npz", **{name: RANDOM.random(shape, np.float32) for name, shape in shapes.items()})
    loads = "".join(f"{name} = load('{folder}/w.npz', '{name}')\n" for name in shapes)
    before, *_ = elaborate(loads + text, x)
    after = choose_layouts(before, CPUS["avx2"].machine)
    verify(after)
    assert_array_equal(run_program(after, [x])[0], run_program(before, [x])[0])
    return {stage.name: tuple(extent.attr for extent in stage.shape) for stage in after.stages}


def test_a_chain_in_planes_runs_channels_last(tmp_path):
    text = """
def f(x: f32[1, 3, 14, 14]):
    first = conv(x, a, padding=1, axes=(2, 3))
    pooled = max_pool(max(first, 0), 2, 2, axes=(2, 3))
    each = conv(pooled, b, padding=1, groups=32, axes=(2, 3))
    return conv(each + pooled, c, axes=(2, 3))
"""
    x = RANDOM.random((1, 3, 14, 14), np.float32)
    shapes = shapes_after(tmp_path, text, x, a=(3, 3, 3, 32), b=(3, 3, 1, 32), c=(1, 1, 32, 64))
    assert (shapes["first"], shapes["pooled"], shapes["each"]) == ((1, 14, 14, 32), (1, 7, 7, 32), (1, 7, 7, 32))
    assert (shapes["result.totals"], shapes["result"]) == ((1, 7, 7, 64), (1, 64, 7, 7))


def test_few_channels_of_long_rows_stay_in_planes(tmp_path):
    text = "def f(x: f32[1, 2, 8, 64]):\n    first = conv(x, a, axes=(2, 3))\n    return first * first"
    shapes = shapes_after(tmp_path, text, RANDOM.random((1, 2, 8, 64), np.float32), a=(3, 1, 2, 2))
    assert shapes["first"] == (1, 2, 6, 64)
