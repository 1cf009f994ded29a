import pickle
from pathlib import Path

import numpy as np
import pytest
from frontend_support import elaborate, execute, run
from numpy.testing import assert_array_equal

import tdsl
from tdsl import stdlib
from tdsl.frontend import entry, namespaces, sources
from tdsl.lowering.ir.verify import verify

U8 = np.uint8([0, 1, 100, 200, 255])
F32 = np.float32([-1.5, 0, 0.25, 3, 1e8])
POSITIONS = np.arange(5)


@pytest.mark.parametrize(
    "expression",
    [
        "1 + 2 * 3 - 4 // 3 % 2", "-2 ** 2", "2 ** 3 ** 2", "2 ** -1", "1 | 6 & 3 ^ 8 >> 1 << 2", "~5", "+3", "1 / 255",
        "0xFF + 0o7 + 0b11 + 1_000", "1e3 + .5 + 2. + 1_0.2_5E-1", "1 < 2 <= 2 != 3", "not 1 or 0 and 2 or 7",
        "3 if 2 in (1, 2) else 4", "None is None", "'a' not in ('b', 'c')", "(1, 2) == (1, 2.0)", "len((1,) * 3 + ())",
        "sum(a * b for a, b in zip((1, 2), range(5, 0, -2)) if a)", "sum(k * v for k, v in enumerate((4, 5), 1))",
        "len([(a, b) for a in range(3) for b in range(a)])", "(lambda a, *b, c=2: a + len(b) * c)(*(1, 2), 3)",
        "sorted((3, 1, 2))[-1] + tuple(reversed((1, 2)))[0]", "(4, 5, 6)[::-1].index(4)", "int(2.9) + float(True)",
        "all(()) and not any((0, False))", "len(f'{1 + 1} {(1,)!r}{{' 'x')", "bool(2)",
    ],
)  # fmt: skip
def test_compile_time_expressions_are_pythons(expression):
    expected = eval(expression)
    dtype = {bool: np.bool_, int: np.int32, float: np.float32}[type(expected)]
    assert_array_equal(run(f"def f():\n    return {expression}"), np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("b + 200", U8 + np.uint8(200)),
        ("b + select(b > 9, 1, 0) * 2", U8 + (U8 > 9) * np.uint8(2)),
        ("x * select(b > 9, 1, 0)[::-1]", F32 * (U8 > 9)[::-1]),
        ("b + compute((N,), lambda i: 3)", U8 + np.uint8(3)),
        ("select(b > 9, 1, 0)", (U8 > 9).astype(np.int32)),
        ("select(b > 9, 1, 0.5)", np.where(U8 > 9, 1, 0.5).astype(np.float32)),
        ("cast(x, f64) * select(b > 9, 0.1, 0.2)", F32 * np.where(U8 > 9, 0.1, 0.2)),
        ("~select(b > 9, True, False)", U8 <= 9),
        ("b * N", U8 * np.int64(5)),
        ("b + arange(N)", U8 + POSITIONS),
        ("x / N", F32 / np.float32(5)),
        ("x + (arange(N) ^ 1) * arange(N)", F32 + np.float32((POSITIONS ^ 1) * POSITIONS)),
        ("arange(N) * 0.5", np.float32(POSITIONS / 2)),
        ("arange(N) * 2**62 // 2**61", POSITIONS * 2**62 // 2**61),
        ("arange(N) * 2**30 * 2**30 * 8 < 0", POSITIONS % 2 == 1),
        ("(arange(N) - 3 >> 1) + (arange(N) - 3 & 3) + abs(2 - arange(N))", np.array([1, 2, 2, 1, 3])),
        ("N", np.array(5)),
        ("x // 2 + x % 2 + x ** 2", F32 // 2 + F32 % 2 + F32 * F32),
        ("compute((N,), lambda i: select(0 < i < N - 1, b[i], 7))", np.uint8([7, 1, 100, 200, 7])),
        ("compute((N >> 1,), lambda i: reduce_max(b[2 * i + arange(3)]))", np.uint8([100, 255])),
        ("compute((2, N), lambda *i: compute((N,), lambda j: b[j] + i[0])[i[1]])", U8 + np.arange(2)[:, None]),
    ],
)
def test_types_and_values(expression, expected):
    program, *rest = elaborate(f"def f(b: u8[N], x: f32[N]):\n    return {expression}", U8, F32)
    verify(program)
    assert_array_equal(execute(program, *rest), expected, strict=True)


def test_statements():
    text = """
        LOW, HIGH = 1, 3
        def scaled(x, by=2, *, plus=0): return x * by + plus
        def f(x: f32[N, 3], mode: str):
            red, *others = transpose(x)
            total = first = red
            for k, plane in enumerate(others):
                if k == 0: total = total + scaled(plane, plus=LOW)
                elif mode == "skip": pass
                else:
                    return total + scaled(plane, HIGH), first
    """
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    assert [y.tolist() for y in run(text, x, "all")] == [[15, 33], [1, 4]]


def test_a_definition_shadows_the_library_only_in_its_own_file():
    text = "def cast(x, t):\n    return x + 1\ndef f(x):\n    return cast(x, u8), reduce_sum(x, dtype=s32)"
    assert [y.tolist() for y in run(text, U8)] == [[1, 2, 101, 201, 0], 556]


@pytest.mark.parametrize("shapes", [((5, 6), (5, 6)), ((5, 1), (1, 6)), ((1, 1), (5, 6)), ((0, 6), (1, 6))])
def test_the_example_decides_which_axes_stretch(shapes):
    a, b = (np.arange(np.prod(shape), dtype=np.int32).reshape(shape) for shape in shapes)
    text = "def f(a: s32[H, W], b: s32[M, N]):\n    return a * 10 + b, pad(a, 1)[1:-1, 2:] - b"
    total, difference = run(text, a, b)
    assert_array_equal(total, a * 10 + b)
    assert_array_equal(difference, np.pad(a, 1)[1:-1, 2:] - b)


def test_a_computed_size_stretches_even_if_it_is_later_unified():
    a, b = np.int32([[0] * 5, [1] * 5]), np.ones((7, 5), np.int32)
    text = "def f(c: s32[M], a: s32[H, W], b: s32[N, W]):\n    return a[1:, :, None] * a[:, 0] + (b[..., None] + c)"
    assert_array_equal(run(text, np.int32([3, 4]), a, b), a[1:, :, None] * a[:, 0] + (b[..., None] + [3, 4]))


def test_sizes_that_meet_become_one_and_a_short_unnamed_last_axis_is_constant():
    program, *_ = elaborate("def f(a, b: u8[N, M]):\n    return a + b", *[np.zeros((9, 3), np.uint8)] * 2)
    assert [str(p.shape) for p in program.parameters] == ["(N, 3)"] * 2
    assert not program.requirements


def test_an_assertion_on_sizes_runs_at_the_call():
    program, calling, _ = elaborate('def f(x: u8[N]):\n    assert N % 2 == 0 and N > 2, "needs pairs"\n    return x')
    assert execute(program, calling, {"x": U8[:4]}).shape == (4,)
    with pytest.raises(tdsl.Error, match="needs pairs"):
        execute(program, calling, {"x": U8})


def test_stages_carry_the_users_names_and_lines():
    text = "def f(x: f32[N], i0: f32[N]):\n    unused = x * 3\n    y = x + 1\n    y = y[1:] * 2\n    return y[1:], x, x"
    program, *_ = elaborate(text)
    verify(program)
    assert [(s.name, s.line) for s in program.stages] == [("y", 3), ("y_1", 4), ("result0", 5), ("x_1", 5), ("x_2", 5)]


def test_tuples_of_tensors_feed_one_parameter_each():
    assert run("def f(xs):\n    return xs[0] - xs[2] * xs[1]", (U8, 2, U8)).tolist() == (U8 - U8 * 2).tolist()


def test_a_new_number_needs_no_new_program():
    program, calling, _ = elaborate("def f(x, b, k):\n    return x * (1 / k), b + k, b[arange(2) + k]", F32, U8, 4)
    calling = pickle.loads(pickle.dumps(calling))
    scaled, shifted, picked = execute(program, calling, {"x": F32, "b": U8, "k": 3})
    assert_array_equal(scaled, F32 * np.float32(1 / 3))
    assert (shifted.tolist(), picked.tolist()) == ([3, 4, 103, 203, 2], [200, 255])
    assert [calling.numbers({"k": k}) for k in (0, 256, -1)] == [None] * 3


def test_large_integers_stay_exact():
    assert run("def f(x, k):\n    return x + k", np.uint64([1]), 2**64 - 2).tolist() == [2**64 - 1]


def test_only_what_is_needed_of_a_number_is_baked_in():
    _, calling, _ = elaborate("def f(x, k, w):\n    return pad(x, w) * (k if k > 0 else 1)", F32, 2.0, 1)
    assert calling.numbers({"k": 5.0, "w": 1}) == [5.0]
    assert calling.numbers({"k": -5.0, "w": 1}) is None
    assert calling.numbers({"k": 5.0, "w": 2}) is None


def test_signatures():
    text = '''
        def f(x: qsymm8(0.5)[(H + 1) // 2, H], y: "f32[...]", gain: f32, n: int = 3, *, z=(1, 2)) -> (u8[H], f32):
            """First line.

            Second."""
    '''
    signature = entry.signature(namespaces.load(sources.from_text(text)), "f")
    assert (signature.doc, signature.returns) == ("First line.\n\nSecond.", "(u8[H], f32)")
    assert signature.parameters[0].annotation == "qsymm8(0.5)[(H + 1) // 2, H]"
    assert [(p.kind, p.dtype, p.rank, p.default, p.keyword_only) for p in signature.parameters] == [
        ("tensor", tdsl.qsymm8(0.5), 2, None, False),
        ("tensor", tdsl.f32, None, None, False),
        ("tensor", tdsl.f32, 0, None, False),
        ("int", None, None, 3, False),
        ("any", None, None, (1, 2), True),
    ]


def test_no_name_is_defined_in_two_files_of_the_library():
    files = sorted(Path(stdlib.__file__).parent.glob("*.tdsl"))
    names = [name for file in files for name in namespaces.load(sources.from_path(file)).definitions]
    assert names == list(namespaces.library().definitions)


def test_tensors_of_literals_take_a_type_as_literals_do():
    x, u = np.float32([0.5, 1.5, 2.5]), np.uint8([1, 2, 3])
    results = "stack((1, 2, 1)) * x, full(3, 2) * u, stack((1, 2.5)), full(1, 2), cast(stack((1, 2**31)), u32)"
    expected = [x * np.float32([1, 2, 1]), u * 2, np.float32([1, 2.5]), np.int32([2]), np.uint32([1, 2**31])]
    for got, wanted in zip(run(f"def f(x, u): return {results}", x, u), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("base", [2, 3, 10, 4, -2, -1, 0, 1])
def test_a_whole_number_to_the_power_of_an_index(base):
    powers, of_size = run(f"def f(x: u8[N]): return ({base}) ** arange(70), ({base}) ** N", np.zeros(5, np.uint8))
    np.testing.assert_array_equal(powers, np.int64(base) ** np.arange(70), strict=True)
    np.testing.assert_array_equal(of_size, np.int64(base**5), strict=True)


@pytest.mark.parametrize(
    "call",
    ["sin(x)", "add(x, y)", "max(y, x)", "mul(x, 1.25)", "reverse(x)", "softmax(x)", "sub(x, y[0])", "tile(x, 1)"],
)
def test_a_call_means_the_same_however_often_it_is_repeated(call):
    x, y = np.float32([0.5, -1.5, 2.5]), np.float32([1, 0, 3])
    looped = run(f"def f(x: f32[N], y: f32[N]):\n    for k in range(12): x = {call}\n    return x", x, y)
    for _ in range(12):
        x = run(f"def f(x: f32[N], y: f32[N]): return {call}", x, y)
    np.testing.assert_array_equal(looped, x)


SCHEDULED = """
@schedule(target="neon", tile=(8, 256), vector=16, store=("rows",))
@schedule(target="cpu", unroll=2)
@schedule(inline="rows", parallel=0)
def f(x: u8[H, W]):
    rows = x[1:] + x[:-1]
    rows = rows[1:] + rows[:-1]
    return rows * 2
"""


def test_the_closest_schedule_is_chosen():
    neon, avx2, opencl = (elaborate(SCHEDULED, target=target)[0].schedule for target in ("neon", "avx2", "opencl"))
    assert (neon.tile, neon.vector, neon.store, neon.at.line) == ((8, 256), 16, ("rows", "rows_1"), 2)
    assert (avx2.unroll, avx2.inline) == (2, ())
    assert (opencl.inline, opencl.parallel) == (("rows", "rows_1"), 0)


@pytest.mark.parametrize("width", [4, 5, 16])
def test_an_unnamed_last_axis_is_a_constant_only_up_to_four(width):
    program = elaborate("def f(x): return x", np.zeros((2, width), np.uint8))[0]
    assert program.parameters[0].shape[1].is_const == (width == 4)
