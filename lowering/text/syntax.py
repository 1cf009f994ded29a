"""The spelling of dumps, shared by the printer and the parser.

Each dataclass of the IR is one line: its template, then `field=value` for any other field that is not at its default.
The records that it holds follow, indented. So a new field or a new kind of node needs no change here.
"""

import re
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from tdsl.lowering.ir import loops
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Buffer, Program, Reduction, Requirement, Scan, Scatter, Schedule, Stage
from tdsl.lowering.ir.types import BOOL, DType

MAGIC = "tdsl-ir"
VERSION = 1

NAME = re.compile(r"[^\W\d]\w*(?:\.\w+)*")
WORDS = {"true": True, "false": False, "inf": float("inf"), "nan": float("nan")}

# From the loosest to the tightest. All associate to the left.
_LEVELS = [
    {"==": "eq", "!=": "ne", "<": "lt", "<=": "le"},
    {"|": "or"},
    {"^": "xor"},
    {"&": "and"},
    {"<<": "shl", ">>": "shr"},
    {"+": "add", "-": "sub"},
    {"*": "mul", "/": "div", "//": "floordiv", "%": "mod"},
]
INFIX = {symbol: op for level in _LEVELS for symbol, op in level.items()}
PRECEDENCE = {op: rank for rank, level in enumerate(_LEVELS) for op in level.values()}

TEMPLATES: dict[type, str] = {
    **{kind: kind.__name__.lower() for kind in loops.Node.__subclasses__()},
    Program: "program {name}",
    Buffer: "tensor {name}: {dtype}{shape}",
    Requirement: "require {test} else {message}",
    Schedule: "schedule",
    Stage: "stage {name}{axes} in {shape}",
    Reduction: "reduce {op} over {axis} in {extent}",
    Scan: "scan {step} in {length}",
    Scatter: "scatter {op} over {axes} in {shape} at {position} = {update}",
    loops.LoopProgram: "loops {name}",
    loops.Memory: "memory {name}: {dtype}[{size}] per {scope}",
    loops.Task: "task {name}",
    loops.Share: "share {start} to {stop} of {extent}",
    loops.LineBuffer: "lines {name}{keys} at {line}",
    loops.Launch: "launch {name} group {group} in {group_counts} item {item} in {group_shape}",
    loops.Call: "call {name} to {kernel}",
    loops.For: "for {variable} from {start} to {stop}",
    loops.Let: "let {variables} = {values}",
    loops.Assign: "assign {variables} = {values}",
    loops.If: "if {test}",
    loops.Runs: "runs {variable} from {start} to {stop}",
    loops.Case: "case {test} until {stop}",
    loops.Sweep: "sweep {variable} from {start} to {stop}",
    loops.Step: "step {length}",
    loops.Prefetch: "prefetch {memory}@({offset})",
    loops.Fetch: "fetch {variable} = {buffer}{keys}",
    loops.Atomic: "atomic {op} {memory}@({offset}) = {value}",
    loops.Write: "write {memory}@({offset}){lane_offsets} = {value}",
}
PLACEHOLDER = re.compile(r"\{(\w+)\}")

# These come under a heading even where their records' type alone would say which field they belong to.
_HEADED = ("parameters", "general")


class Slot(NamedTuple):
    """A field of a record. It is spelled in the `template`, as an `option`, or as indented lines in a `block`."""

    name: str
    hint: Any
    default: Any
    where: str
    holds: tuple[type, ...]  # the kinds of record in a block


def _without_none(hint: Any) -> Any:
    return get_args(hint)[0] if isinstance(hint, UnionType) and NoneType in get_args(hint) else hint


@cache
def slots(kind: type) -> dict[str, Slot]:
    found = {}
    hints = get_type_hints(kind)
    for field in filter(lambda field: field.compare, fields(kind)):
        hint = _without_none(hints[field.name])
        element = get_args(hint)[0] if get_origin(hint) is tuple else hint
        holds = get_args(element) if isinstance(element, UnionType) else (element,)
        if is_dataclass(holds[0]) or (hint is Expr and field.name == "body"):
            where = "block"
        else:
            where, holds = "template" if field.name in PLACEHOLDER.findall(TEMPLATES[kind]) else "option", ()
        default = field.default if field.default_factory is MISSING else field.default_factory()
        found[field.name] = Slot(field.name, hint, default, where, holds)
    return found


def home_of(child: type, parent: type) -> Slot | None:
    """The field that a line goes to when it is under no heading."""
    slot = next((slot for slot in slots(parent).values() if issubclass(child, slot.holds)), None)
    return None if slot is None or slot.name in _HEADED else slot


def implied_type(op: str, args: tuple[Expr, ...]) -> tuple[DType, int] | None:
    """The type and lanes that an operation has unless its text says otherwise."""
    if op not in OPS or OPS[op].form == "convert" or not args:
        return None
    return BOOL if OPS[op].form == "compare" else args[-1].dtype, args[-1].lanes
