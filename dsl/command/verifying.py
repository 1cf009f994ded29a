"""`tdsl verify`: every target against the interpreter, bit for bit."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

import tdsl
from tdsl.backends.interface import Status
from tdsl.command.choosing import open_functions
from tdsl.command.functions import Function, describe, results_of
from tdsl.command.samples import STYLES, awkward_sizes
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import Array


def verify(options: Namespace) -> None:
    functions, generic = open_functions(options.file, options.function or [], options.inputs)
    statuses = tdsl.targets()
    targets = options.target or [name for name in statuses if name not in ("cpu", "interp")]
    if not (options.target or any(statuses[target].available for target in targets)):
        raise Error("no target is available to check")
    faults = []
    for function in functions:
        name = function.signature.name
        try:
            if failed := _failing_targets(function, {target: statuses[target] for target in targets}, options):
                faults.append(f"no agreement on {', '.join(failed)}" + f" for {name}" * (len(functions) > 1))
        except Error as error:
            if len(functions) == 1:
                raise
            print(f"{name} cannot be checked: {error}")
            faults.append(f"{name} was not checked")
    for name in generic:
        print(f"{name} is skipped, since it needs example inputs: check it with -f {name}")
    if faults:
        raise Error("; ".join(faults))


def _failing_targets(function: Function, statuses: dict[str, Status], options: Namespace) -> list[str]:
    reference = function.compiled("interp")
    cases = [(arguments, results_of(reference(**arguments))) for arguments in _cases(function, options)]
    count = f"{len(cases)} sets of random and edge inputs" if function.has_random_inputs else "the given inputs"
    print(f"{function.signature.name}, against the interpreter on {count}:")
    failed = []
    for target, status in statuses.items():
        if not (options.target or status.available):
            print(f"{target:8}skipped, {status}")
            continue
        try:
            fault = _first_fault(function, target, cases)
        except Error as error:
            fault = f"failed: {error}"
        print(f"{target:8}{fault or f'agrees ({status})'}", flush=True)
        failed += [target] if fault else []
    return failed


def _cases(function: Function, options: Namespace) -> Iterator[dict[str, Any]]:
    if not function.has_random_inputs:
        yield function.given
        return
    rng = np.random.default_rng(options.seed)
    all_sizes = awkward_sizes(function.ir, function.fixed_sizes, rng)
    for style, sizes in zip(cycle(STYLES), islice(all_sizes, options.cases)):
        yield function.completed(sizes, style, rng)


def _first_fault(function: Function, target: str, cases: list[tuple[dict[str, Any], list[Array]]]) -> str | None:
    compiled = function.compiled(target)
    for number, (arguments, expected) in enumerate(cases, 1):
        for position, pair in enumerate(zip(results_of(compiled(**arguments)), expected, strict=True)):
            if difference := first_difference(*pair):
                return f"differs in result {position} {difference}\n{'':8}in case {number}: {describe(arguments)}"
    return None


def first_difference(got: Array, expected: Array) -> str | None:
    """Only the sign and payload of a NaN are free to differ."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"in kind: {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    bits = f"u{got.itemsize}"
    wrong = np.argwhere((got.view(bits) != expected.view(bits)) & ((got == got) | (expected == expected)))
    if not len(wrong):
        return None
    at = tuple(wrong[0])
    ours, theirs = (f"{array[at]!s} ({int(array.view(bits)[at]):#x})" for array in (got, expected))
    return f"at {wrong[0].tolist()}: {ours}, not {theirs}; {len(wrong)} of {got.size} elements differ"
