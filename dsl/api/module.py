"""The ways to get a kernel: `compile` and the `kernel` decorator."""

from __future__ import annotations

import copyreg
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, TypeVar, overload

from tdsl.api.compiling import COMPILING
from tdsl.api.function import CompiledFunction
from tdsl.api.kernel import Kernel
from tdsl.api.operators import check_threads, library_kernel, no_function
from tdsl.api.source_file import SourceFile
from tdsl.api.targets import backend_for
from tdsl.frontend import sources
from tdsl.frontend.interface import SizesNeeded, Source
from tdsl.lowering.errors import Error, user_facing

_RESTORED_KEPT = 32
_restored: dict[str, Module] = {}
_Function = TypeVar("_Function")


class Module:
    """The functions of one source, as attributes."""

    def __init__(self, source: Source, target: str, threads: int | None) -> None:
        check_threads(threads)
        backend, file = backend_for(target), SourceFile(source)
        with COMPILING:
            is_known = file.recall()
            if not is_known:
                backend.warm_up()
                file.parse()
            functions = {name: CompiledFunction(file, name, target, threads, backend) for name in file.signatures}
            if not is_known:
                for name, signature in file.signatures.items():
                    if signature.is_typed and not signature.needs_examples:
                        with suppress(SizesNeeded):
                            functions[name].declared_variants()
                file.remember()
        self.__file, self.__options = file, (target, threads)
        vars(self).update({name: Kernel.of(function) for name, function in functions.items()})

    @user_facing
    def __getattr__(self, name: str) -> Kernel:
        raise no_function(name, self.__file.signatures)

    def __dir__(self) -> list[str]:
        return list(self.__file.signatures)

    def __repr__(self) -> str:
        return f"<tdsl.Module for {self.__options[0]}: {', '.join(self.__file.signatures)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.__file.source, self.__file.files, *self.__options)


@user_facing
def compile(source: str | os.PathLike[str], target: str = "cpu", threads: int | None = None) -> Module:
    """The functions in a `.tdsl` or `.onnx` file, or in source text. Fully typed ones are checked now, built later."""
    is_path = isinstance(source, str) and source.endswith((".tdsl", ".onnx")) and "\n" not in source
    if is_path or isinstance(source, os.PathLike):
        return Module(sources.from_path(source), target, threads)
    if not isinstance(source, str):
        raise Error(f"compile() takes a path or source text, not {type(source).__name__}")
    return Module(sources.from_text(source), target, threads)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, target: str = "cpu", threads: int | None = None) -> Callable[[Callable[..., Any]], Kernel]: ...
@user_facing
def kernel(function: Any = None, /, *, target: str = "cpu", threads: int | None = None) -> Any:
    """Compiles the source of a Python function as tdsl. Python never runs its body.

    It sees the names of its file and of its enclosing function as they are when it is first used.
    """
    if function is None:
        return partial(kernel, target=target, threads=threads)
    from tdsl.api.capture import PythonFunction  # only decorating pays for the import

    check_threads(threads)
    backend_for(target)
    python = PythonFunction(function, _enclosing_names(function))
    modules: dict[str, Module] = {}

    def load() -> CompiledFunction:
        with COMPILING:
            if (key := repr(source := python.source())) not in modules:
                modules[key] = Module(source, target, threads)
        found: Kernel = vars(modules[key])[python.name]
        return found._function

    if python.stands_alone:
        load()  # so that its mistakes show at once
    result = Kernel(load, python.name, inspect.getdoc(function) or "")
    vars(result).update(__wrapped__=python.function, __module__=function.__module__)
    return result


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The locals of the running function in which this one is being defined."""
    code = getattr(function, "__code__", None)
    frame: FrameType | None = sys._getframe()
    while frame and not any(each is code for each in frame.f_code.co_consts):
        frame = frame.f_back
    return frame.f_locals if frame and frame.f_locals is not frame.f_globals else {}


def schedule(**options: Any) -> Callable[[_Function], _Function]:
    """Lets Python accept `@tdsl.schedule(...)` on a `kernel` function. It is read from the source, with the rest."""
    return lambda function: function


def _pickled(kernel: Kernel) -> tuple[Any, ...]:
    function = kernel._function
    return restore, (function.file.source, function.file.files, function.target, function.threads, function.name)


copyreg.pickle(Kernel, _pickled)


@user_facing
def restore(source: Source | None, files: dict[str, str], target: str, threads: int | None, name: str = "") -> Any:
    """A module or one of its kernels, from what its pickle holds."""
    if source is None:
        return library_kernel(name, target, threads)
    # A worker process is sent the same kernel with every task. The key is text, because 1 == 1.0.
    if (key := repr((source, files, target, threads))) not in _restored:
        for path, text in files.items():
            if sources.contents(path) != text:
                raise Error(f"{path} has changed since the kernel was pickled")
        if len(_restored) >= _RESTORED_KEPT:
            _restored.clear()
        _restored[key] = Module(source, target, threads)
    return vars(_restored[key])[name] if name else _restored[key]
