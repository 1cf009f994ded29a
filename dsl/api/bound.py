"""`kernel.bind`: the same source, with some of a function's parameters as constants."""

from collections.abc import Mapping
from typing import Any

from tdsl.api.arguments import Arguments
from tdsl.api.function import CompiledFunction
from tdsl.api.source_file import SourceFile
from tdsl.api.targets import backend_for
from tdsl.frontend.captured import Constant
from tdsl.frontend.interface import NumberArgument, TensorArgument
from tdsl.lowering.errors import Error


def bound(function: CompiledFunction, values: Mapping[str, Any]) -> CompiledFunction:
    """The values are checked as a call's would be."""
    signature, source = function.signature, function.file.source
    assert source
    optional = tuple(
        p._replace(has_default=True, kind=p.kind if p.name in values else "any") for p in signature.parameters
    )
    arguments = Arguments(signature._replace(parameters=optional), backend_for("interp"), (), values)
    if arguments.is_lazy:
        raise Error("bind takes arrays that are in memory", hint="call .compute() on a Dask array first")

    def constant(example: Any, name: str, path: tuple[int, ...]) -> Any:
        if isinstance(example, TensorArgument):
            return Constant(arguments.arrays[name, path], example.dtype)
        if isinstance(example, tuple):
            return type(example)(constant(item, name, (*path, k)) for k, item in enumerate(example))
        return example.value if isinstance(example, NumberArgument) else example

    fixed = ((function.name, name, constant(example, name, ())) for name, example in arguments.examples.items())
    file = SourceFile.read(source._replace(bound=(*source.bound, *fixed)))
    return CompiledFunction(file, function.name, function.target, function.threads)
