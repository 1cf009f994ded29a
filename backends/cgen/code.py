"""Selected code, and writing it out as C statements.

Selected code is an expression graph too, so equal instructions are shared. Its nodes are:

| op | args | attr | |
|---|---|---|---|
| `code` | operands | (C with `@0`, `@1` for the operands, C type) | |
| `element` | offset | memory name | An lvalue. |
| `branch` | test, one side, the other | (group, C type) | Evaluates only one side. A group shares its `if`. |
| `array` | registers | (C that stores `@0` at `@1`, C type) | Registers put in an array on the stack. |
| `each` | lane variable, scalar | (None, C type) | An array filled one lane at a time. |
"""

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tdsl.backends.cgen.names import Names
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.labels import label_of
from tdsl.lowering.ir.types import BOOL, INDEX, DType

_PRECEDENCE = {"*": 3, "+": 2, "-": 2, "<": 1, "<=": 1, "==": 1, "!=": 1, "&&": 0}
_ATOM = 9


def code(text: str, dtype: DType, ctype: str, *args: Expr, lanes: int = 1) -> Expr:
    return Expr("code", dtype, args, (text, ctype), lanes)


def element(memory: str, dtype: DType, offset: Expr) -> Expr:
    return Expr("element", dtype, (offset,), memory)


def _always_evaluated(node: Expr) -> Sequence[Expr]:
    return node.args[:1] if node.op == "branch" else node.args


