"""Elaborates a function that is called from Python."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lark import Token

from tdsl.backends.sizes import Formulas
from tdsl.dtypes import Type, storage
from tdsl.frontend.annotations import TensorType, new_size_name, static_kind, tensor_type
from tdsl.frontend.arithmetic import adopt
from tdsl.frontend.assemble import Names, assemble
from tdsl.frontend.evaluator import Evaluator
from tdsl.frontend.functions import Formal, Function
from tdsl.frontend.graph import Graph, axes
from tdsl.frontend.interface import (
    FIXED_SIZES,
    MOST_CHANNELS,
    Calling,
    Formula,
    NumberArgument,
    Parameter,
    Signature,
    TensorArgument,
    TensorFeed,
)
from tdsl.frontend.namespaces import Namespace
from tdsl.frontend.numpy import complexes, selections
from tdsl.frontend.schedules import read_schedule
from tdsl.frontend.statics import like
from tdsl.frontend.syntax import Node, name_of, spell, subtrees
from tdsl.frontend.values import LITERALS, TYPES, Complex, Number, Selection, Tensor, Value, describe
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import const, read, walk
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.machine import OPENCL


def signature(namespace: Namespace, name: str) -> Signature:
    definition = namespace.function(name)
    evaluator = Evaluator(definition.source)
    function: Function = evaluator.lookup.value_of(definition)
    opening = function.body.children[0]
    has_doc = opening.data == "discard" and opening.children[0].data == "string"
    doc = inspect.cleandoc("".join(token.value for token in opening.children[0].children)) if has_doc else ""
    try:
        parameters = tuple(_parameter(evaluator, function, formal) for formal in function.open_formals)
        found = Signature(definition.name, doc, parameters, spell(function.returns))
    except RecursionError:
        raise evaluator.locate(Error("this signature is nested too deeply"), definition.node, function.scope) from None
    if found.is_typed and found.needs_examples and not namespace.is_library:
        _check_names(evaluator, function, definition.node)
    return found


def _check_names(evaluator: Evaluator, function: Function, root: Node) -> None:
    """All that can be checked before a call gives ranks and values: that each name is defined somewhere."""
    nodes = list(walk(root.children[2], function.body, operands=subtrees))
    binders = [node.children[1] for node in nodes if node.data in ("loop", "each")]
    binders += [target for node in nodes if node.data == "assign" for target in node.children[:-1]]
    binders += [node.children[0] for node in nodes if node.data == "declare"]
    binders += [node for node in nodes if node.data in ("parameters", "lambda_parameters", "alias")]
    tokens = (x for node in walk(*binders, operands=subtrees) for x in node.children if isinstance(x, Token))
    bound = {token.value for token in tokens if token.type == "NAME"}
    bound |= {node.children[1].value for node in nodes if node.data == "function"} | {"tdsl", "dtype"}
    scope = function.scope.child(dict.fromkeys(bound))
    for node in walk(function.body, operands=lambda node: () if node.data == "raise" else subtrees(node)):
        if node.data == "name":
            evaluator.evaluate(node, scope)


def _parameter(evaluator: Evaluator, function: Function, formal: Formal) -> Parameter:
    declared = _declared_type(evaluator, function, formal)
    default = function.defaults.get(formal.name)
    parameter = Parameter(
        formal.name,
        "tuple" if formal.is_rest else (formal.annotation and static_kind(formal.annotation)) or "any",
        annotation=spell(formal.annotation),
        has_default=formal.name in function.defaults,
        default=default if _is_plain(evaluator.graph, default) else None,
        keyword_only=formal.keyword_only,
    )
    if not declared:
        return parameter
    return parameter._replace(
        kind="tensor", dtype=declared.dtype, rank=None if declared.any_rank else len(declared.sizes)
    )


def _is_plain(graph: Graph, value: Value) -> bool:
    graph.budget.spend(1)
    if isinstance(value, tuple):
        return all(_is_plain(graph, item) for item in value)
    return value is None or type(value) in (bool, int, float, str, *TYPES)


def _declared_type(evaluator: Evaluator, function: Function, formal: Formal) -> TensorType | None:
    try:
        if formal.annotation is None or static_kind(formal.annotation):
            return None
        return tensor_type(evaluator, formal.annotation, function.scope)
    except Error as error:
        raise evaluator.locate(error, formal.node, function.scope) from None


def elaborate(
    namespace: Namespace, name: str, arguments: Mapping[str, Any], target: str = "interp"
) -> tuple[Program, Calling]:
    """The function's program for arguments like these. `interface` says how they are described."""
    definition = namespace.function(name)
    evaluator = Evaluator(definition.source)
    graph = evaluator.graph
    function: Function = evaluator.lookup.value_of(definition)
    place: Any = definition.node.children[1]
    arguments = dict(arguments)
    graph.sizes.fixed, graph.is_for_gpu = arguments.pop(FIXED_SIZES, None), target == OPENCL.name
    try:
        value, statement = evaluator.invoke(function, _Arguments(evaluator, function).declare(arguments))
        if statement.data != "return":
            raise Error(f"{name} returns nothing")
        place = statement
        evaluator.begin(statement.children[0], function.scope)
        results = [_result(graph, item) for item in (value if isinstance(value, tuple) and value else (value,))]
        evaluator.doubles.check(graph, results, statement.children[1])
        wishes = _result_names(None if namespace.is_library else statement.children[1], len(results))
        program, feeds, stages_of = assemble(graph, name, list(zip(wishes, results)))
    except Error as error:
        raise evaluator.locate(error, place, function.scope) from None
    finally:
        evaluator.lookup.opened.clear()  # closes the files now, as the evaluator lasts until cycles are collected
    outgrown = Formulas.of([graph.sizes.resolve(test) for test in graph.sizes.outgrown])
    dtypes = tuple(x.dtype for x in results)
    calling = Calling(feeds, dtypes, isinstance(value, tuple), tuple(graph.guards.items()), outgrown)
    return replace(program, schedule=read_schedule(evaluator, definition, target, stages_of)), calling


