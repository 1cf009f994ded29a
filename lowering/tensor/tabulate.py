"""A costly function of one 8-bit value becomes a table, filled at each call since it may depend on small parameters.

Where the function is a straight line but for rounding and saturation, the call also fits fixed-point constants to
the table and checks them on all 256 inputs. If they agree, a multiply and an add replace the lookup.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, product
from math import prod

from tdsl.lowering.analysis.cost import byte_cost
from tdsl.lowering.graph.constants import precompute
from tdsl.lowering.ir.build import apply, cast, clamp, eq, in_bounds, in_pairs, rebuild, sat_cast, select
from tdsl.lowering.ir.expr import Expr, const, hole, read, reduction, var, walk
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Program, Stage, is_short, reads_in
from tdsl.lowering.ir.rewrite import Rewriter, substitute
from tdsl.lowering.ir.types import BOOL, F32, INDEX, S8, S32, U8
from tdsl.lowering.loops.flatten import buffers_of
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.fold_constants import names_in
from tdsl.lowering.tensor.simplify import program_facts

FRACTION_BITS = 20
MAX_SLOPE = 4.0  # times a byte, with those bits, it still fits 32
LINE_COST = 24  # of the fitted form, as `byte_cost` counts
MAX_TABLES = 16  # for each lookup, one for each position of the short axes


def tabulate(program: Program, machine: Machine) -> Program:
    """Adds the stages of each table in front of the stage that looks it up. Beside other constants, it may be one."""
    taken = names_in(program)
    names = (name for name in (f"table{k or ''}" for k in count()) if not any(t.startswith(name) for t in taken))
    stages: list[Stage] = []
    for stage in program.stages:
        has_bytes = any(node.dtype in (U8, S8) for node in walk(stage.body))
        if has_bytes and not stage.contracts and stage.origin is None and not program.in_place:
            tables = _Tables(stage, program, machine, names)
            stage = tables.looked_up()
            stages += tables.stages
        stages.append(stage)
    program = replace(program, stages=tuple(stages))
    return precompute(program, machine) if program.constants else program


def _into_guard(node: Expr) -> Expr | None:
    """`f(when(t, x, constant))` is `when(t, f(x), constant)`, which brings f next to x."""
    guards = [arg for arg in node.args if not arg.is_const]
    if node.op not in OPS or node.op == "when" or not guards:
        return None
    if not all(g.op == "when" and g.args[0] is guards[0].args[0] and g.args[2].is_const for g in guards):
        return None
    inside, outside = (rebuild(node, [arg if arg.is_const else arg.args[k] for arg in node.args]) for k in (1, 2))
    return apply("when", guards[0].args[0], inside, outside)


class _Tables:
    def __init__(self, stage: Stage, program: Program, machine: Machine, names: Iterator[str]) -> None:
        self.stage, self.machine, self.names = stage, machine, names
        # A table is filled even if a long axis is empty, so nothing may be assumed of those.
        short = {axis: extent for axis, extent in stage.extents.items() if is_short(extent)}
        self.buffers, self.facts = buffers_of(program), program_facts(program).within(short)
        self.long = [axis for axis, extent in stage.extents.items() if not is_short(extent)]
        self.long += [node.args[1] for node in walk(stage.body) if node.op == "reduce"]
        self.stages: list[Stage] = []

    def is_parameter(self, node: Expr) -> bool:
        """A read that is the same all along the long axes, and in bounds whatever guards it."""
        return not node.uses_any(self.long) and self.facts.simplify(self.is_inside(node)).equals(True)

    def is_table(self, node: Expr) -> bool:
        """Whether a read is already a lookup in 256 neighbouring entries."""
        buffer, last = self.buffers[node.attr], node.args[-1]
        return buffer.is_dense and buffer.shape[-1].equals(256) and last.op == "cast" and last.args[0].dtype is U8

    def guarded(self, node: Expr) -> Expr | None:
        """A gather from an empty array is an error only if the call has elements, but tables are always filled."""
        if node.op != "read" or (inside := self.facts.simplify(self.is_inside(node))).equals(True):
            return None
        return apply("when", inside, node, const(0, node.dtype))

    def is_inside(self, node: Expr) -> Expr:
        return in_bounds(node.args, self.buffers[node.attr].shape)

    def looked_up(self) -> Stage:
        body = Rewriter(_into_guard)(self.stage.body)
        inputs: dict[Expr, frozenset[Expr]] = {}  # what varies below each node; two are as good as many
        for node in walk(body):
            below = frozenset().union(*(inputs[arg] for arg in node.args))
            follows_data = len(below) == 1 and all(each.dtype in (U8, S8) for each in below)
            # A gather is a costly function of its subscript.
            is_input = node.op == "read" and (self.is_table(node) if follows_data else not self.is_parameter(node))
            is_new_byte = node.dtype in (U8, S8) and node.op != "read" and below and not follows_data
            varies = is_input or is_new_byte or node.op == "reduce" or node in self.long
            inputs[node] = frozenset([node]) if varies else frozenset(list(below)[:2])
        lookups: dict[Expr, Expr] = {}

        def operands(node: Expr) -> tuple[Expr, ...]:
            leaf = next(iter(inputs[node])) if len(inputs[node]) == 1 else node
            if leaf is not node and {node.dtype, leaf.dtype} <= {U8, S8} and (lookup := self.lookup(node, leaf)):
                lookups[node] = lookup
                return () if leaf.op == "read" else (leaf,)
            return node.args

        list(walk(body, operands=operands))
        done: dict[Expr, Expr] = {}
        for node in filter(lookups.__contains__, walk(body)):
            done[node] = substitute(lookups[node], done)
        return self.stage.with_body(substitute(body, done)) if done else self.stage

    def lookup(self, function: Expr, leaf: Expr) -> Expr | None:
        if any(node.op == "when" and leaf in walk(node) for node in walk(function)):
            return None  # the lookup would read the leaf outside of its guard
        probe = hole(leaf.dtype)
        alone = substitute(function, {leaf: probe})
        axes = tuple(axis for axis in self.stage.extents if alone.uses(axis))
        shape = tuple(self.stage.extents[axis] for axis in axes)
        is_line_cheaper = self.machine.vector_bytes and 2 * self.machine.table_cost > LINE_COST
        slope = _slope(alone, probe) if is_line_cheaper and leaf.op == "read" else None
        work = byte_cost(alone) - byte_cost(*reads_in(alone))
        gathers = any(probe in walk(*node.args) for node in reads_in(alone))
        is_cheap = not gathers and work <= (LINE_COST if slope else self.machine.table_cost)
        if is_cheap or prod(n.attr for n in shape) > MAX_TABLES:
            return None
        name = next(self.names)
        code = var(f"{name}.code")
        entry = cast(code, leaf.dtype)

        def reduced(suffix: str, op: str, body: Expr) -> Expr:
            total = reduction(op, body, code, const(256))
            self.stages.append(Stage(name + suffix, axes, shape, total, line=self.stage.line))
            return read(name + suffix, body.dtype, axes)

        entries = Rewriter(self.guarded)(substitute(alone, {probe: entry}))
        self.stages.append(
            Stage(name, (*axes, code), (*shape, const(256)), entries, line=self.stage.line, place="store")
        )
        found = read(name, function.dtype, (*axes, cast(cast(leaf, U8), INDEX)))
        if slope is None:
            return found
        value, one = read(name, function.dtype, (*axes, code)), 1 << FRACTION_BITS
        factor = cast(apply("round", clamp(slope, -MAX_SLOPE, MAX_SLOPE) * one), S32)
        # The least offset that brings the line up to every entry that is not saturated below.
        needed = cast(value, S32) * one - cast(entry, S32) * factor
        offset = reduced(".offset", "max", select(eq(value, value.dtype.min), S32.min, needed))

        def line(x: Expr) -> Expr:
            return sat_cast((cast(x, S32) * factor + offset) >> FRACTION_BITS, function.dtype)

        matches = reduced(".agrees", "min", cast(eq(line(entry), value), U8))
        places = (dict(zip(axes, map(const, at))) for at in product(*(range(n.attr) for n in shape)))
        agrees = in_pairs("min", [substitute(matches, place) for place in places])
        return apply("when", cast(agrees, BOOL), line(leaf), found)


def _slope(function: Expr, x: Expr) -> Expr | None:
    """How much the function rises with each step of x, if it does so evenly. A wrong guess only fails the check."""
    slopes: dict[Expr, Expr] = {x: const(1, F32)}
    for node in walk(function):
        moving = [arg for arg in node.args if arg in slopes]
        if not moving:
            continue
        if len(moving) > 1:
            return None
        slope, first = slopes[moving[0]], moving[0] is node.args[0]
        other = cast(node.args[1 if first else 0], F32) if len(node.args) > 1 else slope
        if node.op == "mul" or (node.op == "fma" and moving[0] is not node.args[2]):
            slopes[node] = slope * other
        elif node.op == "div" and first:
            slopes[node] = slope / other
        elif node.op == "neg" or (node.op in ("sub", "sat_sub") and not first):
            slopes[node] = -slope
        elif node.op in ("add", "sub", "sat_add", "sat_sub", "fma", "cast", "sat_cast", "round", "floor"):
            slopes[node] = slope
        else:
            return None
    return slopes[function]
