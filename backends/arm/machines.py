"""The AArch64 CPUs: NEON as in ARMv8.0, and what later cores add."""

from typing import TYPE_CHECKING

from tdsl.backends.description import Cpu, Feature
from tdsl.backends.emit.rows import Row
from tdsl.lowering.machine import Machine

if TYPE_CHECKING:
    from tdsl.lowering.ir.expr import Expr

ROUNDINGS = {"round": "n", "floor": "m", "ceil": "p", "trunc": ""}


def _on_halves(op: str, instruction: str, *operands: str) -> Row:
    """Registers of f16 are held as u16."""
    halves = ", ".join(f"vreinterpretq_f16_u16({{{name}}})" for name in operands)
    return Row(f"{op}({', '.join(operands)})", "f16", f"vreinterpretq_u16_f16({instruction}q_f16({halves}))")


def is_one_register(node: "Expr", b: "Expr", **others: "Expr") -> bool:
    return b.lanes * b.dtype.bits <= min(128, node.lanes * node.dtype.bits)


def _dots_by_lane(own: str, other: str, code: str) -> list[Row]:
    """Where every group of the `other` factor is the same four lanes of a register."""
    whole, repeated = f"a.{own}", f"repeat4(b.{other}, n.index)"
    orders = [(whole, repeated)] * (own >= other) + [(repeated, whole)] * (own <= other)
    return [Row(f"dot(e, {first}, {second})", "s32", code, is_one_register) for first, second in orders]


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

DOTPROD = Feature(
    "dotprod",
    extensions=("dotprod",),
    hwcaps=(1 << 20, 0),
    sysctl="hw.optional.arm.FEAT_DotProd",
    rows=[
        *_dots_by_lane("s8", "s8", "vdotq_laneq_s32({e}, {a}, {b}, {n})"),
        *_dots_by_lane("u8", "u8", "vreinterpretq_s32_u32(vdotq_laneq_u32(vreinterpretq_u32_s32({e}), {a}, {b}, {n}))"),
        Row("dot(e, a.s8, b.s8)", "s32", "vdotq_s32({e}, {a}, {b})"),
        Row("dot(e, a.u8, b.u8)", "s32", "vreinterpretq_s32_u32(vdotq_u32(vreinterpretq_u32_s32({e}), {a}, {b}))"),
        # With its top bit flipped, an unsigned byte is a signed one that is 128 less.
        Row(
            "dot(e, a.u8, b.s8)",
            "s32",
            "vsubq_s32(vdotq_s32({e}, vreinterpretq_s8_u8(veorq_u8({a}, vdupq_n_u8(128))), {b}), "
            "vdotq_s32(vdupq_n_s32(0), vdupq_n_s8(-128), {b}))",
        ),
    ],
    changes=lambda machine: machine._replace(byte_dots=(*machine.byte_dots, ("s8", "s8"), ("u8", "u8"))),
)

I8MM = Feature(
    "i8mm",
    extensions=("i8mm",),
    hwcaps=(0, 1 << 13),
    sysctl="hw.optional.arm.FEAT_I8MM",
    rows=[
        *_dots_by_lane("u8", "s8", "vusdotq_laneq_s32({e}, {a}, {b}, {n})"),
        *_dots_by_lane("s8", "u8", "vsudotq_laneq_s32({e}, {a}, {b}, {n})"),
        Row("dot(e, a.u8, b.s8)", "s32", "vusdotq_s32({e}, {a}, {b})"),
    ],
    changes=lambda machine: machine._replace(byte_dots=(*machine.byte_dots, ("u8", "s8"), ("s8", "u8"))),
)

NEON = Cpu(
    Machine("neon", vector_bytes=16, registers=32, table_cost=16, multiplies_by_lane=True),
    architecture="aarch64",
    isa="tdsl.backends.arm.neon.Neon",
    header="arm_neon.h",
    optional=(FP16, DOTPROD, I8MM),
)
