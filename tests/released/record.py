"""Wrote the stored files in this folder, run by release 0.1 (commit b2d0ef0). The tests repeat its calls."""

import inspect
import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import tdsl
from tdsl.command.main import main

HERE = Path(__file__).parent
FUNCTIONS = ["blur", "planes", "softmax", "wrapping", "halve", "views", "halves", "framed", "refill"]
TUNED = "def f(x: s32[H, W], times):\n    doubled = x * times[0]\n    return doubled[1:] + doubled[:-1]\n"
COMPILER = "/usr/bin/gcc"


def arguments_of(kernel, inputs):
    return {name: inputs[name] for name in inspect.signature(kernel).parameters if name in inputs}


def as_arrays(returned):
    results = returned if isinstance(returned, tuple) else (returned,)
    return [np.asarray(getattr(result, "array", result)) for result in results]


def operator_calls(name, inputs):
    """The operator on floats and on integers, once for each parameter that has no default."""
    parameters = inspect.signature(getattr(tdsl.ops, name)).parameters.values()
    count = sum(
        parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD for parameter in parameters
    )
    return {kind: list(inputs[kind][:count, :12]) for kind in ("x", "codes")}


def with_one_compiler():
    """A record's name held the size and date of the compiler's file, which differ from machine to machine."""
    stat, fixed = os.stat, SimpleNamespace(st_size=1, st_mtime_ns=1, st_mode=os.stat(COMPILER).st_mode)
    return mock.patch("os.stat", lambda path, **options: fixed if path == COMPILER else stat(path, **options))


def record_results():
    rng = np.random.default_rng(0)
    inputs = {
        "img": rng.integers(0, 256, (6, 37), "u1"),
        "rgb": rng.integers(0, 256, (3, 21, 3), "u1"),
        "codes": rng.integers(-3000, 3000, (6, 37), "i2"),
        "x": rng.normal(0, 2, (6, 37)).astype("f4"),
        "mean": np.float32([124, 116, 104]),
    }
    stored, module = dict(inputs), tdsl.compile(HERE / "programs.tdsl")
    for name in FUNCTIONS:
        arguments = arguments_of(kernel := getattr(module, name), inputs)
        stored |= {f"{name}.{k}": result for k, result in enumerate(as_arrays(kernel(**arguments)))}
        (HERE / "dumps" / f"{name}.ir").write_text(kernel.ir("tensor", **arguments))
    strided = (
        module.halve.ir("tensor", inputs["img"][:, ::2]),
        module.halve.ir("tensor", np.asfortranarray(inputs["img"])),
    )
    for layout, text in zip(("strided", "columns"), strided):
        (HERE / "dumps" / f"halve.{layout}.ir").write_text(text)
    (HERE / "dumps/refill.in_place.ir").write_text(module.refill.ir("tensor", inputs["img"], out=inputs["img"]))
    for name in dir(tdsl.ops):
        for kind, arguments in operator_calls(name, inputs).items():
            try:
                result = getattr(tdsl.ops, name)(*arguments, target="interp")
            except tdsl.Error:
                continue
            stored[f"ops.{name}.{kind}"] = as_arrays(result)[0]
    np.savez_compressed(HERE / "results.npz", **stored)


def record_names():
    public = {name: getattr(tdsl, name) for name in tdsl.__all__}
    operators = {name: inspect.signature(getattr(tdsl.ops, name)).parameters.values() for name in dir(tdsl.ops)}
    spelled = {name: [str(each.replace(annotation=each.empty)) for each in given] for name, given in operators.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in {"tdsl": list(public), **spelled}.items())
    (HERE / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_tuning():
    from tdsl.api import tuning

    os.environ |= {"TDSL_TUNING_DIR": str(HERE / "tuning"), "CC": COMPILER}
    tuning._moves, tuning._speedup = lambda *_: [lambda chosen: {"store": ("doubled",)}], lambda *_: 2.0
    with with_one_compiler():
        for target in ("cpu", "c"):
            tdsl.compile(TUNED, target=target).f.tune(np.ones((4, 70), "i4"), [2])


if __name__ == "__main__":
    (HERE / "dumps").mkdir(exist_ok=True)
    record_results()
    record_names()
    record_tuning()
    for target in ("c", "opencl"):
        main(["export", str(HERE / "board.tdsl"), "-t", target, "-o", str(HERE)])
    (HERE / "board.c").unlink()
