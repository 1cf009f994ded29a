"""Runs statements at compile time. Loops unroll, and only the side of a branch that is taken is looked at."""

from __future__ import annotations

from lark import Token

from tdsl.frontend import limits, statics
from tdsl.frontend.annotations import check_arguments, check_result
from tdsl.frontend.captured import Package
from tdsl.frontend.expressions import Expressions
from tdsl.frontend.functions import Function, Returned, Scope, formals_of, own_annotation
from tdsl.frontend.graph import Site
from tdsl.frontend.interface import ListValue, Source
from tdsl.frontend.namespaces import check_package
from tdsl.frontend.numpy import assignment, branches
from tdsl.frontend.subscripts import elements
from tdsl.frontend.syntax import Node, first_token, line_of, name_of, spell, subtrees
from tdsl.frontend.values import Complex, Selection, Tensor, Value, describe, shape_of
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import const


class Evaluator(Expressions):
    """Each statement's method gives None, or how it leaves its block: by `return`, `break` or `continue`."""

    def __init__(self, entry: Source) -> None:
        super().__init__()
        self.entry = entry
        self.depth = 0
        self.undecided = 0  # how many branches that only run time decides are open

    def invoke(self, function: Function, arguments: dict[str, Value]) -> Returned:
        graph, scope, site = self.graph, function.scope.child(arguments), self.graph.site
        scope.arguments, scope.purpose = tuple(arguments.values()), site.variable
        if self.depth >= limits.CALL_DEPTH:
            hint = "does a function call itself without end?"
            raise Error(f"the depth of calls is over the limit of {limits.CALL_DEPTH}", hint=hint)
        graph.budget.spend(2 + len(arguments))
        if scope.in_library != site.in_library:
            name = scope.definition.name if scope.in_library else site.name
            graph.site = site._replace(name=name, in_library=scope.in_library)
        self.depth += 1
        try:
            value, place = self._run(function, scope)
            try:
                return check_result(self, value, function.returns, scope) if function.returns else value, place
            except Error as error:
                raise self.locate(error, place, scope) from None
        finally:  # NumPy's rules are tried after the language's have refused
            self.depth -= 1
            graph.site = site

    def _run(self, function: Function, scope: Scope) -> Returned:
        if function.body.data != "block":
            return self.evaluate(function.body, scope), function.body
        check_arguments(self, function, scope)
        value, place = self._block(function.body, scope) or (None, function.body)
        if place.data in ("break", "continue"):
            raise self.locate(Error(f"this `{place.data}` is in no loop"), place, scope)
        return branches.with_early_returns(self.graph, scope, value) if scope.early_returns else value, place

    def _function(self, node: Node, scope: Scope) -> None:
        _, name, parameters, returns, body = node.children
        formals, definition = formals_of(parameters, scope), scope.definition
        is_top = node is definition.node
        defaults = {
            formal.name: self.lookup.captured(f"{formal.name}=", scope)
            if is_top and f"{formal.name}=" in definition.namespace.captured
            else self.evaluate(formal.default, scope)
            for formal in formals
            if formal.default
        }
        bound = {
            parameter: self.lookup.restored(value, parameter, scope)
            for owner, parameter, value in definition.source.bound
            if is_top and owner == name.value
        }
        returns = own_annotation(returns, scope)
        scope.names[name.value] = Function(name.value, formals, defaults, body, scope, returns, bound)

    def _block(self, node: Node, scope: Scope) -> Returned | None:
        for statement in node.children:
            returned: Returned | None = self.evaluate(statement, scope)
            if returned:
                return returned
        return None

    def begin(self, place: Token, scope: Scope, name: str = "value", variable: str | None = None) -> None:
        """Notes the statement that stages made from now on belong to."""
        if not scope.in_library:
            source = scope.definition.source
            is_here = source is self.entry or (source.captured is not None and source.file == self.entry.file)
            line = source.first_line + line_of(place) - 1 if is_here else self.graph.site.line
            self.graph.site = Site(name, line, variable or scope.purpose)

    # Assignments

    def _assign(self, node: Node, scope: Scope) -> None:
        *targets, expression = node.children
        self._begin_assigning(targets[0], scope)
        value = self.evaluate(expression, scope)
        for target in targets:
            self.store(target, value, scope)

    def _begin_assigning(self, target: Node, scope: Scope) -> None:
        if not scope.in_library:
            variable = name_of(target.children[0] if target.data == "subscript" else target)
            self.begin(first_token(target), scope, f"{variable or 'value'}_part", variable or spell(target))

    def _declare(self, node: Node, scope: Scope) -> None:
        target, annotation, expression = node.children
        self._begin_assigning(target, scope)
        value, own = self.evaluate(expression, scope), own_annotation(annotation, scope)
        self.store(target, check_result(self, value, own, scope, spell(target)) if own else value, scope)

    def _update(self, node: Node, scope: Scope) -> None:
        target, symbol, expression = node.children
        self._begin_assigning(target, scope)
        if target.data == "subscript":
            self._update_items(node, scope)
            return
        old, operand = self.evaluate(target, scope), self.evaluate(expression, scope)
        try:
            new = self.binary(symbol[:-1], old, operand, scope)
            if scope.follows_numpy:
                new = assignment.updated(self.graph, old, new, symbol[:-1])
                if isinstance(held := scope.names.get(name_of(target) or ""), ListValue | Selection):
                    _rename(scope, held, new)
                elif isinstance(old, Tensor) and old in self.graph.aliases.latest:
                    self.graph.name(new, name_of(target) or "value")
                    return  # the name keeps the array that it had, which has changed
        except Error as error:
            raise self.locate(error, symbol, scope, [target, expression]) from None
        self.store(target, new, scope)

    def _update_items(self, node: Node, scope: Scope) -> None:
        """The subscript is evaluated once, as in Python, so a mask that is written there is one mask."""
        target, symbol, expression = node.children
        owner, key = self.evaluate(target.children[0], scope), self._key(target, scope)
        old, operand = self._part(target, owner, key, scope), self.evaluate(expression, scope)
        try:
            new = self.binary(symbol[:-1], old, operand, scope)
            if scope.follows_numpy:
                new = assignment.updated(self.graph, old, new, symbol[:-1], in_place=isinstance(owner, tuple))
        except Error as error:
            raise self.locate(error, symbol, scope, [target, expression]) from None
        self._store_items(target, key, new, scope)

    def store(self, target: Node, value: Value, scope: Scope) -> None:
        if name := name_of(target):
            scope.names[name] = value
            if isinstance(value, Tensor) and not scope.in_library:
                self.graph.name(value, name)
        elif target.data == "tuple":
            self._unpack(subtrees(target), value, scope)
        elif target.data == "subscript":
            self._store_items(target, self._key(target, scope), value, scope)
        else:
            raise self.locate(Error("only names can be assigned to"), target, scope)

    def _unpack(self, targets: list[Node], value: Value, scope: Scope) -> None:
        star = next((k for k, each in enumerate(targets) if each.data == "starred"), None)
        if star is None and shape_of(value):
            message = f"cannot unpack the first axis into {len(targets)} names"
            self.graph.sizes.unify(value.shape[0], const(len(targets)), message)
        items = elements(self.graph, value)
        if star is not None and (end := len(items) - len(targets) + star + 1) >= star:
            starred = ListValue(items[star:end]) if scope.follows_numpy else items[star:end]
            targets[star], items = targets[star].children[1], (*items[:star], starred, *items[end:])
        if len(targets) != len(items):
            raise Error(f"cannot unpack {len(items)} values into {len(targets)} names")
        self.graph.budget.spend(len(items))
        for each, item in zip(targets, items):
            self.store(each, item, scope)

    def _store_items(self, target: Node, key: Value, value: Value, scope: Scope) -> None:
        try:
            if not scope.follows_numpy:
                raise Error("values never change once made", hint=_HOW_TO_ASSIGN)
            if isinstance(owner := self.evaluate(target.children[0], scope), ListValue):
                self._change_list(target.children[0], assignment.with_item(self.graph, owner, key, value), scope)
            elif isinstance(owner, Complex):
                assignment.assign_parts(self.graph, owner, key, value)
            elif isinstance(owner, Tensor) and owner.shape:
                changed = assignment.assign(self.graph, owner, key, value)
                if (name := name_of(target.children[0])) and not scope.in_library:
                    self.graph.name(changed, name)
            else:
                raise Error(f"cannot assign to a part of {describe(owner)}")
        except Error as error:
            raise self.locate(error, target, scope, [target.children[0]]) from None

    def _change_list(self, variable: Node, items: tuple[Value, ...], scope: Scope) -> None:
        old = scope.names.get(name_of(variable) or "")
        if old is None or any(old is argument for argument in scope.arguments):
            raise Error("a function can change only a list that it has made and named", hint="copy it with list(...)")
        _rename(scope, old, statics.charged(self.graph, ListValue(items)))

    def _discard(self, node: Node, scope: Scope) -> None:
        (call,) = node.children
        method = call.children[0] if call.data == "call" and len(call.children) == 2 else call
        if method is not call and method.data == "attribute" and method.children[1] in ("append", "extend"):
            owner, item = self.evaluate(method.children[0], scope), self.evaluate(call.children[1], scope)
            if isinstance(owner, ListValue):
                items = (item,) if method.children[1] == "append" else elements(self.graph, item)
                return self._change_list(method.children[0], owner + items, scope)
        self.evaluate(call, scope)

    # Control

    def _return(self, node: Node, scope: Scope) -> Returned:
        keyword, expression = node.children
        self.begin(keyword, scope)
        return (self.evaluate(expression, scope) if expression else None), node

    def _break(self, node: Node, scope: Scope) -> Returned:
        return None, node

    _continue = _break

    def _assert(self, node: Node, scope: Scope) -> None:
        _, condition, explanation = node.children
        test = self.evaluate(condition, scope)
        on_sizes = statics.is_size_test(test) and not self.graph.positions_in(test.body)
        if not on_sizes and isinstance(statics.static(self.graph, test) if isinstance(test, Tensor) else test, Tensor):
            raise Error("assert can test sizes and compile-time values, but not the values of a tensor or an index")
        if on_sizes or not statics.truth(self.graph, test):
            message = (
                statics.text(self.graph, self.evaluate(explanation, scope)) if explanation else "this assertion fails"
            )
            if not on_sizes:
                raise Error(message)
            self.graph.sizes.require(test.body, message)

    def _raise(self, node: Node, scope: Scope) -> None:
        if self.undecided:
            raise Error("a kernel cannot raise an error on a tensor's values", hint="make this test before the call")
        raised = node.children[1]
        parts = self._items(raised.children[1:2], scope) if raised.data == "call" else ()
        raise Error(statics.text(self.graph, parts[0]) if parts else spell(raised))

    def _branch(self, node: Node, scope: Scope) -> Returned | None:
        parts = node.children
        for k in range(0, len(parts) - 1, 2):
            if isinstance(test := self.test(parts[k], scope), Tensor):
                sides = parts[k + 1], Node("branch", parts[k + 2 :])
                self.undecided += 1
                returned = branches.both_ways(self.graph, scope, test, sides, self.evaluate)
                self.undecided -= 1
                return returned
            if test:
                return self._block(parts[k + 1], scope)
        return self._block(parts[-1], scope) if len(parts) % 2 else None

    def _loop(self, node: Node, scope: Scope) -> Returned | None:
        keyword, target, sequence, block = node.children
        for item in self._elements(sequence, scope):
            self.begin(keyword, scope)
            self.store(target, item, scope)
            if (left := self._block(block, scope)) and left[1].data != "continue":
                return None if left[1].data == "break" else left
        return None

    def _with(self, node: Node, scope: Scope) -> Returned | None:
        """Kernels never warn of floating-point errors, so `np.errstate` has nothing to do."""
        _, manager, block = node.children
        if manager.data != "call" or getattr(self.evaluate(manager.children[0], scope), "name", "") != "np.errstate":
            raise Error("tdsl has no `with`, but for np.errstate")
        return self._block(block, scope)

    def _pass(self, node: Node, scope: Scope) -> None:
        pass

    def _delete(self, node: Node, scope: Scope) -> None:
        for name in node.children[1:]:
            scope.names.pop(name.value, None)

    def _import(self, node: Node, scope: Scope) -> None:
        raise Error("imports belong at the top level")

    def _use(self, node: Node, scope: Scope) -> None:
        name, alias = node.children[1].children
        check_package(name, scope.definition.source)
        scope.names[(alias or name).value] = Package(name.value)


def _rename(scope: Scope, old: Value, new: Value) -> None:
    """Every name for a list sees it change."""
    scope.names |= {name: new for name, value in scope.names.items() if value is old}


_HOW_TO_ASSIGN = (
    "build a new one, as in x = select(arange(N) == i, v, x); or write `import numpy as np` at the top of the file, "
    "which brings NumPy's rules, and assignments with them"
)
