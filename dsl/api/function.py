"""One function on one back end, and its elaborations: from memory, from the cache, or from the front end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tdsl.api import records
from tdsl.api.arguments import Arguments
from tdsl.api.compiling import COMPILING
from tdsl.api.elaboration import Elaboration, Shape
from tdsl.api.keys import CallKeys
from tdsl.api.outputs import Packing
from tdsl.api.source_file import SourceFile
from tdsl.api.targets import backend_for
from tdsl.api.variants import MAX_SPECIALIZED, Variants
from tdsl.backends import cache
from tdsl.backends.interface import Array, Backend
from tdsl.backends.interp import Interpreter
from tdsl.dtypes import QuantizedType
from tdsl.frontend.interface import FIXED_SIZES, ListValue
from tdsl.lowering.errors import Error

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program

_ELABORATIONS_KEPT = 64  # of one kind; only values that get baked in can make this many


class CompiledFunction:
    """`backend` is one of the target's devices. `choices` replaces fields of the schedule, as a tuning record would."""

    def __init__(
        self,
        file: SourceFile,
        name: str,
        target: str,
        threads: int | None,
        backend: Backend | None = None,
        choices: records.Choices | None = None,
    ) -> None:
        self.file, self.name, self.target, self.threads, self._choices = file, name, target, threads, choices
        self.signature, self.backend = file.signatures[name], backend or backend_for(target)
        self.keys = CallKeys(self.signature, self.backend)
        self._machine = "interp" if isinstance(self.backend, Interpreter) else self.backend.machine.name
        self._by_kind: dict[tuple[Any, ...], list[Variants]] = {}
        self._programs: dict[str, Program] = {}
        self._on_other_devices: dict[Backend, CompiledFunction] = {}

    def afresh(self, choices: records.Choices | None = None) -> CompiledFunction:
        """The same function with nothing loaded, and with these choices or else the tuning records of today."""
        return CompiledFunction(self.file, self.name, self.target, self.threads, self.backend, choices)

    def on_device_of(self, arrays: Sequence[Array]) -> CompiledFunction:
        """The same function for the device that holds these arrays."""
        backend = self.backend.for_arrays(arrays) if arrays else self.backend
        if backend is not self.backend and backend not in self._on_other_devices:
            self._on_other_devices[backend] = CompiledFunction(self.file, self.name, self.target, self.threads, backend)
        return self._on_other_devices.get(backend, self)

    def variants(self, arguments: Arguments) -> tuple[Variants, list[Shape]]:
        """Those of the elaboration that serves this call, and the shapes of the call's results."""
        if found := _first_to_serve(self._by_kind.get(arguments.kind, ()), arguments):
            return found
        with COMPILING:
            if found := _first_to_serve(self._recall(arguments.kind), arguments):
                return found
            has_many = len(self._by_kind[arguments.kind]) >= MAX_SPECIALIZED
            general: dict[str, Any] = {FIXED_SIZES: {}} if has_many else {}
            elaboration = self._elaborate(arguments.kind, arguments.examples | general)
            if isinstance(shapes := elaboration.measure(arguments), str):
                del self._programs[elaboration.identity]
                raise Error(shapes)
            return self._remember(elaboration), shapes

    def declared_variants(self) -> Variants:
        """Those of the elaboration that the source alone decides."""
        with COMPILING:
            known = next((each for each in self._recall(()) if not each.elaboration.examples), None)
            return known or self._remember(self._elaborate((), {}))

    def packing(self, elaboration: Elaboration) -> Packing:
        """Only a user's function with no untyped parameter gives quantized results as plain arrays."""
        calling, wraps = elaboration.calling, self.file.source is None or not self.signature.is_typed
        wrapped = {k: dtype for k, dtype in enumerate(calling.results) if wraps and isinstance(dtype, QuantizedType)}
        return Packing(calling.returns_tuple, wrapped)

    def record_names(self, elaboration: Elaboration) -> list[str]:
        """Today's, then earlier releases'. They leave out the files' places, so that a record outlives a move."""
        kind = _with_plain_tuples(elaboration.kind)
        return [cache.key(self.file.texts, self.name, kind, key) for key in self.backend.tuning_keys()]

    def _elaborate(self, kind: tuple[Any, ...], examples: dict[str, Any]) -> Elaboration:
        program, calling = self.file.elaborate(self.name, examples, self._machine)
        identity = cache.key(self._index(kind), examples)
        self._programs[identity] = program
        return Elaboration.of(identity, kind, examples, program, calling)

    def _program(self, elaboration: Elaboration) -> Program:
        with COMPILING:
            if elaboration.identity not in self._programs:
                self._elaborate(elaboration.kind, elaboration.examples)
            return self._programs[elaboration.identity]

    def _schedules(self, elaboration: Elaboration) -> list[records.Choices]:
        """A record is only advice: it may have been made for other strides, or by another release."""
        if self._choices is not None:
            return [self._choices]
        recorded = records.read(self.record_names(elaboration))
        return [recorded, {}] if recorded else [{}]

    def _variants_of(self, elaboration: Elaboration) -> Variants:
        program, schedules = partial(self._program, elaboration), partial(self._schedules, elaboration)
        return Variants(elaboration, program, schedules, self.backend, self.threads)

    def _index(self, kind: tuple[Any, ...]) -> str:
        return cache.key("elaborations", self.file.identity, self.name, self._machine, kind)

    def _recall(self, kind: tuple[Any, ...]) -> list[Variants]:
        if kind not in self._by_kind:
            entry = cache.get(self._index(kind))
            self._by_kind[kind] = list(map(self._variants_of, entry.notes)) if entry else []
        return self._by_kind[kind]

    def _remember(self, elaboration: Elaboration) -> Variants:
        kind = elaboration.kind
        known = self._by_kind[kind] = [*self._by_kind[kind], self._variants_of(elaboration)]
        cache.put(self._index(kind), b"", [each.elaboration for each in known[-_ELABORATIONS_KEPT:]])
        return known[-1]


def _first_to_serve(candidates: Sequence[Variants], arguments: Arguments) -> tuple[Variants, list[Shape]] | None:
    for variants in candidates:
        if isinstance(shapes := variants.elaboration.measure(arguments), str):
            continue
        if len(candidates) >= MAX_SPECIALIZED or not variants.elaboration.is_outgrown_by(arguments):
            return variants, shapes
    return None


def _with_plain_tuples(kind: Any) -> Any:
    """A list and a tuple share their tuning record."""
    return tuple(map(_with_plain_tuples, kind)) if type(kind) in (tuple, ListValue) else kind
