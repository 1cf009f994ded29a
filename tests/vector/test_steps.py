"""Runs, vector steps and carried totals, text in and text out, with the loop interpreter as judge."""

import re
from textwrap import dedent

import pytest
from loop_support import assert_same_results, program, text

from tdsl.backends.machines import MACHINES
from tdsl.lowering.cpu.runs import split_runs
from tdsl.lowering.vector.carry import carry_totals
from tdsl.lowering.vector.vectorize import vectorize

NEON = MACHINES["neon"]


def lowered(source, shape="H, W"):
    before = after = program(source, shape)
    for each in (split_runs, vectorize, carry_totals):
        after = each(after, NEON)
    assert_same_results(before, after, [(0, 1), (1, 1), (2, 3), (3, 17), (1, 70), (2, 133)])
    return text(after)


def test_a_row_of_constant_length_is_one_step_of_any_lane_count():
    source = """
        for i from 0 to H
          for j from 0 to 7 to_vectorize=true
            write y@(i * 7 + j) = a@(i * W):s32 + cast(j):s32
    """
    assert "write y@(i * 7)[0..6] = " in lowered(source, "H, 7")


def test_channels_share_vectors_and_their_pattern_is_in_the_load():
    source = """
        for j from 0 to H * W // 2 to_vectorize=true
          write y@(j * 2) = a@(j * 2 + 1):s32
          write y@(j * 2 + 1) = a@(j * 2):s32
    """
    assert "write y@(j * 2)[0..3] = a@(j * 2 + 1)[0, -1, 2, 1]:s32x4" in lowered(source, "H * W // 2 * 2")


def test_channels_that_are_treated_alike_become_positions():
    source = """
        for j from 0 to H * W // 3 to_vectorize=true
          write y@(j * 3) = a@(j * 3):s32 + 1:s32
          write y@(j * 3 + 1) = a@(j * 3 + 1):s32 + 1:s32
          write y@(j * 3 + 2) = a@(j * 3 + 2):s32 + 1:s32
    """
    assert "write y@(j)[0..3] = a@(j)[0..3]:s32x4 + 1:s32x4" in lowered(source, "H * W // 3 * 3")
    assert "y@(j)[" not in lowered(source.replace("+ 2):s32 + 1", "+ 2):s32 + 2"), "H * W // 3 * 3")


def test_a_tail_is_a_partial_step():
    source = """
        for j from 0 to H * W to_vectorize=true
          write y@(j) = a@(j):s32 * 3:s32
    """
    steps = lowered(source)
    assert "count=" in steps
    assert "\nfor " not in steps


def test_a_border_is_written_out_and_the_interior_has_no_clamp():
    source = """
        for i from 0 to H
          for j from 0 to W to_vectorize=true
            write y@(i * W + j) = a@(i * W + max(j - 2, 0)):s32
    """
    steps = lowered(source)
    assert "write y@(i * W)[0, 1] = splat(a@(i * W):s32):s32x2" in steps
    assert "write y@(i * W + j)[0..3] = a@(i * W + j - 2)[0..3]:s32x4" in steps


@pytest.mark.parametrize("kind", ["s32", "s64"])
def test_a_position_plus_a_number_from_memory_is_a_straight_line(kind):
    source = f"""
        for j from 0 to H * W to_vectorize=true
          write y@(j) = a@(min(max(cast(cast(j):{kind} + cast(a@(0):s32):{kind}):index, 0), H * W - 1)):s32
    """
    assert "gather" not in lowered(source.replace("a@(0):s32", "a@(0):s32 % 5:s32"))


def test_a_total_is_carried_across_a_row():
    source = """
        for j from 0 to 4 to_vectorize=true
          write y@(j) = reduce(a@(r * W):s32 + cast(j):s32, r, H; max):s32
    """
    expected = """
        let [carried(; total0.0):s32x4] = [-2147483648:s32x4]
        for total0.term from 0 to H // 4 * 4 step=4
    """
    assert lowered(source, "4").startswith(dedent(expected).strip("\n"))


def test_a_total_along_a_row_takes_its_terms_in_vectors():
    source = """
        for i from 0 to H
          write y@(i) = reduce(a@(i * W + r):s32, r, W; add):s32
    """
    steps = lowered(source, "H")
    assert "horizontal(a@(i * W + total0.term)[0..63]:s32x64; add)" in steps
    assert "a@(i * W + total0.term, W - total0.term)[0..3]" in steps


def test_writes_that_stay_scalar_finish_one_place_before_the_next():
    source = """
        for i from 0 to H * W // (W + 9) to_vectorize=true
          write y@(i * (W + 9)) = 1:s32
          write y@(i * (W + 9) + W + 7) = 3:s32
          write y@(i * (W + 9) + 1) = 2:s32
          write y@(i * (W + 9) + W + 8) = 4:s32
    """
    assert re.findall(r"\) = (\d):s32", text(vectorize(program(source, "H, W"), NEON))) == ["1", "2", "3", "4"]
