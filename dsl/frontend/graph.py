"""The program under construction, and the operations that change a tensor's shape."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tdsl.dtypes import Type, storage
from tdsl.frontend import limits
from tdsl.frontend.interface import Formula, NumberFeed, TensorFeed
from tdsl.frontend.sizes import Sizes
from tdsl.frontend.values import Aliases, Number, Shape, Tensor, Value
from tdsl.lowering.ir.build import cast
from tdsl.lowering.ir.expr import Expr, const, product_term, read, var, walk
from tdsl.lowering.ir.program import Buffer, Reduction, Stage
from tdsl.lowering.ir.rewrite import substitution
from tdsl.lowering.ir.types import BOOL, INDEX, S64, DType
from tdsl.lowering.ir.values import Values

# What making one IR node costs, in steps of the budget.
NODE_STEPS = 6

# Until `assemble` names them, variables and stages have names that no user can write.
_AXES = tuple(var(f"#{k}") for k in range(limits.RANK))
REDUCED = var("#reduced")
OUTER_REDUCED = tuple(var(f"#reduced{k}") for k in range(limits.RANK))  # a contraction's other axes


def axes(rank: int) -> tuple[Expr, ...]:
    """A tensor's own variables. They are counted from the last axis, as broadcasting aligns them."""
    limits.check(rank, limits.RANK, "the rank")
    return _AXES[:rank][::-1]


def stored(body: Expr) -> Expr:
    """The body in a type that memory can hold."""
    return cast(body, S64) if body.dtype is INDEX else body


class Site(NamedTuple):
    """What the user's code is doing, for naming the stages that it causes."""

    name: str
    line: int
    variable: str = "the result"  # that the statement assigns to
    in_library: bool = False

    @property
    def title(self) -> str:
        return (
            f"{self.name.removeprefix('np_').lstrip('_')} for {self.variable}"
            if self.in_library
            else f"part of {self.variable}"
        )


@dataclass
class Draft:
    stage: Stage
    name: str
    is_variable: bool = False  # named by the user


