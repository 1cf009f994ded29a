"""Reading `@schedule(...)`. Whether a schedule can be met is for the passes to say."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tdsl.backends.machines import CPUS
from tdsl.frontend.evaluator import Evaluator
from tdsl.frontend.functions import Scope
from tdsl.frontend.namespaces import Definition
from tdsl.frontend.suggestions import suggest
from tdsl.frontend.syntax import Node, span
from tdsl.frontend.values import Value, describe
from tdsl.lowering.errors import Error, Span
from tdsl.lowering.ir.program import Schedule

KEYWORDS = ("target", *(field.name for field in fields(Schedule) if field.name != "at"))
PLACES = ("store", "keep", "inline")
TARGETS = (*CPUS, "cpu", "opencl", "interp")
LARGEST = 1 << 30


def read_schedule(
    evaluator: Evaluator, definition: Definition, target: str, stages_of: Mapping[str, list[str]]
) -> Schedule:
    """Checks every schedule of a function, and gives the one that names the target most closely."""
    scope = Scope(definition)
    schedules: dict[str | None, Schedule] = {}
    for decorator in definition.node.children[0].children:
        callee, *arguments = decorator.children if decorator.data == "call" else [decorator]
        place: Node = decorator
        try:
            if callee.children[-1] != "schedule":
                if callee.children[-1] == "kernel" or definition.source.captured is not None:
                    continue  # Python has run it
                raise Error("the only decorator is @schedule(...)")
            options: dict[str, Any] = {}
            for place in arguments:
                if place.data != "keyword":
                    raise Error("schedule takes only keywords", hint=f"they are {', '.join(KEYWORDS)}")
                keyword = place.children[0].value
                if keyword in options:
                    raise Error(f"{keyword} is given twice")
                options[keyword] = _checked(keyword, evaluator.evaluate(place.children[1], scope), stages_of)
            place = decorator
            _add(schedules, options, stages_of, span(definition.source, decorator))
        except Error as error:
            raise evaluator.locate(error, place, scope) from None
    choices = (target, CPUS[target].stands_in_for, "cpu", None) if target in CPUS else (target, None)
    return next((schedules[choice] for choice in choices if choice in schedules), Schedule())


def _add(
    schedules: dict[str | None, Schedule], options: dict[str, Any], stages_of: Mapping[str, list[str]], at: Span
) -> None:
    target = options.pop("target", None)
    if target in schedules:
        raise Error(f"there are two schedules for {target or 'every target'}")
    placed: dict[str, str] = {}
    for place in PLACES:
        options[place] = tuple(dict.fromkeys(stage for name in options.get(place, ()) for stage in stages_of[name]))
        for stage in options[place]:
            if placed.setdefault(stage, place) != place:
                raise Error(f"{stage} is in more than one of store, keep and inline")
    schedules[target] = Schedule(**options, at=at)


def _checked(keyword: str, value: Value, stages_of: Mapping[str, list[str]]) -> Value:
    if keyword not in KEYWORDS:
        raise Error(
            f"schedule has no keyword {keyword}", hint=suggest(keyword, KEYWORDS) or f"it takes {', '.join(KEYWORDS)}"
        )
    if keyword == "target":
        if not isinstance(value, str) or value not in TARGETS:
            raise Error(f"{describe(value)} is not a target", hint=f"the targets are {', '.join(TARGETS)}")
        return value
    is_plural = keyword in ("tile", "order", *PLACES)
    items = value if is_plural and isinstance(value, tuple) else (value,)
    least = 0 if keyword in ("order", "parallel") else 1
    for item in items:
        if keyword not in PLACES:
            if type(item) is not int or not least <= item <= LARGEST:
                wanted = "integers" if is_plural else "an integer"
                raise Error(f"{keyword} takes {wanted} from {least} to 2**30, not {describe(item)}")
        elif not isinstance(item, str):
            raise Error(f"{keyword} takes the names of values as strings, not {describe(item)}")
        elif item not in stages_of:
            raise Error(f"there is no value named {item!r}", hint=suggest(item, stages_of))
    return items if is_plural else value
