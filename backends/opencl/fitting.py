"""Generating kernels that one device can run, or saying why it cannot."""

import re
from dataclasses import replace
from typing import Any

from tdsl.backends.opencl.device import Device
from tdsl.backends.opencl.generate import generate, prelude, uses_f64
from tdsl.backends.opencl.manifest import Manifest
from tdsl.lowering.analysis.cost import power_of_two_below
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.program import Program
from tdsl.lowering.ir.values import Values
from tdsl.lowering.pipeline import Lowered, lower
from tdsl.lowering.text.printer import dump

_RESUMED_AFTER = "precompute"  # no later pass makes a constant, and no earlier one looks at the size of a group


def fitted(lowered: Lowered, device: Device) -> Manifest:
    name = lowered.kernel.name
    if not device.has_f64 and uses_f64(lowered.kernel):
        raise Error(f"{name}() computes in f64, which {device.name} does not have", hint='use f32, or target="cpu"')
    manifest = generate(lowered, device.argument_bytes)
    if not device.has_long and re.search(r"\bu?long\d*\b", manifest.source.removeprefix(prelude())):
        message = f"{name}() needs 64-bit integers, which {device.name} does not have"
        raise Error(message, hint='use narrower types and indices of up to 16 bits, or target="cpu"')
    most = device.machine.max_tensors
    if any(len(entrance.buffers) > most for entrance in manifest.entrances):
        message = f"one pass of {name}() uses more than {most} tensors, which is all that {device.name} allows"
        raise Error(message, hint="join the tensors in several calls")
    program = dict(lowered.steps).get(_RESUMED_AFTER, lowered.at("tensor"))
    without_values = replace(program, parameters=tuple(replace(each, values=None) for each in program.parameters))
    return manifest._replace(program=dump(without_values))


def refitted(manifest: Manifest, block: Any, device: Device, largest_group: int) -> Manifest:
    """The same program in smaller groups, whatever its schedule asked for."""
    from tdsl.lowering.text.parser import parse

    program = parse(manifest.program, "the cache")
    assert isinstance(program, Program)
    if largest_group < 1:
        raise Error(f"{program.name}() needs more local memory than {device.name} has")
    count = len(program.parameters) - len(manifest.constants)
    places = zip(program.parameters[count:], manifest.constants)
    constants = (
        replace(each, values=Values(block[start:stop] if stop > start else b"")) for each, (start, stop) in places
    )
    schedule = replace(program.schedule, work_group=None)
    program = replace(program, parameters=(*program.parameters[:count], *constants), schedule=schedule)
    machine = device.machine._replace(max_work_group=power_of_two_below(largest_group))
    return fitted(lower(program, machine, after=_RESUMED_AFTER), device)
