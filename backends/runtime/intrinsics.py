"""The few declarations that a kernel needs from the compiler's header of intrinsics.

That header defines thousands of inline functions, and reading it takes the compiler longer than most kernels do.
"""

import re
from typing import NamedTuple

_FILE_MARKER = re.compile(r'^# \d+ "(.*)".*\n', re.MULTILINE)
_INTRINSICS_FILE = re.compile(r"(intrin|\barm_\w+)\.h$")
_DIRECTIVE = re.compile(r"^#(\w+) (\w+).*", re.MULTILINE)
_INLINE_HEAD = re.compile(r".*\b(\w+)\s*\([^()]*\)\s*", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w+")


class Intrinsics(NamedTuple):
    types: str  # and whatever else is neither a function nor a macro
    definitions: dict[str, str]  # each after those that it calls

    def needed_by(self, source: str) -> str:
        needed: set[str] = set()
        pending = [self.types, source]
        while pending:
            found = (self.definitions.keys() & set(_NAME.findall(pending.pop()))) - needed
            needed |= found
            pending += [self.definitions[name] for name in found]
        return "\n".join([self.types, *(text for name, text in self.definitions.items() if name in needed), ""])


def read_header(preprocessed: str) -> Intrinsics:
    """From the output of `cc -E -dD`. The C library's headers, which it includes too, are left out."""
    _, *parts = _FILE_MARKER.split(preprocessed.replace("\r", ""))
    text = "".join(part for path, part in zip(parts[::2], parts[1::2]) if _INTRINSICS_FILE.search(path))
    macros = {found[2]: found[0] for found in _DIRECTIVE.finditer(text) if found[1] == "define"}
    # This one declares types. The other pragmas turn on features, as the command line does.
    types, functions = re.findall(r"^#pragma GCC aarch64 .*", text, re.MULTILINE), {}
    text = _DIRECTIVE.sub("", text)
    start = depth = 0
    name = None
    for mark in re.finditer("[{};]", text):
        if mark[0] == "{" and not depth:
            name = _INLINE_HEAD.fullmatch(text, start, mark.start())
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if not depth and (name or mark[0] == ";"):
            if name:
                functions[name[1]] = text[start : mark.end()].strip()
            else:
                types.append(text[start : mark.end()].strip())
            start, name = mark.end(), None
    return Intrinsics("\n".join(types), functions | macros)
