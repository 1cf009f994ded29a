"""The loops of a contraction, whose totals take their terms strictly in turn.

                                                        let total = 0
reduce(product(a@(r), b@(r)), r, N; chain)      ->      for r from 0 to N: total = fma(a@(r), b@(r), total)
"""

from collections.abc import Callable, Mapping, Sequence
from math import ceil

from tdsl.lowering.analysis.cost import certain_operands
from tdsl.lowering.analysis.ranges import small_bytes
from tdsl.lowering.ir.build import apply, cast, nothing, splat
from tdsl.lowering.ir.expr import SMALL_PAIRS, Expr, carried, const, load, shuffle, var, walk
from tdsl.lowering.ir.index import linear
from tdsl.lowering.ir.loops import Assign, Block, For, Let, LoopProgram, transform
from tdsl.lowering.ir.program import reductions_in
from tdsl.lowering.ir.rewrite import Rewriter, substitute, substitution
from tdsl.lowering.ir.types import S8, S32
from tdsl.lowering.machine import Machine
from tdsl.lowering.vector.steps import transposed_terms

SHORT_TURN, LONG_TURN = 24, 72  # instructions
LANE_TERMS = 4  # whose factors one register holds, at most

Lowerer = Callable[[Sequence[Expr]], tuple[Block, list[Expr]]]  # statements, and what some roots are after them


