"""Flags for the unusual kernels on which gcc would otherwise take minutes, or spill registers."""

import re

from tdsl.backends.description import Cpu
from tdsl.backends.emit.code import SIDE_BY_SIDE

_LONG_BLOCK = 40_000  # characters of C with no branch
_KEEPING_THE_ORDER = ("-fno-tree-ter", "-fno-schedule-insns")
# gcc gives each address of a loop a variable, and for hundreds of those its register allocator takes minutes.
_MANY_SINGLE_LOADS, _LINES_PER_SINGLE_LOAD = 800, 8
_KEEPING_THE_ADDRESSES = ("-fno-ivopts", "-fira-region=one")


def flags_for(source: str, cpu: Cpu) -> list[str]:
    flags: list[str] = []
    if names := _functions_with_long_blocks(source):
        flags += (f"{flag}={','.join(names)}" for flag in cpu.gcc_flags_for_long_blocks)
    if SIDE_BY_SIDE in source:
        flags += _KEEPING_THE_ORDER
    if source.count("tdsl_load") > max(_MANY_SINGLE_LOADS, source.count("\n") / _LINES_PER_SINGLE_LOAD):
        flags += _KEEPING_THE_ADDRESSES
    return flags


def _functions_with_long_blocks(source: str) -> list[str]:
    long = (text for text in source.split("\n}\n") if max(map(len, re.split(r"[{}]\n", text))) > _LONG_BLOCK)
    return [name for text in long for name in re.findall(r"^\w.* (tdsl_\w+)\(", text, re.MULTILINE)[-1:]]
