"""The workloads between guard pages. As a script it takes a target, so that it can run under a sanitizer."""

import sys
from unittest import mock

import cases
import check
import numpy as np
from fuzz.memory import Guarded

import tdsl
from tdsl.backends.runtime import launch

SIZES = ((1, 1), (2, 33), (9, 67), (5, 515))


def main(target):
    modules = {}
    for case in cases.workloads(SIZES):
        module = modules.setdefault(case.source, tdsl.compile(case.source, target=target, threads=3))
        expected = case.expected if isinstance(case.expected, tuple) else (case.expected,)
        for at_end in (True, False):
            arguments = [Guarded(x, at_end=at_end).array if isinstance(x, np.ndarray) else x for x in case.arguments]
            out = tuple(Guarded(np.zeros_like(x), at_end=at_end).array for x in expected)
            getattr(module, case.function)(*arguments, out=out if len(out) > 1 else out[0])
            problem = check.difference(out, expected, case.atol, case.rtol)
            assert not problem, f"{case.name}: {problem}"
        print(case.name, flush=True)


if __name__ == "__main__":
    with mock.patch.object(launch, "MIN_CYCLES", 1):
        main(sys.argv[1])
