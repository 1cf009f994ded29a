"""The forms of one function and their compiled variants: from memory, from the cache, or built."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tdsl.api import records
from tdsl.api.arguments import Arguments
from tdsl.api.forms import Form, Shape
from tdsl.api.unit import COMPILING, Unit
from tdsl.backends import cache
from tdsl.backends.interface import Backend, Executable, Operand
from tdsl.backends.interp import Interpreted, Interpreter
from tdsl.backends.size_classes import SizeClasses
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.layout import Layout, coarse_layout, describes, exact_layout, named_layout

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program
    from tdsl.lowering.pipeline import Lowered

_Found = TypeVar("_Found")

_FORMS_KEPT = 64  # of one kind; only values that get baked in can make this many

# A call gets code for its own short sizes and its strides if some stage has this many positions.
LARGE_CALL = 1 << 15
MAX_SPECIALIZED = 16  # variants of one form for large calls; later ones run the general code


class Variant(NamedTuple):
    """What one compiled version of a program takes for granted."""

    layouts: tuple[Layout, ...] = ()  # of the parameters, then the results; empty if all are dense
    in_place: tuple[tuple[str, str], ...] = ()
    sizes: tuple[tuple[str, int], ...] = ()
    general: Variant | None = None  # if this one is specialized for large calls: what a small call would get

    def serves(self, operands: Sequence[Operand], sizes: Mapping[str, int]) -> bool:
        layouts = self.layouts or _dense(operands)
        has_strides = all(describes(layout, x.shape, x.strides) for layout, x in zip(layouts, operands))
        return has_strides and all(sizes[name] == value for name, value in self.sizes)


class Variants:
    """`choices` replaces fields of the schedule. Without it, a tuning record does."""

    def __init__(
        self, unit: Unit, name: str, backend: Backend, threads: int | None, choices: records.Choices | None = None
    ) -> None:
        self.unit, self.name, self.backend, self.threads, self._choices = unit, name, backend, threads, choices
        self._target = "interp" if isinstance(backend, Interpreter) else backend.machine.name
        self._forms: dict[tuple[Any, ...], list[Form]] = {}
        self._programs: dict[str, Program] = {}
        self._analyses: dict[tuple[str, str, Variant], Any] = {}
        self._executables: dict[tuple[str, Variant], Executable] = {}

    def form(self, arguments: Arguments) -> tuple[Form, list[Shape]]:
        """The form that serves this call, and its results' shapes."""
        for form in self._forms.get(arguments.kind, ()):
            if not isinstance(shapes := _measure(form, arguments), str):
                return form, shapes
        with COMPILING:
            for form in self._recall(arguments.kind):
                if not isinstance(shapes := _measure(form, arguments), str):
                    return form, shapes
            form = self._elaborate(arguments.kind, arguments.examples)
            if isinstance(shapes := _measure(form, arguments), str):
                del self._programs[form.identity]
                raise Error(shapes)
            self._remember(form)
            return form, shapes

    def general_form(self) -> Form:
        """The form that the source alone decides."""
        with COMPILING:
            form = next((form for form in self._recall(()) if not form.examples), None)
            if form is None:
                self._remember(form := self._elaborate((), {}))
            return form

    def program(self, form: Form) -> Program:
        with COMPILING:
            if form.identity not in self._programs:
                self._elaborate(form.kind, form.examples)
            return self._programs[form.identity]

    def choose(self, form: Form, operands: Sequence[Operand], in_place: tuple[tuple[str, str], ...]) -> Variant:
        """The variant for a call with these parameters and results."""
        if isinstance(self.backend, Interpreter):
            return Variant()
        ports, sizes = form.parameters + form.results, form.sizes_of([x.shape for x in operands])
        coarse = [coarse_layout(x.shape, x.strides, port.has_short_last_axis) for x, port in zip(operands, ports)]
        general = Variant(_unless_dense(coarse, operands), in_place)
        loaded = [variant for identity, variant in list(self._executables) if identity == form.identity]
        if max(form.volumes(sizes)) >= LARGE_CALL:
            best = self._specialized(form, general, operands, sizes)
            if best in loaded or best == general or sum(bool(each.general) for each in loaded) < MAX_SPECIALIZED:
                return best
        # No gain would pay for compiling, so any code that is at hand will do.
        at_hand = (each for each in loaded if each.in_place == in_place and each.serves(operands, sizes))
        return general if general in loaded else next((each for each in at_hand if each.general), general)

    def _specialized(self, form: Form, general: Variant, operands: Sequence[Operand], sizes: dict[str, int]) -> Variant:
        layouts = _unless_dense([exact_layout(x.shape, x.strides) for x in operands], operands)
        short = self._analysis(SizeClasses.of, form, Variant(layouts)).short_sizes(sizes) if sizes else {}
        variant = Variant(layouts, general.in_place, tuple(short.items()), general)
        is_same = not short and layouts == general.layouts
        if is_same or any(self.aliasing(form, variant.sizes).get(pair) != "variant" for pair in general.in_place):
            return general
        return variant

    def aliasing(self, form: Form, sizes: tuple[tuple[str, int], ...] = ()) -> dict[tuple[str, str], str]:
        """Which result may be the very same memory as which parameter: "safe", or in a "variant" of its own."""
        return {} if isinstance(self.backend, Interpreter) else self._analysis(_aliasing, form, Variant(sizes=sizes))

    def _analysis(self, analyze: Callable[[Program], _Found], form: Form, variant: Variant) -> _Found:
        """What a function finds in a variant's program: from memory, from the cache, or by running it."""
        question = (analyze.__qualname__, form.identity, variant)
        if question not in self._analyses:
            with COMPILING:
                key = cache.key(*question, self._chosen(form))
                entry = cache.get(key) or cache.put(
                    key, b"", analyze(self.specialize(form, variant, self._chosen(form)))
                )
                self._analyses[question] = entry.notes
        found: _Found = self._analyses[question]
        return found

    def specialize(self, form: Form, variant: Variant, choices: records.Choices) -> Program:
        from tdsl.lowering.tensor.specialize import with_layouts, with_sizes

        program = with_layouts(with_sizes(self.program(form), dict(variant.sizes)), variant.layouts)
        return replace(program, schedule=replace(program.schedule, **choices), in_place=variant.in_place)

    def lower(self, form: Form, variant: Variant) -> Lowered:
        """A schedule that a specialized variant cannot meet may still suit the general one.

        A record is only advice: it may have been made for other strides, or by another release.
        """
        with COMPILING:
            from tdsl.lowering.pipeline import lower

            chosen = self._chosen(form)
            schedules = [chosen, {}] if chosen and self._choices is None else [chosen]
            *preferred, last = [(each, choices) for choices in schedules for each in (variant, variant.general) if each]
            for attempt in preferred:
                with suppress(Error):
                    return lower(self.specialize(form, *attempt), self.backend.machine)
            return lower(self.specialize(form, *last), self.backend.machine)

    def executable(self, form: Form, variant: Variant) -> Executable:
        if (form.identity, variant) not in self._executables:
            with COMPILING:
                self._executables[form.identity, variant] = self._load(form, variant)
        return self._executables[form.identity, variant]

    def record_name(self, form: Form) -> str:
        """It leaves out tdsl's version and the files' places, so that a record outlives an upgrade or a move."""
        return cache.key(self.unit.texts, self.name, form.kind, self.backend.fingerprint)

    def _chosen(self, form: Form) -> records.Choices:
        return records.read(self.record_name(form)) if self._choices is None else self._choices

    def _load(self, form: Form, variant: Variant) -> Executable:
        backend = self.backend
        if isinstance(backend, Interpreter):
            return Interpreted(self.program(form))
        key = cache.key("variant", form.identity, variant, self._chosen(form), backend.machine, backend.fingerprint)
        # Dumps are written by the passes, so asking for them runs the passes.
        entry = None if os.environ.get("TDSL_DUMP") else cache.get(key)
        if entry is None:
            backend.warm_up()
            entry = cache.put(key, backend.build(self.lower(form, variant)))
        return backend.load(entry, self.threads)

    def _elaborate(self, kind: tuple[Any, ...], examples: dict[str, Any]) -> Form:
        program, calling = self.unit.elaborate(self.name, examples, self._target)
        identity = cache.key(self._index(kind), examples)
        self._programs[identity] = program
        return Form.of(identity, kind, examples, program, calling)

    def _index(self, kind: tuple[Any, ...]) -> str:
        return cache.key("forms", self.unit.identity, self.name, self._target, kind)

    def _recall(self, kind: tuple[Any, ...]) -> list[Form]:
        if kind not in self._forms:
            entry = cache.get(self._index(kind))
            self._forms[kind] = entry.notes if entry else []
        return self._forms[kind]

    def _remember(self, form: Form) -> None:
        forms = self._forms[form.kind] = [*self._forms[form.kind], form]
        cache.put(self._index(form.kind), b"", forms[-_FORMS_KEPT:])


def _aliasing(program: Program) -> dict[tuple[str, str], str]:
    from tdsl.lowering.tensor.in_place import aliasing

    return aliasing(program)


def _dense(operands: Sequence[Operand]) -> tuple[Layout, ...]:
    return tuple(named_layout("dense", len(operand.shape)) for operand in operands)


def _unless_dense(layouts: Sequence[Layout], operands: Sequence[Operand]) -> tuple[Layout, ...]:
    return () if tuple(layouts) == _dense(operands) else tuple(layouts)


def _measure(form: Form, arguments: Arguments) -> list[Shape] | str:
    inputs = form.inputs(arguments)
    if inputs is None:
        return f"the numbers {arguments.numbers} do not fit the types that they meet"
    return form.measure([array.shape for array in inputs])
