"""Running a program on a target, and making a failing one smaller."""

from dataclasses import replace
from unittest import mock

import numpy as np
from conformance.reference import stored
from fuzz.drafts import CALLS
from fuzz.memory import Guarded

import tdsl
from tdsl.api import variants
from tdsl.backends.host import host
from tdsl.backends.runtime import launch


def assert_same_bits(got, expected, label=""):
    """Except those of a NaN."""
    got = np.asarray(got.array if isinstance(got, tdsl.Quantized) else got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{label} is {got.dtype}{got.shape}"
    bits = f"u{got.itemsize}"
    wrong = (got.view(bits) != expected.view(bits)) & ~((got != got) & (expected != expected))
    assert not wrong.any(), (
        f"{label} has {wrong.sum()} of {got.shape} wrong, from {np.argwhere(wrong)[0]}: "
        f"{got[wrong][:6]} for {expected[wrong][:6]}"
    )


def check(program, target):
    """Raises unless every call gives the reference's bits. False if the target refused the schedule."""
    # Small arrays then take the paths of large ones: variants, several threads, and stores that bypass the cache.
    with (
        mock.patch.object(launch, "MIN_CYCLES", 1),
        mock.patch.object(variants, "LARGE_CALL", 0 if program.is_large else variants.LARGE_CALL),
        mock.patch.object(host, "last_level_cache_bytes", 0 if program.streams else 1 << 40),
    ):
        try:
            _run(program, target)
        except tdsl.Error as error:
            if not (error.at and error.at.text.startswith("@schedule")):
                raise
            _run(replace(program, schedule=""), target)
            return False
    return True


def _run(program, target):
    try:
        kernel = tdsl.compile(program.source, target=target, threads=program.threads).f
    except tdsl.Error as error:
        # Named sizes that can never be equal are refused, though one of them is 1 in each call here.
        if not (program.names_sizes and error.message.startswith("cannot broadcast") and error.message.endswith("+ 1")):
            raise
        return _run(replace(program, names_sizes=False), target)
    for call in program.calls:
        for at_end in (True,) if target in ("interp", "opencl") else (True, False):
            _call(kernel, program, call, at_end)
    if not any(value.rank for value in program.live) and target == "interp":
        for call in range(CALLS):
            results = tdsl.compile(program.folded_source(call), target=target).f()
            for result, value in zip(results if len(program.results) > 1 else [results], program.outputs):
                assert_same_bits(result, stored(value.tensors[call]), f"folded, {value} of call {call}")


def _call(kernel, program, call, at_end):
    layouts = dict(program.layouts)
    bound = {v.name: stored(v.tensors[call]) for v in program.parameters[1:] if program.binds and v.rank}
    kernel, passed = kernel.bind(**bound) if bound else kernel, [v for v in program.parameters if v.name not in bound]
    inputs = {v: Guarded(stored(v.tensors[call]), layouts.get(v.name), at_end, program.repeats) for v in passed}
    spare = [v for v in inputs if program.in_place and not at_end and 0 not in inputs[v].array.strides]
    outputs = {}
    for value in program.outputs:
        twin = next((v for v in spare if (v.type, v.axes) == (value.type, value.axes)), None)
        if twin:
            spare.remove(twin)
            outputs[value] = inputs[twin]
        else:
            expected = stored(value.tensors[call])
            wrong = np.asarray(~expected.view(f"u{expected.itemsize}")).view(expected.dtype)
            outputs[value] = Guarded(wrong, layouts.get(value.name), at_end)
    out = tuple(output.array for output in outputs.values())
    kernel(*(each.array for each in inputs.values()), out=out if len(out) > 1 else out[0])
    for value, buffer in (*outputs.items(), *((v, b) for v, b in inputs.items() if b not in outputs.values())):
        assert_same_bits(buffer.array, stored(value.tensors[call]), f"{value} of call {call}")
        assert buffer.is_untouched_outside(), f"call {call} wrote beside {value}"


def simpler(program):
    """Programs with one thing less, the boldest first."""
    lines = [value for value in program.live if value.expression]
    for plain in ({"schedule": ""}, {"layouts": (), "repeats": False}, {"is_large": False}, {"threads": 1}):
        yield replace(program, **plain)
    yield replace(program, streams=False, in_place=False)
    yield replace(program, binds=False)
    for layout in program.layouts:
        yield replace(program, layouts=tuple(other for other in program.layouts if other != layout))
    if not program.schedule:
        yield from (replace(program, results=(value.name,)) for value in lines)
        for line in reversed([value for value in lines if value.name not in program.results]):
            yield replace(program, values=tuple(v.as_parameter() if v is line else v for v in program.values))


def shrink(program, fails):
    while smaller := next((each for each in simpler(program) if each != program and fails(each)), None):
        program = smaller
    return program
