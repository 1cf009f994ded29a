"""Targets by name."""

from importlib import import_module
from typing import Any

from tdsl.backends.interface import MODULES, Backend, Status
from tdsl.lowering.errors import Error, user_facing


def targets() -> dict[str, Status]:
    """Each target's status: `.available`, and in `.detail` what it runs on or else what to install."""
    return {name: import_module(module).status(name) for name, module in MODULES.items()}


def backend_for(target: str) -> Backend:
    if not isinstance(target, str) or target not in MODULES:
        raise Error(f"there is no target {target!r}", hint=f"the targets are {', '.join(MODULES)}")
    backend: Backend = import_module(MODULES[target]).backend(target)
    return backend


@user_facing
def to_device(array: Any, queue: Any = None) -> Any:
    """A copy of the array on the OpenCL device. Kernels that are given device arrays return device arrays."""
    from tdsl.api.arguments import Quantized, as_numpy

    if isinstance(array, Quantized):
        return Quantized(to_device(array.array, queue), array.dtype)
    return import_module(MODULES["opencl"]).to_device(as_numpy(array, "the array"), queue)
