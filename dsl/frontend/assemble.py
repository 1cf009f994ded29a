"""Turns a finished graph into a `Program`: drops what nothing reads, applies unified sizes, and names everything."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tdsl.frontend.graph import OUTER_REDUCED, REDUCED, Draft, Graph, axes, stored
from tdsl.frontend.interface import Feed, Formula, NumberFeed, TensorFeed
from tdsl.frontend.values import Tensor
from tdsl.lowering.ir.build import TRUE
from tdsl.lowering.ir.expr import Expr, read, var
from tdsl.lowering.ir.program import Buffer, Program, Requirement, Stage
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.tensor.fold_constants import fold_constants


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.uses: Counter[str] = Counter()

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.uses[wish] += 1
            name = f"{wish}_{self.uses[wish]}"
        self.taken.add(name)
        return name


class Assembled(NamedTuple):
    program: Program
    feeds: tuple[Feed, ...]
    stages_of: dict[str, list[str]]  # what each name in a schedule stands for


def assemble(graph: Graph, name: str, results: Sequence[tuple[str, Tensor]]) -> Assembled:
    outputs = [_result_draft(graph, f"#result{k}", *result) for k, result in enumerate(results)]
    drafts, reads = _live(graph, outputs)
    for k, (output, (_, tensor)) in enumerate(zip(outputs, results)):
        # A result that copies a stage which nothing else reads takes that stage's place.
        if (source := graph.whole_stage(tensor)) and reads[source.stage.name] == 1 and not source.stage.scans:
            del drafts[source.stage.name]
            outputs[k] = replace(output, stage=replace(source.stage, name=output.stage.name, title=""))

    parameters = {
        feed: buffer for feed, buffer in graph.parameters.items() if isinstance(feed, TensorFeed) or reads[buffer.name]
    }
    tensor_names = [buffer.name for feed, buffer in parameters.items() if isinstance(feed, TensorFeed)]
    names = Names([*graph.sizes.spellings, *tensor_names])
    wishes = {
        buffer.name: _first_argument(feed.formula)
        for feed, buffer in parameters.items()
        if isinstance(feed, NumberFeed)
    }
    wishes |= {
        draft.stage.name: draft.name for draft in (*outputs, *sorted(drafts.values(), key=lambda d: not d.is_variable))
    }
    constants = [buffer for buffer in graph.constants.values() if reads[buffer.name]]
    wishes |= {buffer.name: graph.constant_names[buffer.name] for buffer in constants}
    renamed = {old: names.fresh(wish) for old, wish in wishes.items()}

    finish = _finisher(graph, names, renamed)
    resolve = graph.sizes.resolve
    stages = [finish(draft.stage) for draft in (*drafts.values(), *outputs)]
    tests = {resolve(test): message for test, message in graph.sizes.requirements.items()}
    program = Program(
        name,
        tuple(
            replace(p, name=renamed.get(p.name, p.name), shape=tuple(map(resolve, p.shape)))
            for p in (*parameters.values(), *constants)
        ),
        tuple(Buffer(stage.name, stage.dtype, stage.shape) for stage in stages[len(drafts) :]),
        tuple(stages),
        tuple(Requirement(test, message) for test, message in tests.items() if test is not TRUE),
    )
    stages_of = {renamed[key]: [renamed[key]] for key in drafts}
    stages_of |= {
        variable: [renamed[key] for key in held if key in drafts] for variable, held in graph.variables.items()
    }
    if graph.constants or graph.uses_numpy:
        program = fold_constants(program)
        left = {stage.name for stage in program.stages}
        stages_of = {variable: [name for name in held if name in left] for variable, held in stages_of.items()}
    return Assembled(program, tuple(parameters), stages_of)


def _result_draft(graph: Graph, key: str, name: str, tensor: Tensor) -> Draft:
    graph.sizes.check_elements(tensor.shape)
    return Draft(
        Stage(key, axes(len(tensor.shape)), tensor.shape, stored(graph.body(tensor)), line=graph.site.line), name
    )


def _live(graph: Graph, outputs: list[Draft]) -> tuple[dict[str, Draft], Counter[str]]:
    """The drafts that the results need, in order, and how many stages read each tensor."""
    reads: Counter[str] = Counter()
    pending = list(outputs)
    while pending:
        sources = {node.attr for node in pending.pop().stage.reads}
        pending += [graph.drafts[name] for name in sources if name in graph.drafts and not reads[name]]
        reads.update(sources)
    return {key: draft for key, draft in graph.drafts.items() if reads[key]}, reads


def _first_argument(formula: Formula) -> str:
    while formula.op != "argument":
        formula = next(operand for operand in formula.operands if isinstance(operand, Formula))
    return str(formula.operands[0])


def _finisher(graph: Graph, names: Names, renamed: dict[str, str]) -> Callable[[Stage], Stage]:
    @cache
    def variable(wish: str) -> Expr:
        return var(names.fresh(wish))

    def rename(node: Expr) -> Expr | None:
        return read(renamed[node.attr], node.dtype, node.args) if node.op == "read" and node.attr in renamed else None

    @cache
    def step_name(step: Expr) -> Expr:
        return var(names.fresh("t"))

    @cache
    def rewriter(rank: int, outer_reduced: int, steps: tuple[Expr, ...]) -> Rewriter:
        own = {axis: variable(f"i{k}") for k, axis in enumerate(axes(rank))}
        own |= {step: step_name(step) for step in steps}
        own |= {axis: variable(f"r{k}") for k, axis in enumerate(OUTER_REDUCED[:outer_reduced])}
        return Rewriter(rename, {**graph.sizes.replaced, **own, REDUCED: variable("r")})

    def finish(stage: Stage) -> Stage:
        others = stage.reduction.outer if stage.reduction else stage.scatter.axes if stage.scatter else ()
        rewrite = rewriter(len(stage.axes) - stage.is_stack, len(others), tuple(scan.step for scan in stage.scans))
        return replace(stage, name=renamed[stage.name], axes=tuple(map(rewrite, stage.axes))).map(rewrite)

    return finish
