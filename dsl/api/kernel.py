"""A function of a compiled module, as Python sees it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from operator import is_
from typing import TYPE_CHECKING, Any

import numpy as np

from tdsl.api.arguments import Arguments, Quantized
from tdsl.api.forms import Form
from tdsl.api.plans import Plan, outputs_of
from tdsl.api.repeats import Repeat, describe, is_direct
from tdsl.api.unit import COMPILING
from tdsl.api.variants import Variant, Variants
from tdsl.backends.interface import Array, Dispatcher
from tdsl.dtypes import QuantizedType
from tdsl.frontend.interface import Signature
from tdsl.lowering.errors import Error

if TYPE_CHECKING:
    from tdsl.api.tuning import Tuning
    from tdsl.lowering.pipeline import Lowered

_STAGES = ("tensor", "loop", "vector")
_CALLS_KEPT = 256
_ALIKE_KEPT = 8  # of calls that differ only in their numbers or their device


class Kernel:
    """A tdsl function. Call it with arrays; `out=` takes an array for the result, or a tuple for several."""

    # With `__call__` in a slot, each kernel can put a dispatcher written in C there.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, variants: Variants, target: str) -> None:
        self._signature = variants.unit.signatures[variants.name]
        self._target = target
        self._wraps_quantized = variants.unit.source is None or not self._signature.is_typed
        self.__name__ = variants.name
        self.__doc__ = self._signature.doc
        self._start_from(variants)

    def _start_from(self, variants: Variants) -> None:
        self._variants = variants
        self._by_device = {variants.backend: variants}
        self._plans: dict[Any, Plan] = {}
        self._repeats: dict[Any, list[Repeat]] = {}
        self._dispatcher: Dispatcher | None = None
        self.__call__ = self._call

    def _call(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Tries a repeat before the full checks. A dispatcher, where there is one, has been tried before this."""
        backend, values = self._variants.backend, [*args, *kwargs.values(), out]
        try:
            key = (len(args), *kwargs, *[describe(value, backend.owns) for value in values])
        except TypeError:
            key = None
        try:
            for repeat in self._repeats.get(key, ()):
                if (inputs := repeat.inputs(values, backend)) is not None:
                    return self._returned(repeat.plan.form, repeat.call(inputs, out), out)
            return self._check_and_call(args, kwargs, out, key)
        except MemoryError as error:
            raise Error(f"there is not enough memory to run {self.__name__}(): {error}") from None

    def _check_and_call(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any, key: Any) -> Any:
        backend, parameters = self._variants.backend, self._signature.parameters
        arguments = Arguments(self._signature, backend, args, kwargs)
        if arguments.is_lazy:
            from tdsl.dask.chunked import apply_lazily

            return apply_lazily(self, arguments, out)
        plan, inputs, outputs = self._plan(arguments, out)
        results, route = plan.run(inputs, outputs)
        calling = plan.form.calling
        wraps = self._wraps_quantized and any(isinstance(dtype, QuantizedType) for dtype in calling.results)
        is_plain = not (kwargs or wraps or route.copied) and all(map(is_, outputs, _each(out)))
        if is_plain := is_plain and is_direct(plan, parameters, args, inputs):
            self._dispatcher = self._dispatcher or backend.dispatcher(self._call)
        if key and is_plain and self._dispatcher:
            self._dispatcher.learn(route.launch, args, outputs, calling.returns_tuple)
            self.__call__ = self._dispatcher.call
        elif key:
            given = [*parameters[: len(args)], *(p for name in kwargs for p in parameters if p.name == name)]
            repeat = Repeat(plan, given, [*args, *kwargs.values()], inputs)
            _keep(self._repeats, key, [repeat, *self._repeats.get(key, ())][:_ALIKE_KEPT])
        return self._returned(plan.form, results, out)

    def _plan(self, arguments: Arguments, out: Any) -> tuple[Plan, list[Array], list[Array]]:
        variants = self._variants
        outputs = [] if out is None else outputs_of(out, variants.backend)
        if on_device := arguments.on_device + [array for array in outputs if type(array) is not np.ndarray]:
            backend = variants.backend.for_arrays(on_device)
            if backend not in self._by_device:
                self._by_device[backend] = Variants(variants.unit, variants.name, backend, variants.threads)
            variants = self._by_device[backend]
        key = (
            variants,
            arguments.kind,
            *[(array.shape, array.strides) for array in arguments.arrays.values()],
            *[(a.shape, a.strides, a.dtype, type(a) is np.ndarray and a.flags.aligned) for a in outputs],
        )
        plan = self._plans.get(key)
        if plan is None or (inputs := plan.form.inputs(arguments)) is None:
            form, shapes = variants.form(arguments)
            inputs = form.inputs(arguments) or []
            _keep(self._plans, key, plan := Plan(variants, form, shapes, inputs, outputs))
        for value, dtype in zip(_each(out), plan.form.calling.results):
            if isinstance(value, Quantized) and value.dtype != dtype:
                raise Error(f"out must be {dtype}, not {value.dtype}")
        return plan, inputs, outputs

    def _returned(self, form: Form, results: Sequence[Any], out: Any) -> Any:
        """What was given as `out` comes back itself."""
        if out is not None:
            results = _each(out)
        if self._wraps_quantized:
            results = [
                Quantized(result, dtype) if type(dtype) is QuantizedType and type(result) is not Quantized else result
                for result, dtype in zip(results, form.calling.results)
            ]
        return tuple(results) if form.calling.returns_tuple else results[0]

    def _select(self, /, *args: Any, out: Any = None, **kwargs: Any) -> tuple[Variants, Form, Variant]:
        """What a call with these arguments would run. With none, the code for dense arrays."""
        if not (args or kwargs):
            if self._signature.needs_examples:
                hint = "pass the arguments of a call after any others, as in source(x, y)"
                raise Error(f"{self.__name__}() is generic, so its code depends on its arguments", hint=hint)
            return self._variants, self._variants.general_form(), Variant()
        plan, inputs, outputs = self._plan(Arguments(self._signature, self._variants.backend, args, kwargs), out)
        return plan.variants, plan.form, plan.choose(plan.overlaps(inputs, outputs))[0]

    def _lowered(self, /, *args: Any, **kwargs: Any) -> Lowered:
        variants, form, variant = self._select(*args, **kwargs)
        return variants.lower(form, variant)

    def ir(self, stage: str = "tensor", /, *args: Any, **kwargs: Any) -> str:
        """The "tensor", "loop" or "vector" stage of the IR. A generic function needs example arguments."""
        if all(parameter.name != "stage" for parameter in self._signature.parameters):
            stage = kwargs.pop("stage", stage)
        if not isinstance(stage, str) or stage not in _STAGES:
            raise Error(f"ir() starts with the name of a stage: {', '.join(map(repr, _STAGES))}")
        with COMPILING:
            from tdsl.lowering.ir import labels
            from tdsl.lowering.text.printer import dump

            lowered = self._lowered(*args, **kwargs)
            with labels.recording(lowered.labels):
                return Listing(dump(lowered.at(stage)), "python")

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The generated C or OpenCL C."""
        with COMPILING:
            variants, form, variant = self._select(*args, **kwargs)
            return Listing(variants.backend.source(variants.lower(form, variant)), "c")

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What fused, what is stored, and what is not vectorized and why."""
        with COMPILING:
            from tdsl.lowering.explain import explain

            variants, form, variant = self._select(*args, **kwargs)
            lowered = variants.lower(form, variant)
            return Listing(explain(lowered, variants.backend.by_lanes(lowered)), "text")

    def tune(self, /, *args: Any, **kwargs: Any) -> Tuning:
        """Times schedules on these arguments, and saves the best for this kernel and later compiles."""
        from tdsl.api.tuning import tune

        tuning = tune(self, args, kwargs)
        old = self._variants
        self._start_from(Variants(old.unit, old.name, old.backend, old.threads))
        return tuning

    @property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self._signature, out=None)

    def __repr__(self) -> str:
        return f"<tdsl.Kernel {self.__name__}{self.__signature__} for {self._target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from tdsl.api.module import restore

        unit = self._variants.unit
        return restore, (unit.source, unit.files, self._target, self._variants.threads, self.__name__)


