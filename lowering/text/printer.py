"""Writes any stage of the IR as text that `parser.parse` turns back into the same nodes."""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from tdsl.lowering.ir.expr import Expr, const, walk
from tdsl.lowering.ir.labels import label_of
from tdsl.lowering.ir.layout import COARSE_LAYOUTS
from tdsl.lowering.ir.loops import LoopProgram, Store, expressions
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.types import BOOL, INDEX, DType
from tdsl.lowering.ir.values import Values
from tdsl.lowering.text import syntax

# An expression whose text is longer than this gets a name. That also bounds how deeply the text nests.
INLINE_WIDTH = 60
INDENT = "  "
_LAST = ("stages", "passes", "body")  # the long parts of a record follow the short ones
_SYMBOLS = {op: symbol for symbol, op in syntax.INFIX.items()}


class Line(NamedTuple):
    text: str
    source: int = 0  # the line of the user's file that it came from, or 0


def dump(ir: Program | LoopProgram) -> str:
    return "".join(f"{line.text}\n" for line in dump_lines(ir))


def dump_lines(ir: Program | LoopProgram) -> list[Line]:
    printer = _Printer()
    printer.record(ir, "", 0)
    sizes = Line(f"sizes {plain(tuple(sorted(printer.sizes)))}")
    return [Line(f"{syntax.MAGIC} {syntax.VERSION}"), sizes, *printer.lines]


def dump_expression(root: Expr) -> str:
    """The named values that the expression needs, then the expression."""
    printer = _Printer()
    printer.start_scope([root], 0)
    last = printer.value(root, "")
    return "\n".join([*(line.text for line in printer.lines), last])


def plain(value: Any) -> str:
    """A name, a number, a type, or a tuple of them."""
    if isinstance(value, tuple):
        return f"[{', '.join(_runs(value) if all(type(x) is int for x in value) else map(plain, value))}]"
    if isinstance(value, Values):
        return f'"{b64encode(bytes(value)).decode()}"'
    if isinstance(value, str):
        bare = syntax.NAME.fullmatch(value) and value not in syntax.WORDS
        return value if bare else json.dumps(value, ensure_ascii=not value.isprintable())
    return str(value).lower()


def _runs(numbers: Sequence[int]) -> Iterator[str]:
    """Four or more evenly spaced numbers become `first..last by step`."""
    first = 0
    while first < len(numbers):
        last = first + 1
        step = numbers[last] - numbers[first] if last < len(numbers) else 0
        while step and last + 1 < len(numbers) and numbers[last + 1] - numbers[last] == step:
            last += 1
        if last - first < 3:
            last = first
            yield str(numbers[first])
        else:
            yield f"{numbers[first]}..{numbers[last]}" + (f" by {step}" if step != 1 else "")
        first = last + 1


def type_text(dtype: DType, lanes: int) -> str:
    return dtype.name if lanes == 1 else f"{dtype}x{lanes}"


def _constant(node: Expr) -> str:
    text = plain(node.attr)
    if node.dtype.is_float:
        short = str(node.dtype.numpy.type(node.attr))
        text = short if const(float(short), node.dtype).attr == node.attr else text
    return text if node.dtype in (INDEX, BOOL) and node.lanes == 1 else f"{text}:{type_text(node.dtype, node.lanes)}"


def _is_infix(node: Expr) -> bool:
    implied = syntax.implied_type(node.op, node.args)
    return node.op in _SYMBOLS and len(node.args) == 2 and implied == (node.dtype, node.lanes)


