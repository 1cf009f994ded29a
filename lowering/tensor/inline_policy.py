"""Whether to inline a stage: yes, unless that repeats more work than memory would cost, or makes too much code."""

from collections import Counter, defaultdict
from math import prod

from tdsl.lowering.analysis.cost import cost, node_cost, typical
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.analysis.strides import is_piecewise, is_seam
from tdsl.lowering.errors import Error
from tdsl.lowering.graph.epilogues import find_epilogues
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.program import Program, Stage, is_short, reductions_in
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.loops.flatten import flat_offset
from tdsl.lowering.loops.pieces import MANY_PIECES, choices
from tdsl.lowering.loops.rows import row_axis
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.sites import BROADCAST_REUSE, Site, evaluations, is_computed_once

# What it costs, in simple instructions an element, to put a value in memory and read it back.
ROWS_COST, GPU_STORE_COST = 7, 160
GPU_OPERAND_COST = 8  # the most that a contraction's tiles should do to each value that they load
# Copies of one stage may add this much code, whatever they save.
MAX_COPIED_COST, GPU_MAX_COPIED_COST = 400, 3200
MAX_RARE_COST = 128  # the same for copies on a rare side, which save less
MAX_SCHEDULED_COST = 20_000  # and for those that a schedule asks for
# A C compiler's time grows faster than a loop's length, and at this length memory costs next to nothing.
MAX_FUSED_COST = 600
# A vector at a border costs about so many plain ones, and an image's row holds about so many elements.
BORDER_COST, TYPICAL_WIDTH = 16, 512
COPY_COST = 3
# The cases of two piecewise indices multiply when one is put into the other, and so does the time to prove things.
MAX_SEAMS = 40


