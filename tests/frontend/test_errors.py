"""Each faulty program has a `¦` where the caret must go."""

import numpy as np
import pytest
from frontend_support import elaborate

import tdsl

HEADER = "def f(a: u8[H, W], s: s16[H, W], x: f32[W], q: qsymm8(0.5)[W]):\n    "

BODIES = [
    ("return a ¦+ s", "`+` needs operands of one type, not u8 and s16", "cast(x, s16)"),
    ("return a ¦* 0.5", "0.5 does not fit u8", "cast"),
    ("return a ¦+ 300", "300 does not fit u8, which holds 0 to 255"),
    ("return a ¦- select(a > 0, 1, -1)", "-1 does not fit u8"),
    ("return a ¦/ 2", "`/` is not defined on u8", "//"),
    ("return x ¦& x", "`&` is not defined on f32"),
    ("return q ¦> q", "a comparison is not defined on qsymm8(0.5)", "dequantize"),
    ("return cast(a, u64) ¦+ H", "not u64 and s64"),
    ("return x ¦+ 'one'", "cannot apply `+` to a tensor of f32 and 'one'"),
    ("return x * (1 ¦/ 0)", "division by zero"),
    ("return ¦tyle(a, 2)", "tyle is not defined", "did you mean tile?"),
    ("return cast(a, ¦int16)", "did you mean s16?"),
    ("return ¦_op('add', a, a)", "_op is not defined"),
    ("return ¦cast(a, float)", "not the function float", "f32"),
    ("return x.¦exp()", "write exp(x, ...)"),
    ("return stack((1, 300)) ¦* a[0, :2]", "300 does not fit u8"),
    ("return ¦activation(x, 'elu', x)", "a must be one number"),
    ("return ¦f32(a)", "cast(x, f32)"),
    ("return a.¦shap", "did you mean shape?"),
    ("return ¦pad(a, 1, mod='wrap')", "pad has no parameter mod", "did you mean mode?"),
    ("return ¦pad(a)", "pad needs a value for widths"),
    ("return 1 + ¦pad(a, 1, mode='edge')", "mode must be one of", "replicate"),
    ("return ¦select(a, 1, 0)", "must be bool"),
    ("return ¦select(a > 0, 1)", "select", "'b'"),
    ("return ¦a[0, 0, 0]", "too many for a tensor of rank 2"),
    ("return ¦a[a > 0]", "a subscript cannot be bool"),
    ("return ¦a[0.5]", "must be an integer or a slice"),
    ("return ¦a[::0]", "step cannot be 0"),
    ("return ¦arange(3)[3]", "subscript 3 is out of range for axis 0, of size 3"),
    ("return arange(3) ¦+ arange(4)", "cannot broadcast [3] with [4]"),
    ("return compute((W,), lambda i: ¦x[i:])", "cannot depend on an index"),
    ("return compute((W,), lambda i: (¦1, 2)[i])", "stack()"),
    ("return ¦compute((H,), lambda i: a[i])", "must give one element"),
    ("return ¦compute((a[0, 0],), lambda i: i)", "cannot depend on a run-time value"),
    ("return ¦compute((-1,), lambda i: i)", "cannot be negative"),
    ("if ¦H > 2: return a", "not known at compile time", "select"),
    ("if ¦a: return a", "not known at compile time"),
    ("for i in ¦range(H): pass", "not known at compile time"),
    ("¦assert a.ndim == 3, f'rank {a.ndim} of {a.shape}'", "rank 2 of (H, W)"),
    ("¦assert x[0] > 0", "not the values of a tensor"),
    ("¦b, c = 1, 2, 3", "cannot unpack 3 values into 2 names"),
    ("¦a[0] = 1", "values never change"),
    ("a ¦*= 0.5", "0.5 does not fit u8"),
    ("¦break", "in no loop"),
    ("¦raise ValueError(f'rank {a.ndim}')", "rank 2"),
    ("return ¦array([[1, 2], [3]])", "equally long"),
    ("return a[0, :2] ¦* [1, 300]", "300 does not fit u8"),
    ("return ¦arange(3)[[0, 3]]", "subscript 3 is out of range"),
    ("¦while True: pass", "tdsl has no `while`"),
    ("¦return 'text'", "a result must be a tensor or a number"),
    ("return a +¦", "unexpected end of line: expected an expression"),
    ("return pad¦(a, 1", "never closed"),
    ("return a¦)", "closes nothing"),
    ("return pad(a ¦1)", "expected ',' or ')'"),
    ("return ¦'open", "never closed"),
    ("return ¦1x", "not a valid number"),
    ("return a ¦$ a", "unexpected character '$'"),
    ("b = a\n      ¦return b", "unexpected indent"),
    ("b = a\n  ¦return b", "matches no outer block"),
]

