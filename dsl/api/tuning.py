"""`kernel.tune`: changes one choice of the schedule at a time, and keeps what is clearly faster."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tdsl.api import records
from tdsl.api.arguments import unwrapped
from tdsl.api.caller import Caller
from tdsl.api.compiling import COMPILING
from tdsl.api.function import CompiledFunction
from tdsl.api.outputs import each_of
from tdsl.api.records import Choices
from tdsl.api.targets import to_device
from tdsl.backends.interp import Interpreter
from tdsl.lowering.errors import CompilerBug, Error
from tdsl.lowering.ir.program import Program

_PLACES = ("store", "keep", "inline")
_MAX_STAGES = 12
_CLEAR_GAIN = 1.03
_RACE_SECONDS = 0.1


class Tuning(NamedTuple):
    """What a search found. `speedup` is against the schedule that the source gives."""

    schedule: Choices
    speedup: float
    tried: int
    record: str

    def __str__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.schedule.items() if value)
        found = f"@schedule({fields}) is {self.speedup:.2f}x as fast" if self.schedule else "none is clearly faster"
        return f"tried {self.tried} other schedules: {found}\nsaved in {self.record}"


def tune(function: CompiledFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tuning:
    # A search writes to results of its own, since `out` may also be an input.
    kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    call = Caller(lambda: function)._prepare(args, kwargs, None)
    backend = call.variants.backend
    if isinstance(backend, Interpreter):
        raise Error("the interp target has no schedules to tune")
    if backend.machine.is_gpu and backend is function.backend:
        args, kwargs = [_resident(value) for value in args], {name: _resident(value) for name, value in kwargs.items()}

    def candidate(choices: Choices) -> Caller:
        return Caller(partial(call.function.afresh, choices))

    def source(each: Caller) -> str:
        prepared = each._prepare(args, kwargs, None)
        with COMPILING:
            return backend.source(prepared.variants.lower(prepared.variant))

    def results(each: Caller) -> list[Any]:
        return list(map(unwrapped, each_of(each(*args, **kwargs))))

    def timed(each: Caller) -> Callable[[], None]:
        return lambda: backend.finish(results(each))

    best = first = candidate({})
    expected = [backend.to_host(result) for result in results(first)]
    seen, chosen = {source(first)}, dict[str, Any]()
    moves = _moves(call.variants.program(), backend.machine.is_gpu)
    # With `disable=None`, the bar is drawn only on a terminal.
    for move in tqdm(moves, desc=f"tuning {function.name}", unit="schedule", leave=False, disable=None):
        challenger = candidate(choices := chosen | move(chosen))
        try:
            code = source(challenger)
        except Error:
            continue  # refused as impossible
        if code in seen:
            continue
        seen.add(code)
        if not all(map(_same_bits, map(backend.to_host, results(challenger)), expected)):
            raise CompilerBug(f"the schedule {choices} changes the result of {function.name}()")
        # It must win twice, or noise would pick the schedule.
        if all(_speedup(timed(best), timed(challenger)) > _CLEAR_GAIN for _ in range(2)):
            best, chosen = challenger, choices
    speedup = _speedup(timed(first), timed(best)) if chosen else 1.0
    record = records.write(call.function.record_names(call.elaboration)[0], function.name, backend.machine.name, chosen)
    return Tuning(chosen, speedup, len(seen) - 1, record)


def _moves(program: Program, is_gpu: bool) -> list[Callable[[Choices], Choices]]:
    """Each gives the fields to change in the best choices so far. Those that change most come first."""

    def place(name: str, wanted: str, chosen: Choices) -> Choices:
        others = {p: tuple(n for n in chosen.get(p, getattr(program.schedule, p)) if n != name) for p in _PLACES}
        return others | {wanted: (*others[wanted], name)}

    def field(name: str, value: Any, chosen: Choices) -> Choices:
        return {name: value}

    results = program.result_names
    stages = [stage.name for stage in program.stages if stage.name not in results and stage.name.isidentifier()]
    values: dict[str, Sequence[Any]] = {"vector": (2, 4, 8, 16, 32, 64), "rows": (1, 2, 4, 8)}
    if is_gpu:
        values["work_group"] = (32, 64, 128, 256, 512, 1024)
    else:
        values["unroll"] = (1, 2, 4, 8)
        values["tile"] = ((8, 4096), (32, 1024), (64, 256), (64, 64)) if len(program.results[0].shape) > 1 else ()
    placing = [partial(place, name, wanted) for name in stages[-_MAX_STAGES:] for wanted in _PLACES]
    return [*placing, *(partial(field, name, value) for name in values for value in values[name])]


def _speedup(old: Callable[[], None], new: Callable[[], None]) -> float:
    """From the best time of each, run in turns."""
    best, rounds, deadline = [float("inf")] * 2, 0, time.perf_counter() + _RACE_SECONDS
    while rounds < 3 or time.perf_counter() < deadline:
        for k, run in enumerate((old, new)):
            start = time.perf_counter()
            run()
            best[k] = min(best[k], time.perf_counter() - start)
        rounds += 1
    return best[0] / best[1]


def _resident(value: Any) -> Any:
    """So that copies to the device are not what is timed."""
    array = unwrapped(value)
    return to_device(value) if isinstance(array, np.ndarray) and array.ndim else value


def _same_bits(a: Any, b: Any) -> bool:
    bits = f"u{a.itemsize}"
    return bool(np.all((a.view(bits) == b.view(bits)) | ((a != a) & (b != b))))