class Policy:
    """It is asked about each stage of one program, from the last to the first."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.program, self.machine, self.results = program, machine, program.result_names
        self.work, self.follows = _exclusive_costs(program), find_epilogues(program)
        self.never_repeated = _with_reductions(program) | self.follows.keys()
        self.conversions = _conversions(program)
        self.absorbed: dict[str, float] = defaultdict(float)  # the cost of what each stage has taken in so far

    def decide(self, stage: Stage, sites: list[Site]) -> bool:
        is_inlined = self._must(stage, sites) or (self._may(stage, sites) and self._should(stage, sites))
        for site in sites if is_inlined else ():
            self.absorbed[site.holder.name] += 0 if site.is_rare else cost(stage.body)
        return is_inlined

    def _must(self, stage: Stage, sites: list[Site]) -> bool:
        schedule = self.program.schedule
        if stage.name not in schedule.inline:
            return False
        if stage.reduces:
            raise Error(f"cannot inline {stage.name}: it is a reduction", schedule.at)
        if len(sites) * self.work[stage.name] > MAX_SCHEDULED_COST:
            raise Error(f"cannot inline {stage.name}: its {len(sites)} copies would be too much code", schedule.at)
        return True

    def _may(self, stage: Stage, sites: list[Site]) -> bool:
        schedule = self.program.schedule
        is_placed = stage.origin or stage.place != "auto" or stage.name in (*schedule.store, *schedule.keep)
        feeds_tiles = any(site.holder.tile for site in sites)  # which read their operands from memory
        return not (stage.reduction or is_placed or feeds_tiles)

    def _should(self, stage: Stage, sites: list[Site]) -> bool:
        counted, is_result = _sites_that_count(stage, sites, self.work[stage.name]), stage.name in self.results
        if stage.name in self.never_repeated:
            is_once = len(counted) <= 1 and all(is_computed_once(stage, site, self.machine) for site in sites)
            return is_once and not is_result and all(self._may_join(stage, site.holder) for site in sites)
        if (is_result or self._is_returned_too(sites)) and _subsamples_a_stage(stage, self.program):
            return False  # with a second reader, that stage would be stored whole
        if (own := _seams(stage.body)) and any(own * _seams(site.node) > MAX_SEAMS for site in counted):
            return False
        if not (self._is_free(stage, counted) or self._is_worth_repeating(stage, counted)):
            return False
        if self.machine.is_gpu:
            return True
        is_full = any(self.absorbed[site.holder.name] > MAX_FUSED_COST for site in counted) and cost(stage.body) > 1
        return not (is_full or _has_costly_seams(stage, sites, self.program))

    def _may_join(self, stage: Stage, holder: Stage) -> bool:
        """A contraction's epilogue stays apart from another's, and is not stored in a wider type than it has to be."""
        follows = self.follows
        if stage.name not in follows or follows[stage.name] == follows.get(holder.name):
            return True
        return holder.name not in follows and holder.dtype.bits <= stage.dtype.bits

    def _is_returned_too(self, sites: list[Site]) -> bool:
        """Whether, on a CPU, one of several readers is a result that only copies the stage."""
        copies = (site.holder.name in self.results and site.holder.body is site.node for site in sites)
        return not self.machine.is_gpu and len(sites) > 1 and any(copies)

    def _is_free(self, stage: Stage, sites: list[Site]) -> bool:
        """Whether storing it would gain nothing, however often it is read."""
        body = stage.body
        if cost(body) <= 1 and not any(arg.reads_memory for node in stage.reads for arg in node.args):
            return True  # it only moves data, so whatever it reads is decided in its turn
        if _converts_a_read(body) and body.dtype.is_integer and fits(body.args[0], body.dtype):
            return True  # stored, it would take more room and lose its range
        if not all(site.holder.contracts for site in sites):
            return False
        if body.dtype.is_integer:  # a contraction takes the offset out of its sum, and multiplies the narrow codes
            return body.op == "sub" or _borders_or_converts(body)
        return self.machine.is_gpu and _borders_or_converts(body)  # that is next to nothing beside a tile's load

    def _is_worth_repeating(self, stage: Stage, sites: list[Site]) -> bool:
        work, is_gpu = self.work[stage.name], self.machine.is_gpu
        if is_gpu and _burdens_gpu_tiles(stage, sites, work):
            return False
        repeats = sum(evaluations(stage, site, self.machine) for site in sites)
        # If no element is computed twice, what the stage reads is better judged in its own turn.
        copied = cost(stage.body) if round(repeats, 3) <= 1 else work
        if (len(sites) - 1) * copied > (GPU_MAX_COPIED_COST if is_gpu else MAX_COPIED_COST):
            return False
        is_trivial = work <= 2 and (is_gpu or repeats < BROADCAST_REUSE)
        return is_trivial or (repeats - 1) * work <= self._memory_cost(stage, sites)

    def _memory_cost(self, stage: Stage, sites: list[Site]) -> int:
        if self.machine.is_gpu:
            return GPU_STORE_COST
        # Neighbouring rows of a result are computed together, and share some repeated work, but too little conversion.
        in_results = all(site.holder.name in self.results for site in sites)
        converts = any(node.attr in self.conversions for node in stage.reads)
        return 2 * ROWS_COST if in_results and not converts else ROWS_COST


def _exclusive_costs(program: Program) -> dict[str, float]:
    """Each stage's cost, with that of the stages that are read only once, by it."""
    reads = [stage.reads for stage in program.stages]
    counts = Counter(node.attr for nodes in reads for node in nodes)
    costs: dict[str, float] = {}
    passed_on: dict[str, float] = {}
    for stage, nodes in zip(program.stages, reads):
        below = sum(passed_on.get(node.attr, 0) for node in nodes if counts[node.attr] == 1)
        costs[stage.name] = cost(stage.body) + below
        passed_on[stage.name] = 0 if stage.reduces else max(costs[stage.name] - 1, 0)
    return costs


def _with_reductions(program: Program) -> set[str]:
    """The stages that hold a `reduce` expression, or that would with what only they read, element for element."""
    readers = Counter(name for stage in program.stages for name in {node.attr for node in stage.reads})
    found: dict[str, Stage] = {}
    for stage in program.stages:
        sources = [(found[n.attr], n) for n in stage.reads if n.attr in found and readers[n.attr] == 1]
        if reductions_in(stage.body) or any(s.shape == stage.shape and n.args == stage.axes for s, n in sources):
            found[stage.name] = stage
    return set(found)


