"""Arguments as real programs have them."""

import array
import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tdsl

SOURCE = """
def minus(a: s32[H, W], b: s32[H, W]):
    return a - b

def flip(x: s32[H, W]):
    return x[::-1, ::-1]

def both(a: s32[H, W], b: s32[H, W]):
    return b + 1, a * 2

def refill(x: s32[H, W]):
    return fill_border(x, 1, mode="replicate")

def scale(x: f32[N], gain: f32, repeats: int = 1):
    return tile(x * gain, (repeats,))

def plus(a, b):
    return a + b

def huge(x: u8[N]):
    return compute((N, N, N), lambda i, j, k: x[i])
"""


@functools.cache
def module(target="cpu"):
    return tdsl.compile(SOURCE, target=target)


def numbers(*shape):
    return np.random.default_rng(shape).integers(-1000, 1000, shape, np.int32)


def unaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


VIEWS = {
    "dense": lambda: numbers(5, 37),
    "pitched": lambda: numbers(5, 50)[:, 3:40],
    "reversed": lambda: numbers(5, 37)[::-1, ::-1],
    "stepped": lambda: numbers(10, 111)[::2, ::3],
    "column-major": lambda: numbers(37, 5).T,
    "unaligned": lambda: unaligned(numbers(5, 37)),
}


def test_inputs_may_have_any_strides(target):
    b = numbers(5, 37) + 1
    read_only = [np.broadcast_to(numbers(37), (5, 37)), np.broadcast_to(np.int32(7), (5, 37))]
    for a in [*(make() for make in VIEWS.values()), *read_only] * 2:
        assert_array_equal(module(target).minus(a, b), a - b)


def test_out_may_have_any_strides(target):
    a, b = numbers(5, 37), numbers(5, 37)[::-1].copy()
    for make in [*VIEWS.values()] * 2:
        out = make()
        assert module(target).minus(a, b, out=out) is out
        assert_array_equal(out, a - b)


def test_the_gaps_of_a_strided_out_are_untouched(target):
    a, whole = numbers(5, 37), np.full((10, 111), 9, np.int32)
    expected = whole.copy()
    expected[::2, ::3] = 0
    module(target).minus(a, a, out=whole[::2, ::3])
    assert_array_equal(whole, expected)


def test_empty_and_rank_0_arrays(target):
    for shape in [(0, 5), (5, 0), (0, 0)] * 2:
        x = np.zeros(shape, np.int32)
        assert module(target).minus(x, x).shape == shape
        assert module(target).minus(x, x, out=x) is x
    result = module(target).plus(np.array(3, np.int32), np.int32(4))
    assert (result.shape, result.dtype, result) == ((), np.int32, 7)


def test_out_may_overlap_inputs_in_any_way(target):
    # Twice over, because a repeated call takes a shortcut, which must not serve another overlap.
    for at_a, at_b, at_out in [*itertools.product((0, 1, 300), (0, 184, 185), (0, 1, 600))] * 2:
        memory = numbers(800)
        a, b, out = (memory[at : at + 185].reshape(5, 37) for at in (at_a, at_b, at_out))
        expected = memory.copy()
        expected[at_out : at_out + 185] = (a - b).ravel()
        module(target).minus(a, b, out=out)
        assert_array_equal(memory, expected)


def test_in_place_is_as_if_the_inputs_were_read_first(target):
    for _ in range(2):
        x = numbers(5, 37)
        assert_array_equal(module(target).flip(x, out=x), numbers(5, 37)[::-1, ::-1])
        a, b = numbers(5, 37), numbers(5, 37) * 3
        expected = b + 1, a * 2
        module(target).both(a, b, out=(a, b))
        assert_array_equal((a, b), expected)
        x = numbers(5, 37)
        assert_array_equal(module(target).refill(x, out=x), np.pad(numbers(5, 37)[1:-1, 1:-1], 1, "edge"))


def test_results_may_be_interleaved():
    a, pairs = numbers(5, 37), np.zeros((5, 37, 2), np.int32)
    module().both(a, a, out=(pairs[..., 0], pairs[..., 1]))
    assert_array_equal(pairs, np.stack([a + 1, a * 2], -1))


def test_scalars_keywords_and_compile_time_values(target):
    x = np.arange(5, dtype=np.float32)
    assert_array_equal(module(target).scale(x, 2), x * 2)
    assert_array_equal(module(target).scale(gain=np.float64(0.5), x=x), x / 2)
    assert_array_equal(module(target).scale(x, 3.0, repeats=2), np.tile(x * 3, 2))


def test_a_repeated_call_takes_its_own_arrays_and_numbers(target):
    x, a, b = np.ones(5, np.float32), numbers(5, 37), numbers(37, 5).reshape(5, 37)
    for gain in (0.0, -0.0, 2.0, 0.0, -0.0, 2.0):
        x += 1
        assert module(target).scale(x.copy(), gain).tobytes() == (x * np.float32(gain)).tobytes()
    for first, second in ((a, a), (a, b), (b, a)):
        assert_array_equal(module(target).minus(b=second, a=first), first - second)
        assert_array_equal(module(target).minus(a=first, b=second), first - second)


