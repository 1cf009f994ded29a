"""What the annotations of parameters and results say, and checking values against them."""

from typing import NamedTuple, Protocol

from tdsl.dtypes import QUANTIZED_TYPES, Type
from tdsl.frontend.arithmetic import adopt, convert
from tdsl.frontend.functions import Function, Scope
from tdsl.frontend.graph import Graph
from tdsl.frontend.interface import STATIC_KINDS, ListValue
from tdsl.frontend.parser import parse_expression
from tdsl.frontend.statics import size_expression, static
from tdsl.frontend.syntax import Node, line_of, name_of, spell, subtrees
from tdsl.frontend.values import LITERALS, TYPES, Builtin, Tensor, Value, describe, index_value, is_constant_size
from tdsl.lowering.errors import Error

STATIC_CLASSES = dict(zip(STATIC_KINDS, ((int,), (int, float), (str,), (bool,), (tuple, ListValue), TYPES)))


class Evaluator(Protocol):
    """What reading an annotation needs of `evaluator.Evaluator`, which is built on this module."""

    graph: Graph

    def evaluate(self, node: Node, scope: Scope) -> Value: ...
    def locate(self, error: Error, place: Node, scope: Scope) -> Error: ...


class TensorType(NamedTuple):
    """`any_rank` means that the sizes follow `...`."""

    dtype: Type
    sizes: list[Node]
    any_rank: bool = False


def unquoted(node: Node) -> Node:
    """Python functions may quote their annotations."""
    if node.data != "string":
        return node
    token = node.children[0]
    return parse_expression(token.value, line_of(token), token.column)


def static_kind(annotation: Node) -> str | None:
    return name if (name := name_of(unquoted(annotation))) in STATIC_KINDS else None


def tensor_type(evaluator: Evaluator, annotation: Node, scope: Scope) -> TensorType:
    element = unquoted(annotation)
    sizes: list[Node] = []
    if element.data == "subscript":
        element, keys = element.children
        sizes = subtrees(keys) if keys.data == "tuple" else [keys]
    dtype = evaluator.evaluate(element, scope)
    if not isinstance(dtype, TYPES):
        hint = f"write a type such as u8[H, W] or f32, or one of {', '.join(STATIC_KINDS)}"
        if isinstance(dtype, Builtin) and dtype.name in QUANTIZED_TYPES:
            hint = "a quantized type needs its parameters, as in qasymm8(0.5, 10)[H, W]"
        raise evaluator.locate(Error(f"{spell(element)} is not an element type", hint=hint), element, scope)
    any_rank = bool(sizes) and sizes[0].data == "constant" and sizes[0].children[0].value is ...
    return TensorType(dtype, sizes[any_rank:], any_rank)


def new_size_name(size: Node, scope: Scope) -> str | None:
    """The name, if this size in an annotation introduces one."""
    name = name_of(size)
    constant = scope.definition.namespace.definitions.get(name or "")
    return None if name in scope.names or (constant and not constant.is_function) else name


def check_arguments(evaluator: Evaluator, function: Function, scope: Scope) -> None:
    """Gives the arguments in `scope` their declared types, and adds the sizes that the annotations name."""
    graph, names = evaluator.graph, scope.names
    declared = []
    for formal in function.formals:
        value = names[formal.name]
        if formal.annotation is None or (value is None and function.defaults.get(formal.name, ...) is None):
            continue
        if kind := static_kind(formal.annotation):
            if type(known := static(graph, value)) not in STATIC_CLASSES[kind]:
                if scope.follows_numpy and kind in ("int", "float") and isinstance(value, Tensor) and not value.shape:
                    continue  # NumPy code passes sizes and single elements as numbers
                message = f"{formal.name} of {function.name} must be a compile-time {kind}, not {describe(value)}"
                hint = "name a type, without quotes, such as s32, f32 or qasymm8(0.5, 10)"
                raise Error(message, hint=hint if kind == "dtype" else None)
            names[formal.name] = known
            continue
        expected = tensor_type(evaluator, formal.annotation, function.scope)
        tensor = names[formal.name] = _as_declared(evaluator, value, expected, formal.name, formal.annotation)
        declared.append((tensor, expected, formal.name, formal.annotation))
        for size, extent in zip(reversed(expected.sizes), reversed(tensor.shape)):
            if name := new_size_name(size, scope):
                names[name] = index_value(graph.sizes.resolve(extent))
    for entry in declared:
        _check_sizes(evaluator, *entry, scope)


def check_result(evaluator: Evaluator, value: Value, annotation: Node, scope: Scope, what: str = "the result") -> Value:
    node = unquoted(annotation)
    if node.data == "subscript" and name_of(node.children[0]) == "tuple" and node.children[1].data == "tuple":
        node = node.children[1]
    if node.data == "tuple":
        if not isinstance(value, tuple) or len(value) != len(subtrees(node)):
            raise Error(f"{what} must be {spell(node)}, not {describe(value)}")
        return tuple(check_result(evaluator, item, part, scope, what) for item, part in zip(value, subtrees(node)))
    if static_kind(node) and scope.follows_numpy and isinstance(value, Tensor) and not value.shape:
        return static(evaluator.graph, value) if is_constant_size(value) else value
    if (kind := static_kind(node)) and not (kind == "bool" and isinstance(value, Tensor)):
        if type(known := static(evaluator.graph, value)) not in STATIC_CLASSES[kind]:
            raise Error(f"{what} must be a compile-time {kind}, not {describe(value)}")
        return known
    expected = tensor_type(evaluator, node, scope)
    tensor = _as_declared(evaluator, value, expected, what, node)
    _check_sizes(evaluator, tensor, expected, what, node, scope)
    return tensor


def _as_declared(evaluator: Evaluator, value: Value, expected: TensorType, what: str, annotation: Node) -> Tensor:
    graph = evaluator.graph
    if not isinstance(value, (Tensor, *LITERALS)):
        raise Error(f"{what} must be {spell(annotation)}, not {describe(value)}")
    tensor = adopt(graph, value, expected.dtype)
    if tensor.dtype != expected.dtype:
        raise Error(
            f"{what} must be {expected.dtype}, not {tensor.dtype}", hint=f"convert it with cast(x, {expected.dtype})"
        )
    if len(tensor.shape) < len(expected.sizes) or (len(tensor.shape) > len(expected.sizes) and not expected.any_rank):
        raise Error(
            f"{what} must be {spell(annotation)}, of rank {len(expected.sizes)}, not of rank {len(tensor.shape)}"
        )
    return convert(graph, "cast", tensor, expected.dtype) if tensor.is_index else tensor


def _check_sizes(
    evaluator: Evaluator, tensor: Tensor, expected: TensorType, what: str, annotation: Node, scope: Scope
) -> None:
    graph = evaluator.graph
    for axis, size in enumerate(expected.sizes, len(tensor.shape) - len(expected.sizes)):
        try:
            extent = size_expression(graph, evaluator.evaluate(size, scope), "a size")
            if extent.is_const and extent.attr < 0:
                raise Error("a size cannot be negative")
        except Error as error:
            raise evaluator.locate(error, size, scope) from None
        graph.sizes.unify(tensor.shape[axis], extent, f"{what} must be {spell(annotation)}, but axis {axis} differs")
