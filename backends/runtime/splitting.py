"""Cuts a long C file into several, for the compiler to build side by side."""

import re

_FUNCTION = re.compile(r"^(static )?((?:void|int) \w+\([^{};]*\)) \{\n.*?^\}\n", re.MULTILINE | re.DOTALL)
# Starting the compiler once more takes as long as about a third of this much code does.
_LEAST_PART = 12_000  # characters


def split(source: str, most: int) -> list[str]:
    """Each part has some of the functions, and all else. What was static is hidden instead."""
    functions = sorted(_FUNCTION.finditer(source), key=lambda function: -len(function[0]))
    sizes = [len(function[0]) for function in functions]
    count = min(most, len(functions), 1 + sum(sizes[1:]) // _LEAST_PART)
    if count < 2:
        return [source]
    parts = [""] * count
    for function in functions:
        shortest = parts.index(min(parts, key=len))
        parts[shortest] += function[0].removeprefix("static ")
    hidden = [f'__attribute__((visibility("hidden"))) {function[2]};\n' for function in functions if function[1]]
    return [_FUNCTION.sub("", source) + "".join(hidden) + part for part in parts]
