"""The instruction sets of an exported file. Only its kernels use them, so it needs no flags and any CPU can ask it."""

from collections.abc import Sequence
from itertools import pairwise

from tdsl.backends.export.text import resource
from tdsl.backends.machines import CPUS
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import Machine

# Before version 16, clang's header shows an optional intrinsic only if the whole file is built for it.
_OLD_CLANG_ON_ARM = """\
#if defined(__clang__) && __clang_major__ < 16
#define __ARM_FEATURE_FP16_VECTOR_ARITHMETIC 1
#define __ARM_FEATURE_DOTPROD 1
#define __ARM_FEATURE_MATMUL_INT8 1
#endif"""
_NOT_ASKED = {"f16c"}  # clang cannot ask for it by name, and every CPU with AVX2 has it


def machine_named(target: str) -> Machine:
    """`neon`, or with optional features `neon+fp16+dotprod`."""
    name, *features = target.split("+")
    if name not in CPUS:
        raise Error(f"there is no target {name}", hint=f"the targets are {', '.join(CPUS)} and opencl")
    offered = [feature.name for feature in CPUS[name].optional]
    for feature in features:
        if feature not in offered:
            raise Error(f"{name} has no feature {feature}", hint=f"it has {', '.join(offered) or 'none'}")
    return CPUS[name].having(*features)


def name_of(machine: Machine) -> str:
    return "+".join([machine.name, *machine.features])


def best_first(machines: Sequence[Machine]) -> list[Machine]:
    """Each must have all that the next has, which is what a CPU falls back on."""
    if len({CPUS[machine.name].architecture for machine in machines} - {""}) > 1:
        raise Error("one file cannot hold code for two architectures", hint="export each to a folder of its own")
    ordered = sorted(machines, key=lambda machine: (-machine.vector_bytes, -len(machine.features)))
    for better, plainer in pairwise(ordered):
        if better.name == plainer.name and not set(plainer.features) <= set(better.features):
            message = f"neither of {name_of(better)} and {name_of(plainer)} has all of the other's features"
            raise Error(message, hint="give one of them the features of both")
    return ordered


def requirements(machines: Sequence[Machine]) -> str:
    """What comes before the headers."""
    architecture = CPUS[machines[0].name].architecture
    if not architecture:
        return ""
    fault = f"this file was exported for {machines[0].name}: build it for {architecture}"
    guard = f'#ifndef __{architecture}__\n#error "{fault}"\n#endif'
    return f"{guard}\n{_OLD_CLANG_ON_ARM}" if _has_arm_features(machines) else guard


def enabled_for(code: str, machine: Machine) -> str:
    """The code, between pragmas that let it use the machine's instructions."""
    cpu = CPUS[machine.name]
    features = cpu.features(machine)
    for_gcc = [name for feature in features for name in feature.extensions]
    for_clang = [name for feature in features for name in feature.zig or feature.extensions]
    if not (for_gcc and code):
        return code
    is_arm = cpu.architecture == "aarch64"
    return f"""\
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("{",".join(for_clang)}"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("{"+".join(["arch=armv8.2-a", *for_gcc]) if is_arm else ",".join(for_gcc)}")
#endif

{code}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif"""


def chooser(machines: Sequence[Machine]) -> str:
    """`tdsl_instruction_set()`: the position of the first machine whose code this CPU can run, or -1."""
    tests = "".join(f"    if ({_test(machine)}) return {k};\n" for k, machine in enumerate(machines))
    function = f"static int tdsl_instruction_set(void) {{\n{tests}    return -1;\n}}"
    return f"{resource('arm.c')}\n{function}" if _has_arm_features(machines) else function


def _has_arm_features(machines: Sequence[Machine]) -> bool:
    return any(machine.features and CPUS[machine.name].architecture == "aarch64" for machine in machines)


def _test(machine: Machine) -> str:
    cpu = CPUS[machine.name]
    features = [feature for feature in cpu.features(machine) if feature.extensions]
    if cpu.architecture == "aarch64":
        tests = [f'TDSL_ARM_HAS({each.hwcaps[0]:#x}, {each.hwcaps[1]:#x}, "{each.sysctl}")' for each in features]
    else:
        names = [name for feature in features for name in feature.extensions if name not in _NOT_ASKED]
        tests = [f'__builtin_cpu_supports("{name}")' for name in names]
    return " &&\n        ".join(tests) or "1"
