"""Exports a tensor-stage program as one MLIR function, with a `linalg.generic` for each stage."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from tdsl.lowering.contract.axes import unraveled
from tdsl.lowering.errors import Error
from tdsl.lowering.ir import build
from tdsl.lowering.ir.expr import Expr, const, read, var, walk
from tdsl.lowering.ir.ops import CHAIN, OPS
from tdsl.lowering.ir.program import Buffer, Program, Reduction, Stage, size_sources
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL, INDEX, DType
from tdsl.lowering.text.mlir_scalars import Scalars, Value, of_type


class _Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[Expr, ...]

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{n.attr}x' if n.is_const else '?x' for n in self.shape)}{of_type(self.dtype).type}>"


def to_mlir(program: Program) -> str:
    return _Writer().function(program)


def _quoted(text: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _described(buffer: Buffer) -> str:
    return f'{{tdsl.name = {_quoted(buffer.name)}, tdsl.type = "{buffer.dtype}"}}'


class _Writer(Scalars):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Expr, Value] = {}
        self.tensors: dict[str, _Tensor] = {}

    @contextmanager
    def region(self, closing: str = "}") -> Iterator[None]:
        outer = self.values
        self.values, self.depth = dict(outer), self.depth + 1
        yield
        self.values, self.depth = outer, self.depth - 1
        self.line(closing)

    def function(self, program: Program) -> str:
        if program.is_sequential:
            raise Error("a scan or a scatter cannot be written as MLIR", hint="write the dump instead")
        arguments = [_Tensor(f"%arg{k}", buffer.dtype, buffer.shape) for k, buffer in enumerate(program.inputs)]
        self.tensors = {buffer.name: tensor for buffer, tensor in zip(program.inputs, arguments)}
        self.tensors |= {buffer.name: self.held(buffer) for buffer in program.constants}
        self.bind_sizes(program, arguments)
        self.tensors |= {result: self.tensors[parameter] for result, parameter in program.in_place}
        for stage in program.stages:
            self.line(f"// {_quoted(stage.name)}" + (f", line {stage.line}" if stage.line else ""))
            if stage.reduction:
                tensor = (self.contract if stage.contracts else self.reduce)(stage, stage.reduction)
            else:
                tensor = self.compute(stage.extents, stage.body)
            self.tensors[stage.name] = tensor if stage.origin is None else self.insert(tensor, stage, stage.origin)
        results = [self.tensors[buffer.name] for buffer in program.results]
        self.line(f"return {', '.join(x.name for x in results)} : {', '.join(x.type for x in results)}")
        inputs = ", ".join(f"{x.name}: {x.type} {_described(buffer)}" for x, buffer in zip(arguments, program.inputs))
        outputs = ", ".join(f"{x.type} {_described(buffer)}" for x, buffer in zip(results, program.results))
        return "\n".join([f"func.func @{_quoted(program.name)}({inputs}) -> ({outputs}) {{", *self.lines, "}\n"])

    def held(self, buffer: Buffer) -> _Tensor:
        values = bytes(buffer.values or b"")
        tensor, data = _Tensor("", buffer.dtype, buffer.shape), f'"0x{values.hex()}"'
        if buffer.dtype is BOOL:  # whose raw form would be packed into bits
            data = str(buffer.array.tolist()).lower()
        return tensor._replace(name=self.let(f"arith.constant dense<{data if values else ''}> : {tensor.type}"))

    def bind_sizes(self, program: Program, arguments: list[_Tensor]) -> None:
        def extent(position: int, axis: int) -> Value:
            tensor = arguments[position]
            number = self.let(f"arith.constant {axis} : index")
            return self.from_index(f"tensor.dim {tensor.name}, {number} : {tensor.type}")

        sources = size_sources(program.inputs)
        self.values = {size: extent(*source) for size, source in sources.items()}
        for position, parameter in enumerate(program.inputs):
            for axis, size in enumerate(parameter.shape):
                if not size.is_const and sources.get(size) != (position, axis):
                    test = self.apply("eq", extent(position, axis), self.value(size))
                    message = _quoted(f"axis {axis} of {parameter.name} has the wrong size")
                    self.line(f"cf.assert {test.name}, {message}")
        for requirement in program.requirements:
            self.line(f"cf.assert {self.value(requirement.test).name}, {_quoted(requirement.message)}")

    def from_index(self, instruction: str) -> Value:
        """Index arithmetic is done in i64, whose width does not depend on the target."""
        return of_type(INDEX, self.let(f"arith.index_cast {self.let(instruction)} : index to i64"))

    def index(self, position: Expr) -> str:
        return self.let(f"arith.index_cast {self.value(position).name} : i64 to index")

    def compute(self, extents: dict[Expr, Expr], body: Expr) -> _Tensor:
        return self.generic(extents, body.dtype, lambda: self.element(body))

    def element(self, body: Expr) -> Value:
        return self.value(body, guard_reads=any(node.op == "when" for node in walk(body)))

    def generic(self, extents: dict[Expr, Expr], dtype: DType, element: Callable[[], Value]) -> _Tensor:
        result = _Tensor("", dtype, tuple(extents.values()))
        sizes = ", ".join(self.index(n) for n in result.shape if not n.is_const)
        empty = self.let(f"tensor.empty({sizes}) : {result.type}")
        axes = ", ".join(f"d{axis}" for axis in range(len(extents)))
        iterators = ", ".join('"parallel"' for _ in extents)
        traits = f"indexing_maps = [affine_map<({axes}) -> ({axes})>], iterator_types = [{iterators}]"
        name = self.let(f"linalg.generic {{{traits}}} outs({empty} : {result.type}) {{")
        self.line(f"^bb0({self.fresh()}: {of_type(dtype).type}):")
        with self.region(f"}} -> {result.type}"):
            self.values |= {axis: self.from_index(f"linalg.index {k} : index") for k, axis in enumerate(extents)}
            value = element()
            self.line(f"linalg.yield {value.name} : {value.type}")
        return result._replace(name=name)

    def contract(self, stage: Stage, reduction: Reduction) -> _Tensor:
        """For each result, a loop over its chains around one over a chain's terms."""
        number, term, length = var("dot.chain"), var("dot.term"), build.product(reduction.extents.values())
        a, b = map(substitution(unraveled(number * CHAIN + term, reduction.extents)), stage.body.args)

        def multiply_add(total: Value) -> Value:
            x, y = self.element(a), self.element(b)
            if stage.dtype.is_float:
                return self.apply("fma", x, y, total)
            return self.apply("add", total, self.apply("mul", x, y))

        def add_chain(total: Value) -> Value:
            count = build.minimum(length - number * CHAIN, CHAIN)
            return self.apply("add", total, self.loop(term, count, const(0, stage.dtype), multiply_add))

        chains = build.maximum(build.ceil_div(length, CHAIN), 1)
        total = partial(self.loop, number, chains, build.nothing("add", stage.dtype), add_chain)
        return self.generic(dict(zip(stage.axes, stage.shape)), stage.dtype, total)

    def loop(self, variable: Expr, count: Expr, start: Expr, step: Callable[[Value], Value]) -> Value:
        """What `step` makes of the start, in so many turns."""
        zero, stop, one = map(self.index, (const(0), count, const(1)))
        first, counter, carried = self.value(start), self.fresh(), self.fresh()
        bounds = f"{counter} = {zero} to {stop} step {one}"
        name = self.let(f"scf.for {bounds} iter_args({carried} = {first.name}) -> ({first.type}) {{")
        with self.region():
            self.values[variable] = of_type(INDEX, self.let(f"arith.index_cast {counter} : index to i64"))
            self.line(f"scf.yield {step(first._replace(name=carried)).name} : {first.type}")
        return first._replace(name=name)

    def reduce(self, stage: Stage, reduction: Reduction) -> _Tensor:
        """A reduction iterator would leave the order open, so this halves the axis until one value is left."""
        left, kept = var("reduce.left"), dict(zip(stage.axes, stage.shape))

        def term(position: Expr) -> Expr:
            return read("reduce.terms", stage.dtype, (*stage.axes, position))

        self.values[left] = start = self.value(reduction.extent)
        self.tensors["reduce.terms"] = terms = self.compute({**kept, reduction.axis: left}, stage.body)
        state, count, types = self.fresh(), self.fresh(), f"{terms.type}, i64"
        loop = self.fresh()
        self.line(f"{loop}:2 = scf.while ({state} = {terms.name}, {count} = {start.name}) : ({types}) -> ({types}) {{")
        with self.region("} do {"):
            more = self.apply("lt", self.constant(1, start), of_type(INDEX, count))
            self.line(f"scf.condition({more.name}) {state}, {count} : {types}")
        self.line(f"^bb0({state}: {terms.type}, {count}: i64):")
        with self.region():
            self.values[left], self.tensors["reduce.terms"] = of_type(INDEX, count), terms._replace(name=state)
            even, half = reduction.axis * 2, build.ceil_div(left, 2)
            pair = build.apply(reduction.op, term(even), term(even + 1))
            combined = build.apply("when", build.lt(even + 1, left), pair, term(even))
            halved = self.compute({**kept, reduction.axis: half}, combined)
            self.line(f"scf.yield {halved.name}, {self.value(half).name} : {types}")
        self.tensors["reduce.terms"] = terms._replace(name=f"{loop}#0", shape=(*stage.shape, left))
        nothing = build.nothing(reduction.op, stage.dtype)
        return self.compute(kept, build.apply("when", build.lt(0, left), term(const(0)), nothing))

    def insert(self, box: _Tensor, stage: Stage, origin: Sequence[Expr]) -> _Tensor:
        self.tensors["origin.box"] = box
        within = [axis - start for axis, start in zip(stage.axes, origin)]
        inside = build.in_bounds(within, box.shape)
        new, old = read("origin.box", stage.dtype, within), read(stage.name, stage.dtype, stage.axes)
        extents = dict(zip(stage.axes, self.tensors[stage.name].shape))
        return self.compute(extents, build.apply("when", inside, new, old))

    def value(self, root: Expr, guard_reads: bool = False) -> Value:
        for node in walk(root, operands=lambda node: () if node in self.values else node.args):
            if node in self.values:
                continue
            args, like = [self.values[arg] for arg in node.args], of_type(node.dtype)
            if node.is_const:
                self.values[node] = self.constant(node.attr, like)
            elif node.op == "read":
                self.values[node] = self.guarded_read(node) if guard_reads else self.extract(node)
            elif OPS[node.op].form == "convert":
                self.values[node] = getattr(self, node.op)(args[0], like)
            else:
                self.values[node] = self.apply(node.op, *args)
        return self.values[root]

    def extract(self, node: Expr) -> Value:
        tensor, indices = self.tensors[node.attr], ", ".join(map(self.index, node.args))
        return of_type(node.dtype, self.let(f"tensor.extract {tensor.name}[{indices}] : {tensor.type}"))

    def guarded_read(self, node: Expr) -> Value:
        """Both sides of a `when` are evaluated here, and the one not chosen may be out of bounds."""
        inside = self.value(build.TRUE)
        for position, extent in zip(node.args, self.tensors[node.attr].shape):
            below = self.apply("lt", self.value(position)._replace(kind="u"), self.value(extent))
            inside = self.apply("and", inside, below)
        zero = self.constant(0, of_type(node.dtype))
        name = self.let(f"scf.if {inside.name} -> ({zero.type}) {{")
        with self.region("} else {"):
            self.line(f"scf.yield {self.extract(node).name} : {zero.type}")
        with self.region():
            self.line(f"scf.yield {zero.name} : {zero.type}")
        return zero._replace(name=name)
