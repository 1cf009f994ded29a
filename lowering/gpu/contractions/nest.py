"""A contraction with its epilogue, seen as a batch of matrix products.

stage y[n, i, j] in [N, H, W]: dot over c of x[n, c] * w[c, i * W + j]          rows: n     columns: i, j
stage z[n, i, j] in [N, H, W]: max(y[n, i, j], 0)                     ->        z[n, i, j] = max(total, 0)
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tdsl.lowering.analysis.cost import certain_operands, cost
from tdsl.lowering.analysis.facts import Facts, positive_part
from tdsl.lowering.analysis.strides import is_seam
from tdsl.lowering.contract.axes import split_by_periods
from tdsl.lowering.gpu.grid import unravel
from tdsl.lowering.gpu.nests import Loops, distance
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, read, walk
from tdsl.lowering.ir.loops import Write
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.rewrite import substitute, substitution
from tdsl.lowering.ir.types import DType
from tdsl.lowering.loops.flatten import flat_offset, flattener, locator, nest_of

MAX_EPILOGUE_COST = 100  # an item has a copy of it for each of its results

Position = Mapping[Expr, Expr]


def epilogues_of(program: Program) -> dict[str, Stage]:
    """The stages that can be the end of a contraction, by name, each with that contraction.

    `inline` has by now made one stage of each run that `find_epilogues` gave it.
    """
    readings = Counter(node.attr for stage in program.stages for node in stage.reads)
    wanted = {*program.result_names, *program.schedule.store}
    sources = {s.name: s for s in program.stages if s.contracts and readings[s.name] == 1 and s.name not in wanted}
    found = {}
    for reader in program.stages:
        if not reader.reduction and not reader.origin and cost(reader.body) <= MAX_EPILOGUE_COST:
            for node in walk(reader.body, operands=certain_operands):
                if node.op == "read" and node.attr in sources and _takes_each_once(reader, node, sources[node.attr]):
                    found[reader.name] = sources[node.attr]
    return found


def _takes_each_once(reader: Stage, node: Expr, source: Stage) -> bool:
    """Its elements may be transposed, and its axes cut up, on the way."""
    is_straight = not any(i.reads_memory for i in node.args) and not any(map(is_seam, walk(*node.args)))
    moves = all(node.uses(axis) or extent.equals(1) for axis, extent in reader.extents.items())
    return is_straight and moves and product(reader.shape) is product(source.shape)


@dataclass(frozen=True)
class Contraction:
    """Its reads become loads only once their positions are known, so that the divisions in those can cancel."""

    name: str
    loops: Loops  # in the order of the result's memory
    terms: Loops
    factors: tuple[Expr, Expr]  # the second is the one that changes from a result to its neighbour, if only one does
    element: Expr  # a read of what is written
    value: Expr  # what is written there, in terms of `total`
    total: Expr
    buffers: Mapping[str, Buffer]
    is_pairwise: bool  # as an ordinary sum is

    @classmethod
    def of(cls, stage: Stage, epilogue: Stage | None, buffers: Mapping[str, Buffer], facts: Facts) -> "Contraction":
        """For a result that is not empty."""
        assert stage.reduction
        last = epilogue or stage.with_body(read(stage.name, stage.dtype, stage.axes))
        node, total = next(each for each in last.reads if each.attr == stage.name), read(stage.name, stage.dtype, ())
        factors = map(substitution(dict(zip(stage.axes, node.args))), stage.body.args)
        parts = (*factors, read(last.name, last.dtype, last.axes), substitute(last.body, {node: total}))
        loops = {axis: positive_part(n) for axis, n in nest_of(last, locator(buffers)).loops.items()}
        loops, positions = split_by_periods(parts, loops, facts)
        a, b, element, value = (facts.within(loops).simplify(substitute(part, positions)) for part in parts)
        fastest = next((axis for axis in reversed(loops) if a.uses(axis) != b.uses(axis)), None)
        a, b = (b, a) if fastest and a.uses(fastest) else (a, b)
        terms, is_pairwise = stage.reduction.extents, stage.reduction.op == "add"
        return cls(stage.name, loops, terms, (a, b), element, value, total, buffers, is_pairwise)

    @property
    def dtype(self) -> DType:
        return self.total.dtype

    @property
    def length(self) -> Expr:
        return product(self.terms.values())

    @property
    def results(self) -> Expr:
        return product(self.loops.values())

    @property
    def sides(self) -> tuple[Loops, Loops]:
        """The rows, along which the second factor stays the same, and the columns, along which only the first does."""
        a, b = self.factors
        rows = {axis: extent for axis, extent in self.loops.items() if not b.uses(axis)}
        return rows, {axis: extent for axis, extent in self.loops.items() if b.uses(axis) and not a.uses(axis)}

    @property
    def batch(self) -> Loops:
        return {axis: n for axis, n in self.loops.items() if all(factor.uses(axis) for factor in self.factors)}

    def factor(self, side: int, position: Position, term: Expr) -> Expr:
        """One factor of the term with this number."""
        return self._loaded(self.factors[side], {**position, **unravel(term, self.terms)})

    def write(self, position: Position, total: Expr) -> Write:
        offset = flat_offset(self.buffers[self.element.attr], substitute(self.element, position).args)
        return Write(self.element.attr, offset, self._loaded(self.value, {**position, self.total: total}))

    def stride(self, side: int, loops: Loops) -> float:
        """How far a factor's loads typically move along the innermost of these loops."""
        moving = [(axis, extent) for axis, extent in loops.items() if not extent.equals(1)]
        offsets = [node.args[0] for node in walk(self._loaded(self.factors[side], {})) if node.op == "load"]
        return max((distance(offset, *loop) for offset in offsets for loop in moving[-1:]), default=0)

    def _loaded(self, root: Expr, position: Position) -> Expr:
        return flattener(locator(self.buffers))(substitute(root, position))
