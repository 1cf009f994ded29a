"""What a caller of exported C sees: the header. These signatures are stable."""

import re
import textwrap
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tdsl.backends.emit.scalar import ctype
from tdsl.backends.export.text import comment, identifier, joined, resource
from tdsl.backends.export.variants import Alias, aliases_of
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.text.printer import dump_expression

# What C, C++ and their standard headers have taken, among names with an underscore inside.
_TAKEN = re.compile(
    r".*_(t|cast)|static_assert|thread_local|co_\w+|(and|or|xor|not)_eq|va_\w+|aligned_alloc|quick_exit"
)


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

    def arguments(self, on_device: bool) -> str:
        name, element = self.name, ctype(self.buffer.dtype)
        if self.is_by_value:
            return f"{element} {name}_value"
        pointer = f"{'' if self.is_result else 'const '}{element} *{name}_data"
        data = f"cl_mem {name}_data, size_t {name}_offset" if on_device else pointer
        return f"{data}, const int64_t {name}_shape[{self.rank}], const int64_t *{name}_strides" if self.rank else data

    @property
    def query_argument(self) -> str:
        return f"int64_t *{self.name}_shape" if self.is_result else f"const int64_t {self.name}_shape[{self.rank}]"


class Exported(NamedTuple):
    program: Program
    name: str
    ports: list[Port]
    aliases: list[Alias]
    device: str  # for OpenCL, the C type of the device that it runs on

    @property
    def table(self) -> str:
        """The name of its `tdsl_function`. No name in the support code starts in the same way."""
        return f"tdsl_function_{self.name}"

    @property
    def query_prototype(self) -> str:
        shapes = [port.query_argument for port in self.ports if port.rank]
        last = "size_t *scratch_bytes" if self.device else "int thread_count, size_t *scratch_bytes"
        return _prototype(f"{self.name}_query", [*shapes, last])

    @property
    def call_prototype(self) -> str:
        tensors = [port.arguments(bool(self.device)) for port in self.ports]
        if self.device:
            return _prototype(self.name, [f"{self.device} *device", *tensors, "cl_mem scratch"])
        return _prototype(self.name, [*tensors, "void *scratch, size_t scratch_bytes, const tdsl_threads *threads"])


def _prototype(name: str, groups: list[str]) -> str:
    return f"int {name}(\n    " + ",\n    ".join(groups) + ")"


def exported(programs: Sequence[Program], stem: str, device: str = "", taken: Collection[str] = ()) -> list[Exported]:
    """`taken` are the header's other names."""
    if re.search(r'["\\]|\?\?', stem) or not stem.isprintable():
        raise Error(f"C cannot include a file named {stem + '.h'!r}", hint="rename the source file")
    functions = []
    owners: dict[str, str] = {}
    for program in programs:
        name = f"{identifier(stem)}_{identifier(program.name)}{'_cl' if device else ''}"
        if _TAKEN.fullmatch(name) or name in taken or name.lower().startswith("tdsl_"):
            raise Error(f"the C name {name} is reserved", hint="rename the file or the function")
        for symbol in (name, f"{name}_query"):
            if owners.setdefault(symbol, program.name) != program.name:
                raise Error(f"{owners[symbol]} and {program.name} both need the C name {symbol}", hint="rename one")
        functions.append(Exported(program, name, _ports(program), aliases_of(program), device))
    return functions


def _ports(program: Program) -> list[Port]:
    wanted = [identifier(buffer.name) for buffer in program.inputs]
    wanted += ["out"] if len(program.results) == 1 else [f"out{k}" for k in range(len(program.results))]
    ports: dict[str, Port] = {}
    for name, buffer in zip(wanted, (*program.inputs, *program.results)):
        while name in ports:
            name += "x"
        ports[name] = Port(buffer, name, len(ports) >= len(program.inputs))
    return list(ports.values())


def _description(function: Exported) -> str:
    ports = function.ports
    lines = [function.program.name, ""]
    for port in ports:
        shape = f"[{', '.join(map(dump_expression, port.buffer.shape))}]" if port.rank else ""
        lines.append(f"{'result' if port.is_result else 'takes '} {port.name}: {port.buffer.dtype}{shape}")
    lines += [f"needs  {dump_expression(requirement.test)}" for requirement in function.program.requirements]
    for result, source, _ in function.aliases:
        lines.append(f"{ports[result].name} may be the very same memory as {ports[source].name}.")
    return comment(*(part for line in lines for part in textwrap.wrap(line, 112, subsequent_indent=" " * 7) or [""]))


_USAGE = """\
Call NAME_query for the results' shapes and the scratch size; it skips any output that is NULL. Then call NAME.
Strides count elements, and NULL means dense. Rows may lie at any distance, but have no gaps inside.
A bool is a uint8_t of 0 or 1, an f16 is its bits in a uint16_t, and quantized tensors are their stored values."""


def header(functions: Sequence[Exported], target: str, usage: str, includes: str = "", more: str = "") -> str:
    """`usage`, `includes` and `more` declarations are the target's own."""
    guard = f"TDSL_{functions[0].name}_H"
    return joined(
        comment(*f"Generated by `tdsl export` for {target}.\n\n{_USAGE}\n{usage}".split("\n")),
        f"#ifndef {guard}\n#define {guard}",
        "#include <stddef.h>\n#include <stdint.h>",
        includes,
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        resource("common.h"),
        more,
        *(f"{_description(each)}\n{each.query_prototype};\n\n{each.call_prototype};" for each in functions),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    )
