"""A hint says what the writer meant, in code that works, or there is no hint."""

import re

import numpy as np
import pytest
from frontend_support import run
from numpy.testing import assert_array_equal

import tdsl

X = np.float32([[1, -2, 3], [-4, 5, 6]])


def source(body):
    return f"def f(x: f32[H, W]):\n    {body}"


def hint(body):
    with pytest.raises(tdsl.Error) as caught:
        run(source(body), X)
    return caught.value.hint


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("max(x, axis=0)", X.max(0)),
        ("min(x + 1)", X.min() + 1),
        ("sum(x, axis=1, keepdims=True)", X.sum(1, keepdims=True)),
        ("any(x > 5, axis=1)", [False, True]),
        ("x * (x > 0)", np.maximum(X, 0)),
        ("(x > 0) * (x - 1)", (X > 0) * (X - 1)),
        ("H / W", np.float32(2 / 3)),
        ("cast(x, s32) / 2", X / 2),
    ],
)
def test_the_rewrite_works(expression, expected):
    rewrite = re.search("`(.*?)`", hint(f"return {expression}"))[1]
    assert_array_equal(run(source(f"return {rewrite}"), X), expected)


def test_both_ways_to_assign_work():
    body = "x[:, 1] = 9; return x"
    assert "x = select(arange(N) == i, v, x)" in hint(body) and "import numpy as np" in hint(body)
    for text in (source("return select(arange(W) == 1, 9, x)"), f"import numpy as np\n{source(body)}"):
        assert run(text, X).tolist() == [[1, 9, 3], [-4, 9, 6]]


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("for i in range(H): pass", "compute((N,), lambda i: ...)"),
        ("for row in x: pass", "reduce_sum(x, axis=0)"),
        ("return arctan2(x, x)", "did you mean atan2?"),
        ("return std(x)", "did you mean reduce_std?"),
        ("return np.abs(x)", "import numpy as np"),
        ("return relu(x)", 'activation(x, "relu")'),
        ("return x.sigmoid()", "sigmoid(x, ...)"),
        ("return x.maen()", "did you mean mean?"),
        ("return x.sum(dim=0)", "did you mean axis?"),
        ("return reduce_sum(x, keepdim=True)", "did you mean keepdims?"),
        ("return x[: 5 / 2]", "divide with //"),
    ],
)
def test_what_was_meant(body, phrase):
    assert phrase in hint(body)


@pytest.mark.parametrize("name", ["sinc", "erfc", "log3", "nansum", "reduce_any", "fmod", "isin", "y", "u7"])
def test_no_look_alike_with_another_meaning(name):
    assert hint(f"return {name}(x)") is None
