"""The function that a command works on, from a source file or from a dump, with the inputs that were given."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

import tdsl
from tdsl.api.arguments import Arguments
from tdsl.api.outputs import each_of
from tdsl.api.source_file import SourceFile
from tdsl.api.targets import backend_for
from tdsl.backends import cache
from tdsl.backends.interface import Operand
from tdsl.command.inputs import Random, drawn, read_inputs
from tdsl.command.samples import awkward_sizes, random_array
from tdsl.dtypes import as_type
from tdsl.frontend.interface import FIXED_SIZES, Parameter, Signature, TensorFeed
from tdsl.lowering.errors import Error
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.interp.tensors import bind_sizes, run_program, shape_of
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.labels import Label, recording
from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.program import Buffer, Program, size_sources
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.pipeline import Lowered, lower
from tdsl.lowering.tensor.specialize import with_layouts
from tdsl.lowering.text import parser


class Function(ABC):
    """`given` holds the arguments from the command line."""

    def __init__(self, signature: Signature, text: str, words: Sequence[str]) -> None:
        self.signature, self.text = signature, text
        self._inputs, self.given_sizes = read_inputs(signature, words)
        rng = np.random.default_rng(0)
        self.given = {name: drawn(value, "plain", rng) for name, value in self._inputs.items()}
        self.missing = [p.name for p in signature.parameters if p.name not in self.given and not p.has_default]

    @property
    @abstractmethod
    def ir(self) -> Program | LoopProgram: ...

    @property
    @abstractmethod
    def buffers(self) -> dict[str, Buffer]:
        """The IR's parameter for each tensor argument."""

    @abstractmethod
    def program(self, target: str) -> Program: ...

    @abstractmethod
    def lowered(self, target: str) -> Lowered: ...

    @abstractmethod
    def compiled(self, target: str | None, threads: int | None = None) -> Callable[..., Any]:
        """It takes arguments by name, and returns a result or a tuple of them."""

    @property
    def size_names(self) -> list[str]:
        return [size.attr for size in size_sources(self.ir.parameters)]

    def has_size(self, name: str) -> bool:
        return name in self.size_names

    @property
    def has_random_inputs(self) -> bool:
        return bool(self.missing) or any(isinstance(value, Random) for value in self._inputs.values())

    @property
    def fixed_sizes(self) -> dict[str, int]:
        """Those that were given, or that a given array decides."""
        sizes = dict(self.given_sizes)
        for name, buffer in self.buffers.items():
            for extent, value in zip(buffer.shape, getattr(self.given.get(name), "shape", ())):
                if extent.op == "size":
                    sizes[extent.attr] = value
        return sizes

    def completed(self, sizes: Mapping[str, int], style: str, rng: np.random.Generator) -> dict[str, Any]:
        """The given arguments, and random ones for the rest."""
        arguments = {name: drawn(value, style, rng) for name, value in self._inputs.items()}
        for name in self.missing:
            buffer = self.buffers[name]
            arguments[name] = random_array(buffer.dtype, shape_of(buffer.shape, sizes), style, rng)
        return {p.name: arguments[p.name] for p in self.signature.parameters if p.name in arguments}


class SourceFunction(Function):
    def __init__(self, file: SourceFile, name: str, words: Sequence[str]) -> None:
        assert file.source
        self._file = file
        super().__init__(file.signatures[name], file.source.text, words)

    def _elaborate(self, target: str) -> tuple[Program, Any]:
        signature = self.signature
        for parameter in signature.parameters:
            if parameter.name in self.missing and parameter.rank is None:
                example = "'f32[480,640]'" if parameter.kind in ("any", "tensor") else "VALUE"
                hint = f"add {parameter.name}={example}"
                raise Error(f"the code of {signature.name} depends on {parameter.name}, which is not given", hint=hint)
        known = signature._replace(parameters=tuple(p for p in signature.parameters if p.name in self.given))
        examples = Arguments(known, backend_for("interp"), (), self.given).examples
        return self._file.elaborate(signature.name, examples | {FIXED_SIZES: self.given_sizes}, target)

    @cached_property
    def _general(self) -> tuple[Program, Any]:
        return self._elaborate("interp")

    @property
    def ir(self) -> Program:
        return self._general[0]

    def has_size(self, name: str) -> bool:
        """The IR has lost those that were given, and cannot be made if they do not suit the function."""
        shapes = " ".join(parameter.annotation.partition("[")[2] for parameter in self.signature.parameters)
        return name in re.findall(r"\w+", shapes) or super().has_size(name)

    @property
    def buffers(self) -> dict[str, Buffer]:
        pairs = zip(self._general[1].feeds, self.ir.inputs)
        return {feed.argument: buffer for feed, buffer in pairs if isinstance(feed, TensorFeed) and not feed.path}

    def program(self, target: str) -> Program:
        return self._elaborate(backend_for(target).machine.name if target == "cpu" else target)[0]

    def lowered(self, target: str) -> Lowered:
        """Through the kernel, so that it is what a call would run, tuning records included."""
        rng = np.random.default_rng(0)
        arguments = self.given
        if self.missing and (arguments or self.signature.needs_examples):
            arguments = self.completed(next(awkward_sizes(self.ir, self.fixed_sizes, rng)), "plain", rng)
        return self.compiled(target)._lowered(**arguments)

    def compiled(self, target: str | None, threads: int | None = None) -> tdsl.Kernel:
        assert self._file.source
        kernel: tdsl.Kernel = vars(tdsl.Module(self._file.source, target or "cpu", threads))[self.signature.name]
        return kernel


