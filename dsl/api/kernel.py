"""A function of a compiled module, as Python sees it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tdsl.api.caller import Caller
from tdsl.api.compiling import COMPILING
from tdsl.api.function import CompiledFunction
from tdsl.api.variants import Variant, Variants
from tdsl.frontend.interface import Signature
from tdsl.lowering.errors import Error, user_facing

if TYPE_CHECKING:
    from tdsl.api.tuning import Tuning
    from tdsl.lowering.pipeline import Lowered

_STAGES = ("tensor", "loop", "vector")


class Kernel(Caller):
    """A tdsl function. Call it with arrays; `out=` takes an array for the result, or a tuple for several."""

    def __init__(self, load: Callable[[], CompiledFunction], name: str, doc: str) -> None:
        super().__init__(load)
        self.__name__, self.__doc__ = name, doc

    @staticmethod
    def of(function: CompiledFunction) -> Kernel:
        return Kernel(lambda: function, function.name, function.signature.doc)

    @user_facing
    def bind(self, /, **values: Any) -> Kernel:
        """A kernel without these parameters. Arrays are copied, and what depends only on them is worked out once."""
        from tdsl.api.bound import bound

        return Kernel.of(bound(self._function, values))

    def _select(self, /, *args: Any, out: Any = None, **kwargs: Any) -> tuple[Variants, Variant]:
        """What a call with these arguments would run. With none, the code for dense arrays of any size."""
        if args or kwargs:
            call = self._prepare(args, kwargs, out)
            return call.variants, call.variant
        if self._function.signature.needs_examples:
            hint = "pass the arguments of a call after any others, as in source(x, y)"
            raise Error(f"{self.__name__}() is generic, so its code depends on its arguments", hint=hint)
        return self._function.declared_variants(), Variant()

    def _lowered(self, /, *args: Any, **kwargs: Any) -> Lowered:
        variants, variant = self._select(*args, **kwargs)
        return variants.lower(variant)

    @user_facing
    def ir(self, stage: str = "tensor", /, *args: Any, **kwargs: Any) -> str:
        """The "tensor", "loop" or "vector" stage of the IR. A generic function needs example arguments."""
        if all(parameter.name != "stage" for parameter in self._function.signature.parameters):
            stage = kwargs.pop("stage", stage)
        if not isinstance(stage, str) or stage not in _STAGES:
            raise Error(f"ir() starts with the name of a stage: {', '.join(map(repr, _STAGES))}")
        with COMPILING:
            from tdsl.lowering.ir import labels
            from tdsl.lowering.text.printer import dump

            lowered = self._lowered(*args, **kwargs)
            with labels.recording(lowered.labels):
                return Listing(dump(lowered.at(stage)), "python")

    @user_facing
    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The generated C or OpenCL C."""
        with COMPILING:
            variants, variant = self._select(*args, **kwargs)
            return Listing(variants.backend.source(variants.lower(variant)), "c")

    @user_facing
    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What fused, what is stored, and what is not vectorized and why."""
        with COMPILING:
            from tdsl.lowering.explain import explain

            variants, variant = self._select(*args, **kwargs)
            out = kwargs.pop("out", None)
            operands = self._prepare(args, kwargs, out).operands if args or kwargs else []
            arrays = [(operand.shape, operand.strides) for operand in operands]
            return Listing(explain(variants.lower(variant), variants.backend.by_lanes, arrays), "text")

    @user_facing
    def tune(self, /, *args: Any, **kwargs: Any) -> Tuning:
        """Times schedules on these arguments, and saves the best for this kernel and later compiles."""
        from tdsl.api.tuning import tune

        tuning = tune(self._function, args, kwargs)
        self._loaded = self._function.afresh()
        self._forget_calls()
        return tuning

    @property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self._function.signature, out=None)

    def __repr__(self) -> str:
        return f"<tdsl.Kernel {self.__name__}{self.__signature__} for {self._function.target}>"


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
