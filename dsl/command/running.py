"""The subcommands that run a function on one target: run, bench and tune. Also the list of targets."""

import os
from argparse import Namespace
from statistics import median
from timeit import Timer
from typing import Any

import numpy as np

import tdsl
from tdsl.api.arguments import unwrapped
from tdsl.api.outputs import each_of
from tdsl.api.profile import profile
from tdsl.api.targets import backend_for
from tdsl.command.choosing import open_function
from tdsl.command.files import encode_array, suffix_of, write_files
from tdsl.command.functions import Function, describe, results_of
from tdsl.command.samples import timing_sizes
from tdsl.lowering.errors import Error

_ROUNDS = 9
_ROUND_SECONDS = 0.05


def run(options: Namespace) -> None:
    function, paths = open_function(options), options.output or []
    name = function.signature.name
    if function.missing:
        hint = f"give a file or numbers for each, in order or as {function.missing[0]}=..."
        raise Error(f"{name} also needs {', '.join(function.missing)}", hint=hint)
    for path in paths:
        suffix_of(path)
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise Error("two results would be written to the same file")
    results = results_of(function.compiled(options.target, options.threads)(**function.given))
    if not paths:
        print(*results, sep="\n")
    elif len(paths) != len(results):
        count = "1 result" if len(results) == 1 else f"{len(results)} results"
        raise Error(f"{name} has {count}", hint="give -o once for each")
    write_files({path: encode_array(result, path) for path, result in zip(paths, results)})


def _to_time(options: Namespace) -> tuple[Function, tdsl.Kernel, dict[str, Any]]:
    function = open_function(options)
    kernel = function.compiled(options.target, options.threads)
    if not isinstance(kernel, tdsl.Kernel):
        raise Error(f"{options.file} is a dump, and only a .tdsl file can be timed")
    sizes = timing_sizes(function.ir, function.fixed_sizes) if function.missing else {}
    arguments = function.completed(sizes, "plain", np.random.default_rng(0))
    print(function.signature.name, describe(arguments))
    return function, kernel, arguments


def bench(options: Namespace) -> None:
    target = options.target or "cpu"
    function, kernel, arguments = _to_time(options)
    tensors = {name: value for name, value in arguments.items() if getattr(value, "shape", ())}
    if target == "opencl":
        arguments |= {name: tdsl.to_device(value) for name, value in tensors.items()}
    # By position where it can be, which is the cheapest call.
    leading = [p.name for p in function.signature.parameters if not p.keyword_only]
    args = [arguments.pop(name) for name in leading] if all(name in arguments for name in leading) else []
    out = kernel(*args, **arguments)
    results = list(map(unwrapped, each_of(out)))

    def seconds(calls: int) -> float:
        timer = Timer(lambda: kernel(*args, **arguments, out=out))
        return (timer.timeit(calls) + Timer(lambda: backend_for(target).finish(results)).timeit(1)) / calls

    seconds(1)
    calls = max(1, int(_ROUND_SECONDS / seconds(1)))
    times = [seconds(calls) for _ in range(_ROUNDS)]
    size = sum(array.nbytes for array in (*map(unwrapped, tensors.values()), *results))
    print(f"{target}: {tdsl.targets()[target]}")
    print(f"median {_duration(median(times))}, best {_duration(min(times))}, ", end="")
    print(f"{size / median(times) / 1e9:.3g} GB/s of inputs and results")
    if options.passes:
        passes = profile(kernel, args, arguments)
        total = sum(seconds for _, seconds in passes) or 1
        for words, taken in passes:
            print(f"{_duration(taken):>10} {taken / total:6.1%}  {words}")


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


def tune(options: Namespace) -> None:
    _, kernel, arguments = _to_time(options)
    print(kernel.tune(**arguments))


def targets(options: Namespace) -> None:
    for name, status in tdsl.targets().items():
        print(f"{name:8}{status}")
