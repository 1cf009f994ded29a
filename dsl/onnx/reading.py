"""From ONNX's messages to a `Graph`. ONNX checks each node, gives its types, and expands its own functions."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, helper
from onnx.checker import ValidationError
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError, infer_node_outputs

from tdsl.lowering.ir.ops import Array
from tdsl.onnx import support
from tdsl.onnx.files import TYPES, Inconsistent, Tensors, type_name
from tdsl.onnx.graph import Graph, Node, Value

_CALL_DEPTH = 32
_MOST_NODES = 200_000  # functions that call each other can multiply them without end
_SHAPE_LENGTH = 16  # ONNX is shown the values of constants up to this size, which may be shapes
_CONSTANT_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


@dataclass
class _Scope:
    """Where nodes go, and what their names mean. Within a function, `arguments` has the call's attributes."""

    opsets: Mapping[str, int]
    values: MutableMapping[str, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    declared: Mapping[str, TypeProto] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0

    def find(self, name: str) -> Value:
        if name not in self.values:
            raise Inconsistent(f"nothing gives the value {name!r:.80}")
        return self.values[name]


class Reader:
    """`unsupported` lists whatever was left out of the graph, each with the names of the values that it concerns."""

    def __init__(self, model: onnx.ModelProto, tensors: Tensors) -> None:
        self.tensors = tensors
        self.unsupported: dict[str, list[str]] = {}
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._types: dict[Value, TypeProto] = {}
        self._count = 0
        opsets = _opsets(model.opset_import)
        if (version := opsets.get("", 0)) > (newest := onnx.defs.onnx_opset_version()):
            self.refuse(f"opset {version}, since the installed onnx knows only those up to {newest}")
        self.graph = self._graph(model.graph, _Scope(opsets))
        declared = {each.name: each.type for each in model.graph.input}
        for value in self.graph.inputs:
            if not declared[value.name].WhichOneof("value"):
                raise Inconsistent(f"the input {value.name!r:.80} has no type")
        for value in (*self.graph.inputs, *self.graph.outputs):
            if (kind := self._types[value].WhichOneof("value")) not in ("tensor_type", None):
                self.refuse(f"the type {kind.removesuffix('_type')} for an input or output", value.name)

    def refuse(self, what: str, *names: str) -> None:
        self.unsupported.setdefault(what, []).extend(names)

    def _graph(self, proto: GraphProto, outer: _Scope, given: Sequence[TypeProto] = ()) -> Graph:
        """`given` has the types of inputs that a body may leave unsaid."""
        declared = {each.name: each.type for each in (*proto.value_info, *proto.output)}
        scope = replace(outer, values=ChainMap({}, outer.values), nodes=[], declared=declared)
        own = {x.name: self._constant(scope.prefix + x.name, x) for x in proto.initializer}
        own |= {x.values.name: self._constant(scope.prefix + x.values.name, x) for x in proto.sparse_initializer}
        inputs = [each for each in proto.input if each.name not in own]
        for k, each in enumerate(inputs):
            if each.name in own:
                raise Inconsistent(f"two inputs are named {each.name!r:.80}")
            is_typed = k >= len(given) or each.type.tensor_type.elem_type
            own[each.name] = self._value(scope.prefix + each.name, each.type if is_typed else given[k])
        scope.values.update(own)
        self._nodes(proto.node, scope, own)
        return Graph([own[x.name] for x in inputs], scope.nodes, [scope.find(x.name) for x in proto.output])

    def _nodes(self, protos: Sequence[NodeProto], scope: _Scope, taken: Iterable[str]) -> None:
        for proto in _in_order(protos, set(taken)):
            self._count += 1
            if self._count > _MOST_NODES:
                raise Inconsistent(f"its functions expand to more than {_MOST_NODES:,} nodes")
            if any(attribute.ref_attr_name for attribute in proto.attribute):
                proto = _with_attributes(proto, _bound(proto.attribute, scope.arguments))
            inputs = [scope.find(name) if name else None for name in proto.input]
            outputs = self._node(proto, inputs, scope)
            scope.values.update({name: value for name, value in zip(proto.output, outputs) if name and value})

    def _node(self, proto: NodeProto, inputs: list[Value | None], scope: _Scope) -> Sequence[Value | None]:
        domain, op = _domain(proto.domain), proto.op_type
        if function := self._functions.get((proto.domain, op, proto.overload)):
            return self._call(function, function.attribute_proto, proto, inputs, scope)
        version = scope.opsets.get(domain, 1)
        schema = onnx.defs.get_schema(op, version, domain) if onnx.defs.has(op, version, domain) else None
        if schema:
            for name in sorted({each.name for each in proto.attribute} - schema.attributes.keys()):
                self.refuse(f"the attribute {name!r:.80} of {op}", *proto.output[:1])
                proto = _with_attributes(proto, [each for each in proto.attribute if each.name != name])
        types = self._inferred(schema, proto, inputs)
        if (domain, op) == ("", "Constant"):
            return [self._literal(proto, scope)]
        if (domain, op) == ("", "Identity") and inputs[0] and inputs[0].array is not None:
            return inputs
        is_supported = support.is_supported(domain, op)
        if not is_supported and schema and (function := self._definition(schema, version, proto, inputs)):
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
            return self._call(function, defaults, proto, inputs, scope)

        attributes = {each.name: self._attribute(each, inputs, scope, op) for each in proto.attribute}
        types = self._of_control(proto, attributes, inputs) or types
        outputs = [
            self._value(scope.prefix + name, _merged(types.get(name), scope.declared.get(name))) if name else None
            for name in proto.output
        ]
        names = [value.name for value in outputs if value][:1]
        if not is_supported:
            self.refuse(f"the operator {f'{domain}.{op}'.lstrip('.')!r:.80}", *names)
            scope.nodes.append(Node("", inputs, outputs, attributes))  # so that what feeds it is looked at too
            return outputs
        if not (schema or support.takes(op, len(inputs))):
            raise Inconsistent(f"{op} cannot have {len(inputs)} inputs")
        node = Node(op, inputs, outputs, attributes)
        support.update(node, version)
        for fault in support.faults(node):
            self.refuse(fault, *names)
        scope.nodes.append(node)
        return outputs

    # Functions

    def _definition(
        self, schema: OpSchema, version: int, proto: NodeProto, inputs: list[Value | None]
    ) -> FunctionProto | None:
        """The function by which ONNX defines this operator, if there is one."""
        definer: Any = schema  # its stubs leave these methods out
        if plain := definer.function_opset_versions:
            return FunctionProto.FromString(definer.get_function_with_opset_version(_closest(plain, version)))
        if not (versions := definer.context_dependent_function_opset_versions):
            return None
        types = [(self._types[value] if value else TypeProto()).SerializeToString() for value in inputs]
        try:
            define = definer.get_context_dependent_function_with_opset_version
            function = FunctionProto.FromString(define(_closest(versions, version), proto.SerializeToString(), types))
        except (InferenceError, RuntimeError, ValueError):
            return None
        return function if function.node else None

    def _call(
        self,
        function: FunctionProto,
        defaults: Iterable[AttributeProto],
        proto: NodeProto,
        inputs: list[Value | None],
        outer: _Scope,
    ) -> list[Value | None]:
        if outer.depth >= _CALL_DEPTH:
            raise Inconsistent(f"the function {function.name!r:.80} calls itself, or is nested too deeply")
        if len(inputs) > len(function.input) or len(proto.output) > len(function.output):
            raise Inconsistent(f"a call of {function.name!r:.80} has too many inputs or outputs")
        given = {name: value for name, value in zip(function.input, inputs) if value}
        scope = _Scope(
            {**outer.opsets, **_opsets(function.opset_import)},
            dict(given),
            outer.nodes,
            arguments={each.name: each for each in (*defaults, *proto.attribute)},
            prefix=f"{outer.prefix}{next(filter(None, proto.output), '')}.",
            depth=outer.depth + 1,
        )
        absent = set(function.input) - given.keys()
        self._nodes([_without_inputs(node, absent) for node in function.node], scope, given)
        outputs = [scope.find(own) if name else None for name, own in zip(proto.output, function.output)]
        for name, value in zip(proto.output, outputs):
            if value and value not in inputs:
                value.name = outer.prefix + name
        return outputs

    # Types

    def _value(self, name: str, kind: TypeProto) -> Value:
        value = Value(name, is_sequence=kind.HasField("sequence_type"))
        tensor = kind.sequence_type.elem_type.tensor_type if value.is_sequence else kind.tensor_type
        for axis in tensor.shape.dim:
            if axis.dim_value < 0:  # some exporters mark a dynamic axis so
                axis.Clear()
        self._types[value], value.dtype = kind, TYPES.get(tensor.elem_type)
        if tensor.elem_type and not value.dtype:
            self.refuse(f"the type {type_name(tensor.elem_type)}", name)
        if tensor.HasField("shape"):
            value.shape = tuple(
                x.dim_value if x.HasField("dim_value") else x.dim_param or None for x in tensor.shape.dim
            )
        return value

    def _inferred(
        self, schema: OpSchema | None, proto: NodeProto, inputs: list[Value | None]
    ) -> Mapping[str, TypeProto]:
        """The outputs' types, as far as they can be told. Shapes that disagree are left for the compiler to report."""
        named = {name: value for name, value in zip(proto.input, inputs) if value}
        types = {name: self._types[value] for name, value in named.items()}
        if schema is None:
            return {}
        if not schema.min_input <= len(inputs) <= schema.max_input or not proto.output:
            raise Inconsistent(f"{schema.name} cannot have {len(inputs)} inputs and {len(proto.output)} outputs")
        if any(x.HasField("g") for x in proto.attribute) or not all(t.WhichOneof("value") for t in types.values()):
            return {}
        data = {
            name: onnx.numpy_helper.from_array(value.array)
            for name, value in named.items()
            if value.array is not None and value.array.size <= _SHAPE_LENGTH
        }
        try:
            try:
                return infer_node_outputs(schema, proto, types, data)
            except InferenceError:
                return infer_node_outputs(schema, proto, {name: _unshaped(t) for name, t in types.items()})
        except (InferenceError, ValidationError, RuntimeError, ValueError) as error:
            raise Inconsistent(f"in the {schema.name} that gives {proto.output[0]!r:.80}: {error}") from None

    def _of_control(self, proto: NodeProto, attributes: dict[str, Any], inputs: list[Value | None]) -> dict[str, Any]:
        """The types of an `If`, a `Loop` or a `Scan`, from those of its bodies."""
        if proto.op_type not in ("If", "Loop", "Scan") or _domain(proto.domain):
            return {}
        bodies = [
            attributes.get(name) for name in (("then_branch", "else_branch") if proto.op_type == "If" else ("body",))
        ]
        extra, takes = proto.op_type == "Loop", 0 if proto.op_type == "If" else len(inputs)
        for body in bodies:
            if not isinstance(body, Graph) or len(body.outputs) != len(proto.output) + extra:
                raise Inconsistent(f"the body of the {proto.op_type} does not give {proto.output[0]!r:.80}")
            if len(body.inputs) != takes and not (proto.op_type == "Scan" and inputs[0] is None):
                raise Inconsistent(f"the body that gives {proto.output[0]!r:.80} has the wrong number of inputs")
        assert body
        return {name: _unshaped(self._types[value]) for name, value in zip(proto.output, body.outputs[extra:])}

    # Constants and attributes

    def _constant(self, name: str, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Value:
        code = (tensor if isinstance(tensor, onnx.TensorProto) else tensor.values).data_type
        if not code:
            raise Inconsistent(f"the constant {name!r:.80} has no type")
        value = self._value(name, helper.make_tensor_type_proto(code, tensor.dims))
        if value.dtype:
            value.array = self.tensors.read(tensor)
        return value

    def _literal(self, proto: NodeProto, scope: _Scope) -> Value:
        name = scope.prefix + proto.output[0]
        if len(proto.attribute) != 1:
            raise Inconsistent(f"the constant {name!r:.80} must have one value")
        held = helper.get_attribute_value(attribute := proto.attribute[0])
        if attribute.name in ("value", "sparse_value"):
            return self._constant(name, held)
        array: Array = np.array(held, _CONSTANT_TYPES.get(attribute.name, "O"))
        return self._constant(name, onnx.numpy_helper.from_array(array))

    def _attribute(self, attribute: AttributeProto, inputs: list[Value | None], scope: _Scope, op: str) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            given = [_unshaped(self._types[value]) if value else TypeProto() for value in inputs]
            return self._graph(attribute.g, scope, given if op in ("Loop", "Scan") else ())
        if attribute.type == AttributeProto.TENSOR:
            return self._constant(scope.prefix + attribute.name, attribute.t)
        if attribute.type == AttributeProto.INT and attribute.name in support.TYPE_ATTRIBUTES:
            if attribute.i and attribute.i not in TYPES:
                self.refuse(f"the type {type_name(attribute.i)}")
            return TYPES.get(attribute.i)
        return _plain(helper.get_attribute_value(attribute))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return np.float32(value) if isinstance(value, float) else value if isinstance(value, int) else None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): max(0, min(each.version, 2**31 - 1)) for each in imports}


