"""The subcommands that show what the compiler makes: ir, emit, explain and opt."""

import sys
from argparse import Namespace
from traceback import extract_tb

from tdsl.api.targets import backend_for
from tdsl.backends.machines import MACHINES
from tdsl.command.choosing import open_function
from tdsl.command.files import read_text, write_files
from tdsl.command.functions import DumpFunction
from tdsl.lowering import pipeline
from tdsl.lowering.errors import Error
from tdsl.lowering.explain import explain as explanation
from tdsl.lowering.ir.labels import recording
from tdsl.lowering.ir.loops import Launch, LoopProgram
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.machine import Machine
from tdsl.lowering.text.mlir import to_mlir
from tdsl.lowering.text.page import render_page
from tdsl.lowering.text.printer import dump


def _show(text: str, path: str | None) -> None:
    if path:
        write_files({path: text.encode()})
    else:
        sys.stdout.write(text)


def ir(options: Namespace) -> None:
    function, target = open_function(options), options.target or "cpu"
    if options.mlir:
        return _show(to_mlir(function.program(target)), options.output)
    lowered = function.lowered(target)
    with recording(lowered.labels):
        if options.html:
            title = f"{function.signature.name} on {lowered.machine.name}"
            text = render_page(title, function.text, lowered.steps, backend_for(target).source(lowered))
        else:
            text = dump(lowered.at(options.stage))
    return _show(text, options.output)


def emit(options: Namespace) -> None:
    target = options.target or "cpu"
    _show(backend_for(target).source(open_function(options).lowered(target)), options.output)


def explain(options: Namespace) -> None:
    target = options.target or "cpu"
    lowered = open_function(options).lowered(target)
    print(explanation(lowered, backend_for(target).by_lanes))


def opt(options: Namespace) -> None:
    target = options.target or "cpu"
    machine = MACHINES.get(target) or backend_for(target).machine
    function = DumpFunction(read_text(options.file), options.file, [])
    current = function.ir
    with recording(function.labels):
        for name in options.passes:
            current = _apply(name, current, machine)
        _show(dump(current), options.output)


def _apply(name: str, before: pipeline.IR, machine: Machine) -> pipeline.IR:
    passes = {each.name: each for each in pipeline.passes_for(machine)}
    order = f"the passes for {machine.name}, in order: {', '.join(passes)}"
    if name not in passes:
        raise Error(f"there is no pass {name}", hint=order)
    stage = pipeline.stage_of(before)
    if not isinstance(before, passes[name].takes):
        raise Error(f"{name} does not apply to the {stage} stage", hint=order)
    if isinstance(before, LoopProgram) and any(isinstance(each, Launch) != machine.is_gpu for each in before.passes):
        kind = "a CPU" if machine.is_gpu else "a GPU"
        raise Error(f"this dump was lowered for {kind}, not for {machine.name}", hint="give its target with -t")
    try:
        after = passes[name].run(before, machine)
    except Error:
        raise
    except Exception as error:  # a pass counts on what the earlier ones leave true, and a dump may have skipped them
        place = extract_tb(error.__traceback__)[-1]
        message = f"{name} failed on this dump with {error!r} at {place.filename}:{place.lineno}"
        raise Error(message, hint=order) from None
    verify(after)
    return after