class _Printer:
    """Named values last for one scope: a stage, a store, or else one line."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.sizes: set[str] = set()
        self.start_scope([], 0)

    def start_scope(self, roots: list[Expr], source: int, yielded: Expr | None = None) -> None:
        self.yielded = yielded
        nodes = list(walk(*roots))
        self.uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        self.texts: dict[Expr, str] = {}
        self.names: set[str] = set()
        self.numbers = count()
        # A value with no label is part of the line that uses it.
        self.sources = dict.fromkeys(roots, source)
        for node in reversed(nodes):
            if label := label_of(node):
                self.sources[node] = label.line
            for arg in node.args:
                self.sources.setdefault(arg, self.sources[node])

    def record(self, record: Any, indent: str, source: int, in_store: bool = False) -> None:
        kind: type = type(record)
        values = {slot: _field(record, slot.name) for slot in syntax.slots(kind).values()}
        shown = {slot: value for slot, value in values.items() if value != slot.default}
        inline = [value for slot, value in shown.items() if slot.where != "block"]
        roots = _expressions_in(tuple(inline))
        source = record.line if isinstance(record, Stage) else source
        if not in_store:
            self.start_scope(expressions(record) if isinstance(record, Store) else roots, source)

        texts = {slot.name: self.value(value, indent) for slot, value in shown.items() if slot.where != "block"}
        head = syntax.PLACEHOLDER.sub(lambda match: texts.pop(match[1], ""), syntax.TEMPLATES[kind])
        options = "".join(f" {name}={text}" for name, text in texts.items())
        self.lines.append(Line(indent + head + options, self.sources[roots[-1]] if in_store else source))

        blocks = [slot for slot in shown if slot.where == "block"]
        for slot in sorted(blocks, key=lambda slot: slot.name in _LAST):
            inner = indent + INDENT
            children = _as_tuple(shown[slot])
            if any(syntax.home_of(type(child), kind) != slot for child in children):
                self.lines.append(Line(f"{inner}{slot.name}:"))
                inner += INDENT
            for child in children:
                if isinstance(child, Expr):
                    self.start_scope([child], source, yielded=child)
                    self.lines.append(Line(f"{inner}yield {self.value(child, inner)}", self.sources[child]))
                else:
                    self.record(child, inner, source, isinstance(record, Store))

    def value(self, value: Any, indent: str) -> str:
        if isinstance(value, tuple) and _expressions_in(value):
            return f"[{', '.join(self.value(x, indent) for x in value)}]"
        if not isinstance(value, Expr):
            return plain(value)
        for node in walk(value, operands=lambda node: () if node in self.texts else node.args):
            if node not in self.texts:
                self.texts[node] = self.name_if_needed(node, self.spell(node), indent, node is value)
        return self.texts[value]

    def name_if_needed(self, node: Expr, text: str, indent: str, is_root: bool) -> str:
        # A stage's own value needs no second name.
        label = label_of(node) if node.reads_memory and node is not self.yielded else None
        shared = self.uses[node] > 1 and (node.reads_memory or len(text) > INLINE_WIDTH // 2)
        if node.op in ("const", "size", "var", "carried") or not (
            label or shared or (len(text) > INLINE_WIDTH and not is_root)
        ):
            return text
        name = f"%{label.name}" if label and syntax.NAME.fullmatch(label.name) else f"%{next(self.numbers)}"
        if name in self.names:
            name += f".{next(self.numbers)}"
        while name in self.names:
            name += "_"
        self.names.add(name)
        place = f" line={label.line}" if label and label.line else ""
        self.lines.append(Line(f"{indent}{name} = {text}{place}", self.sources[node]))
        return name

    def spell(self, node: Expr) -> str:
        if node.op == "size":
            self.sizes.add(node.attr)
        if node.op in ("size", "var"):
            return plain(node.attr)
        if node.is_const:
            return _constant(node)
        if _is_infix(node):
            return f"{self.operand(node, 0)} {_SYMBOLS[node.op]} {self.operand(node, 1)}"
        args = ", ".join(self.texts[arg] for arg in node.args)
        implied = syntax.implied_type(node.op, node.args) == (node.dtype, node.lanes)
        suffix = "" if implied else f":{type_text(node.dtype, node.lanes)}"
        if node.op == "read":
            return f"{plain(node.attr)}[{args}]{suffix}"
        if node.op == "load":
            memory, lane_offsets = node.attr
            return f"{plain(memory)}@({args}){'' if lane_offsets == (0,) else plain(lane_offsets)}{suffix}"
        return f"{node.op}({args}{'' if node.attr is None else f'; {plain(node.attr)}'}){suffix}"

    def operand(self, parent: Expr, side: int) -> str:
        child = parent.args[side]
        text = self.texts[child]
        if text in self.names or not _is_infix(child):
            return text
        # Only arithmetic relies on the reader knowing its precedence.
        loosest = max(syntax.PRECEDENCE[parent.op] + side, syntax.PRECEDENCE["add"])
        return text if syntax.PRECEDENCE[child.op] >= loosest else f"({text})"


def _field(record: Any, name: str) -> Any:
    """A coarse layout goes by its name."""
    value = getattr(record, name)
    if isinstance(record, Buffer) and name == "layout" and value:
        return next((coarse for coarse in COARSE_LAYOUTS if record.laid_out(coarse) == record), value)
    return value


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _expressions_in(value: Any) -> list[Expr]:
    if isinstance(value, tuple):
        return [found for part in value for found in _expressions_in(part)]
    return [value] if isinstance(value, Expr) else []
