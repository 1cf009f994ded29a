"""Programs that once went wrong, between guard pages and against the reference."""

import pytest
from fuzz.checking import check
from fuzz.programs import written

N, EMPTY = (67, 300, 1), (0, 70, 3)
COSTLY = "cast(sqrt(cast(v1, f32)) * 9, u8)"

# The parameters, then the lines.
CASES = {
    "a table's byte is not read in a padded channel": ([("u8", N, 3)], "pad(v0, ((0, 0), (1, 1)))", COSTLY),
    "a table reads no parameter of an empty tensor": (
        [("u8", EMPTY), ("f32", EMPTY)],
        "cast(sqrt(cast(v0, f32) * pad(v1, (0, 1))[0]) * 9, u8)",
    ),
    "an empty tensor takes any empty shape": ([("u8", 0, N)], "reshape(v0, (0, 3, v0.shape[1]))"),
    "a flag for each channel chooses wide values": ([("s64", N, 3), ("bool", 3)], "select(v1, v0, -65537)"),
    "a row loaded in one branch is loaded again after it": (
        [("u16", (6, 7, 13), (67, 133, 47)), ("u16", (28, 28, 36))],
        "pad(v0, ((0, 0), (2, 70)), 'symmetric')",
        "gather(v2, v1, 1) + v1",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_regression(name, target):
    assert check(written(*CASES[name]), target)
