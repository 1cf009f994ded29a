"""`tdsl verify`: every target against the interpreter, bit for bit."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

import tdsl
from tdsl.command.functions import Function, describe, open_function, results_of
from tdsl.command.samples import STYLES, awkward_sizes
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import Array


def verify(options: Namespace) -> None:
    function, statuses = open_function(options), tdsl.targets()
    reference = function.compiled("interp")
    cases = [(arguments, results_of(reference(**arguments))) for arguments in _cases(function, options)]
    count = f"{len(cases)} sets of random and edge inputs" if function.has_random_inputs else "the given inputs"
    print(f"{function.signature.name}, against the interpreter on {count}:")
    checked, failed = [], []
    for target in options.target or [name for name in statuses if name not in ("cpu", "interp")]:
        if not (options.target or statuses[target].available):
            print(f"{target:8}skipped, {statuses[target]}")
            continue
        try:
            fault = _first_fault(function, target, cases)
        except Error as error:
            fault = f"failed: {error}"
        print(f"{target:8}{fault or f'agrees ({statuses[target]})'}", flush=True)
        checked.append(target)
        failed += [target] if fault else []
    if failed or not checked:
        raise Error(f"no agreement on {', '.join(failed)}" if failed else "no target is available to check")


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