def _closest(versions: Sequence[int], wanted: int) -> int:
    return max((version for version in versions if version <= wanted), default=min(versions))


def _unshaped(kind: TypeProto) -> TypeProto:
    code = kind.tensor_type.elem_type
    return helper.make_tensor_type_proto(code, None) if code else kind


def _merged(inferred: TypeProto | None, declared: TypeProto | None) -> TypeProto:
    if inferred is None or not (inferred.tensor_type.elem_type or inferred.HasField("sequence_type")):
        return declared or inferred or TypeProto()
    agrees = declared is not None and declared.tensor_type.elem_type == inferred.tensor_type.elem_type
    return declared if declared and agrees and not inferred.tensor_type.HasField("shape") else inferred


def _bound(attributes: Iterable[AttributeProto], arguments: Mapping[str, AttributeProto]) -> list[AttributeProto]:
    """With each reference to an attribute of the enclosing function replaced by its value, or dropped."""
    bound = []
    for attribute in attributes:
        if given := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.append(copy := AttributeProto.FromString(given.SerializeToString()))
            copy.name = attribute.name
    return bound


def _with_attributes(proto: NodeProto, attributes: list[AttributeProto]) -> NodeProto:
    kept = {name: getattr(proto, name) for name in ("op_type", "domain", "overload", "input", "output")}
    return NodeProto(**kept, attribute=attributes)


