import itertools

import numpy as np
import pytest
from structural import check, check_refused, noise

import tdsl

f32, s32 = np.float32, np.int32


def whole(*shape):
    """Floats whose products add exactly, in any order."""
    return f32(noise("s8", *shape) // 16)


def layer(x, w, stride=1, padding=0, dilation=1, groups=1, output_padding=None):
    """Tap by tap, on [N, ..., C]. With `output_padding` it is the transposed convolution."""
    rank = w.ndim - 2
    stride, dilation, extra = (np.broadcast_to(each, rank) for each in (stride, dilation, output_padding or 0))
    sides, reach = np.broadcast_to(padding, (rank, 2)), (np.array(w.shape[:rank]) - 1) * dilation + 1
    if output_padding is None:
        x = np.pad(x, ((0, 0), *sides, (0, 0)))
        sizes = places = (x.shape[1:-1] - reach) // stride + 1
    else:
        places = np.array(x.shape[1:-1])
        sizes = (places - 1) * stride + reach + extra
    y = np.zeros((len(x), *sizes, w.shape[-1]), x.dtype)
    for tap, group in itertools.product(np.ndindex(*w.shape[:rank]), range(groups)):
        strided = tuple(slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilation, places, stride))
        c, k = (slice(group * n, (group + 1) * n) for n in (w.shape[-2], w.shape[-1] // groups))
        if output_padding is None:
            y[..., k] += x[(..., *strided, c)] @ w[tap][:, k]
        else:
            y[(..., *strided, k)] += x[..., c] @ w[tap][:, k]
    return y if output_padding is None else y[(..., *(slice(a, n - b) for (a, b), n in zip(sides, sizes)), slice(None))]


def test_matrix_products():
    a, b, v, c = whole(2, 1, 4, 5), whole(3, 5, 6), whole(5), whole(4, 1)
    expected = {
        "a @ b": a @ b,
        "matmul(v, b)": v @ b,
        "a @ v": a @ v,
        "v @ v": v @ v,
        "a[..., :0] @ b[:, :0]": np.zeros((2, 3, 4, 6), f32),
        "a[:, :, :0] @ b": a[:, :, :0] @ b,
        "c @ v[None]": c @ v[None],
        "b[..., :2] @ [[1, 2.5], [3, -4]]": b[..., :2] @ f32([[1, 2.5], [3, -4]]),
        "matmul(a, b, dtype=f64)": np.float64(a @ b),
        "reduce_dot(a, v)": (a * v).sum(),
        "reduce_dot(a, c, (-1, 0), keepdims=True)": (a * c).sum((0, 3), keepdims=True),
        "reduce_dot(2, b, 1)": 2 * b.sum(1),
        "reduce_dot(a, v, ())": a * v,
    }
    check(expected, a=a, b=b, v=v, c=c)


def test_einsum():
    operands = {"a": whole(3, 4, 4), "b": whole(4, 5), "c": whole(1, 5, 2), "v": whole(4)}
    cases = [
        *("bij,jk->bik a b", "bij,jk a b", "...ij,jk,...kl->l...i a b c", "...j,...j->... a v", "bii->ib a", "bii a"),
        *("bij->jbi a", "Ba b", "aB b", "i...->... a", "i,j v v", "i,i v v", "bij,jk,bkl-> a b c", "bii,i->b a v"),
        *("ij,bkl->il b c", "i,i,i->i v v v", "b...,...k a b"),
    ]
    expected = {}
    for subscripts, *names in map(str.split, cases):
        expected[f"einsum('{subscripts}', {', '.join(names)})"] = np.einsum(subscripts, *map(operands.get, names))
    check(expected | {"einsum(' i j , -> j ', b, 2)": 2 * operands["b"].sum(0)}, **operands)


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(name, rank):
    random = np.random.default_rng(rank)
    pick = lambda low, high, *shape: random.integers(low, high + 1, (rank, *shape)).tolist()  # noqa: E731
    for groups, taps in ((1, [3] * rank), (2, pick(1, 4)), (4, pick(1, 2))):
        x, w, b = whole(2, *pick(10, 11), 4), whole(*taps, 4 // groups, 8), whole(8)
        expected = {}
        for _ in range(12 // rank**2):
            options = {"stride": pick(1, 4), "padding": pick(0, 3, 2), "dilation": pick(1, 3), "groups": groups}
            options |= {"output_padding": pick(0, 2)} if name == "conv_transpose" else {}
            written = ", ".join(f"{key}={value}" for key, value in options.items())
            expected[f"{name}(x, w, b, {written})"] = layer(x, w, **options) + b
        planar = f"{name}(planar, w, b, {written}, axes={tuple(range(1, rank + 1))})"
        expected[planar] = np.moveaxis(layer(x, w, **options)[0] + b, -1, 0)
        check(expected, x=x, w=w, b=b, planar=np.moveaxis(x[0], -1, 0))


def test_convolutions_of_nothing():
    x, w = whole(1, 3, 4, 2), whole(2, 2, 2, 3)
    expected = {
        "conv(x[:0], w)": np.zeros((0, 2, 3, 3), f32),
        "conv(x[:, :0], w, 1.5, padding=1)": np.full((1, 1, 5, 3), 1.5, f32),
        "conv(x[..., :0], w[:, :, :0])": np.zeros((1, 2, 3, 3), f32),
        "conv(x[..., :2], w[:, :, :1, :0], groups=2)": np.zeros((1, 2, 3, 0), f32),
        "conv_transpose(x[:, :0], w, stride=2)": np.zeros((1, 0, 8, 3), f32),
        "conv_transpose(x[:, :0], w)": np.zeros((1, 1, 5, 3), f32),
    }
    check(expected, x=x, w=w)


def test_a_transposed_convolution_keeps_an_infinity_to_its_own_results():
    x, w = f32([[1], [np.inf], [1]]), np.ones((3, 1, 1), f32)
    check({"conv_transpose(x, w, stride=2)": f32([1, 1, np.inf, np.inf, np.inf, 1, 1])[:, None]}, x=x, w=w)


def test_integers():
    a, b, c = noise("u8", 3, 300), noise("s8", 300, 4), noise("s32", 300, 4)
    exact, wide = a.astype(int) @ b, a.astype(int) @ c
    expected = {
        "matmul(a, b, dtype=s32)": s32(exact),
        "matmul(a, b, dtype=u8)": exact.astype(np.uint8),
        "matmul(a, b, dtype=s64)": exact,
        "matmul(a, b, dtype=f32)": f32(exact),
        "matmul(a, c, dtype=s64)": wide,
        "matmul(a, c, dtype=u32)": wide.astype(np.uint32),
        "transpose(c) @ c": c.T @ c,
        "matmul(a > 99, b, dtype=s16)": np.int16((a > 99).astype(int) @ b),
        "matmul(a[:, :2], [-300, 1], dtype=s32)": s32(a[:, :2] @ [-300, 1]),
        "einsum('ij,jk,lk->il', a, b, b, dtype=s64)": exact @ b.T,
        "conv(a, b[None], c[0], dtype=s32)": s32(exact) + c[0],
        "conv(a[:, :1], [[[0.75]]])": np.rint(a[:, :1] * 0.75).astype(np.uint8),
    }
    check(expected, a=a, b=b, c=c)


def test_quantized():
    x, w, bias = noise("u8", 1, 6, 5, 7), noise("s8", 3, 3, 7, 4), s32([-9000, 2**31 - 1, -(2**31), 70])
    steps = lambda **options: layer(x.astype(int) - 100, w.astype(int) + 3, padding=1, **options)  # noqa: E731
    codes = lambda real: np.uint8(np.clip(np.rint(real / 512) + 9, 0, 255))  # noqa: E731
    expected = {
        "conv(x, w, bias, padding=1, dtype=qasymm8(512, 9))": codes((steps() + bias) / 8),
        "conv(x, w, bias, padding=1, dtype=f64)": (steps() + bias) / 8,
        "conv(x, w, 1024.0, padding=1, dtype=qasymm8(512, 9))": codes(steps() / 8 + 1024),
        "conv_transpose(x, w, None, 2, 1, dtype=qasymm8(512, 9))": codes(steps(stride=2, output_padding=0) / 8),
        "conv(dequantize(x), w, padding=1)": f32(steps() / 8),
        "matmul(x, cast(w[0, 0], s8), dtype=f32)": f32((x.astype(int) - 100) @ w[0, 0] / 2),
        "x[..., :1] @ w[0, 0, :1]": np.uint8(
            np.clip(np.rint((x[..., :1].astype(int) - 100) @ (w[0, 0, :1].astype(int) + 3) / 4) + 100, 0, 255)
        ),
    }
    check(expected, x=("qasymm8(0.5, 100)", x), w=("qasymm8_signed(0.25, -3)", w), bias=bias)


def test_a_quantized_sum_is_exact_at_any_length():
    f = tdsl.compile("def f(a: qasymm8(1, 0)[N]): return reduce_dot(a, a, dtype=f64)", target="interp").f
    for length in (3, 33025, 33026, 70000, 5):
        assert f(np.full(length, 255, np.uint8)) == 255 * 255 * length


def test_f16_is_accumulated_in_f32():
    check({"a @ a": np.float16(3000)}, a=np.ones(3000, np.float16))


def test_floats_are_summed_in_chains_of_256():
    a = np.ones(513, f32)
    a[[0, 512]] = 2**24, 2
    # The first chain loses its ones, and the second keeps them.
    total = f32(2**24 + 256 + 2)
    expected = {"a @ full(a.shape, 1.0)": total, "reduce_dot(reshape(a, (19, 27)), 1, (1, 0))": total}
    check(expected | {"b @ c": f32(2**-11 + 2**-24)}, a=a, b=f32([1, 1 + 2**-12]), c=f32([-1, 1 + 2**-12]))


def test_the_error_of_a_long_sum():
    a, b = np.random.default_rng(0).standard_normal((2, 64, 16384), f32)
    got = tdsl.compile("def f(a, b): return reduce_dot(a, b, 1)", target="interp").f(a, b)
    exact = (np.float64(a) * b).sum(1)
    assert np.linalg.norm(got - exact) < 6e-7 * np.linalg.norm(exact)


def test_an_error_shows_sizes_that_are_written_as_numbers():
    with pytest.raises(tdsl.Error, match=r"cannot multiply f32\[M, 4\] by f32\[5, 6\]"):
        tdsl.compile("def f(a: f32[M, 4], b: f32[5, 6]): return a @ b", target="interp")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("a @ a", r"f32\[a0, a1\] by f32\[a0, a1\].*a1 = 4 against a0 = 3"),
        ("a @ 2", "for a number"),
        ("w @ x[0]", "inner sizes"),
        ("w @ x[0, :, :5]", "cannot broadcast a batch axis"),
        ("u @ transpose(u)", "dtype=s32"),
        ("a @ transpose(u)", "f32 and u8"),
        ("reduce_dot(a, x)", "cannot broadcast"),
        ("einsum('ij,jk', a, a)", "axis j of f32.*a0 = 3, a1 = 4"),
        ("einsum('ii', a)", "named i"),
        ("einsum('i', a)", "does not name the 2 axes"),
        ("einsum('ij,jk', a)", "names 2 operands"),
        ("einsum('ij->k', a)", "no operand has"),
        ("einsum('ij->ii', a)", "twice"),
        ("einsum('i..', a)", "are letters"),
        ("einsum('...i->i', a)", "needs '...'"),
        ("einsum(a, a)", "subscripts"),
        ("conv(x, w)", "channels.*x3 = 4 against w2 = 2"),
        ("conv(x, w, groups=2)", "do not divide into 2 groups.*w3 = 5"),
        ("conv(x[..., :2], w, a[0])", "bias.*4 against w3 = 5"),
        ("conv(x[..., :2], w, dilation=3)", "reach beyond"),
        ("conv(a, w)", "lacks the 2 spatial axes"),
        ("conv(x, a)", "takes weights as"),
        ("conv(x, w, axes=1)", "2 kernel axes"),
        ("conv(u, transpose(u)[None], 0.5, dtype=s32)", "must be an integer"),
        ("conv_transpose(x[..., :2], w, padding=9)", "padding is more"),
    ],
)
def test_errors(expression, message):
    operands = {"a": whole(3, 4), "u": noise("u8", 3, 4), "x": whole(1, 5, 6, 4), "w": whole(3, 3, 2, 5)}
    check_refused(expression, message, **operands)
