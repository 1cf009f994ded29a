"""The standard library as Python functions, for `tdsl.ops` and `tdsl.language`."""

from collections.abc import Iterable
from functools import cache
from inspect import Signature
from typing import Any

from tdsl.api.function import CompiledFunction
from tdsl.api.kernel import Kernel, python_signature
from tdsl.api.source_file import SourceFile
from tdsl.api.targets import backend_for
from tdsl.frontend.suggestions import suggest
from tdsl.lowering.errors import Error, user_facing

MAX_THREADS = 1024


class Operator:
    """A function of the standard library. Beside its own arguments it takes `out`, `target` and `threads`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.__doc__ = library().signatures[name].doc if name in library().signatures else "Only for use in a kernel."

    @user_facing
    def __call__(self, /, *args: Any, target: str = "cpu", threads: int | None = None, **kwargs: Any) -> Any:
        if not isinstance(target, str):
            backend_for(target)
        check_threads(threads)
        return library_kernel(self.__name__, target, threads)(*args, **kwargs)

    @property
    def __signature__(self) -> Signature | None:
        signature = library().signatures.get(self.__name__)
        return signature and python_signature(signature, out=None, target="cpu", threads=None)

    def __repr__(self) -> str:
        return f"<tdsl.ops.{self.__name__}{self.__signature__ or ''}>"


@cache
def operator(name: str) -> Operator:
    if name.startswith("_") or name not in library().signatures:
        raise no_function(name, () if name.startswith("_") else library().signatures)
    return Operator(name)


@cache
def library() -> SourceFile:
    return SourceFile.read(None)


@cache
def library_kernel(name: str, target: str, threads: int | None) -> Kernel:
    if name not in library().signatures:
        raise Error(f"{name} can be called only in a kernel", hint="put @tdsl.kernel on the function that calls it")
    return Kernel.of(CompiledFunction(library(), name, target, threads))


class NoFunction(Error, AttributeError):
    """Both, so that `hasattr` works."""


def no_function(name: str, names: Iterable[str]) -> Error:
    return NoFunction(f"there is no function {name}", hint=suggest(name, names))


def check_threads(threads: object) -> None:
    if threads is not None and (type(threads) is not int or not 1 <= threads <= MAX_THREADS):
        raise Error(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}")