class Writer:
    """The lines of one C function, and the variables in scope."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.lines: list[str] = []
        self.scope: ChainMap[Expr, str] = ChainMap()
        self.precedence: dict[str, int] = {}
        self.depth = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        if header == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{header} {{".lstrip())
        self.scope, self.depth = self.scope.new_child(), self.depth + 1
        yield
        self.scope, self.depth = self.scope.parents, self.depth - 1
        self.line("}")

    def values(self, *roots: Expr) -> list[str]:
        """C for each root, after the lines that it needs. What is read from memory is forgotten afterwards."""
        known = set(self.scope.maps[0])
        texts = self._emit(roots)
        stale = self.touching(roots, None)
        self.scope.maps[0] = {n: text for n, text in self.scope.maps[0].items() if n in known or n not in stale}
        return texts

    def hoist(self, roots: Sequence[Expr], variable: Expr, written: set[str]) -> None:
        """Computes here what a loop would compute alike on every turn."""
        varying = self.touching(roots, written)

        def moves(node: Expr) -> bool:
            return node.uses(variable) or node in varying

        def operands(node: Expr) -> Sequence[Expr]:
            return (
                () if not moves(node) else self._outside_lanes(node) if node.op == "each" else _always_evaluated(node)
            )

        steady = [node for node in walk(*roots, operands=operands) if not moves(node) and node.op != "element"]
        self._emit(steady, named=True)

    def touching(self, roots: Sequence[Expr], memories: set[str] | None) -> set[Expr]:
        """The nodes that depend on these memories, or on any."""
        found: set[Expr] = set()
        for node in walk(*roots):
            if (node.op == "element" and (memories is None or node.attr in memories)) or not found.isdisjoint(
                node.args
            ):
                found.add(node)
        return found

    def _outside_lanes(self, each: Expr) -> list[Expr]:
        lane, body = each.args
        inside = walk(body, operands=lambda node: _always_evaluated(node) if node.uses(lane) else ())
        return [node for node in inside if not node.uses(lane)]

    def _emit(self, roots: Sequence[Expr], named: bool = False) -> list[str]:
        def pending(nodes: Iterable[Expr]) -> list[Expr]:
            return [node for node in nodes if node not in self.scope]

        def certain(node: Expr) -> list[Expr]:
            return pending(self._outside_lanes(node) if node.op == "each" else _always_evaluated(node))

        eager = list(walk(*pending(roots), operands=certain))
        groups: dict[object, list[Expr]] = defaultdict(list)
        for node in eager:
            if node.op == "branch":
                groups[node.attr[0], node.args[0]].append(node)
        needed = set(eager)

        def operands(node: Expr) -> list[Expr]:
            if node.op != "branch":
                return certain(node)
            # What the sides share with each other, or with the rest, is computed before the test.
            group = groups.get((node.attr[0], node.args[0]), [node])
            sides = [[each.args[k] for each in group] for k in (1, 2)]
            both = set(walk(*pending(sides[0]), operands=certain)).intersection(
                walk(*pending(sides[1]), operands=certain)
            )
            below = walk(
                *pending(sides[0] + sides[1]), operands=lambda n: () if n in needed or n in both else pending(n.args)
            )
            return [*certain(node), *(n for n in below if n in needed or n in both)]

        uses = Counter(arg for node in walk(*pending(roots), operands=lambda n: pending(n.args)) for arg in node.args)
        uses.update(roots * 2 if named else roots)
        inline: dict[Expr, str] = {}
        self.scope.maps.insert(1, inline)
        for node in walk(*pending(roots), operands=operands):
            if node in self.scope:
                continue
            if node.op == "branch":
                self._branch(pending(groups.get((node.attr[0], node.args[0]), [node])))
            elif node.op in ("array", "each"):
                self._array(node)
            elif node.op != "code" or (node.lanes == 1 and not node.args):
                inline[node] = self._text(node)
            elif node.dtype in (INDEX, BOOL) and uses[node] == 1 and len(text := self._text(node)) < 80:
                inline[node] = text
            else:
                text, label = self._text(node), label_of(node)
                self.scope[node] = name = self.names.fresh(label.name if label else "t")
                self.line(
                    f"const {node.attr[1]} {name} = {text};"
                    + (f" /* line {label.line} */" if label and label.line else "")
                )
        texts = [self.scope[root] for root in roots]
        del self.scope.maps[1]
        return texts

    def _text(self, node: Expr) -> str:
        if node.op in ("size", "var"):
            return self.names.of(node.attr)
        if node.op == "element":
            return f"{self.names.of(node.attr)}[{self.scope[node.args[0]]}]"
        template = node.attr[0]
        binary = re.fullmatch(r"@\d+ (\S+) @\d+", template)
        own = (
            _PRECEDENCE.get(binary[1], -1)
            if binary
            else _ATOM
            if re.fullmatch(r"[\w.]+(\([^()]*\))?", template)
            else -1
        )

        def operand(found: re.Match[str]) -> str:
            text = self.scope[node.args[int(found[1])]]
            is_delimited = template[: found.start()].endswith(("(", "[", ", ")) and template[found.end() :][:1] in ",)]"
            least = own + (found.start() > 0 or own == 1) if own in range(4) else _ATOM
            return text if is_delimited or self.precedence.get(text, _ATOM) >= least else f"({text})"

        text = re.sub(r"@(\d+)", operand, template)
        self.precedence[text] = own
        return text

    def _branch(self, group: list[Expr]) -> None:
        names = [self.names.fresh("chosen") for _ in group]
        for node, name in zip(group, names):
            self.line(f"{node.attr[1]} {name};")
        for header, side in ((f"if ({self.scope[group[0].args[0]]})", 1), ("else", 2)):
            with self.block(header):
                for name, text in zip(names, self._emit([node.args[side] for node in group])):
                    self.line(f"{name} = {text};")
        self.scope.update(zip(group, names))

    def _array(self, node: Expr) -> None:
        name = self.names.fresh("lanes")
        self.line(f"{node.attr[1]} {name}[{node.lanes}];")
        if node.op == "array":
            for k, register in enumerate(node.args):
                place = f"{name}[{k * node.lanes // len(node.args)}]"
                self.line(node.attr[0].replace("@0", self.scope[register]).replace("@1", place) + ";")
        else:
            lane = self.names.of(node.args[0].attr)
            self.line('_Pragma("GCC unroll 8")')
            with self.block(f"for (int {lane} = 0; {lane} < {node.lanes}; {lane}++)"):
                self.line(f"{name}[{lane}] = {self._emit([node.args[1]])[0]};")
        self.scope[node] = name