def _conversions(program: Program) -> set[str]:
    """The cheap stages that make floats of narrower numbers, or read one that does. Each read of them does it anew."""
    found: set[str] = set()
    for stage in program.stages:
        body = stage.body
        widens = body.op == "cast" and body.dtype.is_float and body.args[0].dtype.bits < body.dtype.bits
        if (widens or any(node.attr in found for node in stage.reads)) and cost(body) <= COPY_COST:
            found.add(stage.name)
    return found


def _sites_that_count(stage: Stage, sites: list[Site], work: float) -> list[Site]:
    """Work that is repeated on a rare side costs only its code, so such reads count only if they are many."""
    usual = [site for site in sites if not site.is_rare]
    code = max(work, sum(map(node_cost, walk(stage.body))))  # its own rare sides are copied too
    return usual if (len(sites) - len(usual)) * code <= MAX_RARE_COST else sites


def _burdens_gpu_tiles(stage: Stage, sites: list[Site], work: float) -> bool:
    """Each tile of a contraction that needs an element would work it out again, for each tap of a window."""
    operands = [site for site in sites if site.holder.contracts]
    has_window = len({node.attr for node in stage.reads}) < len(stage.reads)
    unused = (extent for site in operands for axis, extent in site.loops.items() if not site.node.uses(axis))
    return bool(operands) and (has_window or (work > GPU_OPERAND_COST and not all(map(is_short, unused))))


def _subsamples_a_stage(stage: Stage, program: Program) -> bool:
    own = {parameter.name for parameter in program.parameters}
    positions = (position for node in stage.reads if node.attr not in own for position in node.args)
    return any(abs(step) > 1 for each in positions for m, step in index.terms(each).items() if m and m[0] in stage.axes)


def _borders_or_converts(body: Expr) -> bool:
    if body.op == "when":
        return not body.args[0].reads_memory and cost(*body.args[1:]) <= 2
    return _converts_a_read(body)


def _converts_a_read(body: Expr) -> bool:
    return body.op in ("cast", "sat_cast") and body.args[0].op == "read"


def _seams(root: Expr) -> int:
    """The clamps, tests and divisions of positions in it, counting as one those that differ only by a distance."""
    nodes = (node for node in walk(root) if is_seam(node) and any(part.op == "var" for part in walk(node)))
    return len({(node.op, node.depth) for node in nodes})


def _has_seam(body: Expr, axis: Expr) -> bool:
    return any(is_piecewise(node, axis) for node in walk(body))


def _with_flat_parameters(body: Expr, program: Program) -> Expr:
    """The divisions that a reshape makes cancel in the offset of a dense array."""
    parameters = {parameter.name: parameter for parameter in program.parameters}

    def flattened(node: Expr) -> Expr | None:
        if node.op != "read" or node.attr not in parameters:
            return None
        return load(node.attr, node.dtype, flat_offset(parameters[node.attr], node.args))

    return Rewriter(flattened)(body)


def _has_costly_seams(stage: Stage, sites: list[Site], program: Program) -> bool:
    """Whether the stage's borders and joins cost its readers more than copying its rows would."""
    k, sites = row_axis(stage.shape), [site for site in sites if not site.holder.contracts]
    if k is None or not sites:
        return False
    if len(choices(stage.body)) > MANY_PIECES and stage.body.args[0].uses_any(stage.axes[: k + 1]):
        return True
    row = stage.axes[k]
    if not (_has_seam(stage.body, row) and _has_seam(_with_flat_parameters(stage.body, program), row)):
        return False
    taps: dict[Expr, int] = {}
    for site in sites:
        position = site.node.args[k]
        reduced = [n for axis, n in site.loops.items() if position.uses(axis) and axis not in site.holder.axes]
        if reduced and not position.uses_any(site.holder.axes):
            return True  # a reduction's loop is not cut into runs
        taps[position] = prod(map(typical, reduced))
    if len(stage.shape) == 1 and all(count == 1 for count in taps.values()):
        return False
    width = stage.shape[k].attr if stage.shape[k].is_const else TYPICAL_WIDTH
    reads = sum(taps[site.node.args[k]] for site in sites) / len({site.node.args[k + 1 :] for site in sites})
    return (sum(taps.values()) - 1) * reads * BORDER_COST > COPY_COST * width
