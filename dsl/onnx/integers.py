"""The QDQ form says with floats around it that an operator works on integers. This gives it the integers.

x = DequantizeLinear(xq, ...); w = DequantizeLinear(wq, ...); y = QuantizeLinear(Conv(x, w), ...)
y = QLinearConv(xq, ..., wq, ...)
"""

from collections import Counter

import numpy as np

from tdsl.lowering.ir.types import F32, S32
from tdsl.onnx.graph import Graph, Node, Value


def use_integers(model: Graph) -> None:
    uses = Counter(value for node in model.all_nodes() for value in node.inputs)
    uses.update(value for graph in model.walk() for value in graph.outputs)
    for graph in model.walk():
        for position, node in enumerate(graph.nodes):
            if node.op in ("Conv", "Gemm", "MatMul"):
                graph.nodes[position] = _on_integers(node) or node
            elif node.op == "QuantizeLinear" and uses[node.inputs[0]] == 1:
                graph.nodes[position] = _requantizing(node) or node


def _on_integers(node: Node) -> Node | None:
    """With a result in floats."""
    kernel_axis = 0 if node.op == "Conv" or node.attributes.get("transB") else -1
    x, w = _dequantized(node.inputs[0]), _dequantized(node.inputs[1], kernel_axis)
    if not x or not w:
        return None
    if node.op == "MatMul":
        return Node("QLinearMatMul", [*x, *w], node.outputs)
    bias = _in_steps(node.input(2), x[1], w[1]) or node.input(2)
    if node.op == "Conv":
        return Node("QLinearConv", [*x, *w, None, None, bias], node.outputs, node.attributes)
    attributes = dict(node.attributes)
    if bias and (attributes.pop("beta", 1) != 1 or attributes.get("alpha", 1) != 1):
        return None
    attributes.pop("beta", None)
    return Node("QGemm", [*x, *w, bias], node.outputs, attributes)


def _requantizing(quantize: Node) -> Node | None:
    """The integer operator that feeds this `QuantizeLinear`, with the quantizing as its own last step."""
    real, scale, zero_point = (quantize.input(k) for k in range(3))
    if not (real and (node := real.maker) and zero_point and _is_one_number(scale)):
        return None
    position = {"QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7}.get(node.op)
    if position is None or node.input(position):
        return None
    inputs = [*node.inputs[:position], *[None] * (position - len(node.inputs))]
    return Node(node.op, [*inputs, scale, zero_point, *node.inputs[position + 2 :]], quantize.outputs, node.attributes)


def _dequantized(value: Value | None, axis: int | None = None) -> list[Value | None] | None:
    """Its 8-bit codes, scale and zero point, if it has one scale, or one for each position along `axis`."""
    if not (value and (node := value.maker) and node.op == "DequantizeLinear") or node.attributes.get("block_size"):
        return None
    codes, scale, zero_point = (node.input(k) for k in range(3))
    if not (codes and scale and codes.dtype and codes.dtype.bits == 8 and value.dtype is F32):
        return None
    rank = len(codes.shape or ())
    is_along = axis is not None and rank > 1 and (node.attributes.get("axis", 1) - axis) % rank == 0
    return [codes, scale, zero_point] if _is_one_number(scale) or is_along else None


def _is_one_number(value: Value | None) -> bool:
    return value is not None and value.shape in ((), (1,))


def _in_steps(bias: Value | None, *scales: Value | None) -> Value | None:
    """The bias's s32 codes, if they are in units of the product of the scales."""
    if not (bias and (node := bias.maker) and node.op == "DequantizeLinear"):
        return None
    codes, unit, zero_point = (node.input(k) for k in range(3))
    own, x, w = (value.array if value else None for value in (unit, *scales))
    if not codes or codes.dtype is not S32 or own is None or x is None or w is None or own.size != w.size:
        return None
    if zero_point and (zero_point.array is None or zero_point.array.any()):
        return None
    return codes if np.allclose(own.ravel(), x.ravel() * w.ravel(), rtol=1e-6, atol=0) else None
