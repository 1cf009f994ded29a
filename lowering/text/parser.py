"""Reads what `printer.dump` writes. It builds exactly the nodes that the text spells; `verify` judges them."""

import re
from base64 import b64decode
from dataclasses import MISSING
from typing import Any, get_args, get_origin

from tdsl.lowering.errors import Error, Span
from tdsl.lowering.ir.expr import Expr, const, size, var
from tdsl.lowering.ir.labels import Label, attach
from tdsl.lowering.ir.layout import COARSE_LAYOUTS
from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.ir.types import BOOL, BY_NAME, INDEX, DType
from tdsl.lowering.ir.values import Values
from tdsl.lowering.text import syntax
from tdsl.lowering.text.tokens import TOKEN, Cursor

MAX_CHARACTERS = 16 << 20
MAX_NESTING = 80  # of blocks, and of the operations written inside one another on a line

_KINDS = {template.split()[0]: kind for kind, template in syntax.TEMPLATES.items()}
_TYPE = re.compile(r"(\w+?)(?:x([1-9][0-9]{0,3}))?")


def is_dump(text: str) -> bool:
    return bool(re.match(rf"\ufeff?(?:\s|#.*\n)*{syntax.MAGIC}", text))


def parse(text: str, file: str = "<dump>") -> Program | LoopProgram:
    parser = _Parser(text, file)
    parser.header()
    line = parser.line
    if _KINDS.get(line.token.text) not in (Program, LoopProgram):
        raise line.expected("'program' or 'loops'")
    ir: Program | LoopProgram = parser.record(0)
    parser.line.expect("")
    return ir


