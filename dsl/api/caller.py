"""Calling a function. Each call's key finds a prepared call, or else the call is checked and prepared now."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tdsl.api.arguments import Arguments, Quantized, with_arrays
from tdsl.api.elaboration import Elaboration
from tdsl.api.function import CompiledFunction
from tdsl.api.keys import CallKeys, NotPlain
from tdsl.api.outputs import each_of, plain_outputs
from tdsl.api.prepared import PreparedCall
from tdsl.backends.interface import Array, Dispatcher, Example
from tdsl.dtypes import QuantizedType
from tdsl.lowering.errors import Error

_KEYS_KEPT = 256
_ALIKE_KEPT = 8  # of the calls with one key, which differ in their overlaps or in the programs that their numbers need


class Caller:
    """`load` gives the function, when it is first needed."""

    # With `__call__` in a slot, each instance can put a dispatcher written in C there.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, load: Callable[[], CompiledFunction]) -> None:
        self._load = load
        self._forget_calls()

    def _forget_calls(self) -> None:
        self._prepared: dict[Hashable, list[PreparedCall]] = {}
        self._dispatcher: Dispatcher | None = None
        self.__call__ = self._call

    @cached_property
    def _function(self) -> CompiledFunction:
        return self._load()

    @cached_property
    def _key(self) -> CallKeys:
        return CallKeys(self._function.signature, self._function.backend)

    @cached_property
    def _wraps_quantized(self) -> bool:
        return self._function.file.source is None or not self._function.signature.is_typed

    def _call(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """A dispatcher, where there is one, has been tried before this."""
        try:
            key = self._key(args, kwargs, out)
        except NotPlain:
            key = None
        if key is None:
            return self._convert_and_call(args, kwargs, out)
        elaboration, results = self._run(key, args, kwargs, out)
        return self._returned(elaboration, results, out)

    def _convert_and_call(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        if arguments.is_lazy:
            from tdsl.dask.chunked import apply_lazily

            return self._returned(*apply_lazily(self, self._function, arguments, out), None)
        plain = with_arrays(arguments.values, arguments.arrays)
        outputs = plain_outputs(out, self._function.backend) or None
        return self._returned(*self._run(self._key((), plain, outputs), (), plain, outputs), out)

    def _run(
        self, key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
    ) -> tuple[Elaboration, Sequence[Array]]:
        values, outputs = [*args, *kwargs.values()], each_of(out)
        alike = self._prepared.get(key, ())
        try:
            for call in alike:
                if (results := call.run(values, outputs)) is not None:
                    break
            else:
                call = self._prepare(args, kwargs, out)
                results = call.run(values, outputs)
                assert results is not None
                call.shortcut = self._shortcut(call, [*[None] * len(args), *kwargs], values, outputs)
                if len(self._prepared) >= _KEYS_KEPT:
                    self._prepared.clear()
                self._prepared[key] = [call, *alike][:_ALIKE_KEPT]
        except MemoryError as error:
            raise Error(f"there is not enough memory to run {self._function.name}(): {error}") from None
        if call.shortcut and self._dispatcher:
            self._dispatcher.promote(call.shortcut)
        return call.elaboration, results

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return Arguments(self._function.signature, self._function.backend, args, kwargs)

    def _prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> PreparedCall:
        return PreparedCall(self._function, self._arguments(args, kwargs), plain_outputs(out, self._function.backend))

    def _shortcut(
        self, call: PreparedCall, keywords: list[str | None], values: list[Any], outputs: Sequence[Any]
    ) -> object:
        """None unless a dispatcher can repeat the call, with nothing to unpack before it or to wrap after it."""
        calling, slots = call.elaboration.calling, call.binding.direct_slots(values)
        wraps = self._wraps_quantized and QuantizedType in map(type, calling.results)
        if slots is None or wraps or call.copied or Quantized in map(type, outputs):
            return None
        self._dispatcher = self._dispatcher or self._function.backend.dispatcher(self._call)
        if self._dispatcher is None:
            return None
        self.__call__ = self._dispatcher.call
        example = Example(keywords, values, slots, call.binding.inputs(values) or [], outputs, calling.returns_tuple)
        return self._dispatcher.shortcut(call.invoker, example)

    def _returned(self, elaboration: Elaboration, results: Sequence[Any], out: Any) -> Any:
        """What was given as `out` comes back itself."""
        calling = elaboration.calling
        if out is not None:
            results = each_of(out)
        if self._wraps_quantized and QuantizedType in map(type, calling.results):
            results = [
                Quantized(result, dtype) if type(dtype) is QuantizedType and type(result) is not Quantized else result
                for result, dtype in zip(results, calling.results)
            ]
        return tuple(results) if calling.returns_tuple else results[0]
