"""Each transformation of a nest, text in and text out. The loop interpreter judges that nothing else has changed."""

from dataclasses import replace
from textwrap import dedent

import pytest
from loop_support import assert_same_results, program, text

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.ir.expr import const, size, var
from tdsl.lowering.ir.loops import For
from tdsl.lowering.loops import transform
from tdsl.lowering.loops.nest import Nest
from tdsl.lowering.loops.pieces import partition

I, J, H, W = var("i"), var("j"), size("H"), size("W")  # noqa: E741
COPY = """
    for i from 0 to H
      for j from 0 to W
        write y@(i * W + j) = a@(i * W + j):s32
"""
TRANSPOSE = COPY.replace("y@(i * W + j)", "y@(j * H + i)")


def nest_of(loop_program):
    loops, (node,) = {}, loop_program.passes[0].body
    while isinstance(node, For):
        loops[node.variable], (node,) = node.stop, node.body
    return Nest(loops, node.writes)


def check(before, change, after, shape="H, W"):
    source = program(before, shape)
    nests = change(nest_of(source))
    body = tuple(node for nest in (nests if isinstance(nests, list) else [nests]) for node in nest.as_block())
    changed = replace(source, passes=(replace(source.passes[0], body=body),))
    assert text(changed) == dedent(after).strip("\n")
    assert_same_results(source, changed)


def test_reorder():
    after = """
        for j from 0 to W
          for i from 0 to H
            write y@(i * W + j) = a@(i * W + j):s32
    """
    check(COPY, lambda nest: transform.reorder(nest, (J, I)), after)


def test_split_leaves_the_last_inner_loop_shorter():
    after = """
        for i from 0 to H
          for j.outer from 0 to (W + 3) // 4
            for j from 0 to min(W - j.outer * 4, 4)
              write y@(i * W + j + j.outer * 4) = a@(i * W + j + j.outer * 4):s32
    """
    check(COPY, lambda nest: transform.split(nest, J, const(4)), after)


def test_split_at_least_leaves_no_inner_loop_of_one():
    after = """
        for i from 0 to H
          for j.outer from 0 to max((W + 2) // 4, 1)
            for j from 0 to min(select(W - j.outer * 4 <= 5, W - j.outer * 4, 4), 5)
              write y@(i * W + j + j.outer * 4) = a@(i * W + j + j.outer * 4):s32
    """
    check(COPY, lambda nest: transform.split_at_least(nest, J, const(4), 2), after)


def test_split_periods_removes_divisions():
    before = """
        for j from 0 to H * W * 2
          write y@(j) = a@(j // 2):s32 + cast(j % 2):s32
    """
    after = """
        for j.outer from 0 to H * W
          for j from 0 to 2
            write y@(j + j.outer * 2) = a@(j.outer):s32 + cast(j):s32
    """
    check(before, lambda nest: transform.split_periods(nest, Facts()), after, "H * W * 2")


def test_a_period_that_may_not_divide_its_loop_is_left():
    nest = nest_of(program(COPY.replace("a@(i * W + j)", "a@(i * W + j // 2)")))
    assert transform.split_periods(nest, Facts()) == nest


def test_a_negative_period_is_left():
    nest = nest_of(program("for j from 0 to 67\n  write y@(j) = cast(j % -2):s32"))
    assert transform.split_periods(nest, Facts()) == nest


def test_merge():
    after = """
        for j from 0 to H * W
          write y@(j) = a@(j):s32
    """
    check(COPY, transform.merge_all, after)


@pytest.mark.parametrize(
    "source", [TRANSPOSE, COPY.replace("a@(i * W + j)", "a@(j)"), COPY.replace(":s32", ":s32 + cast(i):s32")]
)
def test_loops_with_another_use_do_not_merge(source):
    assert transform.merge(nest_of(program(source)), I, J) is None


def test_unroll_jams_the_copies():
    before = """
        for i from 0 to 2
          for j from 0 to H * W
            write y@(i * H * W + j) = a@(j):s32 + cast(i):s32
    """
    after = """
        for j from 0 to H * W
          %0 = a@(j):s32
          write y@(j) = %0 + 0:s32
          write y@(j + H * W) = %0 + 1:s32
    """
    check(before, lambda nest: transform.unroll(nest, I), after, "2, H * W")


def test_jam_and_restrict_cover_a_loop_between_them():
    after = """
        for i from 0 to H // 2
          for j from 0 to W
            write y@(i * 2 + j * H) = a@(i * W * 2 + j):s32
            write y@(i * 2 + j * H + 1) = a@(i * W * 2 + j + W):s32
        for i from 0 to H % 2
          for j from 0 to W
            write y@(i + j * H + H // 2 * 2) = a@(i * W + j + W * (H // 2) * 2):s32
    """

    def in_pairs(nest):
        return [transform.jam(nest, I, 2, H // 2), transform.restrict(nest, I, H // 2 * 2, H % 2)]

    check(TRANSPOSE, in_pairs, after)


def test_a_loop_of_one_turn_goes_from_the_extents_too():
    before = """
        for i from 0 to 1
          for j from 0 to H * W - i
            write y@(i + j) = a@(j):s32
    """
    after = """
        for j from 0 to H * W
          write y@(j) = a@(j):s32
    """
    check(before, transform.without_single_turns, after)


def test_partition():
    before = """
        for j from 0 to H * W + 2
          write y@(j) = when(j < 2, 7:s32, a@(j - 2):s32)
    """
    after = """
        for j from 0 to 2
          write y@(j) = 7:s32
        for j from 0 to H * W
          write y@(j + 2) = a@(j):s32
    """
    check(before, lambda nest: partition(nest, J), after, "H * W + 2")


def test_pieces_that_leave_a_gap_are_not_partitioned():
    assert (
        partition(nest_of(program(COPY.replace("a@(i * W + j):s32", "when((1 <= j) & (j < 3), 7:s32, 0:s32)"))), J)
        is None
    )
