"""From a `Graph` to tdsl source, a line for each node. Of the model's own text, only cleaned names get into it."""

import keyword
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from tdsl.dtypes import PLAIN_TYPES
from tdsl.frontend.assemble import Names
from tdsl.frontend.namespaces import ONNX_MODULE, onnx_library
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.types import BOOL, F32, DType
from tdsl.onnx import support
from tdsl.onnx.graph import Graph, Node, Value

MOST_WRITTEN_OUT = 8  # elements of a constant; larger ones go in the file of weights
_LONGEST_NAME = 200
_INDENT = "    "
_OWN_WORDS = "main out array load inf nan int float tuple dtype tdsl _"
# Parameters for which a plain number is as good as a typed one.
_TAKE_NUMBERS = re.compile(r".*_scale|min|max|exponent|index|constant_value")
_USUAL = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}


class Writer:
    """`text` is the source, which loads `weights` from the file named `weights_file`."""

    def __init__(self, graph: Graph, compile_time: Collection[Value], weights_file: str) -> None:
        self.weights: dict[str, Array] = {}
        self._imports: set[str] = set()
        self._named: dict[object, str] = {}
        called = re.findall(r"\w+", " ".join(support.EXPRESSIONS.values()))
        self._names = Names([*keyword.kwlist, *PLAIN_TYPES, *_OWN_WORDS.split(), *called, *onnx_library().names])
        for value in (*graph.inputs, *graph.outputs):  # so that these keep their names
            self._name(value)
        parameters = [self._parameter(value, value in compile_time) for value in graph.inputs]
        settings = [(self._name(value), value.dtype) for value in graph.inputs if value in compile_time]
        body = [f"{name} = array({name}, {dtype})" for name, dtype in settings]
        body += [*self._statements(graph), f"return {self._operands(graph.outputs)}"]
        parts = [
            '"""Translated from ONNX by `tdsl import`."""',
            self._import(),
            "\n".join(["", f"def main({', '.join(parameters)}):", *_indented(body), ""]),
            "\n".join(f"{name} = load({_quoted(weights_file)}, {_quoted(name)})" for name in self.weights),
        ]
        self.text = "\n\n".join(filter(None, parts)).rstrip() + "\n"

    def _name(self, thing: Value | str) -> str:
        """A string is the name of a dynamic axis."""
        if thing not in self._named:
            self._named[thing] = self._fresh(thing if isinstance(thing, str) else thing.name)
        return self._named[thing]

    def _fresh(self, wish: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", str(wish)).strip("_")[-_LONGEST_NAME:]
        return self._names.fresh(name if name[:1].isalpha() else f"v{name}")

    def _import(self) -> str:
        names = ", ".join(sorted(self._imports))
        if len(names) > 90:
            names = f"(\n{textwrap.fill(names, 120, initial_indent=_INDENT, subsequent_indent=_INDENT)},\n)"
        return names and f"from {ONNX_MODULE} import {names}"

    def _parameter(self, value: Value, is_compile_time: bool) -> str:
        name, dtype = self._name(value), value.dtype
        assert dtype
        if is_compile_time:
            number = "bool" if dtype is BOOL else "float" if dtype.is_float else "int"
            return f"{name}: {'tuple' if value.shape else number}"
        if not value.shape:
            return f"{name}: {dtype}{'[...]' if value.shape is None else ''}"
        sizes = []
        for axis, size in enumerate(value.shape):
            # Exporters write such names as "?" and "None" for axes that have nothing to do with each other.
            if isinstance(size, str) and re.match(r"(?!None$)[A-Za-z]", size) and value.shape.count(size) == 1:
                sizes.append(self._name(size))
            else:
                sizes.append(str(size) if isinstance(size, int) else self._fresh(f"{name}_{axis}"))
        return f"{name}: {dtype}[{', '.join(sizes)}]"

    # Statements

    def _statements(self, graph: Graph) -> Iterator[str]:
        for node in graph.nodes:
            while node.outputs[-1] is None:
                node.outputs.pop()
            targets = ", ".join(self._name(value) if value else "_" for value in node.outputs)
            if node.op == "If" and not node.attributes["chosen_at_run_time"]:
                yield from self._branch(node, targets)
                continue
            bodies = {name: body for name, body in node.attributes.items() if isinstance(body, Graph)}
            for name, body in bodies.items():
                self._named[body] = self._fresh(f"{targets.partition(',')[0]}_{name}")
                yield f"def {self._named[body]}({', '.join(map(self._name, body.inputs))}):"
                results = self._operands(body.outputs) + "," * (len(body.outputs) == 1)
                yield from _indented([*self._statements(body), f"return {results}"])
            yield f"{targets} = {self._expression(node)}"

    def _branch(self, node: Node, targets: str) -> Iterator[str]:
        self._imports.add("holds")
        openings = f"if holds({self._operands(node.inputs)}):", "else:"
        for opening, side in zip(openings, ("then_branch", "else_branch")):
            body = node.attributes[side]
            yield opening
            results = self._operands(body.outputs[: len(node.outputs)])
            yield from _indented([*self._statements(body), f"{targets} = {results}"])

    # Expressions

    def _expression(self, node: Node) -> str:
        first = node.input(0)
        on_floats = support.ON_FLOATS if first and first.dtype and first.dtype.is_float else {}
        if template := support.EXPRESSIONS.get(node.op) or on_floats.get(node.op):
            # A number takes its type from the tensor beside it.
            has_tensor = node.op != "MatMul" and any(x and x.array is None for x in node.inputs[-2:])
            return template.format(*(self._operand(value, has_tensor and _is_scalar(value)) for value in node.inputs))
        self._imports.add(node.op)
        while node.inputs and node.inputs[-1] is None:
            node.inputs.pop()
        arguments = [self._operand(value, _is_plain(node, position)) for position, value in enumerate(node.inputs)]
        attributes = {**node.attributes, "outputs": len(node.outputs)}
        for parameter in support.parameters(node.op):
            name, value = parameter.name, attributes.get(parameter.name)
            if value is None or (name in _USUAL and parameter.has_default and np.all(np.equal(value, _USUAL[name]))):
                continue
            if not parameter.has_default or self._attribute(value) != self._attribute(parameter.default):
                arguments.append(f"{name}={self._attribute(value)}")
        return f"{node.op}({', '.join(arguments)})"

    def _operands(self, values: Iterable[Value | None]) -> str:
        return ", ".join(map(self._operand, values))

    def _operand(self, value: Value | None, is_plain: bool = False) -> str:
        """`is_plain` lets a small constant go without its type."""
        if value is None:
            return "None"
        if value.array is None:
            return self._name(value)
        are_weights = value.array.dtype.kind == "f" and value.array.size > 1 and not is_plain
        if are_weights or value.array.ndim > 1 or value.array.size > MOST_WRITTEN_OUT:
            self.weights[self._name(value)] = value.array
            return self._name(value)
        if is_plain:
            return _literal(tuple(value.array) if value.array.ndim else value.array[()])
        elements = ", ".join(map(_literal, value.array.flat))
        return f"array({f'[{elements}]' if value.array.ndim else elements}, {value.dtype})"

    def _attribute(self, value: Any) -> str:
        if isinstance(value, Graph):
            return self._named[value]
        return self._operand(value) if isinstance(value, Value) else _literal(value)


def _is_scalar(value: Value | None) -> bool:
    return value is not None and value.shape == ()


def _is_plain(node: Node, position: int) -> bool:
    name, value = support.input_name(node.op, position), node.inputs[position]
    if support.is_deciding(node.op, position):
        return node.op not in ("Range", "NonZero")  # whose results need the type or the rank
    takes_number = value and _TAKE_NUMBERS.fullmatch(name) and (value.dtype is F32 or not name.endswith("scale"))
    return _is_scalar(value) and bool(takes_number)


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, np.floating):
        # The fewest digits, unless rounding them twice, by way of f64, would give another number.
        return str(value) if type(value)(float(str(value))) == value else repr(float(value))
    assert value is None or isinstance(value, int | float | np.generic | DType)
    return str(value)


def _quoted(text: str) -> str:
    return f'"{text}"' if re.fullmatch(r"[\w ,.>-]*", text, re.ASCII) else repr(text)


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]