class Graph:
    def __init__(self, call: Callable[..., Value], library: Callable[..., Value]) -> None:
        self.call = call  # takes a function, then its arguments
        self.library = library  # takes a name, and perhaps `namespaces.numpy_library`
        self.budget = limits.Budget()
        self.sizes = Sizes(self.budget)
        self.site = Site("value", 0)
        self.parameters: dict[TensorFeed | NumberFeed, Buffer] = {}
        self.numbers: dict[str, tuple[Number, DType]] = {}  # what each parameter that is fed a number holds
        self.constants: dict[str, Buffer] = {}
        self.constant_names: dict[str, str] = {}
        self.guards: dict[Formula, str] = {}
        self.drafts: dict[str, Draft] = {}
        self.variables: dict[str, list[str]] = {}  # the stages that each of the user's variables has held
        self.positions: dict[Expr, Expr] = {}  # the parameters of compute() lambdas, with their extents
        self.steps: list[Expr] = []  # the variables of scans
        self.magnitudes: dict[Expr, int] = {}
        self.aliases = Aliases()
        self.exact: dict[Tensor, Callable[[], Value]] = {}  # see `numpy.promotion`
        self.is_for_gpu = False
        self.uses_numpy = False
        self.asks_for_f64 = False
        self._staged: dict[tuple[object, ...], str] = {}

    def bake(self, value: Value) -> Value:
        """A number's value in the example, which ties the program to that value."""
        if not isinstance(value, Number):
            return value
        self.guards[value.formula] = repr(value.value)
        return value.value

    def feed(self, number: Number, dtype: DType) -> Expr:
        """A number as a run-time scalar."""
        buffer = self.parameters.setdefault(
            NumberFeed(number.formula, dtype), Buffer(f"#{len(self.parameters)}.", dtype, ())
        )
        self.numbers[buffer.name] = number, dtype
        return read(buffer.name, dtype, ())

    def constant(self, name: str, dtype: Type, shape: tuple[int, ...], values: Values) -> Tensor:
        key = self._staged.setdefault((storage(dtype), shape, values), f"#constant{len(self.constants)}")
        buffer = self.constants.setdefault(key, Buffer(key, storage(dtype), tuple(map(const, shape)), values=values))
        self.constant_names.setdefault(key, name)
        return Tensor(buffer.shape, read(key, buffer.dtype, axes(len(shape))), dtype)

    def substitute(self, body: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
        rewriter = substitution(replacements)
        result = rewriter(body)
        self.budget.spend(sum(NODE_STEPS * (3 if node.dtype is INDEX else 1) for node in rewriter.done))
        return result

    def position(self, extent: Expr) -> Expr:
        variable = var(f"@{len(self.positions):06}")
        self.positions[variable] = extent
        return variable

    def step(self) -> Expr:
        self.steps.append(var(f"#step{len(self.steps)}"))
        return self.steps[-1]

    def positions_in(self, *bodies: Expr) -> dict[Expr, Expr]:
        names = sorted({name for body in bodies for name in body.free if name[0] == "@"})
        return {var(name): self.positions[var(name)] for name in names}

    def body(self, tensor: Tensor) -> Expr:
        """A read of the tensor's stage if it has one, else its own body."""
        name = self._staged.get((tensor.shape, tensor.body))
        return read(name, tensor.body.dtype, axes(len(tensor.shape))) if name else tensor.body

    def _can_stage(self, tensor: Tensor) -> bool:
        """Sizes, positions and tests on them stay in the open, where they can be reasoned about."""
        body = tensor.body
        is_data = body.reads_memory or (bool(body.free and tensor.shape) and body.dtype not in (INDEX, BOOL))
        return is_data and not self.positions_in(body)

    def _draft(self, key: tuple[object, ...], shape: Shape, body: Expr, reduction: Reduction | None = None) -> str:
        if key not in self._staged:
            self._staged[key] = self.add(Stage("", axes(len(shape)), shape, body, reduction)).name
        return self._staged[key]

    def add(self, stage: Stage) -> Stage:
        """Names a stage, and makes it the last so far."""
        stage = replace(stage, name=f"#{len(self.drafts)}", line=self.site.line, title=self.site.title)
        self.drafts[stage.name] = Draft(stage, self.site.name)
        self.budget.spend(4 * NODE_STEPS)
        return stage

    def shared(self, tensor: Tensor) -> Tensor:
        """The tensor, ready to be read many times: as a stage, unless it only moves data and has no border."""
        body = self.body(tensor)
        moves_data = body.op == "read" and not any(
            n.reads_memory or (n.op in ("min", "max") and n.uses_any(_AXES)) for n in walk(*body.args)
        )
        if not moves_data and tensor.shape and self._can_stage(tensor):
            self._draft((tensor.shape, body), tensor.shape, body)
        return replace(tensor, body=self.body(tensor))

    def held(self, tensor: Tensor) -> Tensor:
        """The tensor as a stage that is never inlined. Inside a lambda, its positions become the first axes."""
        outer = self.positions_in(body := self.body(tensor))
        shape = (*outer.values(), *tensor.shape)
        body = stored(self.substitute(body, dict(zip(outer, axes(len(shape))))) if outer else body)
        draft = self.drafts[self._draft((shape, body, "held"), shape, body)]
        draft.stage = replace(draft.stage, place="store")
        return replace(tensor, body=read(draft.stage.name, body.dtype, (*outer, *axes(len(tensor.shape)))))

    def whole_stage(self, tensor: Tensor) -> Draft | None:
        """The stage that this tensor is, if it is all of one and nothing more."""
        body = self.body(tensor)
        draft = self.drafts.get(body.attr) if body.op == "read" and body.args == axes(len(tensor.shape)) else None
        resolve = self.sizes.resolve
        return (
            draft if draft and all(resolve(a) is resolve(b) for a, b in zip(draft.stage.shape, tensor.shape)) else None
        )

    def name(self, tensor: Tensor, name: str) -> None:
        """Makes the value of a user's variable a stage, so that schedules and reports can refer to it."""
        held = self.variables.setdefault(name, [])
        if tensor.body.op == "read" and self.constant_names.get(tensor.body.attr) == "constant":
            self.constant_names[tensor.body.attr] = name
            return
        shape, body, draft = tensor.shape, tensor.body, self.whole_stage(tensor)
        if not self._can_stage(tensor) or (body.op == "read" and not body.args and not draft):
            return
        draft = draft or self.drafts[self._draft((shape, body), shape, body)]
        held.append(draft.stage.name)
        if not draft.is_variable:
            draft.stage, draft.name, draft.is_variable = replace(draft.stage, title=name), name, True

    def at(self, tensor: Tensor, indices: Sequence[Expr]) -> Expr:
        """The element at indices that are in bounds."""
        element = self.substitute(self.shared(tensor).body, dict(zip(axes(len(tensor.shape)), indices)))
        return stored(element) if element.reads_memory else element

    def stretched(self, tensor: Tensor, shape: Shape, share: bool = True) -> Expr:
        """The tensor's body within a shape that it broadcasts to."""
        if tensor.shape == shape or not tensor.shape:
            return self.body(tensor)
        own, resolve = axes(len(tensor.shape)), self.sizes.resolve
        differing = zip(own, map(resolve, tensor.shape), map(resolve, shape[-len(own) :]))
        zeros = {axis: const(0) for axis, extent, full in differing if extent is not full and self.sizes.is_one(extent)}
        body = self.shared(tensor).body if share and (zeros or len(own) < len(shape)) else self.body(tensor)
        return self.substitute(body, zeros) if zeros else body

    def reduce(self, op: str, tensor: Tensor, axis: int) -> Tensor:
        kept = tensor.shape[:axis] + tensor.shape[axis + 1 :]
        own = axes(len(kept))
        element = self.at(tensor, (*own[:axis], REDUCED, *own[axis:]))
        return self._reduced(element, kept, Reduction(op, REDUCED, tensor.shape[axis]), tensor.dtype)

    def contract(self, a: Tensor, b: Tensor, count: int) -> Tensor:
        """The sum of products along the last `count` axes, of two tensors with one shape and type."""
        kept, (*outer, last) = a.shape[:-count], a.shape[-count:]
        reduction = Reduction("dot", REDUCED, last, tuple(zip(OUTER_REDUCED, outer)))
        positions = dict(zip(axes(len(a.shape)), (*axes(len(kept)), *reduction.extents)))
        # Neither becomes a stage, which would have the shape of all the terms.
        operands = (stored(self.substitute(self.body(each), positions)) for each in (a, b))
        return self._reduced(product_term(*operands), kept, reduction, a.dtype)

    def _reduced(self, term: Expr, kept: Shape, reduction: Reduction, dtype: Type) -> Tensor:
        """Inside a lambda, the positions that the term depends on become the stage's first axes."""
        outer = self.positions_in(term)
        shape = (*outer.values(), *kept)
        body = stored(self.substitute(term, dict(zip(outer, axes(len(shape))))))
        name = self._draft((shape, body, reduction), shape, body, reduction)
        return Tensor(kept, read(name, body.dtype, (*outer, *axes(len(kept)))), dtype)
