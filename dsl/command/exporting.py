"""`tdsl export`: code that needs no Python."""

from argparse import Namespace
from pathlib import Path

from tdsl.api.compiling import COMPILING
from tdsl.command.choosing import open_functions
from tdsl.command.files import write_files
from tdsl.command.functions import Function
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.build import FALSE
from tdsl.lowering.ir.program import Program
from tdsl.lowering.tensor.specialize import with_sizes


def export(options: Namespace) -> None:
    functions = open_functions(options.file, options.function or [], options.inputs).functions
    make = _for_opencl if "opencl" in options.target else _for_cpus
    with COMPILING:
        texts = make(functions, Path(options.file).stem, options)
    paths = {
        str(Path(options.output, name)): text.encode() if isinstance(text, str) else text
        for name, text in texts.items()
    }
    write_files(paths)
    print(*paths, sep="\n")


def _for_cpus(functions: list[Function], stem: str, options: Namespace) -> dict[str, str | bytes]:
    # Imported here, so that the other commands do not load the code generators.
    from tdsl.backends.export import cpu
    from tdsl.backends.export.instruction_sets import machine_named

    if options.work_group:
        raise Error("--work-group is for the opencl target")
    cover = (
        None if options.cover is None else {name: lengths for each in options.cover for name, lengths in each.items()}
    )
    sizes = dict.fromkeys(name for each in functions for name in each.size_names if name not in each.given_sizes)
    for name in (cover or {}).keys() - sizes:
        raise Error(f"there is no size {name} to cover", hint=f"there are {', '.join(sizes) or 'none'}")
    machines = map(machine_named, options.target)
    programs = {machine: [_program(function, machine.name) for function in functions] for machine in machines}
    return cpu.export_files(programs, stem, cover, options.small, options.weights == "beside")


def _for_opencl(functions: list[Function], stem: str, options: Namespace) -> dict[str, str | bytes]:
    from tdsl.backends.export import opencl as c_host
    from tdsl.backends.opencl import export as described

    if len(set(options.target)) > 1:
        raise Error("opencl cannot be exported together with a CPU target", hint="export each; they can share a folder")
    if options.cover or options.small:
        raise Error("--cover and --small are for the CPU targets", hint="a size can be fixed, as in C=3")
    programs = [_program(function, "opencl") for function in functions]
    group_sizes = sorted(set(options.work_group or described.GROUP_SIZES), reverse=True)
    host = c_host.export_files(programs, stem, group_sizes, options.weights == "beside")
    return {**described.export_files(programs, stem, group_sizes), **host}


def _program(function: Function, target: str) -> Program:
    program = with_sizes(function.program(target), function.given_sizes)
    for requirement in program.requirements:
        if requirement.test is FALSE:
            given = " ".join(f"{name}={value}" for name, value in function.given_sizes.items())
            raise Error(f"{program.name} cannot have {given}: {requirement.message}")
    return program
