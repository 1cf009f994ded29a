"""Runs a syntax tree at compile time. Loops and calls unroll, and operations on tensors add to the graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from string import Formatter

from lark import Token

from tdsl.frontend import limits, statics
from tdsl.frontend.annotations import check_arguments, check_result
from tdsl.frontend.arithmetic import apply
from tdsl.frontend.builtins import BUILTINS, attribute, conversion
from tdsl.frontend.functions import Function, Scope, formals_of
from tdsl.frontend.graph import Graph, Site
from tdsl.frontend.interface import Source
from tdsl.frontend.namespaces import Definition, library
from tdsl.frontend.parser import parse_expression
from tdsl.frontend.subscripts import elements, subscript
from tdsl.frontend.suggestions import suggest
from tdsl.frontend.syntax import Node, first_token, line_of, name_of, span, subtrees
from tdsl.frontend.templates import Templates
from tdsl.frontend.values import LITERALS, TYPES, Builtin, Tensor, Value, describe
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import BOOL

_UNFINISHED = object()

Returned = tuple[Value, Node]  # a function's result, and its `return` statement


class Evaluator:
    """Has a method `_<rule>` for each rule of the grammar that makes an expression or a statement."""

    def __init__(self, entry: Source) -> None:
        self.entry = entry
        self.graph = Graph(lambda function, *arguments: self.call(function, arguments, {}), self._from_library)
        self.templates = Templates(self.graph, lambda function, arguments: self.invoke(function, arguments)[0])
        self.globals: dict[Definition, Value] = {}
        self.met: set[Node] = set()
        self.depth = 0

    def evaluate(self, node: Node, scope: Scope) -> Value:
        if not scope.in_library and node not in self.met:
            self.met.add(node)
            self.graph.budget.earn()
        try:
            self.graph.budget.spend(1)
            return _METHODS[node.data](self, node, scope)
        except Error as error:
            raise self.locate(error, node, scope) from None
        except RecursionError:
            raise Error("expressions and calls are nested too deeply") from None

    def locate(self, error: Error, place: Node | Token, scope: Scope) -> Error:
        """An error takes the innermost place in the user's own code that it passes through."""
        if error.at or scope.in_library:
            return error
        return Error(error.message, span(scope.definition.source, place), error.hint)

    # Names

    def _name(self, node: Node, scope: Scope) -> Value:
        name = node.children[0].value
        inner: Scope | None = scope
        while inner:
            if name in inner.names:
                return inner.names[name]
            inner = inner.parent
        if definition := scope.definition.namespace.definitions.get(name):
            return self.value_of(definition)
        return self._standard(name, scope)

    def _standard(self, name: str, scope: Scope) -> Value:
        if not name.startswith("_") or scope.in_library:
            if name in BUILTINS:
                return BUILTINS[name]
            if name in library().definitions:
                return self._from_library(name)
        known = [other for other in (*BUILTINS, *library().definitions) if not other.startswith("_")]
        known += scope.definition.namespace.definitions
        inner: Scope | None = scope
        while inner:
            known += inner.names
            inner = inner.parent
        raise Error(f"{name:.100} is not defined", hint=suggest(name, known))

    def value_of(self, definition: Definition) -> Value:
        if definition not in self.globals:
            self.globals[definition] = _UNFINISHED
            scope, site = Scope(definition), self.graph.site
            self.evaluate(definition.node, scope)
            self.graph.site = site
            self.globals[definition] = scope.names[definition.name]
        if self.globals[definition] is _UNFINISHED:
            raise Error(f"{definition.name} is defined in terms of itself")
        return self.globals[definition]

    def _attribute(self, node: Node, scope: Scope) -> Value:
        owner, name = node.children
        if _is_python_prefix(owner, scope):
            return self._standard(name.value, scope)
        value = self.evaluate(owner, scope)
        try:
            return attribute(self.graph, value, name.value)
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
        return self._items(subtrees(node), scope)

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
                self._store(clauses[0].children[1], item, scope)
                yield from self._iterations(clauses[1:], scope)
        elif self._holds(clauses[0].children[0], scope):
            yield from self._iterations(clauses[1:], scope)

    def _elements(self, node: Node, scope: Scope) -> tuple[Value, ...]:
        items = elements(self.graph, self.evaluate(node, scope))
        self.graph.budget.spend(len(items))
        return items

    def _subscript(self, node: Node, scope: Scope) -> Value:
        owner, key = node.children
        value = self.evaluate(owner, scope)
        return subscript(
            self.graph, value, self._items([key], scope) if key.data == "starred" else self.evaluate(key, scope)
        )

    def _slice(self, node: Node, scope: Scope) -> Value:
        return slice(*(self.evaluate(bound.children[0], scope) if bound.children else None for bound in subtrees(node)))

    # Operators

    def _chain(self, node: Node, scope: Scope) -> Value:
        value = self.evaluate(node.children[0], scope)
        for symbol, operand in zip(node.children[1::2], node.children[2::2]):
            right = self.evaluate(operand, scope)
            try:
                value = statics.binary(self.graph, symbol.value, value, right)
            except Error as error:
                raise self.locate(error, symbol, scope) from None
        return value

    def _unary(self, node: Node, scope: Scope) -> Value:
        symbol, value = node.children[0], self.evaluate(node.children[1], scope)
        if symbol == "+" and isinstance(value, (Tensor, *LITERALS)):
            return value
        return apply(self.graph, {"+": "add", "-": "neg", "~": "not"}[symbol], value)

    def _comparison(self, node: Node, scope: Scope) -> Value:
        tests = self._comparisons(node, scope)
        return next(tests) if len(node.children) == 3 else statics.join(self.graph, "and", tests)

    def _comparisons(self, node: Node, scope: Scope) -> Iterator[Value]:
        left = self.evaluate(node.children[0], scope)
        for comparator, operand in zip(node.children[1::2], node.children[2::2]):
            right = self.evaluate(operand, scope)
            try:
                test = statics.compare(self.graph, " ".join(comparator.children), left, right)
            except Error as error:
                raise self.locate(error, comparator, scope) from None
            yield test
            left = right

    def _logic(self, node: Node, scope: Scope) -> Value:
        op, operands = node.children[1].value, node.children[::2]
        for position, operand in enumerate(operands[:-1]):
            value = self.evaluate(operand, scope)
            if statics.is_size_test(value):
                rest = [operand, *operands[position + 1 :]]
                return statics.join(self.graph, op, (value if x is operand else self.evaluate(x, scope) for x in rest))
            if statics.truth(self.graph, value) == (op == "or"):
                return value
        return self.evaluate(operands[-1], scope)

    def _not(self, node: Node, scope: Scope) -> Value:
        return statics.negate(self.graph, self.evaluate(node.children[1], scope))

    def _conditional(self, node: Node, scope: Scope) -> Value:
        a, test, b = node.children
        return self.evaluate(a if self._holds(test, scope) else b, scope)

    def _holds(self, test: Node, scope: Scope) -> bool:
        try:
            return statics.truth(self.graph, self.evaluate(test, scope))
        except Error as error:
            raise self.locate(error, test, scope) from None

    # Functions

    def _closure(self, name: str, parameters: Node, body: Node, scope: Scope, returns: Node | None = None) -> Function:
        formals = formals_of(parameters)
        defaults = {formal.name: self.evaluate(formal.default, scope) for formal in formals if formal.default}
        return Function(name, formals, defaults, body, scope, returns)

    def _lambda(self, node: Node, scope: Scope) -> Function:
        return self._closure("the lambda", node.children[1], node.children[2], scope)

    def _function(self, node: Node, scope: Scope) -> None:
        _, name, parameters, returns, body = node.children
        scope.names[name.value] = self._closure(name.value, parameters, body, scope, returns)

    def _call(self, node: Node, scope: Scope) -> Value:
        function = self.evaluate(node.children[0], scope)
        arguments = node.children[1:]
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
        return self.call(function, positional, keywords)

    def _from_library(self, name: str) -> Value:
        return self.value_of(library().definitions[name])

    def call(self, function: Value, positional: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        if isinstance(function, Function):
            arguments = function.bind(positional, keywords)
            if function.scope.in_library and not self.graph.site.in_library:
                return self.templates.call(function, arguments)
            return self.invoke(function, arguments)[0]
        if function is BOOL and len(positional) == 1 and not keywords:
            return conversion("bool", self.graph, positional[0])
        if not isinstance(function, Builtin):
            hint = f"convert with cast(x, {function})" if isinstance(function, TYPES) else None
            raise Error(f"{describe(function)} cannot be called", hint=hint)
        if not function.name.startswith("_"):
            _check_builtin_call(function.name, function.run, len(positional), tuple(keywords))
        return function.run(self.graph, *positional, **keywords)

    def invoke(self, function: Function, arguments: dict[str, Value]) -> Returned:
        graph, scope = self.graph, function.scope.child(arguments)
        site, in_library = graph.site, scope.in_library
        if in_library != site.in_library:
            graph.site = Site(scope.definition.name if in_library else site.name, site.line, in_library)
        self.depth += 1
        if self.depth > limits.CALL_DEPTH:
            raise Error(
                f"the depth of calls is over the limit of {limits.CALL_DEPTH}",
                hint="does a function call itself without end?",
            )
        graph.budget.spend(2 + len(arguments))
        if function.body.data != "block":
            value, place = self.evaluate(function.body, scope), function.body
        else:
            check_arguments(self, function, scope)
            value, place = self._block(function.body, scope) or (None, function.body)
        if function.returns:
            try:
                value = check_result(self, value, function.returns, scope)
            except Error as error:
                raise self.locate(error, place, scope) from None
        self.depth -= 1
        graph.site = site
        return value, place

    # Statements. Each gives None, or what it returns.

    def _block(self, node: Node, scope: Scope) -> Returned | None:
        for statement in node.children:
            returned: Returned | None = self.evaluate(statement, scope)
            if returned:
                return returned
        return None

    def begin(self, name: str, place: Token, scope: Scope) -> None:
        """Notes the statement that stages made from now on belong to."""
        if not scope.in_library:
            is_entry = scope.definition.source is self.entry
            self.graph.site = Site(
                name, self.entry.first_line + line_of(place) - 1 if is_entry else self.graph.site.line
            )

    def _assign(self, node: Node, scope: Scope) -> None:
        *targets, expression = node.children
        if not scope.in_library:
            self.begin(f"{name_of(targets[0]) or 'value'}_part", first_token(node), scope)
        value = self.evaluate(expression, scope)
        for target in targets:
            self._store(target, value, scope)

    def _store(self, target: Node, value: Value, scope: Scope) -> None:
        if name := name_of(target):
            scope.names[name] = value
            if isinstance(value, Tensor) and not scope.in_library:
                self.graph.name(value, name)
        elif target.data == "tuple":
            targets, items = subtrees(target), elements(self.graph, value)
            star = next((k for k, each in enumerate(targets) if each.data == "starred"), None)
            if star is not None and (end := len(items) - len(targets) + star + 1) >= star:
                targets[star], items = targets[star].children[1], (*items[:star], items[star:end], *items[end:])
            if len(targets) != len(items):
                raise Error(f"cannot unpack {len(items)} values into {len(targets)} names")
            self.graph.budget.spend(len(items))
            for each, item in zip(targets, items):
                self._store(each, item, scope)
        else:
            hint = "values never change once made; build a new one with select() or compute()"
            raise self.locate(Error("only names can be assigned to", hint=hint), target, scope)

    def _return(self, node: Node, scope: Scope) -> Returned:
        keyword, expression = node.children
        self.begin("value", keyword, scope)
        return (self.evaluate(expression, scope) if expression else None), node

    def _assert(self, node: Node, scope: Scope) -> None:
        _, condition, explanation = node.children
        test = self.evaluate(condition, scope)
        on_sizes = statics.is_size_test(test) and not self.graph.positions_in(test.body)
        if isinstance(test, Tensor) and not on_sizes and not test.body.is_const:
            raise Error("assert can test sizes and compile-time values, but not the values of a tensor or an index")
        if on_sizes or not statics.truth(self.graph, test):
            message = (
                statics.text(self.graph, self.evaluate(explanation, scope)) if explanation else "this assertion fails"
            )
            if not on_sizes:
                raise Error(message)
            self.graph.sizes.require(test.body, message)

    def _branch(self, node: Node, scope: Scope) -> Returned | None:
        parts = node.children
        for test, block in zip(parts[::2], parts[1::2]):
            if self._holds(test, scope):
                return self._block(block, scope)
        return self._block(parts[-1], scope) if len(parts) % 2 else None

    def _loop(self, node: Node, scope: Scope) -> Returned | None:
        keyword, target, sequence, block = node.children
        for item in self._elements(sequence, scope):
            self.begin("value", keyword, scope)
            self._store(target, item, scope)
            if returned := self._block(block, scope):
                return returned
        return None

    def _discard(self, node: Node, scope: Scope) -> None:
        self.evaluate(node.children[0], scope)

    def _pass(self, node: Node, scope: Scope) -> None:
        pass

    def _import(self, node: Node, scope: Scope) -> None:
        raise Error("imports belong at the top level")


_METHODS = {name[1:]: method for name, method in vars(Evaluator).items() if name.startswith("_")}


def _is_python_prefix(node: Node, scope: Scope) -> bool:
    """Python functions may write `tdsl.` or `tdsl.ops.` before the language's own names."""
    if node.data == "attribute":
        return name_of(node.children[0]) == "tdsl" and node.children[1] == "ops"
    return name_of(node) == "tdsl" and "tdsl" not in scope.names


@lru_cache(maxsize=256)
def _check_builtin_call(name: str, run: Callable[..., Value], count: int, keywords: tuple[str, ...]) -> None:
    try:
        inspect.signature(run).bind(None, *range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise Error(f"in the call of {name}: {error}") from None