def in_sequence(group: Sequence[Expr], name: str, lowered: Lowerer, machine: Machine) -> tuple[Block, list[Expr]]:
    """For reductions of `SEQUENTIAL_OPS` that share their loops."""
    totals = tuple(carried(f"{name}.{k}", node.dtype, node.lanes) for k, node in enumerate(group))

    def loops(nodes: Sequence[Expr], depth: int) -> Block:
        axis, extent = var(f"{name}.term{depth or ''}"), nodes[0].args[2]
        terms = [substitute(node.args[0], {node.args[1]: axis}) for node in nodes]
        if nodes[0].attr == "in_turn":
            before, values = lowered(terms)
            return (For(axis, const(0), extent, (*before, Assign(totals, tuple(map(Expr.__add__, totals, values))))),)
        if terms[0].op == "reduce" and not all(map(_is_one_instruction, terms)):
            return (For(axis, const(0), extent, loops(terms, depth + 1)),)

        def taking(count: int, loaded: Mapping[Expr, Expr]) -> Block:
            """Transposed loads are planned together, so they share a statement."""
            copies = [list(map(substitution({axis: axis + k}), terms)) for k in range(count)]
            block, from_lanes = _loaded_together(loaded, axis, count, f"{name}.factor")
            for together in [copies] if transposed > 1 else [[each] for each in copies]:
                values = list(totals)
                for each in together:
                    values = list(map(_taken, values, each))
                before, values = lowered(values) if reductions_in(*values) else ((), values)
                block += (*before, Assign(totals, tuple(map(from_lanes, values))))
            return block

        transposed = transposed_terms(terms, axis)
        count = max(_terms_in_a_turn(terms, extent, machine), transposed)
        may_share = machine.multiplies_by_lane and transposed == 1
        factors = _neighbouring_factors(list(map(_taken, totals, terms)), axis) if may_share else {}
        if factors:
            count = min(LANE_TERMS, *(machine.vector_bytes // (x.lanes * x.dtype.itemsize) for x in factors.values()))
        whole = extent // count * count
        block = () if whole.equals(0) else (For(axis, const(0), whole, taking(count, factors), count),)
        return block if whole is extent else (*block, For(axis, whole, extent, taking(1, {})))

    empty = tuple(nothing(node.attr, node.dtype, node.lanes) for node in group)
    return (Let(totals, empty), *loops(group, 0)), list(totals)


def with_small_pairs(program: LoopProgram) -> LoopProgram:
    """Marks each `dot` with constants whose values prove that an instruction which saturates will not."""
    small = small_bytes(program.constants)
    small -= {own for call in program.calls for own, given in zip(call.own, call.given) if given not in small}

    def marked(node: Expr) -> Expr | None:
        if node.op == "dot" and node.args[2].op == "load" and node.args[2].attr[0] in small:
            return Expr("dot", S32, node.args, SMALL_PAIRS, node.lanes)
        return None

    return transform(program, expr=Rewriter(marked)) if small else program


def _neighbouring_factors(values: Sequence[Expr], axis: Expr) -> dict[Expr, Expr]:
    """Each vector that only repeats a load, and that load, where the next term's comes right after it in memory."""
    found = {}
    for node in walk(*values, operands=certain_operands):
        source = node.args[0] if node.op == "splat" else node
        if node.lanes == 1 or source.op != "load" or len(source.args) > 1:
            continue
        group = tuple(range(len(set(source.attr[1]))))
        is_repeated = node.lanes > len(group) and source.attr[1] == group * (source.lanes // len(group))
        if is_repeated and (line := linear(source.args[0], axis)) and line[0].equals(len(group)):
            found[node] = load(source.attr[0], source.dtype, source.args[0], group)
    return found


def _loaded_together(factors: Mapping[Expr, Expr], axis: Expr, count: int, name: str) -> tuple[Block, Rewriter]:
    """A register with each factor of several terms, and what takes the factors from those registers."""
    held, lanes = dict[Expr, Expr](), dict[Expr, Expr]()
    for factor, first in factors.items():
        register = carried(f"{name}{len(held)}", first.dtype, count * first.lanes)
        held[register] = load(first.attr[0], first.dtype, first.args[0], tuple(range(register.lanes)))
        for k in range(count):
            picks = [k * first.lanes + lane % first.lanes for lane in range(factor.lanes)]
            lanes[substitute(factor, {axis: axis + k})] = shuffle([register], picks)
    return (Let(tuple(held), tuple(held.values())),) if held else (), substitution(lanes)


def _terms_in_a_turn(terms: Sequence[Expr], extent: Expr, machine: Machine) -> int:
    """Several, to spread the loop's own instructions. That is worth a second loop for the rest only if they weigh."""
    nodes = (node for node in walk(*terms) if node.op in ("load", "product"))
    work = sum(ceil(node.lanes * node.dtype.itemsize / (machine.vector_bytes or 8)) for node in nodes)
    if work > (SHORT_TURN // 2 if terms[0].dtype.is_integer else SHORT_TURN):
        return 1  # the C compiler would mix the terms, in registers that it does not have
    if extent.is_const and 0 < extent.attr * work <= LONG_TURN:
        return int(extent.attr)
    for count in (4, 2):
        if count * work <= (LONG_TURN if (extent % count).equals(0) else SHORT_TURN):
            return count
    return 1


def _taken(total: Expr, term: Expr) -> Expr:
    if term.op == "reduce":
        a, b = (_group_of(factor, *term.args[1:]) for factor in term.args[0].args)
        assert a and b
        return Expr("dot", S32, (total, b, a) if a.dtype is S8 else (total, a, b), None, total.lanes)
    a, b = term.args
    return apply("fma", a, b, total) if total.dtype.is_float else total + _widened_last(a) * _widened_last(b)


def _widened_last(factor: Expr) -> Expr:
    """Instructions that widen as they multiply need to see the narrow lanes."""
    if factor.op == "splat" and factor.args[0].op == "cast" and factor.args[0].args[0].op == "load":
        return cast(splat(factor.args[0].args[0], factor.lanes), factor.dtype)
    return factor


def _is_one_instruction(chain: Expr) -> bool:
    term = chain.args[0]
    return term.op == "product" and term.dtype is S32 and all(_group_of(x, *chain.args[1:]) for x in term.args)


def _group_of(factor: Expr, member: Expr, count: Expr) -> Expr | None:
    """The narrow values of a short chain as one load, if those of each lane are neighbours that fill it."""
    widened = factor.args[0] if factor.op == "splat" else factor
    if factor.lanes == 1 or widened.op != "cast" or (source := widened.args[0]).op != "load" or len(source.args) > 1:
        return None
    line = linear(source.args[0], member)
    if not (line and line[0].equals(1) and count.equals(S32.bits // source.dtype.bits) and count.attr > 1):
        return None
    firsts = source.attr[1] * (factor.lanes // source.lanes)
    return load(source.attr[0], source.dtype, line[1], tuple(first + k for first in firsts for k in range(count.attr)))
