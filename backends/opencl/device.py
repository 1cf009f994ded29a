"""Choosing a device, asking what it can do, and building programs for it."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyopencl as cl

from tdsl.backends import cache as disk
from tdsl.backends.opencl.arguments import ARGUMENT_BYTES
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import OPENCL


class _Family(NamedTuple):
    """What is known of some devices, beyond what they report."""

    work_group: int = 1024  # kernels that use many registers may not run in the largest group reported
    wave: int = OPENCL.wave
    registers: int = OPENCL.registers  # that one item can have
    options: tuple[str, ...] = ()
    takes_assembly: bool = False
    understates_groups: bool = False  # says 256 for every kernel, but builds each to fit the group that it requires
    has_own_cache: bool = False  # and would compile every kernel at once if asked for a binary
    joined_barriers: float = OPENCL.joined_barriers  # with more, PoCL takes minutes to build, or builds wrong code


_FAMILIES = {
    "Portable Computing Language": _Family(has_own_cache=True, joined_barriers=1),
    "Mali": _Family(work_group=128),
    "Adreno": _Family(work_group=256, wave=128),
    "NVIDIA": _Family(
        wave=32, registers=255, understates_groups=True, takes_assembly=True, options=("-DSINGLE_NAN_CONVERTS_TO_ZERO",)
    ),
    "AMD Accelerated": _Family(registers=256),
}
_FLOAT_CAVEATS = {
    cl.device_fp_config.DENORM: "subnormal floats are flushed to zero",
    cl.device_fp_config.INF_NAN: "there are no infinities or NaNs",
    cl.device_fp_config.ROUND_TO_NEAREST: "floats are rounded toward zero",
}
_WARNING_FILTERS = threading.Lock()  # they are shared, so two threads may not change them at once
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)


class Device:
    """One device of one context."""

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.context, self.handle, self.name = context, device, device.name.strip()
        if not device.endian_little:
            raise Error(f"{self.name} is big-endian, and tdsl's kernels need a little-endian device")
        self.shares_memory = bool(device.host_unified_memory)
        self.has_f64 = "cl_khr_fp64" in device.extensions
        self.has_long = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions
        self.largest_allocation = device.max_mem_alloc_size
        self.argument_bytes = device.max_parameter_size
        self.caveats = tuple(text for flag, text in _FLOAT_CAVEATS.items() if not device.single_fp_config & flag)
        names = f"{self.name} {device.platform.name}"
        family = next((family for name, family in _FAMILIES.items() if name in names), _Family())
        self.caches_binaries, self.understates_groups = not family.has_own_cache, family.understates_groups
        self.machine = OPENCL._replace(
            max_work_group=min(device.max_work_group_size, device.max_work_item_sizes[0], family.work_group),
            local_bytes=device.local_mem_size,
            max_tensors=self.argument_bytes // ARGUMENT_BYTES - 1,
            wave=family.wave,
            registers=family.registers,
            joined_barriers=family.joined_barriers,
            compute_units=device.max_compute_units,
        )
        is_exact = bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        options = ["-cl-std=CL1.2", "-w", *family.options, *["-cl-fp32-correctly-rounded-divide-sqrt"] * is_exact]
        # As release 0.1 had it, which the names of its tuning records hold.
        self.released_fingerprint = repr((self.name, device.platform.version, device.driver_version, options))
        self.options = [*options, *["-DEXACT_DIVIDE_SQRT"] * is_exact, *["-DHOLDS_BY_ASSEMBLY"] * family.takes_assembly]
        self.fingerprint = repr((self.released_fingerprint, self.options))

    def program(self, source: str, macros: tuple[str, ...]) -> cl.Program:
        """Built from the binary in the cache, or else from source."""
        options = [*self.options, *(f"-D{macro}" for macro in macros)]
        key = disk.key("opencl binary", self.fingerprint, macros, source)
        if entry := disk.get(key):
            with suppress(cl.Error):  # a driver may turn down its own older binaries
                return self._built(cl.Program(self.context, [self.handle], [entry.artifact]), options)
        try:
            program = self._built(cl.Program(self.context, source), options)
        except cl.Error as error:
            raise Error(f"the OpenCL driver of {self.name} could not build a kernel. Its log:\n{error}") from None
        if self.caches_binaries:
            disk.put(key, program.binaries[program.devices.index(self.handle)])
        return program

    def _built(self, program: cl.Program, options: list[str]) -> cl.Program:
        # Some drivers write to the log on every build. pyopencl's own cache would only repeat this one.
        with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program.build(options, [self.handle], cache_dir=False)  # type: ignore[arg-type]
        return program

    def largest_group(self, kernel: cl.Kernel, group_size: int) -> int:
        """How many items a group of this kernel may have. Its registers and local memory may allow few."""
        info = cl.kernel_work_group_info
        if kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.handle) > self.machine.local_bytes:
            return group_size // 2
        if self.understates_groups:
            return group_size
        return int(kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.handle))

    def failure(self, error: Any) -> Error:
        """A driver's error in the user's terms."""
        if error.code in _OUT_OF_MEMORY:
            return Error(f"{self.name} is out of memory ({error})", hint="free device arrays, or work in pieces")
        too_large = error.code in (cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.OUT_OF_RESOURCES)
        return Error(f"OpenCL failed on {self.name}: {error}", hint="try a smaller work_group" if too_large else None)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        check_process()
        try:
            yield
        except cl.Error as error:
            raise self.failure(error) from None


_default_context: list[cl.Context] = []  # held, since a context may not be used once it is released


@cache
def default_queue() -> cl.CommandQueue:
    """On the device that `PYOPENCL_CTX` names, or else the first GPU, or else the first device."""
    _started_in.setdefault("process", os.getpid())
    devices: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    if not devices:
        raise Error("no OpenCL device was found; install your GPU's OpenCL driver, or pocl-opencl-icd to use the CPU")
    try:
        if os.environ.get("PYOPENCL_CTX"):
            devices = list(cl.choose_devices(interactive=False))
        chosen = min(devices, key=lambda device: not device.type & cl.device_type.GPU)
        _default_context.append(context := cl.Context([chosen]))
        return cl.CommandQueue(context)
    except (cl.Error, RuntimeError) as error:
        names = ", ".join(device.name.strip() for device in devices)
        raise Error(f"cannot open an OpenCL device ({error}); check PYOPENCL_CTX against: {names}") from None


@lru_cache(maxsize=16)
def device_of(context: cl.Context, device: cl.Device) -> Device:
    _started_in.setdefault("process", os.getpid())
    return Device(context, device)


_started_in: dict[str, int] = {}


def check_process() -> None:
    """A driver's threads do not survive a fork, so in the child any call to it could wait for ever."""
    if _started_in and _started_in["process"] != os.getpid():
        raise Error(
            "OpenCL cannot be used in a process that was forked after OpenCL had started",
            hint='start workers with multiprocessing.get_context("spawn")',
        )
