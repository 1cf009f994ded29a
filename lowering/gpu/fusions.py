"""Finds the stages that run over the same terms, and so can share a launch that reads them once."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from tdsl.lowering.gpu.contractions.nest import epilogues_of
from tdsl.lowering.gpu.nests import Loops
from tdsl.lowering.gpu.teams import are_alike, unguarded
from tdsl.lowering.ir.expr import Expr, read, var
from tdsl.lowering.ir.program import Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute

MAX_OPERATIONS = 12


class Operation(NamedTuple):
    """One stage, or the several of a reduction over several axes: `body` over the `reduced` axes, outermost first."""

    stages: tuple[Stage, ...]
    body: Expr
    reduced: Loops

    @classmethod
    def of(cls, stage: Stage, inner: "Operation | None" = None) -> "Operation":
        reduced = {stage.reduction.axis: stage.reduction.extent} if stage.reduction else {}
        if inner is None:
            return cls((stage,), stage.body, reduced)
        renamed = {axis: var(f"{axis.attr}.inner") for axis in inner.reduced}
        link = unguarded(stage)
        term = substitute(inner.body, renamed | dict(zip(inner.stages[-1].axes, link.args)))
        body = substitute(stage.body, {link: term})
        return cls((*inner.stages, stage), body, reduced | {renamed[axis]: n for axis, n in inner.reduced.items()})


class FusedOperation(NamedTuple):
    """The last stage of an operation, with its indices and the operation's body in the variables of a fusion."""

    stage: Stage
    indices: tuple[Expr, ...]
    value: Expr
    is_total: bool  # a reduction, or a function of totals. Any other has an element for each term.


@dataclass
class Fusion:
    """Stages over the positions of `terms`, for each position of `loops`. They begin with a reduction."""

    loops: Loops
    terms: Loops
    operations: list[FusedOperation]
    stages: list[Stage]

    @classmethod
    def of(cls, operation: Operation) -> "Fusion":
        stage, renamed = operation.stages[-1], {axis: var(f"grid.term{k}") for k, axis in enumerate(operation.reduced)}
        terms = {renamed[axis]: extent for axis, extent in operation.reduced.items()}
        fused = FusedOperation(stage, stage.axes, substitute(operation.body, renamed), is_total=True)
        return cls(dict(zip(stage.axes, stage.shape)), terms, [fused], list(operation.stages))

    @property
    def normalizes(self) -> bool:
        return not all(fused.is_total for fused in self.operations)

    @property
    def holds_terms(self) -> bool:
        """Whether it goes over its terms more than once. Reductions of one kind that need no totals go together."""
        names, first = {stage.name for stage in self.stages}, self.operations[0].stage
        later = [fused for fused in self.operations[1:] if fused.stage.reduction]
        needs_totals = any(node.attr in names for fused in later for node in reads_in(fused.value))
        return self.normalizes or needs_totals or not all(are_alike(fused.stage, first) for fused in later)

    def admit(self, operation: Operation) -> bool:
        """Takes the operation if it has terms or totals in common with the others, and reads no other team's totals."""
        stage, names = operation.stages[-1], {stage.name for stage in self.stages}
        totals = {read(each.stage.name, each.stage.dtype, self.loops) for each in self.operations if each.is_total}
        terms = {node for fused in self.operations for node in reads_in(fused.value) if node.uses_any(self.terms)}
        for renamed in self._renamings(operation) if len(self.operations) < MAX_OPERATIONS else ():
            value = substitute(operation.body, renamed)
            inside = {node for node in reads_in(value) if node.attr in names}
            if inside <= totals and (inside or (operation.reduced and terms.intersection(reads_in(value)))):
                indices = tuple(renamed[axis] for axis in stage.axes)
                self.operations.append(FusedOperation(stage, indices, value, is_total=len(indices) == len(self.loops)))
                self.stages += operation.stages
                return True
        return False

    def _renamings(self, operation: Operation) -> list[dict[Expr, Expr]]:
        """The ways in which the operation's axes can stand for the loops and the terms, or for the loops alone."""
        stage, found = operation.stages[-1], []
        extents = dict(zip(stage.axes, stage.shape)) | operation.reduced
        choices = [tuple(operation.reduced)] if operation.reduced else [*combinations(stage.axes, len(self.terms)), ()]
        for term_axes in choices:
            axes = [*(axis for axis in extents if axis not in term_axes), *term_axes]
            wanted = self.loops | self.terms if term_axes else self.loops
            if len(term_axes) in (0, len(self.terms)) and [extents[axis] for axis in axes] == list(wanted.values()):
                found.append(dict(zip(axes, wanted)))
        return found


def find_fusions(program: Program) -> list[Fusion | Stage]:
    """Every stage, in an order that can run.

    A team takes several axes at once only for a stage that has an element for each term, as a normalization does.
    """
    links = links_of(program)
    fusions = (each for each in _fusions(program, links) if isinstance(each, Fusion) and each.loops)
    normalizing = (fusion for fusion in fusions if fusion.normalizes)
    return _fusions(program, links & {stage.name for fusion in normalizing for stage in fusion.stages})


def links_of(program: Program) -> set[str]:
    """The reductions whose totals only go on into another of the same kind."""
    uses = Counter(node.attr for stage in program.stages for node in stage.reads)
    ops = {stage.name: stage.reduction.op for stage in program.stages if stage.reduction and not stage.contracts}
    links = {
        term.attr
        for stage in program.stages
        if stage.reduction and (term := unguarded(stage)).op == "read" and set(term.args) == set(stage.extents)
        if ops.get(term.attr) == stage.reduction.op and uses[term.attr] == 1
    }
    return links - {*program.result_names, *program.schedule.store}


def _fusions(program: Program, links: Collection[str]) -> list[Fusion | Stage]:
    """A stage may move up to an earlier fusion, if its operands are there by then."""
    found: list[Fusion | Stage] = []
    places: dict[str, int] = {}
    waiting: dict[str, Operation] = {}
    epilogues = epilogues_of(program)
    for stage in program.stages:
        term = unguarded(stage)
        operation = Operation.of(stage, waiting.get(term.attr) if term.op == "read" else None)
        if stage.name in links:
            waiting[stage.name] = operation
            continue
        operands = [places.get(node.attr, 0) for node in reads_in(operation.body)]
        stands_alone = stage.origin or stage.contracts or stage.name in epilogues
        for place in range(len(found) if stands_alone else max(operands, default=0), len(found)):
            if isinstance(fusion := found[place], Fusion) and fusion.admit(operation):
                places[stage.name] = place
                break
        else:
            places[stage.name] = len(found)
            found.append(Fusion.of(operation) if stage.reduction and not stands_alone else stage)
    return found
