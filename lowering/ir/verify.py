"""Checks that IR is well formed: types, lanes, names in scope, and only the operations that its stage allows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from tdsl.lowering.errors import Error
from tdsl.lowering.ir import loops
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, memory_name, walk
from tdsl.lowering.ir.ops import OPS, REDUCING_OPS, SCATTER_OPS
from tdsl.lowering.ir.program import Buffer, Program, Scatter, Stage, by_scan, size_sources
from tdsl.lowering.ir.types import BOOL, INDEX, S32, U32, DType

# Beside `OPS` and the leaves, which every stage has.
STAGE_OPS = {
    "tensor": {"read", "reduce", "product"},
    "loop": {"load", "reduce", "product", "carried"},
    "vector": {"load", "reduce", "product", "carried", "gather", "splat", "vector", "shuffle", "horizontal", "dot"},
}
PLACES = ("auto", "store", "rows", "tiles", "block", "team", "registers")
SCOPES = {loops.Task: ("call", "thread"), loops.Launch: ("call", "group", "item")}
MAX_RANK = 32

Scope = frozenset[str]


def verify(ir: Program | loops.LoopProgram) -> None:
    """Raises an `Error` that names the first fault and where it is."""
    if isinstance(ir, Program):
        _TensorChecker(ir).check()
    else:
        _LoopChecker(ir).check()


class _Checker:
    """What all stages share: a signature, and expressions."""

    def __init__(self, ir: Program | loops.LoopProgram, stage: str) -> None:
        self.stage = stage
        self.where = "the signature"
        self.sizes: Scope = frozenset(size.attr for size in size_sources(ir.parameters))
        self.types: dict[str, DType] = {}  # of everything that may be read
        self.ranks: dict[str, int] = {}
        self.checked: set[Expr] = set()

        self.need(stage in STAGE_OPS, f"there is no {stage} stage")
        self.distinct([*self.sizes, *(buffer.name for buffer in (*ir.parameters, *ir.results))])
        for buffer in (*ir.parameters, *ir.results):
            self.need(len(buffer.strides) == len(buffer.shape), f"{buffer.name} needs one stride for each axis")
            self.of_sizes(*(s for axis, s in enumerate(buffer.layout) if s is not buffer.stride_variable(axis)))
            self.need(len(buffer.shape) <= MAX_RANK, f"{buffer.name} has more than {MAX_RANK} axes")
            self.of_sizes(*buffer.shape)
            if buffer.values is not None:
                is_whole = (product(buffer.shape) * buffer.dtype.itemsize).equals(len(buffer.values))
                self.need(is_whole and buffer in ir.parameters, f"the values of {buffer.name} do not fit it")
        for requirement in ir.requirements:
            self.of_sizes(requirement.test, dtype=BOOL)
        self.declare(ir.parameters)

    def need(self, holds: object, fault: str) -> None:
        if not holds:
            raise Error(f"invalid IR in {self.where}: {fault}")

    def distinct(self, names: Iterable[str]) -> None:
        for name, count in Counter(names).items():
            self.need(count == 1, f"the name {name} is given twice")

    def declare(self, buffers: Iterable[Buffer | Stage]) -> None:
        for buffer in buffers:
            self.types[buffer.name], self.ranks[buffer.name] = buffer.dtype, len(buffer.shape)

    def bind(self, scope: Scope, *variables: Expr) -> Scope:
        for variable in variables:
            self.need(variable.op == "var", f"{variable} is bound, but is not a variable")
        self.distinct(variable.attr for variable in variables)
        return scope.union(variable.attr for variable in variables)

    def of_sizes(self, *roots: Expr, dtype: DType = INDEX) -> None:
        self.need(not any(root.reads_memory for root in roots), "a shape or a requirement reads memory")
        self.scalars(self.sizes, *roots, dtype=dtype)

    def scalars(self, scope: Scope, *roots: Expr, dtype: DType = INDEX) -> None:
        for root in roots:
            self.expression(scope, root)
            if root.dtype is not dtype or root.lanes != 1:
                self.need(False, f"{root} is {root.dtype} with {root.lanes} lanes, where one {dtype} is needed")

    def expression(self, scope: Scope, root: Expr) -> None:
        if not root.free <= scope:
            self.need(False, f"{min(root.free - scope)} is not in scope")
        checked = self.checked
        for node in walk(root, operands=lambda node: () if node in checked else node.args):
            if node not in checked:
                if fault := _operation_fault(node) if node.op in OPS else self.other_fault(node):
                    self.need(False, f"{fault}: {repr(node)[:200]}")
                if node.lanes != 1:
                    self.need(self.stage == "vector", f"the {self.stage} stage has no vectors")
                checked.add(node)

    def other_fault(self, node: Expr) -> str | None:
        op, args, attr = node.op, node.args, node.attr
        if op in ("size", "var"):
            return None if (attr in self.sizes) == (op == "size") else "sizes and variables need different names"
        if op == "const":
            return _value_fault(attr, node.dtype)
        if op not in STAGE_OPS[self.stage]:
            return f"the {self.stage} stage has no operation {op}"
        if op == "vector":
            if args or not isinstance(attr, tuple) or len(attr) != node.lanes:
                return "a vector needs one constant for each lane"
            return next(filter(None, (_value_fault(value, node.dtype) for value in attr)), None)
        if op == "carried":
            return None  # `check_block` knows which are in scope
        if op == "product":
            are_alike = len(args) == 2 and all((arg.dtype, arg.lanes) == (node.dtype, node.lanes) for arg in args)
            return None if are_alike else "a product takes two factors of its own type"
        if op == "dot":
            fills = len(args) == 3 and all(arg.lanes * arg.dtype.bits == node.lanes * 32 for arg in args)
            return None if fills and node.dtype is args[0].dtype is S32 else "dot adds narrow products to s32 lanes"
        if op == "reduce":
            return _reduction_fault(node)
        if op == "shuffle":
            return _shuffle_fault(node)
        if op == "load" and len(args) == 2:
            return self.access_fault(node) if _are_neighbours(attr[1]) else "only neighbouring lanes have a count"
        if op != "read" and len(args) != 1:
            return f"{op} takes one operand"
        if op == "splat":
            return None if (args[0].dtype, args[0].lanes) == (node.dtype, 1) else "a splat needs a scalar of its type"
        if op == "horizontal":
            lanes = args[0].lanes
            if attr not in REDUCING_OPS or (node.dtype, node.lanes) != (args[0].dtype, 1) or lanes == 1:
                return "horizontal reduces a vector to a scalar of the same type"
            return None if _accepts(attr, node.dtype) else f"{attr} is not defined on {node.dtype}"
        return self.access_fault(node)

    def access_fault(self, node: Expr) -> str | None:
        name = memory_name(node)
        if name not in self.types:
            return f"{name} is not defined before it is read"
        if self.types[name] is not node.dtype:
            return f"{name} holds {self.types[name]}, not {node.dtype}"
        if node.op == "gather":
            offsets = node.args[0]
            return None if offsets.dtype.is_integer and offsets.lanes == node.lanes else "each lane needs an offset"
        if any(arg.dtype is not INDEX or arg.lanes != 1 for arg in node.args):
            return "a position must be one index"
        if node.op == "read":
            return None if len(node.args) == self.ranks[name] else f"{name} has {self.ranks[name]} axes"
        return None if len(node.attr[1]) == node.lanes else "each lane needs an offset"


def _accepts(op: str, dtype: DType) -> bool:
    return dtype.numpy.kind in OPS[op].kinds


def _are_neighbours(offsets: tuple[int, ...]) -> bool:
    return len(offsets) > 1 and offsets == tuple(range(offsets[0], offsets[0] + len(offsets)))


def _reduction_fault(node: Expr) -> str | None:
    if len(node.args) != 3 or node.args[1].op != "var" or (node.args[2].dtype, node.args[2].lanes) != (INDEX, 1):
        return "reduce takes a term, a variable and its extent"
    if (node.args[0].dtype, node.args[0].lanes) != (node.dtype, node.lanes):
        return "reduce gives the type of its term"
    if node.attr == "chain":
        term = node.args[0]
        return None if term.op == "product" or term.attr == "chain" else "a chain takes products, or other chains"
    op = "add" if node.attr == "in_turn" else node.attr
    return None if op in REDUCING_OPS and _accepts(op, node.dtype) else f"{node.attr} cannot reduce"


def _shuffle_fault(node: Expr) -> str | None:
    if any(arg.dtype is not node.dtype for arg in node.args):
        return "a shuffle's operands must have its type"
    offered = sum(arg.lanes for arg in node.args)
    picks = node.attr if isinstance(node.attr, tuple) else ()
    fits = len(picks) == node.lanes and all(type(pick) is int and 0 <= pick < offered for pick in picks)
    return None if fits else "each lane must pick a lane of the operands"


def _value_fault(value: float, dtype: DType) -> str | None:
    kinds = int | float if dtype.is_float else int
    fits = isinstance(value, kinds) and (dtype.is_float or dtype.min <= value <= dtype.max)
    return None if fits else f"{value} is not a value of type {dtype}"


def _operation_fault(node: Expr) -> str | None:
    op, entry, args = node.op, OPS[node.op], node.args
    if len(args) != entry.arity or node.attr is not None:
        return f"{op} takes {entry.arity} operands and nothing else"
    if entry.form == "choice":
        test, args = args[0], args[1:]
        if test.dtype is not BOOL or test.lanes not in (1, node.lanes):
            return "the test must be one bool, or one for each lane"
    dtype = args[0].dtype
    for arg in args:
        if arg.dtype is not dtype:
            return f"{op} mixes {dtype} and {arg.dtype}"
        if arg.lanes != node.lanes:
            return f"{op} mixes {node.lanes} and {arg.lanes} lanes"
    if not _accepts(op, dtype):
        return f"{op} is not defined on {dtype}"
    if entry.form == "convert":
        possible = _accepts(op, node.dtype) and (op != "bitcast" or dtype.bits == node.dtype.bits)
        return None if possible else f"there is no {op} from {dtype} to {node.dtype}"
    if op == "rounding_shr" and not (args[1].is_const and 0 < args[1].attr < dtype.bits):
        return f"the count must be a constant from 1 to {dtype.bits - 1}"
    result = BOOL if entry.form == "compare" else dtype
    return None if node.dtype is result else f"{op} gives {result}, not {node.dtype}"


class _TensorChecker(_Checker):
    def __init__(self, program: Program) -> None:
        super().__init__(program, "tensor")
        self.program = program
        self.detached_steps = list(dict.fromkeys(scan.step for stage in program.detached for scan in stage.scans))

    def check(self) -> None:
        program = self.program
        parameters = {buffer.name: buffer for buffer in program.parameters}
        results = {buffer.name: buffer for buffer in program.results}
        for result, parameter in program.in_place:
            self.need(result in results and parameter in parameters, "in_place pairs a result with a parameter")
            self.declare([results[result]])
            same = (self.types[result], self.ranks[result]) == (self.types[parameter], self.ranks[parameter])
            self.need(same, f"{result} cannot be the same memory as {parameter}")
        self.distinct([*self.sizes, *parameters, *(stage.name for stage in program.stages if stage.origin is None)])
        self.check_stages(program.stages, 0)
        for stage in program.stages:
            self.where = f"stage {stage.name}"
            if result_buffer := results.get(stage.name):
                same = (stage.dtype, len(stage.shape)) == (result_buffer.dtype, len(result_buffer.shape))
                self.need(same, "its type or rank is not its result's")
        self.where = "the signature"
        for name in results:
            self.need(name in self.types, f"no stage computes the result {name}")

    def check_stages(self, stages: Sequence[Stage], depth: int) -> None:
        for scan, run in by_scan(stages, depth):
            if scan is None:
                for stage in run:
                    self.where = f"stage {stage.name}"
                    self.check_stage(stage)
                    self.declare([] if stage.is_stack else [stage])
                continue
            own = [stage for stage in run if len(stage.scans) == depth + 1]
            self.where = f"the scan of {run[0].name}"
            self.of_sizes(scan.length)
            for stage in own:  # a carry starts before the first step
                if stage.following:
                    self.expression(self.bind(self.sizes, *stage.axes, *(s.step for s in stage.scans[:-1])), stage.body)
            self.check_stages(run, depth + 1)
            for stage in own:
                if stage.following:
                    scope = self.bind(self.sizes, *stage.axes, *(each.step for each in stage.scans))
                    self.scalars(scope, stage.following, dtype=stage.dtype)
            self.checked.clear()
            for stage in run:
                self.types.pop(stage.name, None)
            self.declare(stage for stage in own if stage.following or stage.is_stack)

    def check_scatter(self, stage: Stage, scatter: Scatter, steps: list[Expr]) -> None:
        op = scatter.op
        self.need(op == "set" or (op in SCATTER_OPS and _accepts(op, stage.dtype)), f"cannot {op} {stage.dtype}")
        self.need(len(scatter.axes) == len(scatter.shape) <= MAX_RANK, "its updates need one size for each axis")
        self.need(len(scatter.position) == len(stage.shape), "its updates need a position on each axis")
        self.of_sizes(*scatter.shape)
        scope = self.bind(self.sizes, *scatter.axes, *steps)
        self.scalars(scope, *scatter.position)
        self.scalars(scope, scatter.update, dtype=stage.dtype)

    def check_stage(self, stage: Stage) -> None:
        rank = len(stage.shape)
        self.need(len(stage.axes) == rank <= MAX_RANK, f"it needs one size for each axis, and {MAX_RANK} at most")
        self.need(stage.place in PLACES, f"its place must be one of {', '.join(PLACES)}")
        self.need(all(0 <= key < rank for key in stage.keys), "a key is not one of its axes")
        if stage.origin is not None:
            self.need(len(stage.origin) == rank, "its origin needs one position for each axis")
            self.need(stage.name in dict(self.program.in_place), "only a result that is in place has an origin")
            self.of_sizes(*stage.origin)
        self.of_sizes(*stage.extents.values())
        reduced = [stage.reduction.axis, *(axis for axis, _ in stage.reduction.outer)] if stage.reduction else []
        steps = [scan.step for scan in stage.scans[: len(stage.scans) - stage.is_stack]]
        steps += (step for step in self.detached_steps if step not in stage.axes)
        self.expression(self.bind(self.sizes, *stage.axes, *reduced, *steps), stage.body)
        kinds = (stage.reduction, stage.scatter, stage.following, stage.is_stack)
        self.need(sum(map(bool, kinds)) <= 1, "it can be only one of a reduction, a scatter, a carry and a stack")
        self.need(stage.scans or not stage.following, "a carry must lie in a scan")
        if stage.is_stack:
            self.need(stage.extents[stage.scans[-1].step] is stage.scans[-1].length, "it is not as long as its scan")
        if stage.scatter:
            self.check_scatter(stage, stage.scatter, steps)
        if stage.reduction and stage.reduction.op == "dot":
            self.need(stage.body.op == "product", "a contraction sums a product")
        elif stage.reduction:
            op = stage.reduction.op
            self.need(not stage.reduction.outer, "only a contraction has several axes")
            self.need(op in REDUCING_OPS and _accepts(op, stage.dtype), f"{op} cannot reduce {stage.dtype}")


class _LoopChecker(_Checker):
    def __init__(self, program: loops.LoopProgram) -> None:
        super().__init__(program, program.stage)
        self.program = program
        self.line_buffers: dict[str, loops.LineBuffer] = {}
        self.in_launch = False
        self.carried: frozenset[Expr] = frozenset()

    def check(self) -> None:
        program = self.program
        self.need(program.stage != "tensor", "a kernel's stage is loop or vector")
        buffers = (*program.parameters, *program.results)
        self.distinct([*(buffer.name for buffer in buffers), *(memory.name for memory in program.memories)])
        scope = self.sizes.union([loops.IN_PLACE], *(stride.free for buffer in buffers for stride in buffer.strides))
        for memory in program.memories:
            self.where = f"memory {memory.name}"
            self.need(any(memory.scope in known for known in SCOPES.values()), f"{memory.scope} is not a scope")
            self.of_sizes(memory.size)
        for position, each in enumerate(program.passes):
            self.where = f"{type(each).__name__.lower()} {each.name}"
            self.types = {buffer.name: buffer.dtype for buffer in buffers}
            self.types |= {
                memory.name: memory.dtype for memory in program.memories if memory.scope in SCOPES[type(each)]
            }
            self.in_launch = isinstance(each, loops.Launch)
            within_scans = self.bind(scope, *(scan.step for scan in program.scans_around(position)))
            if isinstance(each, loops.Launch):
                self.scalars(scope, *each.group_counts)
                self.check_launch(each, within_scans)
            else:
                self.scalars(self.bind(scope, *each.arguments), each.work, *(share.extent for share in each.shares))
                self.check_task(each, self.bind(within_scans, *each.arguments))
        kinds: dict[str, object] = {
            each.name: (each.dtype, each.size) for each in program.memories if each.scope == "call"
        }
        kinds |= {each.name: (each.dtype, each.shape) for each in program.constants}
        kinds |= {each.name: each.dtype for each in program.inputs}
        for call in program.calls:
            self.where = f"call {call.name}"
            self.need(0 <= call.kernel < len(program.passes), f"there is no pass {call.kernel}")
            self.need(call.scans == program.scans_around(call.kernel), "its pass is called within other scans too")
            self.need(not any(scan.reverse for scan in call.scans), "its steps must go up")
            self.of_sizes(*(scan.length for scan in call.scans))
            own, given = ([kinds.get(name) for name in names] for names in (call.own, call.given))
            self.need(all(own) and own == given, "it must give a like memory for each of its own")
            arguments = getattr(program.passes[call.kernel], "arguments", ())
            self.need(len(call.values) == len(arguments), "it must give a value for each argument")
            self.scalars(scope, *call.values)

    def check_launch(self, launch: loops.Launch, scope: Scope) -> None:
        ranks = {len(part) for part in (launch.group, launch.group_counts, launch.item, launch.group_shape)}
        self.need(len(ranks) == 1 and ranks.pop() <= 3, "groups and items need the same axes, and three at most")
        self.need(all(extent > 0 for extent in launch.group_shape), "a group cannot be empty")
        self.line_buffers = {}
        self.check_block(launch.body, self.bind(scope, *launch.group, *launch.item))

    def check_task(self, task: loops.Task, scope: Scope) -> None:
        self.need(all(share.grain >= 0 for share in task.shares), "a grain cannot be negative")
        scope = self.bind(scope, *(limit for share in task.shares for limit in (share.start, share.stop)))
        self.distinct(lines.name for lines in task.line_buffers)
        self.line_buffers = {lines.name: lines for lines in task.line_buffers}
        own = {memory.name for memory in self.program.memories if memory.scope == "thread"}
        for lines in task.line_buffers:
            self.need(
                lines.name in own and lines.slots > 0, f"the line buffer {lines.name} needs slots, in a thread's memory"
            )
            self.scalars(scope, lines.line_size)
            self.check_block(lines.body, self.bind(scope, lines.line, *lines.keys))
        fetches = {
            lines.name: [node.buffer for node in loops.descendants(lines) if isinstance(node, loops.Fetch)]
            for lines in task.line_buffers
        }
        try:
            TopologicalSorter(fetches).prepare()
        except CycleError as cycle:
            self.need(False, f"the line buffer {cycle.args[1][0]} needs its own rows")
        self.check_block(task.body, scope)

    def check_block(self, block: loops.Block, scope: Scope) -> None:
        outer = self.carried
        for node in block:
            match node:
                case loops.Store():
                    self.check_store(node, scope)
                case loops.Let() | loops.Assign():
                    self.check_assignment(node, scope)
                case loops.For():
                    self.need(node.step > 0, "a loop's step must be positive")
                    self.check_block(node.body, self.check_range(node, scope))
                case loops.Prefetch():
                    self.need(node.memory in self.types, f"there is no memory {node.memory}")
                    self.scalars(scope, node.offset)
                case loops.If():
                    self.scalars(scope, node.test, dtype=BOOL)
                    self.check_block(node.then, scope)
                    self.check_block(node.otherwise, scope)
                case loops.Runs():
                    inner = self.check_range(node, scope)
                    for case in node.cases:
                        self.scalars(inner, case.test, dtype=BOOL)
                        self.scalars(inner, case.stop)
                        self.check_block(case.body, inner)
                    self.check_block(node.general, inner)
                case loops.Sweep():
                    lengths = [step.length for step in node.steps]
                    ordered = lengths and lengths == sorted(lengths, reverse=True) and lengths[-1] > 0
                    self.need(ordered, "a sweep needs steps of positive length, longest first")
                    self.scalars(scope, node.exact, dtype=BOOL)
                    for step in node.steps:
                        self.need(step.body and isinstance(step.body[-1], loops.Store), "a step must end in a store")
                        self.check_block(step.body, self.check_range(node, scope))
                case loops.Atomic() if self.in_launch:
                    is_known = node.op in ("add", "min", "max") and node.value.dtype in (S32, U32)
                    self.need(is_known, f"there is no atomic {node.op} of {node.value.dtype}")
                    self.check_store(loops.Store((loops.Write(node.memory, node.offset, node.value),)), scope)
                    if node.before:
                        self.check_assignment(loops.Let((node.before,), (node.value,)), scope)
                case loops.Fetch():
                    self.need(node.buffer in self.line_buffers, f"there is no line buffer {node.buffer}")
                    self.need(
                        len(node.keys) == len(self.line_buffers[node.buffer].keys), f"wrong keys for {node.buffer}"
                    )
                    self.scalars(scope, *node.keys)
                    scope = self.bind(scope, node.variable)
                case _:
                    barrier = isinstance(node, loops.Barrier) and self.in_launch
                    self.need(barrier, f"a {type(node).__name__.lower()} cannot be a statement here")
        self.carried = outer

    def check_assignment(self, node: loops.Let | loops.Assign, scope: Scope) -> None:
        self.need(len(node.variables) == len(node.values), "each variable needs one value")
        for variable, value in zip(node.variables, node.values):
            self.value(scope, value)
            self.need(variable.op == "carried", f"{variable} is assigned, but is not carried")
            self.need((variable.dtype, variable.lanes) == (value.dtype, value.lanes), f"{variable.attr} changes type")
            self.need(isinstance(node, loops.Let) or variable in self.carried, f"{variable.attr} is not in scope")
        self.carried |= frozenset(node.variables)

    def value(self, scope: Scope, root: Expr) -> None:
        self.expression(scope, root)
        for node in walk(root, operands=lambda node: node.args if node.reads_memory else ()):
            if node.op == "carried":
                self.need(node in self.carried, f"{node.attr} is not in scope")

    def check_range(self, loop: loops.For | loops.Runs | loops.Sweep, scope: Scope) -> Scope:
        self.scalars(scope, loop.start, loop.stop)
        return self.bind(scope, loop.variable)

    def check_store(self, store: loops.Store, scope: Scope) -> None:
        for write in store.writes:
            name, value = write.memory, write.value
            self.scalars(scope, write.offset)
            self.value(scope, value)
            self.need(all(name != each.name for each in self.program.parameters), f"the parameter {name} is written")
            self.need(name in self.types, f"there is no memory {name}")
            self.need(self.types[name] is value.dtype, f"{name} holds {self.types[name]}, not {value.dtype}")
            if write.count:
                self.scalars(scope, write.count)
                self.need(_are_neighbours(write.lane_offsets), "only neighbouring lanes have a count")
            count = len(write.lane_offsets)
            self.need(count == len(set(write.lane_offsets)) == value.lanes, f"each lane needs its own place in {name}")
