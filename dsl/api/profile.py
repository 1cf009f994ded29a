"""Where the time of a call goes."""

from collections.abc import Mapping, Sequence
from typing import Any

from tdsl.api.compiling import COMPILING
from tdsl.api.kernel import Kernel
from tdsl.backends.interp import Interpreter
from tdsl.lowering.errors import Error
from tdsl.lowering.explain import describe_passes

_ROUNDS = 15


def profile(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tuple[str, float]]:
    """Each pass in words, with the least seconds that it took in some calls."""
    call, arguments = kernel._prepare(args, kwargs, None), kernel._arguments(args, kwargs)
    if isinstance(call.variants.backend, Interpreter):
        raise Error("the interp target has no passes to time")
    with COMPILING:
        passes = describe_passes(call.variants.lower(call.variant))
    executable, inputs = call.variants.executable(call.variant), call.elaboration.inputs(arguments) or []
    rounds = [executable.time_passes(call.invoker(), inputs, len(passes)) for _ in range(_ROUNDS)]
    return [(words, min(seconds)) for words, *seconds in zip(passes, *rounds)]