FILES = [
    ("def f(x: ¦uint8[N]): return x", "did you mean u8?"),
    ("\ndef f(x: '¦uint8[N]'): return x", "did you mean u8?"),
    ("def f(¦x: 'u8['): return x", "in 'u8['"),
    ("def f(x: ¦qasymm8[N]): return x", "needs its parameters"),
    ("def f(x: ¦qasymm8(-1, 0)[N]): return x", "scale of qasymm8 must be a positive number"),
    ("def f(x: ¦qasymm8(1, 300)[N]): return x", "from 0 to 255"),
    ("def f(x: u8[¦H // 2]): return x", "H is not defined"),
    ("def f(x: u8[N]) -> f32[N]: ¦return x", "the result must be f32, not u8"),
    ("def f(x: u8[N]) -> u8[N + 1]: ¦return x", "N against N + 1"),
    ("def f(x: u8[N], ¦out): return x", "reserved"),
    ("def f(x, ¦x): return x", "two parameters named x"),
    ("def ¦f(x: u8[N]): y = x", "f returns nothing"),
    ("def f(x: u8[N])¦\n    return x", "expected ':'"),
    ("def f(x: u8[N]):\n¦return x", "expected an indented block"),
    ("def f(): return 1\ndef ¦f(): return 2", "defined twice"),
    ("def g(y: f32[N]): return y\ndef f(x: u8[N]): return ¦g(x)", "y must be f32, not u8"),
    ("def g(n: int): return n\ndef f(x: u8[N]): return ¦g(N)", "must be a compile-time int"),
    ("A = ¦A + 1\ndef f(): return A", "in terms of itself"),
    ("import ¦helpers", "from helpers import f"),
    ("¦print(1)", "only functions, constants and imports"),
    ("from ¦missing import g", "cannot read"),
    ("@¦jit\ndef f(): return 1", "the only decorator"),
    ("@schedule(¦tiles=(8,))\ndef f(): return 1", "did you mean tile?"),
    ("@schedule(¦vector=0)\ndef f(): return 1", "vector takes an integer from 1"),
    ("@schedule(¦target='arm')\ndef f(): return 1", "neon"),
    ("@schedule(¦store=('row',))\ndef f(x: u8[N]):\n rows = ~x\n return rows + 1", "did you mean rows?"),
    ("@¦schedule(store='y', keep='y')\ndef f(x: u8[N]):\n y = ~x\n return y + 1", "more than one of"),
    ("@schedule(rows=1)\n@¦schedule(rows=2)\ndef f(): return 1", "two schedules"),
]


def check(text, phrases, *arguments):
    with pytest.raises(tdsl.Error) as caught:
        elaborate(text.replace("¦", ""), *arguments)
    before = text[: text.index("¦")].split("\n")
    shown = str(caught.value).split("\n")
    assert shown[0].startswith(f"<source>:{len(before)}:{len(before[-1]) + 1}: "), caught.value
    assert shown[2].index("^") == 4 + len(before[-1])
    for phrase in phrases:
        assert phrase in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("case", BODIES, ids=lambda case: case[0])
def test_faults_in_a_body(case):
    check(HEADER + case[0], case[1:])


@pytest.mark.parametrize("case", FILES, ids=lambda case: case[0])
def test_faults_in_a_file(case):
    check(case[0], case[1:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(a: u8[N], b: u8[M]): return a ¦+ b", "N = 5 against M = 7"),
        ("def f(a, b): return ¦add(a, b)", "a.shape[0] = 5 against b.shape[0] = 7"),
        ("def ¦f(a: u8[N], b: u8[N]): return a", "b must be u8[N], but axis 0 differs: b.shape[0] = 7 against N = 5"),
        ("def f(a: u8[N], b): return ¦a[5]", "(here N = 5)"),
        ("def f(a: u8[N], b): return ¦arange(N - 6)", "cannot be negative"),
    ],
)
def test_faults_in_the_sizes_of_a_call(text, message):
    check(text, [message], np.zeros(5, np.uint8), np.zeros(7, np.uint8))
