"""How release 0.1 named a CPU target. The names of its tuning records hold this, so nothing here may change."""

import os
from collections import namedtuple
from collections.abc import Sequence

from tdsl.backends.cache import key

_FLAGS = {"avx2": ["-mavx2", "-mfma", "-mf16c", "-mbmi2", "-mpopcnt"], "neon": [], "c": ["-O3"]}
Compiler = namedtuple("Compiler", ["command", "flags"])  # for its `repr`


def fingerprint(target: str, has_fp16: bool, command: tuple[str, ...], cflags: Sequence[str], architecture: str) -> str:
    name, status = os.path.basename(os.path.realpath(command[0])), os.stat(command[0])
    flags = [*_FLAGS[target], f"-DTDSL_TARGET_{target}"]
    if target == "avx2" and "gcc" in name:
        flags += ["-fschedule-insns", "-fsched-pressure"]
    if has_fp16:
        flags.append("-mcpu=generic+v8_2a+fullfp16" if name == "zig" else "-march=armv8.2-a+fp16")
    compiler = key(Compiler(command, (*flags, *cflags)), status.st_size, status.st_mtime_ns)
    return key(compiler, architecture, ["fp16"] * has_fp16)
