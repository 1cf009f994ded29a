"""Evaluates expressions at compile time. Calls are inlined, and operations on tensors add to the graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from string import Formatter

from lark import Token

from tdsl.frontend import limits, statics
from tdsl.frontend.attributes import attribute
from tdsl.frontend.builtins import conversion
from tdsl.frontend.captured import Package, Record
from tdsl.frontend.constants import apply_with_lists
from tdsl.frontend.functions import Function, Returned, Scope, check_builtin_call, check_not_a_reduction, formals_of
from tdsl.frontend.graph import Graph
from tdsl.frontend.interface import ListValue, SizesNeeded
from tdsl.frontend.lookup import Lookup, usable
from tdsl.frontend.namespaces import Namespace, library
from tdsl.frontend.numpy import assignment, branches, functions, promotion
from tdsl.frontend.numpy.doubles import Doubles
from tdsl.frontend.parser import parse_expression
from tdsl.frontend.subscripts import elements, split_key, subscript
from tdsl.frontend.suggestions import Rewrite
from tdsl.frontend.syntax import Node, is_list, span, spell, spell_operand, subtrees
from tdsl.frontend.templates import Templates
from tdsl.frontend.values import LITERALS, TYPES, Builtin, Tensor, Value, describe, example
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import BOOL, DType


class Expressions(ABC):
    """Has a method `_<rule>` for each rule of the grammar that makes an expression. `Evaluator` adds statements."""

    def __init__(self) -> None:
        self.graph = Graph(lambda function, *arguments, **named: self.call(function, arguments, named), self._value_of)
        self.lookup = Lookup(self.graph, self.evaluate)
        self.templates = Templates(self.graph, lambda function, arguments: self.invoke(function, arguments)[0])
        self.doubles = Doubles()
        self.met: set[Node] = set()
        self.methods = _methods(type(self))

    @abstractmethod
    def invoke(self, function: Function, arguments: dict[str, Value]) -> Returned: ...

    @abstractmethod
    def store(self, target: Node, value: Value, scope: Scope) -> None: ...

    def evaluate(self, node: Node, scope: Scope) -> Value:
        if not scope.in_library and node not in self.met:
            self.met.add(node)
            self.graph.budget.earn()
        self.graph.budget.left -= 1  # whatever can repeat calls `spend`, which checks
        try:
            value = self.methods[node.data](self, node, scope)
        except Error as error:
            raise self.locate(error, node, scope) from None
        except RecursionError:
            raise Error("expressions and calls are nested too deeply") from None
        if not scope.in_library:
            self.doubles.notice(self.graph, value, node, scope)
        return value

    def locate(self, error: Error, place: Node | Token, scope: Scope, operands: Sequence[Node] = ()) -> Error:
        """An error takes the innermost place in the user's own code that it passes through."""
        if error.at or scope.in_library:
            return error
        if isinstance(error, Rewrite):
            error = error.filled([spell_operand(x) for x in operands], ", ".join(map(spell, operands)))
        kind = SizesNeeded if isinstance(error, SizesNeeded) else Error
        return kind(error.message, span(scope.definition.source, place), error.hint)

    def _value_of(self, name: str, namespace: Callable[[], Namespace] = library) -> Value:
        return self.lookup.value_of(namespace().definitions[name])

    # Names

    def _name(self, node: Node, scope: Scope) -> Value:
        name = node.children[0].value
        is_plain_local = name in scope.names and not scope.follows_numpy  # most of all that is ever evaluated
        return scope.names[name] if is_plain_local else self.lookup.name(name, scope)

    def _attribute(self, node: Node, scope: Scope) -> Value:
        owner, name = node.children
        value = self.evaluate(owner, scope)
        try:
            if isinstance(value, Package):
                return self.lookup.member(value, name.value, scope)
            return usable(name.value, attribute(self.graph, value, name.value))
        except Error as error:
            raise self.locate(error, name, scope) from None

    # Literals and tuples

    def _constant(self, node: Node, scope: Scope) -> Value:
        return node.children[0].value

    def _string(self, node: Node, scope: Scope) -> str:
        if len(node.children) == 1 and node.children[0][0] in "'\"":
            return str(node.children[0].value)
        parts = [self._formatted(t.value, scope) if t.startswith(("f", "rf")) else t.value for t in node.children]
        return "".join(parts)

    def _formatted(self, template: str, scope: Scope) -> str:
        result = ""
        try:
            for literal, field, specification, converter in Formatter().parse(template):
                result += literal
                if field is not None:
                    if specification:
                        raise Error("an f-string's fields take no format")
                    result += statics.text(self.graph, self._quoted(field, scope), converter == "r")
                statics.charged(self.graph, result)
        except ValueError as error:
            raise Error(f"in this f-string: {error}") from None
        except Error as error:
            raise Error(error.message, hint=error.hint) from None
        return result

    def _quoted(self, text: str, scope: Scope) -> Value:
        self.graph.budget.spend(len(text))
        return self.evaluate(parse_expression(text), scope)

    def _tuple(self, node: Node, scope: Scope) -> Value:
        items = self._items(subtrees(node), scope)
        return ListValue(items) if is_list(node) else items

    def _listed(self, node: Node, scope: Scope) -> Value:
        return ListValue(self.evaluate(node.children[1], scope))

    def _items(self, nodes: Sequence[Node], scope: Scope) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            if node.data == "starred":
                items += elements(self.graph, self.evaluate(node.children[1], scope))
                limits.check(len(items), limits.LENGTH, "the length")
            else:
                items.append(self.evaluate(node, scope))
        return tuple(items)

    def _starred(self, node: Node, scope: Scope) -> Value:
        raise Error("`*` unpacks only within a tuple, a subscript or a call")

    def _comprehension(self, node: Node, scope: Scope) -> Value:
        element, *clauses = node.children
        items = tuple(self.evaluate(element, inner) for inner in self._iterations(clauses, scope.child({})))
        return statics.charged(self.graph, items)

    def _iterations(self, clauses: list[Node], scope: Scope) -> Iterator[Scope]:
        if not clauses:
            yield scope
        elif clauses[0].data == "each":
            for item in self._elements(clauses[0].children[2], scope):
                self.store(clauses[0].children[1], item, scope)
                yield from self._iterations(clauses[1:], scope)
        elif self.holds(clauses[0].children[0], scope):
            yield from self._iterations(clauses[1:], scope)

    def _elements(self, node: Node, scope: Scope) -> tuple[Value, ...]:
        items = elements(self.graph, self.evaluate(node, scope))
        self.graph.budget.spend(len(items))
        return items

    def _subscript(self, node: Node, scope: Scope) -> Value:
        return self._part(node, self.evaluate(node.children[0], scope), self._key(node, scope), scope)

    def _part(self, node: Node, value: Value, key: Value, scope: Scope) -> Value:
        try:
            if isinstance(value, Record):
                return usable(spell(node), attribute(self.graph, value, statics.static(self.graph, key)))
            if isinstance(value, Builtin) and value.name in functions.SUBSCRIPTED:
                return value.run(self.graph, *split_key(key))
            return (assignment.view if scope.follows_numpy else subscript)(self.graph, value, key)
        except Error as error:
            raise self.locate(error, node, scope, [node]) from None

    def _key(self, node: Node, scope: Scope) -> Value:
        key = node.children[1]
        return self._items([key], scope) if key.data == "starred" else self.evaluate(key, scope)

    def _slice(self, node: Node, scope: Scope) -> Value:
        return slice(*(self.evaluate(bound.children[0], scope) if bound.children else None for bound in subtrees(node)))

    # Operators

    def binary(self, symbol: str, a: Value, b: Value, scope: Scope) -> Value:
        if symbol == "@":
            matmul = functions.function("matmul") if scope.follows_numpy else self.graph.library("matmul")
            return self.call(matmul, (a, b), {})
        return statics.binary(self.graph, symbol, a, b, _rules(scope))

    def _chain(self, node: Node, scope: Scope) -> Value:
        parts = node.children
        value = self.evaluate(parts[0], scope)
        for k in range(1, len(parts), 2):
            right = self.evaluate(parts[k + 1], scope)
            try:
                value = self.binary(parts[k].value, value, right, scope)
            except Error as error:
                left = Node("chain", parts[:k]) if k > 1 else parts[0]
                raise self.locate(error, parts[k], scope, [left, parts[k + 1]]) from None
        return value

    def _unary(self, node: Node, scope: Scope) -> Value:
        symbol, value = node.children[0], self.evaluate(node.children[1], scope)
        if symbol == "+" and isinstance(value, (Tensor, *LITERALS)):
            return assignment.copied(self.graph, value)
        return _rules(scope)(self.graph, {"+": "add", "-": "neg", "~": "not"}[symbol], value)

    def _comparison(self, node: Node, scope: Scope) -> Value:
        tests = self._comparisons(node, scope)
        return next(tests) if len(node.children) == 3 else statics.join(self.graph, "and", tests)

    def _comparisons(self, node: Node, scope: Scope) -> Iterator[Value]:
        left = self.evaluate(node.children[0], scope)
        for comparator, operand in zip(node.children[1::2], node.children[2::2]):
            right = self.evaluate(operand, scope)
            try:
                test = statics.compare(self.graph, " ".join(comparator.children), left, right, _rules(scope))
            except Error as error:
                raise self.locate(error, comparator, scope) from None
            yield test
            left = right

    def _logic(self, node: Node, scope: Scope) -> Value:
        operands = node.children[::2]
        for position, operand in enumerate(operands[:-1]):
            op, value = node.children[1].value, self.evaluate(operand, scope)
            if statics.is_size_test(value):
                return self._after_size_test(op, value, operands[position + 1 :], scope)
            if isinstance(test := self.decide(value, scope), Tensor):
                rest = self._logic(Node("logic", node.children[2 * position + 2 :]), scope)
                return branches.merged(self.graph, test, *((value, rest) if op == "or" else (rest, value)))
            if test == (op == "or"):
                return value
        return self.evaluate(operands[-1], scope)

    def _after_size_test(self, op: str, first: Tensor, rest: list[Node], scope: Scope) -> Value:
        """Tests on sizes join into one. Only where NumPy code goes on to another kind of value are they decided."""
        graph, decisive = self.graph, op == "or"
        test = statics.join(graph, op, chain([first], (self.evaluate(x, scope) for x in rest[:-1])))
        if test is decisive:
            return test
        last = self.evaluate(rest[-1], scope)
        is_test = isinstance(example(last), bool) or statics.is_size_test(last)
        if is_test or not scope.follows_numpy or graph.positions_in(first.body):
            return statics.join(graph, op, (test, last))
        return decisive if self.decide(test, scope) == decisive else last

    def _not(self, node: Node, scope: Scope) -> Value:
        value = self.evaluate(node.children[1], scope)
        if statics.is_size_test(value) or not scope.follows_numpy:
            return statics.negate(self.graph, value)
        return apply_with_lists(self.graph, "not", self.decide(value, scope))

    def _conditional(self, node: Node, scope: Scope) -> Value:
        a, condition, b = node.children
        if isinstance(test := self.test(condition, scope), Tensor):
            return branches.merged(self.graph, test, self.evaluate(a, scope), self.evaluate(b, scope))
        return self.evaluate(a if test else b, scope)

    def decide(self, value: Value, scope: Scope) -> bool | Tensor:
        """Whether a value counts as true. Only in NumPy code may that be left to run time."""
        return (branches.decided if scope.follows_numpy else statics.truth)(self.graph, value)

    def test(self, node: Node, scope: Scope) -> bool | Tensor:
        try:
            return self.decide(self.evaluate(node, scope), scope)
        except Error as error:
            raise self.locate(error, node, scope) from None

    def holds(self, node: Node, scope: Scope) -> bool:
        return statics.truth(self.graph, self.test(node, scope))

    # Functions

    def _lambda(self, node: Node, scope: Scope) -> Function:
        formals = formals_of(node.children[1], scope)
        defaults = {formal.name: self.evaluate(formal.default, scope) for formal in formals if formal.default}
        return Function("the lambda", formals, defaults, node.children[2], scope)

    def _call(self, node: Node, scope: Scope) -> Value:
        callee, *arguments = node.children
        function = self.evaluate(callee, scope)
        keywords: dict[str, Value] = {}
        positional = self._items([x for x in arguments if x.data != "keyword"], scope)
        for argument in arguments:
            if argument.data == "keyword":
                name, value = argument.children
                if name.value in keywords:
                    raise self.locate(Error(f"{name} is given twice"), name, scope)
                keywords[name.value] = self.evaluate(value, scope)
            elif keywords:
                raise self.locate(Error("a positional argument cannot follow a keyword"), argument, scope)
        if scope.follows_numpy and _converts(function, positional):
            function, keywords = functions.function("asarray"), {"dtype": function}
        try:
            return self.call(function, positional, keywords)
        except Rewrite as error:
            is_method = isinstance(function, Builtin) and function.name.startswith(".") and callee.data == "attribute"
            raise self.locate(error, node, scope, callee.children[:is_method] + arguments) from None

    def call(self, function: Value, positional: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        if not self.graph.site.in_library:
            check_not_a_reduction(function, positional, keywords)
        if isinstance(function, Function):
            arguments = function.bind(positional, keywords)
            if function.scope.in_library and not self.graph.site.in_library:
                return assignment.copied(self.graph, self.templates.call(function, arguments))
            return self.invoke(function, arguments)[0]
        if function is BOOL and len(positional) == 1 and not keywords:
            return conversion("bool", self.graph, positional[0])
        if not isinstance(function, Builtin):
            hint = f"convert with cast(x, {function})" if isinstance(function, TYPES) else None
            raise Error(f"{describe(function)} cannot be called", hint=hint)
        if not function.name.startswith(("_", "np.", ".")):
            check_builtin_call(function, len(positional), tuple(keywords))
        return function.run(self.graph, *positional, **keywords)


def _converts(function: Value, arguments: Sequence[Value]) -> bool:
    """Whether this is a call such as `np.uint8(x)`. `bool` of what is known at compile time stays Python's."""
    is_data = any(isinstance(x, Tensor) and x.body.reads_memory for x in arguments)
    return isinstance(function, DType) and (function is not BOOL or is_data)


def _rules(scope: Scope) -> statics.Apply:
    return promotion.operate if scope.follows_numpy else apply_with_lists


@lru_cache(maxsize=1)
def _methods(kind: type) -> dict[str, Callable[[Expressions, Node, Scope], Value]]:
    return {name[1:]: getattr(kind, name) for name in dir(kind) if name.startswith("_") and name[1] != "_"}