class DumpFunction(Function):
    def __init__(self, text: str, path: str, words: Sequence[str]) -> None:
        self.labels: dict[Expr, Label] = {}
        self._text = text
        with recording(self.labels):
            self._ir = parser.parse(text, path)
        verify(self._ir)
        parameters = tuple(
            Parameter(b.name, "tensor", b.dtype, len(b.shape), f"{b.dtype}[{', '.join(map(str, b.shape))}]")
            for b in self.buffers.values()
        )
        super().__init__(Signature(self._ir.name, "", parameters), "", words)

    @property
    def ir(self) -> Program | LoopProgram:
        return self._ir

    @property
    def buffers(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self.ir.inputs}

    def program(self, target: str) -> Program:
        if not isinstance(self.ir, Program):
            hint = "`tdsl run` interprets it, and `tdsl opt` applies a pass to it"
            raise Error(f"a {self.ir.stage}-stage dump cannot be compiled for {target}", hint=hint)
        return self.ir

    def lowered(self, target: str) -> Lowered:
        return lower(self.program(target), backend_for(target).machine)

    def compiled(self, target: str | None, threads: int | None = None) -> Callable[..., Any]:
        """With no target, a dump is interpreted as it stands."""
        ir = self.ir

        def interpret(arrays: list[Array]) -> Sequence[Array]:
            return run_program(ir, arrays) if isinstance(ir, Program) else run_kernel(ir, arrays, threads=threads or 1)

        run = interpret if target is None or target == "interp" else self._built(target, threads)

        def call(**arguments: Array) -> tuple[Array, ...]:
            arrays = [np.asarray(arguments[b.name]) for b in ir.inputs]
            _check_extents(ir, bind_sizes(ir.inputs, ir.requirements, arrays))
            return tuple(run(arrays))

        return call

    def _built(self, target: str, threads: int | None) -> Callable[[list[Array]], Sequence[Array]]:
        backend, program = backend_for(target), self.program(target)
        key = cache.key("dump", self._text, backend.machine, backend.fingerprint, cache.installation())
        executable = backend.load(backend.store(key, lower(with_layouts(program, ()), backend.machine)), threads)
        positions = {parameter.name: k for k, parameter in enumerate(program.inputs)}

        def run(arrays: list[Array]) -> Sequence[Array]:
            sizes = bind_sizes(program.inputs, program.requirements, arrays)
            inputs, outputs = (
                [Operand.dense(buffer.dtype.numpy, shape_of(buffer.shape, sizes)) for buffer in buffers]
                for buffers in (program.inputs, program.results)
            )
            shared = {result: arrays[positions[name]].copy() for result, name in program.in_place}
            results = [shared.get(result.name) for result in program.results]
            for result, name in program.in_place:
                arrays[positions[name]] = shared[result]
            return executable.prepare(inputs, outputs, bool(shared))(arrays, results)

        return run


def _check_extents(ir: Program | LoopProgram, sizes: Mapping[str, int]) -> None:
    """The front end's requirements see to this, but a dump may have been edited."""
    shapes = {result.name: shape_of(result.shape, sizes) for result in ir.results}
    faulty = [name for name, shape in shapes.items() if min(shape, default=0) < 0]
    for stage in ir.stages if isinstance(ir, Program) else ():
        shape, origin = shape_of(stage.shape, sizes), shape_of(stage.origin or (), sizes)
        whole = shapes.get(stage.name, shape)
        fits = all(start + n <= end for start, n, end in zip(origin, shape, whole)) if origin else shape == whole
        if not fits or min((*origin, *shape_of(list(stage.extents.values()), sizes)), default=0) < 0:
            faulty.append(stage.name)
    if faulty:
        raise Error(f"with these inputs, the dump gives {faulty[0]} a shape that is negative or not its result's")


def results_of(returned: Any) -> list[Array]:
    return [np.asarray(result) for result in each_of(returned)]


def describe(arguments: Mapping[str, Any]) -> str:
    """As a command line would give them."""

    def spell(value: Any) -> str:
        if not getattr(value, "shape", ()):
            return str(value)
        dtype = value.dtype if isinstance(value, tdsl.Quantized) else as_type(value.dtype)
        return f"{dtype}[{','.join(map(str, value.shape))}]"

    return " ".join(f"{name}={spell(value)}" for name, value in arguments.items())