def parse_expression(text: str, sizes: str = "", **operands: DType | Expr) -> Expr:
    """One expression, after any named values. `sizes` lists the names that are sizes, between spaces.

    A keyword gives a name a meaning: an expression, or with a type, a scalar parameter of that name.
    """
    parser = _Parser(text, "<expression>")
    parser.leaves = {name: size(name) for name in sizes.split()}
    parser.leaves |= {name: x if isinstance(x, Expr) else Expr("read", x, (), name) for name, x in operands.items()}
    while parser.line.token.kind == "value" and re.match(r"\s*%[\w.]+\s*=(?!=)", parser.line.text):
        parser.definition()
    root = parser.expression()
    parser.end_line()
    parser.line.expect("")
    return root


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise Error(f"a dump may hold at most {MAX_CHARACTERS:,} characters", Span(file, 1, 1, ""))
        texts = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        cursors = (Cursor(file, number, line) for number, line in enumerate(texts, 1) if line)
        self.lines = (cursor for cursor in cursors if cursor.token.kind != "end")
        self.past_end = Cursor(file, len(texts), "")
        self.line = next(self.lines, self.past_end)
        self.leaves: dict[str, Expr] = {}
        self.values: dict[str, Expr] = {}

    def end_line(self) -> None:
        self.line.expect("")
        self.line = next(self.lines, self.past_end)

    def header(self) -> None:
        line = self.line
        if not all(line.accept(part[0]) for part in TOKEN.finditer(syntax.MAGIC)):
            raise line.error(f"this is not an IR dump: one starts with '{syntax.MAGIC} {syntax.VERSION}'")
        if (version := line.integer()) != syntax.VERSION:
            message = f"this dump has format version {version}, and this release reads version {syntax.VERSION}"
            raise line.error(message, line.previous, "upgrade tdsl")
        self.end_line()
        self.line.expect("sizes")
        self.leaves = {name: size(name) for name in self.line.bracketed(self.line.name)}
        self.end_line()

    def record(self, depth: int) -> Any:
        line, keyword = self.line, self.line.token
        if keyword.text not in _KINDS:
            raise line.expected("a statement")
        if depth > MAX_NESTING:
            raise line.error(f"blocks may nest at most {MAX_NESTING} deep")
        kind = _KINDS[keyword.text]
        slots = syntax.slots(kind)
        values = self.head(kind)
        self.end_line()
        for name, children in self.block(kind, line.indent, None, depth).items():
            many = get_origin(slots[name].hint) is tuple
            if not many and len(children) > 1:
                raise line.error(f"a {keyword.text} has only one {name}", keyword)
            values[name] = tuple(children) if many else children[0]
        for slot in slots.values():
            if slot.name not in values and slot.default is MISSING:
                if slot.where != "block" or get_origin(slot.hint) is not tuple:
                    raise line.error(f"this {keyword.text} lacks its {slot.name}", keyword)
                values[slot.name] = ()
        return kind(**values)

    def head(self, kind: type) -> dict[str, Any]:
        line, slots, values = self.line, syntax.slots(kind), {}
        for position, part in enumerate(syntax.PLACEHOLDER.split(syntax.TEMPLATES[kind])):
            if position % 2 == 0:
                for word in TOKEN.finditer(part):
                    line.expect(word[0])
            elif slots[part].default is MISSING or line.token.text == "[":
                values[part] = self.value(slots[part].hint)
        while line.token.kind == "name":
            option = line.take()
            known = [slot.name for slot in slots.values() if slot.where == "option" and slot.name not in values]
            if option.text not in known:
                raise line.error(
                    f"unexpected {option.text!r}", option, f"what may follow: {', '.join(known) or 'nothing'}"
                )
            line.expect("=")
            if kind is Buffer and option.text == "layout" and line.token.text != "[":
                values["layout"] = self.named_layout(Buffer(**values))
            else:
                values[option.text] = self.value(slots[option.text].hint)
        return values

    def named_layout(self, buffer: Buffer) -> tuple[Expr, ...]:
        line = self.line
        if (name := line.name()) not in COARSE_LAYOUTS:
            hint = f"list the strides, or write one of {', '.join(COARSE_LAYOUTS)}"
            raise line.error(f"{buffer.name} has the unknown layout {name}", line.previous, hint)
        return buffer.laid_out(name).layout

    def block(self, parent: type, indent: int, heading: syntax.Slot | None, depth: int) -> dict[str, list[Any]]:
        """The indented lines that follow, by the field that they belong to."""
        children: dict[str, list[Any]] = {}
        while (line := self.line).indent > indent:
            first = line.token
            slot = syntax.slots(parent).get(first.text)
            if first.kind == "value":
                self.definition()
            elif slot and slot.holds and not heading and line.text.lstrip().startswith(f"{first.text}:"):
                line.take(), line.take()
                self.end_line()
                for name, found in self.block(parent, line.indent, slot, depth).items():
                    children.setdefault(name, []).extend(found)
            else:
                child = self.yielded() if line.accept("yield") else self.record(depth + 1)
                slot = heading or syntax.home_of(type(child), parent)
                if slot is None or not isinstance(child, slot.holds):
                    raise line.error(f"a {first.text} does not belong here", first)
                children.setdefault(slot.name, []).append(child)
        return children

    def yielded(self) -> Expr:
        value = self.expression()
        self.end_line()
        return value

    def definition(self) -> None:
        line = self.line
        name = line.take().text
        line.expect("=")
        self.values[name] = value = self.expression()
        if line.accept("line"):
            line.expect("=")
            attach(value, Label(re.sub(r"\.\d+$", "", name[1:]), line.integer()))
        self.end_line()

    def value(self, hint: Any) -> Any:
        line = self.line
        if hint == tuple[int, ...]:
            return self.integers()
        if get_origin(hint) is tuple:
            parts = get_args(hint)
            items = line.bracketed(lambda: self.value(parts[0]))
            if parts[-1] is not Ellipsis and len(items) != len(parts):
                raise line.error(f"expected {len(parts)} items, found {len(items)}", line.previous)
            return items
        if hint is DType:
            dtype, lanes = self.type()
            if lanes > 1:
                raise line.error("expected a type without lanes", line.previous)
            return dtype
        readers: dict[Any, Any] = {Expr: self.expression, str: line.name, int: line.integer, Values: self.base64}
        return readers[hint]() if hint in readers else hint(line.number_or_bool())

    def base64(self) -> Values:
        try:
            return Values(b64decode(self.line.name(), validate=True))
        except ValueError:
            raise self.line.error("expected bytes in base64", self.line.previous) from None

    def integers(self) -> tuple[int, ...]:
        numbers = self.line.numbers()
        if any(type(number) is not int or abs(number) >= 1 << 63 for number in numbers):
            raise self.line.error("expected whole numbers that fit 64 bits", self.line.previous)
        return numbers

    def type(self) -> tuple[DType, int]:
        match = _TYPE.fullmatch(self.line.token.text)
        if not match or match[1] not in BY_NAME:
            raise self.line.expected("a type, such as u8 or f32x4")
        self.line.take()
        return BY_NAME[match[1]], int(match[2] or 1)

    def expression(self, depth: int = 0, loosest: int = 0) -> Expr:
        if depth > MAX_NESTING:
            raise self.line.error(f"expressions may nest at most {MAX_NESTING} deep", hint="name a part: %part = ...")
        left = self.operand(depth)
        while (op := syntax.INFIX.get(self.line.token.text)) and syntax.PRECEDENCE[op] >= loosest:
            self.line.take()
            left = self.node(op, (left, self.expression(depth + 1, syntax.PRECEDENCE[op] + 1)), may_be_typed=False)
        return left

    def operand(self, depth: int) -> Expr:
        line, first = self.line, self.line.token

        def inner() -> Expr:
            return self.expression(depth + 1)

        if first.kind == "value":
            if first.text not in self.values:
                raise line.error(f"{first.text} is not defined above this line")
            return self.values[line.take().text]
        if line.at_number():
            return self.constant()
        if line.accept("("):
            value = inner()
            line.expect(")")
            return value
        if first.kind not in ("name", "string"):
            raise line.expected("an expression")
        name = line.name()
        if line.token.text == "[":
            return self.node("read", line.bracketed(inner), name)
        if line.accept("@"):
            line.expect("(")
            place = line.separated(inner, ")")
            line.expect(")")
            return self.node("load", place, (name, self.integers() if line.token.text == "[" else (0,)))
        if not line.accept("("):
            return self.leaves.get(name) or var(name)
        if first.kind != "name" or name in ("const", "size", "var", "read", "load"):
            raise line.error(f"{first.text} is not an operation", first)
        args, attr = line.separated(inner, ")", ";"), None
        if line.accept(";"):
            attr = (
                line.numbers() if line.token.text == "[" else line.number_or_bool() if line.at_number() else line.name()
            )
        line.expect(")")
        return self.node(name, args, attr)

    def node(self, op: str, args: tuple[Expr, ...], attr: Any = None, may_be_typed: bool = True) -> Expr:
        typed = self.type() if may_be_typed and self.line.accept(":") else syntax.implied_type(op, args)
        if typed is None:
            raise self.line.expected(f"':' and the type of this {op}")
        return Expr(op, typed[0], args, attr, typed[1])

    def constant(self) -> Expr:
        line = self.line
        value, token = line.number_or_bool(), line.previous
        dtype, lanes = self.type() if line.accept(":") else (BOOL if isinstance(value, bool) else INDEX, 1)
        if not dtype.is_float and (isinstance(value, float) or not dtype.min <= value <= dtype.max):
            raise line.error(f"{value} is not a value of type {dtype}", token)
        return const(value, dtype, lanes)
