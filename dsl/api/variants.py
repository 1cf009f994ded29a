"""The forms of one function and their compiled variants: from memory, from the cache, or built."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tdsl.api import records
from tdsl.api.arguments import Arguments
from tdsl.api.forms import Form, Shape
from tdsl.api.unit import COMPILING, Unit
from tdsl.backends import cache
from tdsl.backends.interface import Backend, Executable
from tdsl.backends.interp import Interpreted, Interpreter
from tdsl.lowering.errors import Error

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program
    from tdsl.lowering.pipeline import Lowered

_FORMS_KEPT = 64  # of one kind; only values that get baked in can make this many


class Variant(NamedTuple):
    layouts: tuple[str, ...] = ()  # of the parameters, then the results; empty if all are dense
    in_place: tuple[tuple[str, str], ...] = ()


class Variants:
    """`choices` replaces fields of the schedule. Without it, a tuning record does."""

    def __init__(
        self, unit: Unit, name: str, backend: Backend, threads: int | None, choices: records.Choices | None = None
    ) -> None:
        self.unit, self.name, self.backend, self.threads, self._choices = unit, name, backend, threads, choices
        self._target = "interp" if isinstance(backend, Interpreter) else backend.machine.name
        self._forms: dict[tuple[Any, ...], list[Form]] = {}
        self._programs: dict[str, Program] = {}
        self._aliasing: dict[str, dict[tuple[str, str], str]] = {}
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

    def aliasing(self, form: Form) -> dict[tuple[str, str], str]:
        """Which result may be the very same memory as which parameter: "safe", or in a "variant" of its own."""
        if isinstance(self.backend, Interpreter):
            return {}
        if form.identity not in self._aliasing:
            with COMPILING:
                entry = cache.get(key := cache.key("aliasing", form.identity, self._chosen(form)))
                if entry is None:
                    from tdsl.lowering.tensor.in_place import aliasing

                    entry = cache.put(key, b"", aliasing(self.specialize(form, Variant())))
                self._aliasing[form.identity] = entry.notes
        return self._aliasing[form.identity]

    def specialize(self, form: Form, variant: Variant) -> Program:
        program = self.program(form)
        buffers = [*program.parameters, *program.results]
        buffers = [replace(buffer, layout=layout) for buffer, layout in zip(buffers, variant.layouts)] or buffers
        return replace(
            program,
            parameters=tuple(buffers[: len(program.parameters)]),
            results=tuple(buffers[len(program.parameters) :]),
            schedule=replace(program.schedule, **self._chosen(form)),
            in_place=variant.in_place,
        )

    def lower(self, form: Form, variant: Variant) -> Lowered:
        with COMPILING:
            from tdsl.lowering.pipeline import lower

            program = self.specialize(form, variant)
            try:
                return lower(program, self.backend.machine)
            except Error:
                if self._choices is not None or not self._chosen(form):
                    raise
            # A record is advice: it may have been made for other strides, or by another release.
            return lower(replace(program, schedule=self.program(form).schedule), self.backend.machine)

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


def _measure(form: Form, arguments: Arguments) -> list[Shape] | str:
    inputs = form.inputs(arguments)
    if inputs is None:
        return f"the numbers {arguments.numbers} do not fit the types that they meet"
    return form.measure([array.shape for array in inputs])