def test_sizes_stretch_and_numbers_adopt_a_type():
    a = numbers(5, 37)
    for b in (a, a[:1], a[:, :1], a[0], 3, -4, a):
        assert_array_equal(module().plus(a, b), a + b)
    with pytest.raises(tdsl.Error, match="2147483648"):
        module().plus(a, 2**31)


def test_a_new_size_or_number_does_not_recompile(monkeypatch):
    module().plus(numbers(6, 7), 1)
    monkeypatch.setattr("tdsl.api.source_file.SourceFile.elaborate", None)
    monkeypatch.setattr("tdsl.api.variants.Variants.lower", None)
    for size in range(5, 300):
        assert_array_equal(module().plus(numbers(2, size), size), numbers(2, size) + size)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_and_buffers_go_in_with_no_copy():
    x, out = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
    wrapped = OnlyDLPack(out)
    assert module().scale(OnlyDLPack(x), 2, out=wrapped) is wrapped
    assert_array_equal(out, x * 2)
    buffer = array.array("f", [1, 2, 3])
    module().scale(buffer, 3, out=buffer)
    assert buffer.tolist() == [3, 6, 9]


class Negated(OnlyDLPack):
    """As a PyTorch tensor with its negative bit set: its memory holds the negatives of its values."""

    def is_neg(self):
        return True

    def resolve_neg(self):
        return -np.from_dlpack(self)


def test_a_lazily_negated_tensor_gives_its_values():
    x = np.arange(5, dtype=np.float32)
    assert_array_equal(module().scale(Negated(x), 2), x * -2)
    with pytest.raises(tdsl.Error, match="negative bit"):
        module().scale(x, 2, out=Negated(x.copy()))


GOOD = numbers(5, 37)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((GOOD.astype(np.uint32), GOOD), {}, "a must be s32, not u32"),
        ((GOOD, GOOD.astype(">i4")), {}, "b: .* byte order"),
        ((GOOD, GOOD.astype(complex)), {}, "no type for NumPy's complex128"),
        ((GOOD[0], GOOD), {}, r"a must be s32\[H, W\], of rank 2, but its shape is \(37,\)"),
        ((GOOD, GOOD[:4]), {}, "4.*5|5.*4"),
        ((GOOD, GOOD.tolist()), {}, "b must be an array, not list"),
        ((GOOD, np.ma.masked_less(GOOD, 0)), {}, "b is a masked array"),
        ((GOOD, None), {}, "not None"),
        ((GOOD,), {}, "missing its argument b"),
        ((GOOD, GOOD, GOOD), {}, "takes 2 positional arguments"),
        ((GOOD, GOOD), {"a": GOOD}, "two values for a"),
        ((GOOD, GOOD), {"c": 1}, "no parameter c"),
    ],
)
def test_a_refused_call_leaves_out_untouched(args, kwargs, message):
    out = np.zeros_like(GOOD)
    module().minus(GOOD, GOOD, out=out)
    out[...] = 9
    with pytest.raises(tdsl.Error, match=message):
        module().minus(*args, **kwargs, out=out)
    assert (out == 9).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((5, 37), np.float32), "out must be s32, not f32"),
        (np.zeros((5, 37), ">i4"), "byte order"),
        (np.zeros((5, 36), np.int32), r"out must have shape \(5, 37\), not \(5, 36\)"),
        (np.frombuffer(bytes(740), np.int32).reshape(5, 37), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(37, np.int32), (5, 37), (0, 4)), "broadcast"),
        ((np.zeros_like(GOOD), np.zeros_like(GOOD)), "one array"),
        (np.ma.zeros((5, 37), np.int32), "out is a masked array"),
        ((), "empty"),
        ([0], "out must be an array"),
    ],
)
def test_a_wrong_out_is_refused(out, message):
    module().minus(GOOD, GOOD, out=np.zeros_like(GOOD))
    with pytest.raises(tdsl.Error, match=message):
        module().minus(GOOD, GOOD, out=out)


def test_a_result_beyond_the_limit_is_refused():
    with pytest.raises(tdsl.Error, match="limit"):
        module().huge(np.zeros(1 << 22, np.uint8))


def test_more_than_2_to_the_31_elements():
    # Pages that are only read take no memory.
    x = np.zeros((1 << 31) + 77, np.uint8)
    x[-3] = 200
    assert tdsl.compile("def f(x: u8[N]):\n    return reduce_max(x)").f(x) == 200


def test_quantized_results_chain():
    dtype = tdsl.qasymm8(0.5, 10)
    codes = np.array([10, 12, 30], np.uint8)
    doubled = tdsl.ops.add(tdsl.Quantized(codes, dtype), tdsl.Quantized(codes, dtype))
    assert doubled.dtype == dtype
    assert_array_equal(doubled, [10, 14, 50])
    assert_array_equal(tdsl.ops.dequantize(doubled), [0, 2, 20])
    typed = tdsl.compile("def f(x: qasymm8(0.5, 10)[N]):\n    return x", target="interp").f
    assert type(typed(doubled)) is np.ndarray
    with pytest.raises(tdsl.Error, match=r"must be qasymm8\(0.5, 10\), not qasymm8\(0.25, 10\)"):
        typed(tdsl.Quantized(codes, tdsl.qasymm8(0.25, 10)))
    with pytest.raises(tdsl.Error, match="stored as uint8"):
        tdsl.Quantized(codes.astype(np.int8), dtype)
