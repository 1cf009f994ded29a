"""The command line: its subcommands, flags and exit codes."""

import os
import re
import sys
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from tdsl.backends.interface import MODULES
from tdsl.backends.machines import CPUS
from tdsl.command import exporting, importing, inspecting, running, verifying
from tdsl.lowering.errors import Error

INPUTS_HELP = """\
inputs, in the order of the parameters or as NAME=INPUT:
  photo.png, photo.jpg, x.npy   an array from a file
  0.5, 124,116,104, [[1,2]]     numbers, for a scalar or a small tensor
  wrap, true, u8, (2,2)         a compile-time value
  'u8[480,640,3]'               random values of that type and shape
  'qasymm8(0.5,10):x.npy'       stored values with their type, for an untyped parameter
  H=1080                        a size: export fixes it, and the other commands make the missing inputs with it
"""
EXIT_HELP = "exit status: 0 on success, 1 for an error or for targets that disagree, 2 for a wrong command line"


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    top, commands = _parsers()
    # Parsed apart, since only a parser without subcommands lets flags come between the inputs.
    command = commands.get(words[0]) if words else None
    options = command.parse_intermixed_args(words[1:]) if command else top.parse_args(words)
    try:
        options.action(options)
        sys.stdout.flush()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: there is not enough memory: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, `head` perhaps, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _at_least(lowest: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < lowest:
            raise ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return number


def _power_of_two(text: str) -> int:
    if not text.isdecimal() or int(text).bit_count() != 1 or int(text) > 1024:
        raise ArgumentTypeError("must be a power of two up to 1024")
    return int(text)


def _lengths(text: str) -> dict[str, list[int]]:
    if text == "none":
        return {}
    if not re.fullmatch(r"[^=]+=[1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*", text):
        raise ArgumentTypeError("must be a size and its lengths, as in C=1,3,4, or none")
    name, _, lengths = text.partition("=")
    return {name: list(dict.fromkeys(map(int, lengths.split(","))))}


def _export_target(text: str) -> str:
    if text != "opencl" and text.partition("+")[0] not in CPUS:
        raise ArgumentTypeError(f"invalid choice: {text!r} (choose from {', '.join(CPUS)}, opencl)")
    return text


class _Once(Action):
    """Stores a flag's value. argparse would let a second value silently replace the first."""

    def __call__(self, parser: ArgumentParser, options: Namespace, value: Any, flag: str | None = None) -> None:
        if flag and vars(options).setdefault(f"first {self.dest}", value) != value:
            raise ArgumentError(self, "is given twice")
        setattr(options, self.dest, value)


def _parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    top = ArgumentParser(prog="tdsl", description="Run, inspect and export tensor kernels.", epilog=EXIT_HELP)
    top.add_argument("--version", action="version", version=f"tdsl {version('tdsl')}")
    subparsers = top.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        parser = subparsers.add_parser(
            name, help=summary, description=summary, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
        )
        parser.set_defaults(action=action)
        parser.register("action", None, _Once)
        return parser

    def on_function(name: str, action: Callable[[Namespace], None], summary: str, many: bool = False) -> ArgumentParser:
        parser = command(name, action, summary)
        parser.epilog = INPUTS_HELP
        parser.add_argument("file", metavar="FILE", help="a .tdsl file, an .onnx model or an IR dump")
        parser.add_argument("inputs", metavar="INPUT", nargs="*", default=[], help="see below")
        use = "may be repeated (default: all typed ones)" if many else "needed when the file has several"
        parser.add_argument("-f", "--function", action="append" if many else _Once, metavar="NAME", help=use)
        return parser

    run = on_function("run", running.run, "run a function on files and numbers")
    run.add_argument(
        "-o", "--output", action="append", metavar="OUT", help="a .npy, .png or .jpg for each result (default: print)"
    )
    bench = on_function("bench", running.bench, "time a function")
    bench.add_argument("--passes", action="store_true", help="also time each pass over memory")
    tune = on_function("tune", running.tune, "search for the fastest schedule on this machine, and save it")

    verify = on_function("verify", verifying.verify, "check that every available target gives the same bits", many=True)
    verify.add_argument("-t", "--target", action="append", choices=MODULES, help="check only this one; may be repeated")
    verify.add_argument(
        "--cases", type=_at_least(1), default=12, metavar="N", help="sets of random inputs (default: 12)"
    )
    verify.add_argument("--seed", type=_at_least(0), default=0, metavar="N", help="for the random inputs (default: 0)")

    ir = on_function("ir", inspecting.ir, "print the IR")
    form = ir.add_mutually_exclusive_group()
    form.add_argument("--stage", choices=("tensor", "loop", "vector"), default="tensor", help="(default: tensor)")
    form.add_argument("--html", action="store_true", help="a page with the source, every pass and the generated code")
    form.add_argument("--mlir", action="store_true", help="the tensor stage in MLIR's standard dialects")
    emit = on_function("emit", inspecting.emit, "print the generated C or OpenCL C")
    explain = on_function("explain", inspecting.explain, "say what fused, what is stored and what is vectorized")

    opt = command("opt", inspecting.opt, "apply a compiler pass to an IR dump")
    opt.add_argument("file", metavar="DUMP")
    opt.add_argument(
        "--pass",
        dest="passes",
        action="append",
        default=[],
        metavar="NAME",
        help="may be repeated; with none, the dump is only verified",
    )

    export = on_function("export", exporting.export, "write C or OpenCL that needs no Python", many=True)
    spelled = ("".join([name, *(f"[+{feature.name}]" for feature in cpu.optional)]) for name, cpu in CPUS.items())
    targets = f"{', '.join(spelled)} or opencl; of several for one architecture, the best is chosen at run time"
    export.add_argument("-t", "--target", action="append", type=_export_target, required=True, help=targets)
    export.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder for the files")
    covering = "lengths that get kernels of their own, or none (default: 1 to 4, for sizes that look like channels)"
    export.add_argument("--cover", action="append", type=_lengths, metavar="C=1,3", help=covering)
    export.add_argument("--small", action="store_true", help="one kernel for each function, not unrolled; it is slower")
    placing = (
        "whether constants are inside the C file, or beside it in a file that your program loads (default: inside)"
    )
    export.add_argument("--weights", choices=("inside", "beside"), default="inside", help=placing)
    grouping = "for opencl, the most items in a group; may be repeated (default: 256 and 64)"
    export.add_argument("--work-group", action="append", type=_power_of_two, metavar="N", help=grouping)

    model = command("import", importing.import_model, "translate an ONNX model into tdsl source and a file of weights")
    model.add_argument("file", metavar="MODEL", help="an .onnx file")
    model.add_argument("-o", "--output", metavar="OUT", help="a .tdsl file (default: named after the model, here)")

    command("targets", running.targets, "list the targets that work here, and what to install for the rest")

    for parser in (run, bench, tune, ir, emit, explain, opt):
        parser.add_argument("-t", "--target", choices=MODULES, help="(default: cpu)")
    for parser in (run, bench, tune):
        parser.add_argument("--threads", type=_at_least(1), metavar="N", help="(default: by the size of the job)")
    for parser in (ir, emit, opt):
        parser.add_argument("-o", "--output", metavar="OUT", help="a file to write (default: print)")
    return top, dict(subparsers.choices)
