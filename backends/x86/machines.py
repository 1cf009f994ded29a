"""The x86-64 CPUs."""

from tdsl.backends.description import Cpu, Feature
from tdsl.lowering.machine import Machine

# gcc then runs long chains of instructions side by side, as it does on Arm.
_SCHEDULING = ("-fschedule-insns", "-fsched-pressure")

AVX2 = Cpu(
    Machine("avx2", vector_bytes=32),
    architecture="x86_64",
    isa="tdsl.backends.x86.avx2.Avx2",
    base=Feature("avx2", ("avx2", "fma", "f16c", "bmi2", "popcnt")),
    gcc_flags=_SCHEDULING,
)
