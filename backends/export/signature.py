"""What a caller of exported C sees: the header. These signatures are stable."""

import re
import textwrap
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from tdsl.backends.emit.scalar import ctype
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.text.printer import dump_expression

# What C, C++ and their standard headers have taken, among names with an underscore inside.
_TAKEN = re.compile(
    r".*_(t|cast)|static_assert|thread_local|co_\w+|(and|or|xor|not)_eq|va_\w+|aligned_alloc|quick_exit"
)


def resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"))


def comment(*lines: str) -> str:
    """Users' text cannot end the comment, open another or join two lines."""
    safe = (re.sub(r"[^ -~]|\\|\*(?=/)|(?<=/)\*|(?<=\?)\?", "_", line) for line in lines)
    return "/* " + "\n * ".join(safe).replace(" \n", "\n") + " */"


class Port(NamedTuple):
    """A tensor, as arguments named `name` plus a suffix. The suffix keeps the name off every keyword."""

    buffer: Buffer
    name: str
    is_result: bool

    @property
    def rank(self) -> int:
        return len(self.buffer.shape)

    @property
    def is_by_value(self) -> bool:
        return not (self.rank or self.is_result)

    @property
    def arguments(self) -> str:
        name, element = self.name, ctype(self.buffer.dtype)
        if self.is_by_value:
            return f"{element} {name}_value"
        data = f"{'' if self.is_result else 'const '}{element} *{name}_data"
        return f"{data}, const int64_t {name}_shape[{self.rank}], const int64_t *{name}_strides" if self.rank else data

    @property
    def query_argument(self) -> str:
        return f"int64_t *{self.name}_shape" if self.is_result else f"const int64_t {self.name}_shape[{self.rank}]"


class Exported(NamedTuple):
    program: Program
    name: str
    ports: list[Port]

    @property
    def query_prototype(self) -> str:
        shapes = [port.query_argument for port in self.ports if port.rank]
        return _prototype(f"{self.name}_query", [*shapes, "int thread_count, size_t *scratch_bytes"])

    @property
    def call_prototype(self) -> str:
        last = "void *scratch, size_t scratch_bytes, const tdsl_threads *threads"
        return _prototype(self.name, [*(port.arguments for port in self.ports), last])


def _prototype(name: str, groups: list[str]) -> str:
    return f"int {name}(\n    " + ",\n    ".join(groups) + ")"


def exported(programs: Sequence[Program], stem: str) -> list[Exported]:
    functions = []
    owners: dict[str, str] = {}
    for program in programs:
        name = f"{identifier(stem)}_{identifier(program.name)}"
        if _TAKEN.fullmatch(name) or name.lower().startswith("tdsl_"):
            raise Error(f"the C name {name} is reserved", hint="rename the file or the function")
        for symbol in (name, f"{name}_query"):
            if owners.setdefault(symbol, program.name) != program.name:
                raise Error(f"{owners[symbol]} and {program.name} both need the C name {symbol}", hint="rename one")
        ports: dict[str, Port] = {}
        for k, buffer in enumerate((*program.parameters, *program.results), -len(program.parameters)):
            own = identifier(buffer.name) if k < 0 else "out" if len(program.results) == 1 else f"out{k}"
            while own in ports:
                own += "x"
            ports[own] = Port(buffer, own, k >= 0)
        functions.append(Exported(program, name, list(ports.values())))
    return functions


def _description(function: Exported, in_place: Sequence[tuple[int, int]]) -> str:
    ports = function.ports
    lines = [function.program.name, ""]
    for port in ports:
        shape = f"[{', '.join(map(dump_expression, port.buffer.shape))}]" if port.rank else ""
        lines.append(f"{'result' if port.is_result else 'takes '} {port.name}: {port.buffer.dtype}{shape}")
    lines += [f"needs  {dump_expression(requirement.test)}" for requirement in function.program.requirements]
    for result, source in in_place:
        lines.append(f"{ports[result].name} may be the very same memory as {ports[source].name}.")
    return comment(*(part for line in lines for part in textwrap.wrap(line, 112, subsequent_indent=" " * 7) or [""]))


_USAGE = """
Call NAME_query for the results' shapes and the scratch size; it skips any output that is NULL. Then call NAME.
Strides count elements, and NULL means dense. Rows may lie at any distance, but have no gaps inside.
`threads` may be NULL. Nothing allocates, and calls with separate results and scratch may run at the same time.
A bool is a uint8_t of 0 or 1, an f16 is its bits in a uint16_t, and quantized tensors are their stored values."""


def header(functions: Sequence[Exported], in_place: Sequence[Sequence[tuple[int, int]]], target: str) -> str:
    """`in_place` has, for each function, the positions of the (result, parameter) pairs that may share memory."""
    guard = f"TDSL_{functions[0].name}_H"
    declarations = (
        f"{_description(function, pairs)}\n{function.query_prototype};\n\n{function.call_prototype};"
        for function, pairs in zip(functions, in_place)
    )
    parts = [
        comment(f"Generated by `tdsl export` for the {target} target.", *_USAGE.split("\n")),
        f"#ifndef {guard}\n#define {guard}",
        "#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        resource("common.h").strip(),
        *declarations,
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)
