"""Each kind of fault, made by one edit of a valid dump, is refused with its reason."""

import pytest
from text.samples import edited

from tdsl.lowering.errors import Error
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.text.parser import parse

FAULTS = [
    ("every_feature", "63:s32", "63:u32", "and mixes s32 and u32"),
    ("every_feature", "%0 * %0", "(%0 & %0)", "and is not defined on f32"),
    ("every_feature", "%0 * %0", "sqrt(%0, %0)", "sqrt takes 1"),
    ("every_feature", "%0 * %0", "power(%0):f32", "no operation power"),
    ("every_feature", "%0 * %0", "gain@(0):f32", "tensor stage has no operation load"),
    ("every_feature", "0 < x,", "x,", "the test must be one bool"),
    ("every_feature", "cast(when", "bitcast(when", "no bitcast from u8 to s32"),
    ("every_feature", "wide[y, k]", "wide[y, x]", "x is not in scope"),
    ("every_feature", "wide[y, k]", "wide[k]", "wide has 2 axes"),
    ("every_feature", "wide[y, k]", "wide[y, 1:s32]", "a position must be one index"),
    ("every_feature", "gain[]:f32", "cast(gain[]:f16):f32", "gain holds f32, not f16"),
    ("every_feature", "gain[]", "scaled[y, x]", "scaled is not defined before it is read"),
    ("every_feature", "reduce add", "reduce sub", "sub cannot reduce"),
    ("every_feature", "over k", "over y", "y is given twice"),
    ("every_feature", "stage scaled", "stage other", "no stage computes the result scaled"),
    ("every_feature", "stage scaled", "stage wide", "wide is given twice"),
    ("every_feature", "scaled: f32", "scaled: f16", "not its result's"),
    ("every_feature", "pitched", "[1]", "one stride for each axis"),
    ("every_feature", "pitched", "[gain.stride0, 1]", "gain.stride0 is not in scope"),
    ("every_feature", "require 1 < W", "require W", "one bool is needed"),
    ("every_feature", "keys=[0]", "keys=[2]", "not one of its axes"),
    ("in_place", " in_place=[[out, buffer]]", "", "only a result that is in place"),
    ("rows", "stage=vector", "stage=loop", "loop stage has no vectors"),
    ("rows", "1:u8x4", "1:u8x8", "mixes 8 and 4 lanes"),
    ("rows", "(row + i)[0..3]", "(row + i)[0, 1, 1, 2]", "each lane needs its own place"),
    ("rows", "write out@", "write a@", "the parameter a is written"),
    ("rows", " layout=pitched", "", "a.stride0 is not in scope"),
    ("rows", "      fetch here = next[y]\n", "", "here is not in scope"),
    ("rows", "next[y]", "next[y, 0]", "wrong keys"),
    ("rows", "slots=2\n", "slots=2\n      fetch again = next[r]\n", "needs its own rows"),
    ("rows", "per thread", "per call", "in a thread's memory"),
    ("rows", "step 4", "step 0", "positive length"),
    ("rows", "fetch here = next[y]", "barrier", "a barrier cannot be a statement here"),
    ("groups", "per group", "per thread", "no memory tile"),
    ("groups", "item [i] in [4]", "item [i] in [4, 1]", "the same axes"),
    ("groups", "; add", "; xor", "horizontal reduces"),
    ("groups", "[3..0 by -1]", "[3, 2, 1]", "one constant for each lane"),
]


@pytest.mark.parametrize(("name", "old", "new", "message"), FAULTS, ids=[fault[-1] for fault in FAULTS])
def test_a_fault_is_named(name, old, new, message):
    ir = parse(edited(name, old, new))
    with pytest.raises(Error, match=message):
        verify(ir)
