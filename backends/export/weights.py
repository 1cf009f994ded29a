"""The constants of an exported file: inside it as a string, or beside it in a file that the caller loads."""

from functools import cached_property
from hashlib import sha256

from tdsl.backends.export.text import LONG_STRINGS, comment, identifier, string
from tdsl.lowering.graph.constants import ConstantBlock
from tdsl.lowering.machine import CACHE_LINE

_BYTES_IN_A_LINE = 256


class Weights:
    """Its texts are ready once every kernel has put its constants in `block`."""

    def __init__(self, stem: str, is_beside: bool) -> None:
        self.block, self.is_beside = ConstantBlock(), is_beside
        self.file_name, name = f"{stem}.weights", identifier(stem)
        setter, self.size_name = f"{name}_set_weights", f"{name.upper()}_WEIGHTS_BYTES"
        self.prototype = f"int {setter}(const void *data, size_t bytes)"
        self.names = [setter, self.size_name] if is_beside else []  # that it adds to the header
        self.check = "    if (!tdsl_constants) return TDSL_BAD_ARGUMENT;\n" * is_beside  # a call starts with it

    @property
    def files(self) -> dict[str, bytes]:
        return {self.file_name: b"".join([*self.block.pieces(), self._signature])} if self.is_beside else {}

    @property
    def declaration(self) -> str:
        usage = comment(
            f"Before any call, give the contents of {self.file_name}, aligned to {CACHE_LINE} bytes.",
            "They are not copied. Any other file gets TDSL_BAD_ARGUMENT, and so does a call that has no weights.",
        )
        size = f"#define {self.size_name} {self.block.size + len(self._signature)}"
        return f"{usage}\n{size}\n{self.prototype};" if self.is_beside else ""

    @property
    def definition(self) -> str:
        """Of `tdsl_constants`."""
        if self.is_beside:
            return f"""\
static const void *tdsl_constants;

{self.prototype} {{
    static const char signature[] = "{self._signature.decode()}";
    if (!data || (uintptr_t)data % {CACHE_LINE} || bytes != {self.size_name}) return TDSL_BAD_ARGUMENT;
    if (memcmp((const char *)data + {self.block.size}, signature, sizeof signature - 1)) return TDSL_BAD_ARGUMENT;
    tdsl_constants = data;
    return TDSL_OK;
}}"""
        if not (values := b"".join(self.block.pieces())):
            return "#define tdsl_constants NULL"
        lines = (values[at : at + _BYTES_IN_A_LINE] for at in range(0, len(values), _BYTES_IN_A_LINE))
        return f"{LONG_STRINGS}\nstatic const _Alignas({CACHE_LINE}) char tdsl_constants[] ={string(lines)};"

    @cached_property
    def _signature(self) -> bytes:
        """The file ends with it. Weights are packed for one export's kernels, and would be wrong in another's."""
        return sha256(b"".join(self.block.pieces()) if self.is_beside else b"").hexdigest().encode()
