"""Finds the stages that run over the same terms, and so can share a launch that reads them once."""

from dataclasses import dataclass
from typing import NamedTuple

from tdsl.lowering.ir.expr import Expr, read, var
from tdsl.lowering.ir.program import Program, Stage, reads_in
from tdsl.lowering.ir.rewrite import substitute

TERM = var("grid.term")
MAX_MEMBERS = 8


class Member(NamedTuple):
    """A stage, with its indices and its body in the variables of a fusion."""

    stage: Stage
    indices: tuple[Expr, ...]
    value: Expr

    @property
    def is_total(self) -> bool:
        """A reduction, or a function of totals. Any other member has an element for each term."""
        return TERM not in self.indices


@dataclass
class Fusion:
    """Stages over `length` positions of `TERM`, for each position of `loops`. They begin with a reduction."""

    loops: dict[Expr, Expr]
    length: Expr
    members: list[Member]

    @classmethod
    def of(cls, stage: Stage) -> "Fusion":
        assert stage.reduction
        member = Member(stage, stage.axes, substitute(stage.body, {stage.reduction.axis: TERM}))
        return cls(dict(zip(stage.axes, stage.shape)), stage.reduction.extent, [member])

    @property
    def stages(self) -> list[Stage]:
        return [member.stage for member in self.members]

    @property
    def shares_terms(self) -> bool:
        return sum(bool(member.stage.reduction) or not member.is_total for member in self.members) > 1

    def admit(self, stage: Stage) -> bool:
        """Takes the stage if it has terms or totals in common with the members, and reads no other team's totals."""
        names = {member.stage.name for member in self.members}
        totals = {read(each.stage.name, each.stage.dtype, self.loops) for each in self.members if each.is_total}
        terms = {node for member in self.members for node in reads_in(member.value) if node.uses(TERM)}
        for renamed in self._renamings(stage) if len(self.members) < MAX_MEMBERS else ():
            value = substitute(stage.body, renamed)
            inside = {node for node in reads_in(value) if node.attr in names}
            if inside <= totals and (inside or (stage.reduction and terms.intersection(reads_in(value)))):
                self.members.append(Member(stage, tuple(renamed[axis] for axis in stage.axes), value))
                return True
        return False

    def _renamings(self, stage: Stage) -> list[dict[Expr, Expr]]:
        """The ways in which the stage's axes can stand for the loops and the terms."""
        found = []
        for axis in [stage.reduction.axis] if stage.reduction else [*reversed(stage.axes), None]:
            others = {each: extent for each, extent in stage.extents.items() if each is not axis}
            if list(others.values()) == list(self.loops.values()) and (not axis or stage.extents[axis] is self.length):
                found.append(dict(zip(others, self.loops)) | ({axis: TERM} if axis else {}))
        return found


def find_fusions(program: Program) -> list[Fusion | Stage]:
    """Every stage, in an order that can run. One may move up to a fusion, if its operands are there by then."""
    found: list[Fusion | Stage] = []
    places: dict[str, int] = {}
    for stage in program.stages:
        earliest = len(found) if stage.origin else max((places.get(node.attr, 0) for node in stage.reads), default=0)
        for place in range(earliest, len(found)):
            if isinstance(fusion := found[place], Fusion) and fusion.admit(stage):
                places[stage.name] = place
                break
        else:
            places[stage.name] = len(found)
            found.append(Fusion.of(stage) if stage.reduction else stage)
    return found
