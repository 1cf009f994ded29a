"""Line buffers that share memory."""

import numpy as np
from structural import noise

import tdsl
from tdsl.lowering.graph.arena import plan_arena
from tdsl.lowering.machine import Machine
from tdsl.lowering.pipeline import lower
from tdsl.lowering.text.parser import parse


def test_the_passes_of_a_sort_take_turns_in_two_rows():
    kernel = tdsl.compile("def f(x: s32[R, 40]): return sort(x)").f
    x = noise("s32", 70, 40)
    np.testing.assert_array_equal(kernel(x), np.sort(x))
    slots = plan_arena(lower(parse(str(kernel.ir()), "f"), Machine("avx2", 32)).kernel, "thread")
    assert len(slots) == 2 and min(len(slot.names) for slot in slots) > 1