def _each(out: Any) -> tuple[Any, ...]:
    return out if isinstance(out, tuple) else (out,)


def _keep(table: dict[Any, Any], key: Any, value: Any) -> None:
    if len(table) >= _CALLS_KEPT:
        table.clear()
    table[key] = value


class Listing(str):
    """Text that a notebook shows highlighted."""

    language: str

    def __new__(cls, text: str, language: str = "text") -> Listing:
        listing = super().__new__(cls, text)
        listing.language = language
        return listing

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self)

    def _repr_html_(self) -> str:
        # IPython, the only caller, depends on Pygments.
        from pygments import formatters, highlight, lexers

        return highlight(self, lexers.get_lexer_by_name(self.language), formatters.HtmlFormatter(noclasses=True))


class _Spelling(str):
    """An annotation, shown as it was written."""

    __repr__ = str.__str__


def python_signature(signature: Signature, **extras: Any) -> inspect.Signature:
    """With `extras` as keyword-only parameters and their defaults."""
    new, empty = inspect.Parameter, inspect.Parameter.empty
    parameters = [
        new(
            p.name,
            new.KEYWORD_ONLY if p.keyword_only else new.POSITIONAL_OR_KEYWORD,
            default=p.default if p.has_default else empty,
            annotation=_Spelling(p.annotation) or empty,
        )
        for p in signature.parameters
    ]
    parameters += [new(name, new.KEYWORD_ONLY, default=default) for name, default in extras.items()]
    return inspect.Signature(parameters, return_annotation=_Spelling(signature.returns) or empty)
