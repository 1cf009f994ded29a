import numpy as np
import pytest
from conformance import reference
from structural import check, check_refused, kernel_of, noise

import tdsl

MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "symmetric": "symmetric", "wrap": "wrap"}
FILLS = [
    (2, "constant", 9, None),
    (((1, 0), (2, 3)), "replicate", 0, None),
    (((1, 5), (0, 2)), "constant", 9, ((2, 1), (1, 3))),
    (1, "replicate", 0, 2),
    (2, "undefined", 0, None),
]


def pads(x, *all_widths):
    return {f"pad(x, {w}, '{mode}')": np.pad(x, w, theirs) for w in all_widths for mode, theirs in MODES.items()}


def test_padding_on_every_target(target):
    for shape in [(1, 1), (2, 3), (7, 70)]:
        x = noise("u8", *shape)
        check(pads(x, ((2, 1), (3, 5))), target, x=x)


@pytest.mark.parametrize("size", range(1, 6))
def test_padding_of_any_width(size):
    x = noise("f16", size)
    check(pads(x, 0, 1, (0, 1), 2, 3, (4, 0), (5, 13)), x=x)


def test_widths_may_be_sizes():
    for shape in [(1, 4), (3, 2), (5, 5)]:
        x = noise("s32", *shape)
        widths = ((shape[1], 0), (1, 2 * shape[0]))
        check({f"pad(x, ((x1, 0), (1, 2 * x0)), '{m}')": np.pad(x, widths, MODES[m]) for m in MODES}, x=x)


def test_constant_values():
    empty, flags, codes, level = noise("f32", 0, 2), noise("bool", 3), noise("s8", 3), np.array(2.5, np.float32)
    expected = {
        "pad(empty, 1, value=114)": np.full((2, 4), 114, np.float32),
        "pad(empty, ((0, 0), (1, 1)), 'reflect')": np.empty((0, 4), np.float32),
        "pad(empty, ((1, 0),), value=level)": np.full((1, 3), level),
        "pad(flags, 1)": np.pad(flags, 1),
        "pad(flags, 1, value=True)": np.pad(flags, 1, constant_values=True),
        "pad(codes, 1)": np.pad(codes, 1, constant_values=-7),
        "pad(codes, 1, value=level)": np.pad(codes, 1, constant_values=-2),
    }
    check(expected, empty=empty, flags=flags, codes=("qasymm8_signed(0.5, -7)", codes), level=level)


def test_fill_border_on_every_target(target):
    for shape in [(1, 5, 6), (2, 9, 75)]:
        x = noise("s16", *shape)
        check({f"fill_border(x, *{fill})": reference.fill_border(x, *fill) for fill in FILLS}, target, x=x)


@pytest.mark.parametrize("fill", FILLS[1:3], ids=lambda fill: fill[1])
def test_fill_border_in_place(target, fill):
    x = noise("u8", 11, 70)
    expected = np.asarray(reference.fill_border(x, *fill))
    kernel_of([f"fill_border(x, *{fill})"], target, {"x": x})(out=(x,))
    np.testing.assert_array_equal(x, expected)


def test_called_from_python():
    x = noise("u8", 7, 8)
    for widths in (1, 2, ((1, 0), (0, 2))):
        padded = tdsl.ops.pad(x, widths, value=3, target="interp")
        np.testing.assert_array_equal(padded, np.pad(x, widths, constant_values=3))
        np.testing.assert_array_equal(tdsl.ops.fill_border(padded, widths, target="interp"), np.pad(x, widths))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("pad(x, 1, 'edge')", "replicate"),
        ("pad(x, -1)", "at least 0"),
        ("pad(x, (x0 - x1, 0))", "at least 0"),
        ("pad(x, (1, 2, 3))", "pair"),
        ("pad(x, ((1, 1),) * 3)", "each of 2 axes"),
        ("pad(x, 1, value=0.5)", "0.5"),
        ("pad(x, 1, value=x)", "one number"),
        ("pad(x[4:], 1, 'wrap')", "empty"),
        ("fill_border(x, 1, 'reflect')", "undefined"),
        ("fill_border(x[0], 1)", "rank 1"),
        ("fill_border(x, 3)", "wider than the buffer"),
        ("fill_border(x, 2, 'replicate')", "no image"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("u8", 4, 6))
