"""tdsl: a small tensor compiler. The names here are its public interface; everything below them may change."""

from tdsl import ops
from tdsl.api.arguments import Quantized
from tdsl.api.kernel import Kernel
from tdsl.api.module import Module, compile, kernel, schedule
from tdsl.api.targets import targets, to_device
from tdsl.dtypes import qasymm8, qasymm8_signed, qasymm16, qsymm8, qsymm16
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import types as _types

bool = _types.BOOL
u8, u16, u32, u64 = _types.U8, _types.U16, _types.U32, _types.U64
s8, s16, s32, s64 = _types.S8, _types.S16, _types.S32, _types.S64
f16, f32, f64 = _types.F16, _types.F32, _types.F64

__all__ = [  # noqa: RUF022
    "compile", "kernel", "ops", "schedule", "targets", "to_device",
    "Error", "Kernel", "Module", "Quantized",
    "bool", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "f16", "f32", "f64",
    "qasymm8", "qasymm8_signed", "qasymm16", "qsymm8", "qsymm16",
]  # fmt: skip
