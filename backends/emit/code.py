"""Selected code, and writing it out as C statements.

Selected code is an expression graph too, so equal instructions are shared. Its nodes are:

| op | args | attr | |
|---|---|---|---|
| `code` | operands | (C with `@0`, `@1` for the operands, C type) | |
| `element` | offset | memory name | An lvalue. |
| `variable` | | (name, C type) | A register that a loop carries. |
| `branch` | test, one side, the other | (group, C type, is rare) | Evaluates only one side. A group shares its `if`. |
| `array` | registers | (C that stores `@0` at `@1`, C type) | Registers put in an array on the stack. |
| `each` | lane variable, scalar | (count, C type) | An array whose first lanes are filled one at a time. |
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tdsl.backends.emit.names import Names
from tdsl.lowering.ir.expr import Expr, shuffle, walk
from tdsl.lowering.ir.labels import label_of
from tdsl.lowering.ir.types import BOOL, INDEX, DType

_PRECEDENCE = {"*": 3, "+": 2, "-": 2, "<": 1, "<=": 1, "==": 1, "!=": 1, "&&": 0}
_ATOM = 9
MAX_INLINE = 80  # characters of an expression that is not given a name
SIDE_BY_SIDE = "/* Several values side by side, in an order that fits the registers. */"
MOST_SHARED = 20  # loads that can wait in registers for the last of their readers
STILL_HELD = 8  # of the vectors that were computed last, so many are taken to be in registers
LEAST_HOISTED = 3  # operations in a row, the load among them; fewer are no slower than reading the value from the stack


def code(text: str, dtype: DType, ctype: str, *args: Expr, lanes: int = 1) -> Expr:
    return Expr("code", dtype, args, (text, ctype), lanes)


def element(memory: str, dtype: DType, offset: Expr) -> Expr:
    return Expr("element", dtype, (offset,), memory)


def ready(register: Expr, dtype: DType, lanes: int = 1) -> Expr:
    """Selected code, as an operand of IR that is still to be selected."""
    return Expr("ready", dtype, (register,), None, lanes)


def padded(vector: Expr, multiple: int, filler: Expr) -> Expr:
    """With a scalar in as many more lanes as it takes to make a multiple."""
    spare = -vector.lanes % multiple
    return shuffle([vector, filler], [*range(vector.lanes), *[vector.lanes] * spare]) if spare else vector


def _evaluated_first(node: Expr) -> Sequence[Expr]:
    return node.args[:1] if node.op == "branch" else node.args


def _touching(roots: Sequence[Expr], memories: set[str] | None) -> set[Expr]:
    """The nodes that depend on a variable, or on these memories, or on any."""
    found: set[Expr] = set()
    for node in walk(*roots):
        is_access = node.op == "element" and (memories is None or node.attr in memories)
        if is_access or node.op == "variable" or not found.isdisjoint(node.args):
            found.add(node)
    return found


def _side_by_side(roots: Sequence[Expr]) -> list[Expr]:
    """The like parts of several vectors together, if one after another they would keep more than the registers hold."""

    def vectors(node: Expr) -> list[Expr]:
        return [arg for arg in node.args if arg.lanes > 1] if node.op == "code" else []

    def parts(nodes: tuple[Expr, ...]) -> Iterable[tuple[Expr, ...]]:
        return zip(*map(vectors, nodes)) if len({node.attr for node in nodes if node.op == "code"}) == 1 else ()

    values = tuple(dict.fromkeys(root for root in roots if root.lanes > 1))
    if len(values) < 2:
        return []
    first, last = (set(walk(value, operands=vectors)) for value in (values[0], values[-1]))
    if sum(any(arg.op == "element" for arg in node.args) for node in first & last) <= MOST_SHARED:
        return []
    return [node for nodes in walk(values, operands=parts) for node in nodes]


def _not_worth_holding(group: Sequence[Expr], order: Sequence[Expr]) -> set[Expr]:
    """The vectors among `order` that a rare side reads and computes again, as holding them for it would spill them."""
    _, _, is_rare = group[0].attr
    if not is_rare:
        return set()
    before = order[: min(map(order.index, group))]
    loaded = {node for node in _touching(before, None).intersection(before) if node.op == "code" and node.lanes > 1}
    shared = set(walk(*(node.args[1] for node in group), operands=lambda node: () if node in loaded else node.args))
    held = [node for node in before if node in loaded and node in shared]
    return loaded.difference(held[-STILL_HELD:]) if len(held) > MOST_SHARED else set()


def _precedence(template: str) -> int:
    if binary := re.fullmatch(r"@\d+ (\S+) @\d+", template):
        return _PRECEDENCE.get(binary[1], -1)
    return _ATOM if re.fullmatch(r"[\w.]+(\([^()]*\)|[+-]\d+f?)?", template) else -1


def _reads_well_inline(node: Expr, uses: int) -> bool:
    """Names, numbers, and index arithmetic that is used once or only adds a number."""
    if not node.args:
        return node.lanes == 1
    if node.dtype not in (INDEX, BOOL):
        return False
    return uses == 1 or (node.attr[0] == "@0 + @1" and node.args[1].op == "code" and not node.args[1].args)


class Prologue:
    """Scalar arithmetic on elements that a function never changes, which it does once, at its start.

    A C compiler would repeat it in each row, as any store may overwrite those elements for all that it knows.
    """

    def __init__(self, function: "Writer", sizes: Mapping[str, int]) -> None:
        """`sizes` has the memories that stay as they are, and how many elements of each may be read."""
        self.writer, self.sizes = Writer(function.names), sizes
        self.writer.precedence = function.precedence
        self._work: dict[Expr, int | None] = {}  # operations on the longest way from an element; None if it varies

    def take(self, nodes: Sequence[Expr], roots: Sequence[Expr]) -> dict[Expr, str]:
        """Names for the roots, and for the operands of the nodes, that are best computed here."""
        work = self._work
        for node in walk(*nodes, operands=lambda node: () if node in work else node.args):
            if node not in work:
                work[node] = self._work_of(node)
        wanted = dict.fromkeys([*(arg for node in nodes if work[node] is None for arg in node.args), *roots])
        taken = [node for node in wanted if (work.get(node) or 0) >= LEAST_HOISTED]
        return dict(zip(taken, self.writer.name(*taken)))

    def _work_of(self, node: Expr) -> int | None:
        if node.op == "element":
            (offset,) = node.args
            is_number = offset.op == "code" and offset.attr[0].isdigit()
            return 0 if is_number and int(offset.attr[0]) < self.sizes.get(node.attr, 0) else None
        below = [self._work[arg] for arg in node.args]
        if node.op != "code" or node.lanes > 1 or None in below:
            return None
        return max((1 + (each or 0) for each in below), default=0)


class Writer:
    """The lines of one C function, and the variables in scope."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.prologue: Prologue | None = None
        self.lines: list[str] = []
        self.scope: dict[Expr, str] = {}
        self.precedence: dict[str, int] = {}
        self.depth = 1
        self._common: dict[Expr, list[Expr]] = {}  # to both sides of each branch

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{header} {{".lstrip())
        outside = self.scope
        self.scope, self.depth = dict(outside), self.depth + 1
        yield
        self.scope, self.depth = outside, self.depth - 1
        self.line("}")

    def values(self, *roots: Expr) -> list[str]:
        """C for each root, after the lines that it needs. What is read from memory is forgotten afterwards."""
        stale = self._pending(_touching(roots, None))
        texts = self._emit(roots)
        for node in stale:
            self.scope.pop(node, None)
        return texts

    def keep(self, *roots: Expr) -> list[str]:
        """The same, where nothing is written before the next values are asked for."""
        return self._emit(roots)

    def name(self, *roots: Expr) -> list[str]:
        """Computes them here, for the rest of the block."""
        return self._emit(roots, named=True)

    def hoist(self, roots: Sequence[Expr], variable: Expr, written: set[str]) -> None:
        """Computes here what a loop would compute alike on every turn."""
        varying = _touching(roots, written)

        def moves(node: Expr) -> bool:
            return node.uses(variable) or node in varying

        nodes = walk(*roots, operands=lambda node: self._certain(node) if moves(node) else ())
        self._emit([node for node in nodes if not moves(node)], named=True)

    def forget(self, variable: Expr) -> None:
        """Drops what was computed from a variable that has changed."""
        self.scope = {node: text for node, text in self.scope.items() if not node.uses(variable)}

    def _pending(self, nodes: Iterable[Expr]) -> list[Expr]:
        return [node for node in nodes if node not in self.scope]

    def _certain(self, node: Expr) -> list[Expr]:
        """What is still to be computed, and will be whenever the node is, outside any block of its own."""
        if node.op == "each":
            lane, body = node.args
            inside = walk(body, operands=lambda below: _evaluated_first(below) if below.uses(lane) else ())
            return self._pending(below for below in inside if not below.uses(lane))
        if node.op != "branch":
            return self._pending(node.args)
        if node not in self._common:
            one = set(walk(node.args[1], operands=_evaluated_first))
            other = walk(node.args[2], operands=lambda below: () if below in one else _evaluated_first(below))
            self._common[node] = [below for below in other if below in one]
        return self._pending([node.args[0], *self._common[node]])

    def _emit(self, roots: Sequence[Expr], named: bool = False) -> list[str]:
        if self.prologue:
            self.scope |= self.prologue.take(list(walk(*self._pending(roots), operands=self._certain)), roots)
        needed = dict.fromkeys(walk(*self._pending(roots), operands=self._certain))
        groups: dict[object, list[Expr]] = defaultdict(list)
        for node in needed:
            if node.op == "branch":
                groups[node.attr[0], node.args[0]].append(node)

        def group_of(node: Expr) -> list[Expr]:
            return groups[node.attr[0], node.args[0]] if node.op == "branch" else [node]

        def operands(node: Expr) -> list[Expr]:
            if node.op != "branch":
                return self._certain(node)
            # What the sides share with the rest is computed before the test.
            args = self._pending(arg for each in group_of(node) for arg in each.args)
            sides = walk(*args, operands=lambda below: () if below in needed else self._pending(below.args))
            return [below for below in sides if below in needed]

        first = [node for node in _side_by_side(self._pending(roots)) if node in needed]
        if first:
            self.line(SIDE_BY_SIDE)
        order = list(walk(*first, *self._pending(roots), operands=operands))
        below = walk(*self._pending(roots), operands=lambda node: self._pending(node.args))
        uses = Counter([*(arg for node in below for arg in node.args), *roots, *(roots if named else ())])
        inline: list[Expr] = []
        for node in order:
            if node in self.scope:
                continue
            if node.op == "branch":
                group = self._pending(group_of(node))
                self._branch(group, _not_worth_holding(group, order))
            elif node.op in ("array", "each"):
                self._array(node)
            else:
                text = self._text(node)
                if node.op != "code" or (len(text) < MAX_INLINE and _reads_well_inline(node, uses[node])):
                    self.scope[node] = text
                    inline.append(node)
                else:
                    self._declare(node, text)
        texts = [self.scope[root] for root in roots]
        for node in inline:
            del self.scope[node]
        return texts

    def _declare(self, node: Expr, text: str) -> None:
        label = label_of(node)
        self.scope[node] = name = self.names.fresh(label.name) if label else self.names.temporary()
        remark = f" /* line {label.line} */" if label and label.line else ""
        self.line(f"const {node.attr[1]} {name} = {text};{remark}")

    def _text(self, node: Expr) -> str:
        if node.op in ("size", "var"):
            return self.names.of(node.attr)
        if node.op == "variable":
            return self.names.of(node.attr[0])
        if node.op == "element":
            return f"{self.names.of(node.attr)}[{self.scope[node.args[0]]}]"
        template = node.attr[0]
        own = _precedence(template)

        def operand(found: re.Match[str]) -> str:
            text = self.scope[node.args[int(found[1])]]
            before, after = template[: found.start()], template[found.end() :]
            is_delimited = before.endswith(("(", "[", ", ")) and after[:1] in ",)]"
            least = own + (bool(before) or own == _PRECEDENCE["<"]) if own in _PRECEDENCE.values() else _ATOM
            return text if is_delimited or self.precedence.get(text, _ATOM) >= least else f"({text})"

        text = re.sub(r"@(\d+)", operand, template)
        self.precedence[text] = own
        return text

    def _branch(self, group: list[Expr], repeated: set[Expr]) -> None:
        names = [self.names.fresh("chosen") for _ in group]
        for node, name in zip(group, names):
            self.line(f"{node.attr[1]} {name};")
        for header, side in ((f"if ({self.scope[group[0].args[0]]})", 1), ("else", 2)):
            with self.block(header):
                if repeated and side == 1:
                    self.line('__asm__ volatile("" ::: "memory"); /* Or the usual case would hold these values. */')
                    self.scope = {node: text for node, text in self.scope.items() if node not in repeated}
                for name, text in zip(names, self._emit([node.args[side] for node in group])):
                    self.line(f"{name} = {text};")
        self.scope.update(zip(group, names))

    def _array(self, node: Expr) -> None:
        name = self.names.fresh("lanes")
        has_spare_lanes = node.op == "each" and node.attr[0] < node.lanes
        self.line(f"{node.attr[1]} {name}[{node.lanes}]{' = {0}' if has_spare_lanes else ''};")
        if node.op == "array":
            for k, register in enumerate(node.args):
                place = f"{name}[{k * node.lanes // len(node.args)}]"
                self.line(node.attr[0].replace("@0", self.scope[register]).replace("@1", place) + ";")
        else:
            lane = self.names.of(node.args[0].attr)
            self.line('_Pragma("GCC unroll 16")')
            with self.block(f"for (int {lane} = 0; {lane} < {node.attr[0]}; {lane}++)"):
                self.line(f"{name}[{lane}] = {self._emit([node.args[1]])[0]};")
        self.scope[node] = name
