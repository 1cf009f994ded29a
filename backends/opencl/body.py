"""The statements of one launch as OpenCL C."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tdsl.backends.opencl import access
from tdsl.backends.opencl.access import Element
from tdsl.backends.opencl.names import Names, Place
from tdsl.backends.opencl.nodes import (
    clamped_word,
    is_a_power_of_two,
    is_lazy,
    is_natural,
    is_vector_load,
    limits_of,
    takes_lanes,
)
from tdsl.backends.opencl.operations import (
    Value,
    by_lane,
    choice,
    gathered,
    is_rounding,
    literal,
    memory_type,
    operation,
    register_type,
    type_name,
)
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.errors import CompilerBug
from tdsl.lowering.ir import loops
from tdsl.lowering.ir.expr import MEMORY_OPS, Expr, walk
from tdsl.lowering.ir.index import split_constant
from tdsl.lowering.ir.labels import label_of
from tdsl.lowering.ir.types import BOOL, INDEX, S16, S32, U16

_LONGEST_INLINE = 60  # characters of index arithmetic


class Body:
    """`known` has the values of the arguments."""

    def __init__(
        self,
        names: Names,
        known: dict[Expr, Value],
        memories: Mapping[str, Place],
        reciprocals: Mapping[Expr, str],
    ) -> None:
        self.names, self.memories, self.reciprocals = names, memories, reciprocals
        self.known = dict(known)
        self.outside: list[dict[Expr, Value]] = []  # what is known in each enclosing block
        self.lines: list[str] = []
        self.carried: dict[Expr, Value] = {}
        self.loaded_lanes: dict[Expr, list[Element]] = {}  # the lanes of the loads that were emitted last
        self.indices: list[Expr] = []  # those computed in the type `INDEX`, each after its operands

    def line(self, text: str) -> None:
        self.lines.append("    " * (len(self.outside) + 1) + text)

    def declare(self, type_: str, hint: str, text: str) -> str:
        name = self.names.fresh(hint)
        self.line(f"{type_}{name} = {text};" if type_.endswith("*") else f"const {type_} {name} = {text};")
        return name

    @contextmanager
    def nested(self, opening: str) -> Iterator[None]:
        if opening == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{opening} {{")
        lanes = self.loaded_lanes
        self.outside.append(self.known)
        self.known, self.loaded_lanes = self.known.copy(), {}
        yield
        self.known, self.loaded_lanes = self.outside.pop(), lanes
        self.line("}")

    def block(self, block: loops.Block) -> None:
        for node in block:
            match node:
                case loops.Store():
                    self.store(node)
                case loops.If():
                    with self.nested(f"if ({self.values(node.test)[0].text})"):
                        self.forget_memory()
                        self.block(node.then)
                    if node.otherwise:
                        with self.nested("else"):
                            self.forget_memory()
                            self.block(node.otherwise)
                case loops.For():
                    self.loop(node)
                case loops.Let() | loops.Assign():
                    self.assign(node)
                case loops.Atomic():
                    self.atomic(node)
                case loops.Barrier():
                    self.line(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * node.is_global});")
                case _:
                    raise CompilerBug(f"a launch cannot hold a {type(node).__name__}")
            self.forget_memory()

    def forget_memory(self) -> None:
        """What was read may be written before the next statement."""
        for scope in (*self.outside, self.known):
            for node in [node for node in scope if node.reads_memory]:
                del scope[node]

    def loop(self, loop: loops.For) -> None:
        inner = {node.variable.attr for node in loops.descendants(loop) if isinstance(node, loops.For)}
        steady = [node for node in self.divisions(*loops.expressions(*loop.body)) if not node.free & inner]
        start, stop = (value.text for value in self.values(loop.start, loop.stop, *steady)[:2])
        self.forget_memory()
        if loop.holds_indices:
            self.hold_indices(loop.body)
        name = self.names.fresh(loop.variable.attr)
        is_plain = isinstance(loop.body[0], loops.Store) and loops.Barrier not in map(type, loop.body)
        if loop.stop.is_const and (is_plain or self.steps_through_registers(loop)):
            self.line("#pragma unroll")
        with self.nested(f"for (INDEX {name} = {start}; {name} < {stop}; {name} += {loop.step})"):
            self.known[loop.variable] = Value(name, "INDEX")
            self.block(loop.body)

    def hold_indices(self, block: loops.Block) -> None:
        """Those that are known already and that it uses."""
        for node in list(walk(*loops.expressions(*block), operands=lambda n: () if n in self.known else n.args)):
            if node.args and node.lanes == 1 and self.is_narrow(node):
                name = self.names.fresh("held")
                self.line(f"INDEX {name} = {self.known[node].text}; HOLD({name});")
                self.known[node] = Value(name, "INDEX")

    def steps_through_registers(self, loop: loops.For) -> bool:
        """Such an array stays in registers only if the loop is unrolled."""
        accesses = [(w.memory, w.offset) for w in loops.descendants(loop) if isinstance(w, loops.Write)]
        accesses += [(n.attr[0], n.args[0]) for n in walk(*loops.expressions(loop)) if n.op == "load"]
        return any(self.memories[name].space == "private" and at.uses(loop.variable) for name, at in accesses)

    def store(self, store: loops.Store) -> None:
        # Lanes that are only moved go from word to word.
        moved = [w.value for w in store.writes if is_vector_load(w.value) and w.value.dtype is not BOOL]
        self.values(*(w.value.args[0] if w.value.op == "bytes" else w.value for w in store.writes), unspelled=moved)
        elements: dict[tuple[str, Expr], dict[int, Element]] = {}
        for write in store.writes:
            base, constant = split_constant(write.offset)
            lanes = self.loaded_lanes[write.value] if write.value in moved else self.lanes(write.value)
            elements.setdefault((write.memory, base), {}).update(zip((constant + k for k in write.lane_offsets), lanes))
        statements = []
        for window in access.windows((w.memory, w.value.dtype, w.offset, w.lane_offsets) for w in store.writes):
            texts, place = elements[window.memory, window.base], self.memories[window.memory]
            if len(window.steps) == 1 and window.dtype is not BOOL:
                element = place.element(self.values(window.start)[0].text)
                statements.append(f"{element} = {texts[window.steps[0]].text};")
            else:
                statements += access.deposit(window, self.pointer(window), place.space, texts)
        for statement in statements:
            self.line(statement)

    def atomic(self, node: loops.Atomic) -> None:
        (offset, value), place = self.values(node.offset, node.value), self.memories[node.memory]
        call = f"atomic_{node.op}(&{place.element(offset.text)}, {value.text})"
        if node.before:
            self.carried[node.before] = self.variable(node.before, node.before.attr)
        self.line(f"{self.carried[node.before].text} = {call};" if node.before else f"{call};")

    def assign(self, node: loops.Let | loops.Assign) -> None:
        for variable, value in zip(node.variables, self.values(*node.values)):
            if isinstance(node, loops.Let):
                self.carried[variable] = self.variable(variable, variable.attr)
            self.line(f"{self.carried[variable].text} = {value.to(self.carried[variable].scalar).text};")

    def lanes(self, node: Expr) -> list[Element]:
        if node.op != "bytes":
            return [Element(self.known[node].lane(k)) for k in range(node.lanes)]
        words = [each.text for each in self.lanes(node.args[0])]
        return [access.element(words, k, node.dtype) for k in range(node.lanes)]

    def pointer(self, window: access.Window, qualifier: str = "") -> str:
        place, start = self.memories[window.memory], self.values(window.start)[0].text
        type_ = f"{qualifier}__{place.space} {memory_type(window.dtype)} *"
        return self.declare(type_, "at", f"&{place.element(start)}")

    def values(self, *roots: Expr, unspelled: Sequence[Expr] = ()) -> list[Value]:
        """Emits what it takes to compute these, starting with all the vector loads so that they overlap.

        Of the `unspelled` ones, only the lanes are wanted.
        """
        spelled = [root for root in roots if root not in unspelled]
        nodes = [node for node in walk(*spelled, operands=self.operands) if node not in self.known]
        if any(node.op == "rarely" for node in nodes):  # a load after its branch would have to wait for it
            loads = [node for node in nodes if node.op in MEMORY_OPS]
            nodes = [node for node in walk(*loads, *spelled, operands=self.operands) if node not in self.known]
        self.load([*unspelled, *filter(is_vector_load, nodes), *(node.args[0] for node in nodes if takes_lanes(node))])
        for node in nodes:
            if node not in self.known and is_lazy(node):
                self.choose([each for each in nodes if is_lazy(each) and each.args[0] is node.args[0]])
            elif node not in self.known:
                self.known[node] = self.compute(node)
        return [self.known[root] for root in spelled]

    def operands(self, node: Expr) -> Sequence[Expr]:
        """Those that are computed before the node, whatever its test says."""
        if node in self.known or is_vector_load(node) or takes_lanes(node):
            return ()
        if is_rounding(node):
            return node.args[0].args
        return node.args[::2] if node.op == "rarely" else node.args[:1] if is_lazy(node) else node.args

    def load(self, nodes: list[Expr]) -> None:
        elements: dict[tuple[str, Expr], dict[int, Element]] = {}
        for window in access.windows((node.attr[0], node.dtype, node.args[0], node.attr[1]) for node in nodes):
            fetched = access.fetch(
                window, self.pointer(window, "const "), self.memories[window.memory].space, self.declare
            )
            elements.setdefault((window.memory, window.base), {}).update(fetched)
        for node in nodes:
            base, constant = split_constant(node.args[0])
            self.loaded_lanes[node] = [elements[node.attr[0], base][constant + k] for k in node.attr[1]]

    def loaded(self, node: Expr, lanes: list[str]) -> Value:
        scalar = "long" if node.dtype is INDEX else register_type(node.dtype)
        return self.named(node, gathered(lanes, scalar) + " != 0" * (node.dtype is BOOL), scalar)

    def named(self, node: Expr, text: str, scalar: str) -> Value:
        label = label_of(node)
        name = self.declare(type_name(scalar, node.lanes), label.name if label else "t", text)
        return Value(name, scalar, node.lanes)

    def compute(self, node: Expr) -> Value:
        args = [self.known[arg] for arg in self.operands(node)]
        if node.op == "carried":
            return self.named(node, self.carried[node].text, self.carried[node].scalar)
        if node.op == "pairs":
            lanes = self.loaded_lanes[node.args[0]]
            return self.loaded(node, list(map(access.pair, lanes[::2], lanes[1::2])))
        if takes_lanes(node):
            return self.loaded(node, [access.as_float(lane) for lane in self.loaded_lanes[node.args[0]]])
        if is_vector_load(node):
            return self.loaded(node, [lane.text for lane in self.loaded_lanes[node]])
        if node.op in MEMORY_OPS:
            place = self.memories[node.attr if node.op == "gather" else node.attr[0]]
            steps = node.attr[1] if node.op == "load" else [0] * node.lanes
            offsets = [args[0].lane(k) + f" + {step}" * bool(step) for k, step in enumerate(steps)]
            element = place.looked_up if node.args[0].reads_memory else place.element
            return self.loaded(node, list(map(element, offsets)))
        if node.op == "rarely":
            return self.seldom(node, args[0])
        scalar = self.scalar_type(node, args)
        if node.op in ("const", "vector"):
            texts = [literal(v, node.dtype, node.lanes) for v in (node.attr if node.op == "vector" else [node.attr])]
            text = texts[0] if node.lanes == 1 else f"(({type_name(scalar, node.lanes)})({', '.join(texts)}))"
            return Value(text, scalar, node.lanes)
        if node.op == "splat":
            return Value(
                f"(({type_name(scalar, node.lanes)})({'-' * (node.dtype is BOOL)}{args[0].text}))", scalar, node.lanes
            )
        if scalar == "INDEX" and node.op in ("floordiv", "mod") and node.args[1].op != "vector":
            divisor = node.args[1].args[0] if node.args[1].op == "splat" else node.args[1]
            if node.args[0].args and node.lanes == 1 and not is_a_power_of_two(divisor) and is_natural(node.args[0]):
                args[0] = args[0]._replace(text=f"NATURAL({args[0].text})")
            if cheap := self.division(node, args[0], divisor):
                return self.named(node, cheap, scalar)
        text = operation(node, args, scalar)
        if scalar == "long" and (limits := limits_of(node)) and all(self.is_narrow(limit) for limit in limits):
            self.indices.append(node)
            if (source := clamped_word(node)) and source in self.known:
                low, high = (self.known[limit].text for limit in limits)
                text = f"min(max({self.known[source].to('INDEX').text}, (INDEX)({low})), (INDEX)({high}))"
                return self.named(node, text, "INDEX")
            return self.named(node, Value(text, scalar, node.lanes).to("INDEX").text, "INDEX")
        if node.op == "cast" and text == args[0].text:
            return args[0]
        is_brief = scalar == "INDEX" and node.op in ("add", "sub", "mul") and len(text) <= _LONGEST_INLINE
        return Value(f"({text})", scalar, node.lanes) if is_brief else self.named(node, text, scalar)

    def scalar_type(self, node: Expr, args: Sequence[Value]) -> str:
        """An index takes 64 bits if it comes from the user's data, since its range is not known in advance."""
        if node.dtype is not INDEX:
            return register_type(node.dtype)
        if node.op in ("cast", "bitcast"):
            is_wide = not (fits(node.args[0], S16) or fits(node.args[0], U16))
        elif node.op in ("const", "vector"):
            is_wide = not fits(node, S32)
        else:
            is_wide = node.op not in _NARROW_OPS or any(arg.scalar == "long" for arg in args)
        if not is_wide:
            self.indices.append(node)
        return "long" if is_wide else "INDEX"

    def is_narrow(self, node: Expr) -> bool:
        return node in self.known and self.known[node].scalar == "INDEX"

    def division(self, node: Expr, dividend: Value, divisor: Expr) -> str | None:
        if is_a_power_of_two(divisor):
            shift = divisor.attr.bit_length() - 1
            return f"{dividend.text} >> {shift}" if node.op == "floordiv" else f"{dividend.text} & {divisor.attr - 1}"
        if divisor not in self.reciprocals:
            return None
        more = f", {self.known[divisor].text}, {self.reciprocals[divisor]}"
        return by_lane("QUOTIENT" if node.op == "floordiv" else "REMAINDER", [dividend], "INDEX", more)

    def seldom(self, node: Expr, test: Value) -> Value:
        result = self.variable(node)
        self.line(f"{result.text} = {self.known[node.args[2]].to(result.scalar).text};")
        with self.nested(f"if (any({test.text}))" if test.lanes > 1 else f"if ({test.text})"):
            slow = self.values(node.args[1])[0].to(result.scalar)
            self.line(f"{result.text} = {choice(test, slow, result)};")
        return result

    def choose(self, choices: Sequence[Expr]) -> None:
        """Choices by one test share a branch. A chain of them, as from a long concatenation, is a flat run of tests."""
        self.values(*(index for node in choices for index in self.ahead_of(node)))
        results = [self.variable(node) for node in choices]

        def assign(sides: Sequence[Expr]) -> None:
            for result, value in zip(results, self.values(*sides)):
                self.line(f"{result.text} = {value.to(result.scalar).text};")

        rest = choices
        with self.nested("do"):
            while all(is_lazy(node) and node not in self.known and node.args[0] is rest[0].args[0] for node in rest):
                with self.nested(f"if ({self.values(rest[0].args[0])[0].text})"):
                    assign([node.args[1] for node in rest])
                    self.line("break;")
                rest = [node.args[2] for node in rest]
            assign(rest)
        self.lines[-1] += " while (0);"
        self.known.update(zip(choices, results))

    def ahead_of(self, choice: Expr) -> list[Expr]:
        """Index arithmetic to do before a branch, where other branches can share it and a lone load is left behind."""
        _, then, otherwise = choice.args
        if otherwise.reads_memory:
            either = set(self.divisions(otherwise))
            return [node for node in self.divisions(then) if node in either]
        while then.op != "load" and len(then.args) == 1:
            then = then.args[0]
        return [then.args[0]] if then.op == "load" and not then.args[0].reads_memory else self.divisions(then)

    def divisions(self, *roots: Expr) -> list[Expr]:
        """Those of positions that are still to be done."""
        nodes = walk(*roots, operands=lambda node: () if node in self.known else node.args)
        found = (node for node in nodes if node.op in ("floordiv", "mod") and node.dtype is INDEX)
        return [node for node in found if not node.reads_memory]

    def variable(self, node: Expr, hint: str = "chosen") -> Value:
        result = Value(self.names.fresh(hint), "long" if node.dtype is INDEX else register_type(node.dtype), node.lanes)
        self.line(f"{result.type} {result.text};")
        return result


_NARROW_OPS = ("add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", "select", "when", "splat", "popcount")
