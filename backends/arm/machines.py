"""The AArch64 CPUs: NEON as in ARMv8.0, and what later cores add."""

from tdsl.backends.description import Cpu, Feature
from tdsl.backends.emit.rows import Row
from tdsl.lowering.machine import Machine

ROUNDINGS = {"round": "n", "floor": "m", "ceil": "p", "trunc": ""}


def _on_halves(op: str, instruction: str, *operands: str) -> Row:
    """Registers of f16 are held as u16."""
    halves = ", ".join(f"vreinterpretq_f16_u16({{{name}}})" for name in operands)
    return Row(f"{op}({', '.join(operands)})", "f16", f"vreinterpretq_u16_f16({instruction}q_f16({halves}))")


FP16 = Feature(
    "fp16",
    extensions=("fp16",),
    zig=("fullfp16",),
    hwcaps=(1 << 9 | 1 << 10, 0),
    sysctl="hw.optional.arm.FEAT_FP16",
    rows=[
        *(_on_halves(op, f"v{op}", "a", "b") for op in ("add", "sub", "mul", "div", "min", "max")),
        _on_halves("sqrt", "vsqrt", "a"),
        *(_on_halves(op, f"vrnd{way}", "a") for op, way in ROUNDINGS.items()),
    ],
)

NEON = Cpu(
    Machine("neon", vector_bytes=16, registers=32, table_cost=16),
    architecture="aarch64",
    isa="tdsl.backends.arm.neon.Neon",
    optional=(FP16,),
)
