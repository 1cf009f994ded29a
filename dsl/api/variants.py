"""The compiled variants of one program: which of them a call runs, and how it is built or found in the cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tdsl.api.compiling import COMPILING
from tdsl.api.elaboration import Elaboration
from tdsl.api.records import Choices
from tdsl.backends import cache
from tdsl.backends.interface import Backend, Executable, Operand
from tdsl.backends.interp import Interpreted, Interpreter
from tdsl.backends.size_classes import SizeClasses
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.layout import LARGE_CALL, Layout, coarse_layout, describes, exact_layout, named_layout

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program
    from tdsl.lowering.pipeline import Lowered

MAX_SPECIALIZED = 16  # variants of one program for large calls; later ones run the general code
NETWORK_LAYERS = 6  # a program with weights and so many contractions is a network
EXACT_SHAPES = 4  # a network's first few shapes each get code of their own

Pair = tuple[str, str]  # a result, and the parameter that is the very same memory
Sizes = tuple[tuple[str, int], ...]
_Found = TypeVar("_Found")


class Variant(NamedTuple):
    """What one compiled version of a program takes for granted."""

    layouts: tuple[Layout, ...] = ()  # of the parameters, then the results; empty if all are dense
    in_place: tuple[Pair, ...] = ()
    sizes: Sizes = ()
    general: Variant | None = None  # if this one is specialized for large calls: what a small call would get

    def serves(self, operands: Sequence[Operand], sizes: Mapping[str, int]) -> bool:
        layouts = self.layouts or _dense(operands)
        has_strides = all(describes(layout, x.shape, x.strides) for layout, x in zip(layouts, operands))
        return has_strides and all(sizes[name] == value for name, value in self.sizes)


class Variants:
    """`schedules` gives changes to the program's schedule, best first. It and `program` are called only if needed."""

    def __init__(
        self,
        elaboration: Elaboration,
        program: Callable[[], Program],
        schedules: Callable[[], list[Choices]],
        backend: Backend,
        threads: int | None,
    ) -> None:
        self.elaboration, self.program, self.backend = elaboration, program, backend
        self._read_schedules, self._threads = schedules, threads
        self._analyses: dict[tuple[str, Variant], Any] = {}
        self._executables: dict[Variant, Executable] = {}

    def choose(self, operands: Sequence[Operand], in_place: tuple[Pair, ...]) -> Variant:
        """The variant for a call with these parameters and results."""
        if isinstance(self.backend, Interpreter):
            return Variant()
        elaboration, loaded = self.elaboration, list(self._executables)
        ports, sizes = elaboration.parameters + elaboration.results, elaboration.sizes_of([x.shape for x in operands])
        coarse = [coarse_layout(x.shape, x.strides, port.has_short_last_axis) for x, port in zip(operands, ports)]
        general = Variant(_unless_dense(coarse, operands), in_place)
        specialized = [variant for variant in loaded if variant.general]
        if max(elaboration.volumes(sizes)) >= LARGE_CALL:
            best = self._specialized(general, operands, sizes)
            if best in (general, *specialized) or len(specialized) < MAX_SPECIALIZED:
                return best
        # No gain would pay for compiling, so any code that is at hand will do.
        at_hand = (each for each in specialized if each.in_place == in_place and each.serves(operands, sizes))
        return general if general in loaded else next(at_hand, general)

    def aliasing(self, sizes: Sizes = ()) -> dict[Pair, str]:
        """Which result may be the very same memory as which parameter: "safe", or in a "variant" of its own."""
        return {} if isinstance(self.backend, Interpreter) else self._analysis(_aliasing, Variant(sizes=sizes))

    def lower(self, variant: Variant) -> Lowered:
        """A schedule that a specialized variant cannot meet may still suit the general one."""
        with COMPILING:
            from tdsl.lowering.pipeline import lower

            variants = [variant, variant.general] if variant.general else [variant]
            *preferred, last = [(each, choices) for choices in self._schedules for each in variants]
            for attempt in preferred:
                with suppress(Error):
                    return lower(self._program_of(*attempt), self.backend.machine)
            return lower(self._program_of(*last), self.backend.machine)

    def executable(self, variant: Variant) -> Executable:
        if variant not in self._executables:
            with COMPILING:
                self._executables[variant] = self._load(variant)
        return self._executables[variant]

    @cached_property
    def _schedules(self) -> list[Choices]:
        return self._read_schedules()

    def _specialized(self, general: Variant, operands: Sequence[Operand], sizes: dict[str, int]) -> Variant:
        layouts = _unless_dense([exact_layout(x.shape, x.strides) for x in operands], operands)
        is_network = bool(sizes) and self._analysis(_is_network, Variant())
        if is_network:
            fixed = self._steady_sizes(sizes)
        else:
            fixed = self._analysis(SizeClasses.of, Variant(layouts)).short_sizes(sizes) if sizes else {}
        variant = Variant(layouts, general.in_place, tuple(fixed.items()), general)
        is_same = not fixed and layouts == general.layouts
        if is_same or any(self.aliasing(variant.sizes).get(pair) != "variant" for pair in general.in_place):
            return general
        return variant

    def _steady_sizes(self, sizes: dict[str, int]) -> dict[str, int]:
        """Those that a network's code is to take for granted. Every process goes by what the first one chose."""
        with COMPILING:
            key = cache.key("steady sizes", self.elaboration.identity)
            known: list[dict[str, int]] = entry.notes if (entry := cache.get(key)) else []
            if serving := [each for each in known if each.items() <= sizes.items()]:
                return max(serving, key=len)
            others = [each for each in known if _has_grown_by_a_step(each, sizes)][:1]
            others = others or (known if len(known) >= EXACT_SHAPES else [])
            steady = {name: n for name, n in sizes.items() if all(each.get(name) == n for each in others)}
            cache.put(key, b"", [*known, steady])
        return steady

    def _analysis(self, analyze: Callable[[Program], _Found], variant: Variant) -> _Found:
        """What a function finds in a variant's program: from memory, from the cache, or by running it."""
        question = (analyze.__qualname__, variant)
        if question not in self._analyses:
            with COMPILING:
                choices = self._schedules[0]
                key = cache.key(question, self.elaboration.identity, choices)
                entry = cache.get(key) or cache.put(key, b"", analyze(self._program_of(variant, choices)))
                self._analyses[question] = entry.notes
        found: _Found = self._analyses[question]
        return found

    def _program_of(self, variant: Variant, choices: Choices) -> Program:
        from dataclasses import replace

        from tdsl.lowering.tensor.specialize import with_layouts, with_sizes

        program = with_layouts(with_sizes(self.program(), dict(variant.sizes)), variant.layouts)
        return replace(program, schedule=replace(program.schedule, **choices), in_place=variant.in_place)

    def _load(self, variant: Variant) -> Executable:
        backend = self.backend
        if isinstance(backend, Interpreter):
            return Interpreted(self.program())
        key = cache.key(variant, self.elaboration.identity, self._schedules[0], backend.machine, backend.fingerprint)
        # Dumps are written by the passes, so asking for them runs the passes.
        entry = None if os.environ.get("TDSL_DUMP") else cache.get(key)
        if entry is None:
            backend.warm_up()
            entry = backend.store(key, self.lower(variant))
        return backend.load(entry, self._threads)


def _aliasing(program: Program) -> dict[Pair, str]:
    from tdsl.lowering.tensor.in_place import aliasing

    return aliasing(program)


def _is_network(program: Program) -> bool:
    """Its inner layers are short however large its inputs are, so it gains by knowing every size."""
    return bool(program.constants) and sum(stage.contracts for stage in program.stages) >= NETWORK_LAYERS


def _has_grown_by_a_step(before: Mapping[str, int], sizes: Mapping[str, int]) -> bool:
    """As a decoder's past keys do, at every call."""
    return before.keys() == sizes.keys() and all(sizes[name] in (n, n + (n > 1)) for name, n in before.items())


def _dense(operands: Sequence[Operand]) -> tuple[Layout, ...]:
    return tuple(named_layout("dense", len(operand.shape)) for operand in operands)


def _unless_dense(layouts: Sequence[Layout], operands: Sequence[Operand]) -> tuple[Layout, ...]:
    return () if tuple(layouts) == _dense(operands) else tuple(layouts)
