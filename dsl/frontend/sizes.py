"""What is known and what is required of a program's sizes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

from tdsl.frontend import limits
from tdsl.frontend.interface import SizesNeeded
from tdsl.frontend.values import Shape
from tdsl.lowering.errors import Error
from tdsl.lowering.interp.tensors import value_of
from tdsl.lowering.ir.build import TRUE, eq, ne
from tdsl.lowering.ir.expr import Expr, const, size
from tdsl.lowering.ir.rewrite import substitution

ONE = const(1)
EVALUATION_STEPS = 25  # of the budget, for each level of an expression
SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floordiv": "//",
    "mod": "%",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
}


class Sizes:
    def __init__(self, budget: limits.Budget) -> None:
        self.budget = budget
        self.spellings: dict[str, str] = {}  # each size as the user would write it, in order of declaration
        self.examples: dict[str, int] = {}
        self.requirements: dict[Expr, str] = {}
        self.stretched: set[Expr] = set()  # required to be 1
        self.replaced: dict[Expr, Expr] = {}
        self.resolve = substitution({})
        self.fixed: Mapping[str, int] | None = None  # see `interface.FIXED_SIZES`
        self.outgrown: list[Expr] = []

    def declare(self, name: str, spelling: str, example: int | None) -> Expr:
        self.spellings[name] = spelling
        if example is not None:
            self.examples[name] = example
        elif self.fixed and name in self.fixed:
            self.examples[name] = self.fixed[name]
        return size(name)

    @contextmanager
    def supposing(self) -> Iterator[None]:
        """What is declared, required or unified within is forgotten afterwards."""
        kept = dict(self.spellings), dict(self.requirements), set(self.stretched), self.replaced, self.resolve
        try:
            yield
        finally:
            self.spellings, self.requirements, self.stretched, self.replaced, self.resolve = kept

    def is_named(self, extent: Expr) -> bool:
        return extent.op != "size" or self.spellings[extent.attr] == extent.attr

    def example(self, expr: Expr) -> int | None:
        """Its value, if that is constant or the example arguments decide it."""
        if (expr := self.resolve(expr)).is_const:
            return int(expr.attr)
        if expr.op == "size":
            return self.examples.get(expr.attr)
        self.budget.spend(EVALUATION_STEPS * expr.depth)
        return int(value_of(expr, self.examples)) if expr.free <= self.examples.keys() else None

    def require(self, test: Expr, message: str) -> None:
        if test is TRUE or test in self.requirements:
            return
        if self.example(test) == 0:
            raise Error(message + self._values(test))
        self.requirements[test] = message

    def unify(self, a: Expr, b: Expr, message: str) -> Expr:
        """Requires two sizes to be equal and, if one is a plain size, has the other stand in for it from now on."""
        left, right = self.resolve(a), self.resolve(b)
        if left is right:
            return left
        if self.example(eq(left, right)) == 0:
            raise Error(f"{message}: {self.show_with_value(a)} against {self.show_with_value(b)}")
        plain = [(old, new) for old, new in ((left, right), (right, left)) if old.op == "size" and not new.uses(old)]
        if not plain:
            self.require(eq(left, right), f"{message}: {self.show(a)} against {self.show(b)}")
            return right if right.is_const else left
        old, new = max(plain, key=lambda pair: (not self.is_named(pair[0]), list(self.spellings).index(pair[0].attr)))
        replace = substitution({old: new})
        self.replaced = {name: replace(value) for name, value in self.replaced.items()} | {old: new}
        self.resolve = substitution(self.replaced)
        return new

    def needed(self, expr: Expr, what: str) -> int:
        """Its value in the example. With no example, elaborating waits for a call."""
        if (value := self.example(expr)) is None:
            name = min(self.resolve(expr).free - self.examples.keys())
            hint = f"write the size as a number, pass example arguments, or fix it in the command, as in {name}=512"
            raise SizesNeeded(f"the code depends on {what}, {self.show(expr)}, which is not known yet", hint=hint)
        return value

    def pin(self, expr: Expr, what: str) -> int:
        """Its value in the example, which the program then requires."""
        value = self.needed(expr, what)
        self.unify(expr, const(value), f"this code was made for another value of {what}")
        return value

    def assume(self, test: Expr, holds: bool) -> bool:
        """Requires a test to go this way, so that a call in which it goes the other gets another program."""
        required = test if holds else ~test
        self.require(required, f"this was compiled for {self.show(required)}")
        return holds

    def variant(self, choice: Expr, is_worthwhile: Expr) -> int:
        """Pins a choice among forms that give one result. Form 0 suits all sizes, and is taken if no other pays."""
        choice = self.resolve(choice)
        if choice.is_const:
            return int(choice.attr)
        is_free = self.example(is_worthwhile) if self.fixed is None else choice.free <= self.fixed.keys()
        if is_free and self.example(choice):
            return self.pin(choice, self.show(choice))
        self.outgrown.append(is_worthwhile & ne(choice, 0))
        return 0

    def broadcast(self, shapes: Sequence[Shape]) -> Shape:
        """The common shape. Which of two different sizes stretches, if either, is decided by the example."""
        common = shapes[0]
        for shape in shapes[1:]:
            if shape and shape != common:
                rank = max(len(shape), len(common))
                pairs = zip(*((ONE,) * (rank - len(each)) + each for each in (common, shape)))
                common = tuple(self._meet(a, b, common, shape) for a, b in pairs)
        return common

    def _meet(self, a: Expr, b: Expr, *shapes: Shape) -> Expr:
        left, right = self.resolve(a), self.resolve(b)
        if left is right or ONE in (left, right):
            return right if left is ONE else left
        message = f"cannot broadcast {' with '.join(map(self.show_shape, shapes))}"
        for stretched, other in ((a, b), (b, a)):
            if self.example(stretched) == 1 and self.example(other) != 1:
                self.unify(stretched, ONE, message)
                self.stretched.add(stretched)
                return self.resolve(other)
        return self.unify(a, b, message)

    def is_one(self, extent: Expr) -> bool:
        """Whether this is known to be 1."""
        return (extent := self.resolve(extent)) is ONE or extent in map(self.resolve, self.stretched)

    def check_elements(self, shape: Shape) -> None:
        elements = prod(self.example(extent) or 1 for extent in shape)
        limits.check(elements, limits.ELEMENTS, f"the number of elements in a tensor of shape {self.show_shape(shape)}")

    def show(self, expr: Expr, depth: int = 0) -> str:
        if not expr.args:
            return self.spellings.get(expr.attr, str(expr.attr))
        if depth > 4:
            return "..."
        parts = [self.show(arg, depth + 1) for arg in expr.args]
        if expr.op not in SYMBOLS:
            return f"{expr.op}({', '.join(parts)})"
        bare = [arg.op not in SYMBOLS or (expr.op in ("add", "sub") and arg.op != "sub") for arg in expr.args]
        return f" {SYMBOLS[expr.op]} ".join(part if plain else f"({part})" for part, plain in zip(parts, bare))

    def show_shape(self, shape: Shape) -> str:
        return f"[{', '.join(map(self.show, shape))}]"

    def show_with_value(self, expr: Expr) -> str:
        value = self.example(expr)
        return self.show(expr) if expr.is_const or value is None else f"{self.show(expr)} = {value}"

    def _values(self, expr: Expr) -> str:
        known = [self.show_with_value(size(name)) for name in self.examples if name in expr.free]
        return f" (here {', '.join(known)})" if known else ""