def _without_inputs(proto: NodeProto, absent: set[str]) -> NodeProto:
    if absent.isdisjoint(proto.input):
        return proto
    copy = _with_attributes(proto, list(proto.attribute))
    copy.input[:] = ["" if name in absent else name for name in proto.input]
    return copy


def _in_order(protos: Sequence[NodeProto], taken: set[str]) -> list[NodeProto]:
    """Each node after those that it needs. ONNX asks for that order, but some tools do not keep it."""
    makers: dict[str, int] = {}
    for position, proto in enumerate(protos):
        for name in filter(None, proto.output):
            if name in makers or name in taken:
                raise Inconsistent(f"two values are named {name!r:.80}")
            makers[name] = position
    needs = {k: [makers[name] for name in _used(proto) if name in makers] for k, proto in enumerate(protos)}
    if all(need < position for position in needs for need in needs[position]):
        return list(protos)
    try:
        return [protos[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise Inconsistent("its nodes depend on each other in a circle") from None


def _used(proto: NodeProto) -> list[str]:
    """The names that a node reads from the graph that it is in."""
    names = list(proto.input)
    for body in (attribute.g for attribute in proto.attribute if attribute.HasField("g")):
        own = {x.name for x in body.input} | {x.name for x in body.initializer}
        own |= {name for node in body.node for name in node.output}
        inner = [*(name for node in body.node for name in _used(node)), *(output.name for output in body.output)]
        names += [name for name in inner if name not in own]
    return names
