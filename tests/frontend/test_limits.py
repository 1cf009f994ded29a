import numpy as np
import pytest
from frontend_support import elaborate, run

import tdsl

HEADER = "def f(x: s32[N]):\n    "
X = np.int32([1, -2])


def test_two_thousand_statements():
    assert run(HEADER + "x = add(x, 1)\n    x = x + 1\n    " * 1000 + "return x", X).tolist() == [2001, 1998]


@pytest.mark.parametrize(
    ("term", "expected"),
    [("x", [1000, -2000]), ("x[{}:N]", []), ("select(x > 0, 1, 0)", [1000, 0]), ("k", 3000), ("N", 2000)],
)
def test_a_sum_of_a_thousand_terms(term, expected):
    text = "def f(x: s32[N], k):\n    return " + " + ".join(term.format(2 + k % 9) for k in range(1000))
    assert run(text, X, 3).tolist() == expected


@pytest.mark.parametrize(("call", "count"), [("sin(x)", 200), ("pow(x, x)", 200), ("exp(x)", 900), ("add(x, x)", 5000)])
def test_long_loops_of_library_calls(call, count):
    program = elaborate(f"def f(x: f32[N]):\n    for k in range({count}): x = {call}\n    return x")[0]
    assert len(program.stages) == count


def test_nesting_up_to_the_limits():
    assert run(HEADER + "return " + "(1 + 1 * " * 64 + "x" + ")" * 64, X).tolist() == [65, 62]
    recursive = "def g(x, n):\n    if n:\n        return g(x, n - 1) + 1\n    return x\n"
    assert run(recursive + HEADER + "return g(x, 48)", X).tolist() == [49, 46]


DOUBLING = "t = (1, 2)\n    for k in range(90): t = (t, t)\n    "
REFUSED = {
    "file": ("#" * 1_000_001, "characters"),
    "brackets": ("return " + "(" * 5000, "nesting of brackets"),
    "blocks": ("".join(f"if 1:\n{' ' * k}" for k in range(5, 99)) + "pass", "nesting of blocks"),
    "signs": ("return " + "-" * 5000 + "x", "nested too deeply"),
    "subscripts": ("return x" + "[:]" * 5000, "nested too deeply"),
    "recursion": ("return f(x)", "depth of calls"),
    "branching recursion": ("g = lambda n: g(n - 1) + g(n - 1) if n else 1\n    return g(40)", "unrolled"),
    "loops": ("for i in range(9999):\n        for j in range(9999): pass", "unrolled"),
    "tensor loops": ("for i in range(60000): x = exp(cast(x, f32))", "unrolled"),
    "range": ("return len(range(10 ** 12))", "length"),
    "tuple": ("return (1,) * 10 ** 12", "length"),
    "string": ("s = 'a'\n    for k in range(99): s = f'{s}{s}'", "length"),
    "comparison": (DOUBLING + "return t == t", "unrolled"),
    "text": (DOUBLING + "assert False, t", "length"),
    "power": ("return 9 ** 9 ** 9", "bits"),
    "shift": ("return 1 << 2 ** 40", "bits"),
    "rank": ("return x[(None,) * 16]", "rank"),
    "result": ("return compute((10 ** 7, 10 ** 7), lambda i, j: x[0])", "elements"),
    "wrapping size": ("return tile(x, 2 ** 62)", "size"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    body, phrase = REFUSED[name]
    with pytest.raises(tdsl.Error, match=phrase):
        elaborate(HEADER + body)
