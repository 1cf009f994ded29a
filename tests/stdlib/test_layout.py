import numpy as np
import pytest
from conformance.reference import DTYPES
from structural import check, check_refused, noise

import tdsl

Q = "qasymm8(0.5, 10)"


def depth_to_space(x, a, b):
    n, h, w, c = x.shape
    return x.reshape(n, h, w, a, b, -1).transpose(0, 1, 3, 2, 4, 5).reshape(n, h * a, w * b, c // (a * b))


def batch_to_space(x, a, b):
    _, h, w, c = x.shape
    return x.reshape(a, b, -1, h, w, c).transpose(2, 3, 0, 4, 1, 5).reshape(-1, h * a, w * b, c)


def test_movement_on_every_target(target):
    x, y, picks = noise("s16", 6, 3, 38), noise("s16", 6, 3, 5), np.array([[4, -1], [99, 0]], np.int32)
    expected = {
        "tile(x, (2, 1, 3))": np.tile(x, (2, 1, 3)),
        "transpose(x, (2, 0, 1))": x.transpose(2, 0, 1),
        "reshape(x, (2, -1, 19))": x.reshape(2, -1, 19),
        "reverse(x, (0, 2))": np.flip(x, (0, 2)),
        "concatenate((y, x, y), -1)": np.concatenate((y, x, y), -1),
        "stack((x, -x, x + 1), -1)": np.stack((x, -x, x + 1), -1),
        "gather(x, picks, 2)": x.take(picks, 2, mode="clip"),
        "channel_shuffle(x, 2)": x.reshape(6, 3, 2, 19).swapaxes(2, 3).reshape(x.shape),
        "depth_to_space(x, (1, 2))": depth_to_space(x[None], 1, 2)[0],
    }
    check(expected, target, x=x, y=y, picks=picks)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 1), (2, 0, 4)])
def test_every_type_and_empty_tensors(dtype, shape):
    x = noise(dtype, *shape)
    expected = {
        "tile(x, 2)": np.tile(x, 2),
        "tile(x, (2, 1, 0, 3))": np.tile(x, (2, 1, 0, 3)),
        "tile(x, (x0, 1))": np.tile(x, (shape[0], 1)),
        "transpose(x)": x.T,
        "transpose(x, (-1, 0, 1))": x.transpose(2, 0, 1),
        "reshape(x, -1)": x.ravel(),
        "reshape(x, (x2, x1, x0))": x.reshape(shape[::-1]),
        "reshape(x, (x0, 1, -1))": x.reshape(shape[0], 1, -1),
        "flatten(x)": x.ravel(),
        "flatten(x, 1)": x.reshape(shape[0], -1),
        "reverse(x)": np.flip(x),
        "reverse(x, -2)": np.flip(x, -2),
        "concatenate((x, x[:, :0], x[:, 1:]), 1)": np.concatenate((x, x[:, 1:]), 1),
        "stack((x,))": x[None],
        "stack((x, x[::-1]), 2)": np.stack((x, x[::-1]), 2),
        "full((x0, 2), 1, x.dtype)": np.ones((shape[0], 2), x.dtype),
    }
    check(expected, x=x)


def test_reshape_leaves_shared_axes_alone():
    kernel = tdsl.compile("def f(x: u8[H, W, 3]):\n    return reshape(x, (H, -1))\n", target="interp").f
    assert "u8[H, W * 3]" in kernel.ir("tensor")
    assert kernel(noise("u8", 0, 5, 3)).shape == (0, 15)


def test_pieces():
    x = noise("f32", 3, 8, 2)
    expected = {f"split(x, 4, 1)[{k}]": part for k, part in enumerate(np.split(x, 4, 1))}
    expected |= {f"split(x, (2, -1, 99), -2)[{k}]": part for k, part in enumerate(np.split(x, (2, -1, 99), -2))}
    expected |= {f"unstack(x, -1, 2)[{k}]": x[..., k] for k in range(2)}
    check(expected | {"gather(x, 1, 1)": x[:, 1], "gather(x, arange(2) * 2)": x[::2]}, x=x)


def test_constants():
    expected = {
        "stack((1, 2.5, 3))": np.array([1, 2.5, 3], np.float32),
        "stack((x, 7))": np.array([3, 7], np.uint8),
        "full((), 2)": np.int32(2),
        "full(3, x)": np.full(3, 3, np.uint8),
        f"full(2, 1.5, {Q})": np.full(2, 13, np.uint8),
        "tile(x, (1, 2))": np.full((1, 2), 3, np.uint8),
        "reshape(x, (1, -1))": np.full((1, 1), 3, np.uint8),
    }
    check(expected, x=np.array(3, np.uint8))


def test_blocks_move_to_space_and_back():
    x = noise("u8", 12, 2, 5, 18)
    planar = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    expected = {
        "depth_to_space(x, 3)": depth_to_space(x, 3, 3),
        "depth_to_space(planar, (2, 3), (2, 3))": depth_to_space(x, 2, 3).transpose(0, 3, 1, 2),
        "space_to_depth(depth_to_space(x, (3, 2)), (3, 2))": x,
        "batch_to_space(x, (2, 3))": batch_to_space(x, 2, 3),
        "space_to_batch(batch_to_space(x, 2), 2)": x,
    }
    check(expected, x=x, planar=planar)


def test_joining_requantizes_to_the_first_type():
    a, b = np.array([0, 10, 255], np.uint8), np.array([-128, 3, 127], np.int8)
    as_a = np.clip(2 * b.astype(int) + 10, 0, 255).astype(np.uint8)
    expected = {"concatenate((a, b))": np.concatenate((a, as_a)), "stack((a, b), 1)": np.stack((a, as_a), 1)}
    check(expected | {"dequantize(tile(a, 2))": np.tile(np.float32([-5, 0, 122.5]), 2)}, a=(Q, a), b=("qsymm8(1.0)", b))


def test_called_from_python():
    x = noise("u8", 4, 6)
    for multiples in (2, 3, (2, 1)):
        np.testing.assert_array_equal(tdsl.ops.tile(x, multiples, target="interp"), np.tile(x, multiples))
    for axis in (0, 1):
        np.testing.assert_array_equal(tdsl.ops.reverse(x, axis, target="interp"), np.flip(x, axis))
        np.testing.assert_array_equal(tdsl.ops.concatenate((x, x), axis, target="interp"), np.concatenate((x, x), axis))
        np.testing.assert_array_equal(tdsl.ops.split(x, 2, axis, target="interp"), np.split(x, 2, axis))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("tile(x, -1)", "at least 0"),
        ("tile(x, 1.5)", "whole numbers"),
        ("transpose(x, (0, 0))", "repeated"),
        ("transpose(x, (0,))", "each of the tensor's 2 axes"),
        ("reverse(x, 2)", "axis 2"),
        ("reverse(x, x[0, 0])", "plain int"),
        ("reshape(x, (5, -1))", "different numbers of elements"),
        ("reshape(x, (-1, -1))", "only one"),
        ("concatenate((x, cast(x, s16)))", "u8 and s16"),
        ("concatenate((x, transpose(x)))", "other axes to match"),
        ("stack((x, x[0]))", "ranks 2 and 1"),
        ("stack(x)", "tuple"),
        ("split(x, 3)[0]", "3 equal parts"),
        ("unstack(x)", "count"),
        ("gather(x, cast(x, f32))", "integers"),
        ("full(2, 300, u8)", "300"),
        ("channel_shuffle(x, 4)", "4 groups"),
        ("depth_to_space(x, 2)", "channel axis"),
        ("space_to_batch(x, 2)", "batch"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("u8", 4, 6))
