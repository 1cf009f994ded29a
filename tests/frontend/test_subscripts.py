import itertools

import numpy as np
import pytest
from frontend_support import elaborate, execute, run
from numpy.testing import assert_array_equal

import tdsl
from tdsl.lowering.ir.expr import walk

BOUNDS = [None, -9, -3, -1, 0, 1, 2, 9]


def spell(*parts):
    return ":".join("" if part is None else str(part) for part in parts)


@pytest.mark.parametrize("step", [None, 2, 3, -1, -2])
def test_one_program_slices_every_length_as_numpy_does(step):
    slices = [(start, stop, step) for start, stop in itertools.product(BOUNDS, repeat=2)]
    results = [f"x[{spell(*s)}], x[1:-1][{spell(*s)}]" for s in slices]
    program, calling, _ = elaborate(f"def f(x: s32[N]):\n    return {', '.join(results)}")
    for n in (0, 1, 2, 3, 4, 7, 12):
        x = np.arange(n, dtype=np.int32)
        expected = [source[slice(*s)].tolist() for s in slices for source in (x, x[1:-1])]
        assert [y.tolist() for y in execute(program, calling, {"x": x})] == expected


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_bounds_made_of_sizes_follow_python(step):
    bounds = ["None", "N - 1", "N - 3", "M", "-M", "M - 2", "N // 2", "N - M"]
    results = ", ".join(f"x[{start}:{stop}:{step}]" for start, stop in itertools.product(bounds, repeat=2))
    program, calling, _ = elaborate(f"def f(x: s32[N], y: u8[M]):\n    return {results}")
    for n, m in itertools.product((0, 1, 2, 5), (0, 1, 3, 8)):
        x = np.arange(n, dtype=np.int32)
        got = execute(program, calling, {"x": x, "y": np.zeros(m, np.uint8)})
        assert [y.tolist() for y in got] == [y.tolist() for y in eval(results, {"x": x, "N": n, "M": m})]


def test_shifted_windows_have_one_size_and_plain_indices():
    program, *_ = elaborate("def f(x: f32[N]):\n    return x[2:] + x[1:-1] + x[:-2]")
    (stage,) = program.stages
    assert not program.requirements
    assert not {node.op for node in walk(stage.body)} & {"min", "max"}


KEYS = [
    "0", "-1, 1", "..., None", "None, :, None", "1:, ..., ::-1", "()", "i", ":, i", "..., j", "i, j", "i, :, j",
    ":, i, j", "0, :, i", ":, 0, j", "i, ..., j", ":, i, ..., j", "None, i, None, j", "j, None", "k, :, k", "k, i",
    "1, None, i, 1:",
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS)
def test_indexing_places_axes_as_numpy_does(key):
    values = {
        "x": np.arange(3 * 5 * 6, dtype=np.int16).reshape(3, 5, 6),
        "i": np.array([2, 0, 1, 1, 0], np.uint8),
        "j": np.array([[1], [2]], np.int64),
        "k": np.array(1, np.int32),
    }
    got = run(f"def f(x, i, j, k):\n    return (x + 1)[{key}]", *values.values())
    assert_array_equal(got, eval(f"(x + 1)[{key}]", values), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_gathers_clamp(dtype):
    limits = np.iinfo(dtype)
    picks = np.array([limits.min, 0, 2, 5, limits.max], dtype)
    got = run("def f(x, i):\n    return x[i], (arange(4) * 10)[i]", np.float32([7, 8, 9]), picks)
    assert [y.tolist() for y in got] == [[7, 7, 9, 9, 9], [0, 0, 20, 30, 30]]


def test_computed_subscripts_clamp_even_when_they_wrap():
    text = "def f(x: u8[N]):\n    return x[N], x[-N], compute((N,), lambda i: x[i - 1]), x[arange(N) * 2**62]"
    assert [y.tolist() for y in run(text, np.uint8([1, 2, 3]))] == [3, 1, [1, 1, 2], [1, 3, 1]]


@pytest.mark.parametrize(("before", "after", "step"), [(0, 3, 1), (-1, 2, 1), (-2, 3, 2), (1, -2, -1), (2, 1, 1)])
def test_a_slice_that_moves_with_an_index_is_a_clamped_window(before, after, step):
    window = f"p[y:y + K, 2 * x + {before}:2 * x + {after}:{step}]"
    text = f"def f(p: s32[H, W], k: u8[K]):\n    return compute((H, W), lambda y, x: reduce_sum({window}))"
    program, calling, _ = elaborate(text)
    for h, w, k in ((1, 1, 2), (4, 7, 3)):
        p = np.random.default_rng(0).integers(100, size=(h, w), dtype=np.int32)
        wide, columns = np.pad(p, 20, "edge"), np.arange(before, after, step) + 20
        expected = [[wide[y + 20 : y + 20 + k, 2 * x + columns].sum() for x in range(w)] for y in range(h)]
        assert execute(program, calling, {"p": p, "k": np.zeros(k, np.uint8)}).tolist() == expected


@pytest.mark.parametrize("key", ["i:", ":i", "i:2 * i"])
def test_the_length_of_a_slice_cannot_move(key):
    with pytest.raises(tdsl.Error, match="cannot depend on an index of compute"):
        elaborate(f"def f(x: s32[N]):\n    return compute((N,), lambda i: reduce_sum(x[{key}]))")


def test_a_typed_numpy_function_can_branch_on_a_size():
    f = tdsl.compile("import numpy as np\ndef f(x: s32[N]):\n    return x[:2] if N > 2 else -x", "interp").f
    assert [f(np.int32(x)).tolist() for x in ([1, 2, 3], [1, 2])] == [[1, 2], [-1, -2]]


def test_needless_clamps_are_left_out():
    program, *_ = elaborate("def f(x: u8[N], t: u8[256]):\n    return compute((N // 2,), lambda i: t[x[2 * i + 1]])")
    assert not {node.op for node in walk(program.stages[0].body)} & {"min", "max"}


def test_an_empty_axis_can_be_gathered_from_only_when_nothing_is_read():
    text, empty = "def f(x: u8[N], i: s32[M]):\n    return x[i]", np.uint8([])
    assert run(text, empty, np.int32([])).shape == (0,)
    with pytest.raises(tdsl.Error, match="cannot read axis 0, which is empty"):
        run(text, empty, np.int32([0]))
