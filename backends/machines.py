"""Every machine, by the name of its target."""

from tdsl.backends.arm.machines import NEON
from tdsl.backends.description import Cpu
from tdsl.backends.x86.machines import AVX2, AVX512
from tdsl.lowering.machine import OPENCL, PORTABLE

# The `cpu` target is the first of these that the host can run.
CPUS = {cpu.machine.name: cpu for cpu in (NEON, AVX512, AVX2, Cpu(PORTABLE))}
MACHINES = {**{name: cpu.machine for name, cpu in CPUS.items()}, "opencl": OPENCL}
