"""Calling a function. Each call's key finds a prepared call, or else the call is checked and prepared now."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tdsl.api.arguments import Arguments, Quantized, with_arrays
from tdsl.api.compiling import COMPILING
from tdsl.api.function import CompiledFunction
from tdsl.api.keys import NotPlain
from tdsl.api.outputs import each_of, plain_outputs
from tdsl.api.prepared import PreparedCall
from tdsl.backends.interface import Array, Dispatcher, Example
from tdsl.lowering.errors import Error

_KEYS_KEPT = 256
_ALIKE_KEPT = 8  # calls with one key. They differ in their overlaps, or in the programs that their numbers need.


class Caller:
    """`load` gives the function, when it is first needed."""

    # With `__call__` in a slot, each instance can put a dispatcher written in C there.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, load: Callable[[], CompiledFunction]) -> None:
        self._load = load
        self._loaded: CompiledFunction | None = None
        self._forget_calls()

    def _forget_calls(self) -> None:
        self._prepared: dict[Hashable, list[PreparedCall]] = {}
        self._dispatcher: Dispatcher | None = None
        self.__call__ = self._call

    @property
    def _function(self) -> CompiledFunction:
        if self._loaded is None:
            with COMPILING:
                self._loaded = self._loaded or self._load()
        return self._loaded

    def _call(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """A dispatcher, where there is one, has been tried before this."""
        try:
            try:
                key = (self._loaded or self._function).keys.of(args, kwargs, out)
            except NotPlain:
                key = None
            if key is None:
                return self._convert_and_call(args, kwargs, out)
            call, results = self._run(key, args, kwargs, out)
            return call.packing.returned(results, out)
        except Error as error:  # as `user_facing` does, without the cost of its call
            error.forget_frames()
            raise

    def _convert_and_call(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        if arguments.is_lazy:
            from tdsl.dask.chunked import apply_lazily

            return apply_lazily(self, self._function, arguments, out)
        plain = with_arrays(arguments.values, arguments.arrays)
        outputs = plain_outputs(out, self._function.backend) or None
        call, results = self._run(self._function.keys.of((), plain, outputs), (), plain, outputs)
        return call.packing.returned(results, out)

    def _run(
        self, key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
    ) -> tuple[PreparedCall, Sequence[Array]]:
        values, outputs = (*args, *kwargs.values()) if kwargs else args, each_of(out)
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
        return call, results

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return Arguments(self._function.signature, self._function.backend, args, kwargs)

    def _prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> PreparedCall:
        return PreparedCall(self._function, self._arguments(args, kwargs), plain_outputs(out, self._function.backend))

    def _shortcut(
        self, call: PreparedCall, keywords: list[str | None], values: Sequence[Any], outputs: Sequence[Any]
    ) -> object:
        """None unless a dispatcher can repeat the call, with nothing to unpack before it or to wrap after it."""
        slots, packing = call.binding.direct_slots(values), call.packing
        if slots is None or packing.wrapped or call.copied or Quantized in map(type, outputs):
            return None
        self._dispatcher = self._dispatcher or self._function.backend.dispatcher(self._call)
        if self._dispatcher is None:
            return None
        self.__call__ = self._dispatcher.call
        example = Example(keywords, values, slots, call.binding.inputs(values) or [], outputs, packing.is_tuple)
        return self._dispatcher.shortcut(call.invoker(), example)