def _result(graph: Graph, value: Value) -> Tensor:
    if isinstance(value, Selection):
        raise selections.refusal()
    if isinstance(value, Complex):
        raise complexes.refusal("return")
    if not isinstance(value, (Tensor, *LITERALS)):
        raise Error(f"a result must be a tensor or a number, not {describe(value)}")
    return adopt(graph, value)


def _result_names(returned: Node | None, count: int) -> list[str]:
    parts = subtrees(returned) if returned and returned.data == "tuple" else [returned]
    names = [name_of(part) for part in parts] if len(parts) == count else [None] * count
    return [name or (f"result{k}" if count > 1 else "result") for k, name in enumerate(names)]


class _Arguments:
    """Makes the program's parameters and sizes from the example arguments."""

    def __init__(self, evaluator: Evaluator, function: Function) -> None:
        self.graph, self.function = evaluator.graph, function
        self.types = {formal.name: _declared_type(evaluator, function, formal) for formal in function.open_formals}
        scope = function.scope.child(dict.fromkeys(self.types))
        self.size_names = {new_size_name(size, scope) for t in self.types.values() if t for size in t.sizes}
        self.names = Names([*self.types, *filter(None, self.size_names)])

    def declare(self, arguments: Mapping[str, Any]) -> dict[str, Value]:
        values = dict(arguments)
        for name, declared in self.types.items():
            if name in arguments:
                values[name] = self._value(TensorFeed(name), arguments[name], declared)
            elif declared and not declared.any_rank:
                values[name] = self._tensor(TensorFeed(name), declared.dtype, (None,) * len(declared.sizes), declared)
        rest = {formal.name: () for formal in self.function.formals if formal.is_rest}
        return replace(self.function, formals=[f._replace(is_rest=False) for f in self.function.formals]).bind(
            (), rest | values
        )

    def _value(self, feed: TensorFeed, example: Any, declared: TensorType | None = None) -> Value:
        if isinstance(example, TensorArgument):
            return self._tensor(feed, example.dtype, example.shape, declared)
        if isinstance(example, NumberArgument):
            return example.value if feed.path else Number(Formula("argument", (feed.argument,)), example.value)
        if isinstance(example, tuple):
            items = (self._value(TensorFeed(feed.argument, (*feed.path, k)), item) for k, item in enumerate(example))
            return like(example, tuple(items))
        if not _is_plain(self.graph, example):
            raise Error(f"{feed.argument} cannot be a {type(example).__name__}")
        return example

    def _tensor(
        self, feed: TensorFeed, dtype: Type, example: tuple[int | None, ...], declared: TensorType | None
    ) -> Tensor:
        name = self.names.fresh("_".join(map(str, (feed.argument, *feed.path)))) if feed.path else feed.argument
        spelling = feed.argument + "".join(f"[{k}]" for k in feed.path)
        written = dict(zip(reversed(range(len(example))), reversed(declared.sizes if declared else [])))
        shape = []
        for axis, extent in enumerate(example):
            size = name_of(written.get(axis))
            if size and size in self.size_names and size not in self.graph.sizes.spellings:
                shape.append(self.graph.sizes.declare(size, size, extent))
            elif axis not in written and 0 < axis == len(example) - 1 and extent and extent <= MOST_CHANNELS:
                shape.append(const(extent))
            else:
                shape.append(
                    self.graph.sizes.declare(self.names.fresh(f"{name}_{axis}"), f"{spelling}.shape[{axis}]", extent)
                )
        self.graph.parameters[feed] = Buffer(name, storage(dtype), tuple(shape))
        return Tensor(tuple(shape), read(name, storage(dtype), axes(len(shape))), dtype)
