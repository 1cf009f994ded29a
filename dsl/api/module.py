"""The ways to get a kernel: `compile`, the `kernel` decorator and `ops`."""

from __future__ import annotations

import copyreg
import os
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from inspect import Signature
from typing import Any, TypeVar, overload

from tdsl.api.compiling import COMPILING
from tdsl.api.function import CompiledFunction
from tdsl.api.kernel import Kernel, python_signature
from tdsl.api.source_file import SourceFile
from tdsl.api.targets import backend_for
from tdsl.frontend import sources
from tdsl.frontend.interface import Source
from tdsl.frontend.suggestions import suggest
from tdsl.lowering.errors import Error

MAX_THREADS = 1024
_Function = TypeVar("_Function")


class Module:
    """The functions of one source, as attributes."""

    def __init__(self, source: Source, target: str, threads: int | None) -> None:
        _check_threads(threads)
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
                        functions[name].declared_variants()
                file.remember()
        self.__file, self.__options = file, (target, threads)
        vars(self).update({name: _kernel_of(function) for name, function in functions.items()})

    def __getattr__(self, name: str) -> Kernel:
        raise _no_function(name, self.__file.signatures)

    def __dir__(self) -> list[str]:
        return list(self.__file.signatures)

    def __repr__(self) -> str:
        return f"<tdsl.Module for {self.__options[0]}: {', '.join(self.__file.signatures)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.__file.source, self.__file.files, *self.__options)


def compile(source: str | os.PathLike[str], target: str = "cpu", threads: int | None = None) -> Module:
    """The functions in a `.tdsl` file or in source text. Fully typed ones are checked now, and built on first use."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and source.endswith(".tdsl") and "\n" not in source):
        return Module(sources.from_path(source), target, threads)
    if not isinstance(source, str):
        raise Error(f"compile() takes a path or source text, not {type(source).__name__}")
    return Module(sources.from_text(source), target, threads)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, target: str = "cpu", threads: int | None = None) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Any = None, /, *, target: str = "cpu", threads: int | None = None) -> Any:
    """Compiles the source of a Python function as tdsl. Python never runs its body."""
    if function is None:
        return partial(kernel, target=target, threads=threads)
    module = Module(sources.from_function(function), target, threads)
    return getattr(module, function.__name__)


def schedule(**options: Any) -> Callable[[_Function], _Function]:
    """Lets Python accept `@tdsl.schedule(...)` on a `kernel` function. It is read from the source, with the rest."""
    return lambda function: function


class Operator:
    """A function of the standard library. Beside its own arguments it takes `out`, `target` and `threads`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.__doc__ = _library().signatures[name].doc

    def __call__(self, /, *args: Any, target: str = "cpu", threads: int | None = None, **kwargs: Any) -> Any:
        if not isinstance(target, str):
            backend_for(target)
        _check_threads(threads)
        return _library_kernel(self.__name__, target, threads)(*args, **kwargs)

    @property
    def __signature__(self) -> Signature:
        return python_signature(_library().signatures[self.__name__], out=None, target="cpu", threads=None)

    def __repr__(self) -> str:
        return f"<tdsl.ops.{self.__name__}{self.__signature__}>"


class Operators:
    """The standard library, called directly: `tdsl.ops.sub(a, b, policy="wrap", target="opencl")`."""

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise _no_function(name, ())
        if name not in _library().signatures:
            raise _no_function(name, _library().signatures)
        return vars(self).setdefault(name, Operator(name))  # type: ignore[no-any-return]

    def __dir__(self) -> list[str]:
        return list(_library().signatures)


ops = Operators()


@cache
def _library() -> SourceFile:
    file = SourceFile(None)
    with COMPILING:
        if not file.recall():
            file.parse()
            file.remember()
    return file


@cache
def _library_kernel(name: str, target: str, threads: int | None) -> Kernel:
    return _kernel_of(CompiledFunction(_library(), name, target, threads))


def _kernel_of(function: CompiledFunction) -> Kernel:
    return Kernel(lambda: function, function.name, function.signature.doc)


def _pickled(kernel: Kernel) -> tuple[Any, ...]:
    function = kernel._function
    return restore, (function.file.source, function.file.files, function.target, function.threads, function.name)


copyreg.pickle(Kernel, _pickled)


def restore(source: Source | None, files: dict[str, str], target: str, threads: int | None, name: str = "") -> Any:
    """A module or one of its kernels, from what its pickle holds."""
    if source is None:
        return _library_kernel(name, target, threads)
    module = _restored(source, tuple(files.items()), target, threads)
    return getattr(module, name) if name else module


# A worker process is sent the same kernel with every task.
@lru_cache(maxsize=32)
def _restored(source: Source, files: tuple[tuple[str, str], ...], target: str, threads: int | None) -> Module:
    for path, text in files:
        if sources.from_path(path).text != text:
            raise Error(f"{path} has changed since the kernel was pickled")
    return Module(source, target, threads)


class _NoFunction(Error, AttributeError):
    """Both, so that `hasattr` works."""


def _no_function(name: str, names: Iterable[str]) -> Error:
    return _NoFunction(f"there is no function {name}", hint=suggest(name, names))


def _check_threads(threads: object) -> None:
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MAX_THREADS):
        raise Error(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}")
