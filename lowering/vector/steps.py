"""A store as vector steps: which of its writes share vectors, and how many positions a step covers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil, gcd, lcm, log2

from tdsl.lowering.analysis.cost import byte_cost, node_cost, power_of_two_below, usual_operands
from tdsl.lowering.analysis.strides import step_of
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, load, walk
from tdsl.lowering.ir.loops import Store, Write, expressions
from tdsl.lowering.ir.program import reductions_in
from tdsl.lowering.ir.rewrite import Rewriter
from tdsl.lowering.ir.types import BOOL, INDEX, S32
from tdsl.lowering.machine import BLOCK_BYTES, CACHE_LINE, Machine
from tdsl.lowering.vector.lanes import FirstLanes, Lanes, NotVectorizable

MAX_LANES = 2048
STEP_INSTRUCTIONS = 128  # unrolling stops short of this
WHOLE_INSTRUCTIONS = 384  # and filling every register, of this
MOST_INSTRUCTIONS, FEWEST_LANES = 1152, 4  # and filling even one, of this, which a C compiler still takes quickly
LONG_CHAIN, LONG_CHAINS_AT_ONCE = 8, 4  # past so many instructions for a vector, their constants need registers too
CHAINS_BYTES = 64  # of the totals that keep the multipliers as busy as transposed loads can
LANE_COST, PATTERN_COST = 1.5, 2

Bundling = list[tuple[Write, ...]]


class Stepper:
    """Makes steps of any length from one store. Its writes come in `phases` copies, for neighbouring positions."""

    def __init__(self, store: Store, x: Expr, machine: Machine, phases: int = 1) -> None:
        self.store, self.x, self.machine = store, x, machine
        self.assumed_small: list[Expr] = []
        self.sizes = _element_sizes(store, x)
        self.instructions = max(byte_cost(*(write.value for write in store.writes)), 1) / machine.vector_bytes
        self._steps: dict[tuple[int, ...], Store] = {}
        self.bundles, *others = _bundlings(store, x, phases)
        self.bundles = min([self.bundles, *others], key=self._cost_of) if others else self.bundles
        length = self.whole_length()
        if not with_count(self.step(length), x, length, x):
            self.instructions = max(self.instructions, step_cost(self.step(length), x, machine) / length)

    def step(self, length: int, bundles: Bundling | None = None) -> Store:
        bundles = bundles or self.bundles
        if (key := (length, *map(len, bundles))) not in self._steps:
            lanes = Lanes(self.x, length)
            self._steps[key] = Store(tuple(_vector_write(bundle, lanes) for bundle in bundles))
            self.assumed_small += lanes.assumed_small
        return self._steps[key]

    def whole_length(self, bundles: Bundling | None = None) -> int:
        """The fewest positions that fill every register or, if that is too much code, those that leave least idle."""
        widths = [len(bundle) for bundle in bundles or self.bundles]
        native, fewest = (self.machine.vector_bytes // extreme(self.sizes) for extreme in (min, max))
        most = max(min(int(WHOLE_INSTRUCTIONS / self.instructions), MAX_LANES // max(widths)), 1)
        for lanes in (native, fewest) if min(widths) > 1 else (native,):
            if (filling := lcm(*(lanes // gcd(lanes, width) for width in widths))) <= most:
                return filling
        if min(widths) == 1:
            affordable = max(int(MOST_INSTRUCTIONS / self.instructions), FEWEST_LANES)
            return power_of_two_below(max(most, min(fewest, affordable)))
        return max(range(1, most + 1), key=lambda n: (n / sum(ceil(n * width / fewest) for width in widths), -n))

    def shortest_length(self) -> int:
        """Where lanes are plain neighbours, the narrower types may fill just part of a register."""
        whole = self.whole_length()
        is_plain = len(self.bundles) == len(self.store.writes) and with_count(self.step(whole), self.x, whole, self.x)
        return (
            min(max(self.machine.vector_bytes // max(self.sizes), BLOCK_BYTES // min(self.sizes)), whole)
            if is_plain
            else whole
        )

    def unrolling(self, whole: int) -> int:
        """Enough vectors to hide latency and to fill a cache line, while they fit the registers."""
        values = {write.value for write in self.store.writes}
        if reductions_in(*values) and not with_count(self.step(whole), self.x, whole, self.x):
            # Shuffling a block of terms takes all the registers, but a few narrow chains would wait on each other.
            is_chain = len(values) == 1 and any(node.op == "product" for node in walk(*values))
            return max(CHAINS_BYTES // (whole * max(self.sizes)), 1) if is_chain else 1
        registers = whole * len(values) * max(self.sizes) / self.machine.vector_bytes
        instructions = max(whole * self.instructions, 1)
        room = min(self.machine.registers // 4 / registers, STEP_INSTRUCTIONS / instructions)
        if instructions > LONG_CHAIN * registers:
            room = min(room, LONG_CHAINS_AT_ONCE / registers)
        first = self.store.writes[0]
        stride = index.content(index.divide(first.offset, self.x)[0]) * first.value.dtype.itemsize
        line = CACHE_LINE // gcd(CACHE_LINE, stride * whole)
        count = max(power_of_two_below(room), line if line * instructions <= 2 * STEP_INSTRUCTIONS else 1)
        if LONG_CHAINS_AT_ONCE * instructions <= 2 * STEP_INSTRUCTIONS and _waits_on_division(values, self.x):
            count = max(count, LONG_CHAINS_AT_ONCE)  # other vectors fill the wait
        return count if count * whole * max(map(len, self.bundles)) <= MAX_LANES else 1

    def _cost_of(self, bundles: Bundling) -> float:
        with suppress(NotVectorizable):
            length = self.whole_length(bundles)
            return step_cost(self.step(length, bundles), self.x, self.machine) / length
        return float("inf")


def in_one_step(store: Store, x: Expr, length: int) -> Store:
    lanes = FirstLanes(x, length)
    return Store(tuple(_vector_write((write,), lanes) for write in store.writes))


def packed(store: Store, x: Expr, machine: Machine) -> Store:
    """A store for one position of x, with neighbouring writes as vectors if that is cheaper."""
    lanes = Lanes(x, 1)
    if len(store.writes) == 1:
        return store
    vectors = Store(tuple(_vector_write(run, lanes) for run in neighbouring_writes(store.writes)))
    return store if lanes.assumed_small else min(store, vectors, key=lambda each: step_cost(each, None, machine))


def with_count(store: Store, x: Expr, length: int, count: Expr) -> Store | None:
    """A step of this length that stops after `count` positions, if all that moves in it lies side by side."""
    values = counted([write.value for write in store.writes], x, length, count)
    widths = [_width(write.offset, write.lane_offsets, x, length) for write in store.writes]
    if values is None or None in widths:
        return None
    return Store(tuple(replace(w, value=v, count=count * (n or 0)) for w, v, n in zip(store.writes, values, widths)))


def counted(values: Sequence[Expr], x: Expr, length: int, count: Expr) -> list[Expr] | None:
    """The same for values alone. Their lanes from there on hold anything."""
    moving = [node for node in walk(*values) if node.op in ("load", "gather") and node.uses(x)]
    if not all(node.op == "load" and _width(node.args[0], node.attr[1], x, length) for node in moving):
        return None

    def stop_short(node: Expr) -> Expr | None:
        if node.op != "load" or not node.uses(x):
            return None
        return load(node.attr[0], node.dtype, node.args[0], node.attr[1], count * (node.lanes // length))

    return list(map(Rewriter(stop_short), values))


def _width(offset: Expr, lane_offsets: tuple[int, ...], x: Expr, length: int) -> int | None:
    """The elements at each position, if they and the positions have no gaps."""
    width, line = len(lane_offsets) // length, index.linear(offset, x)
    is_dense = line and line[0].equals(width) and lane_offsets == tuple(range(width * length))
    return width if is_dense and len(lane_offsets) > 1 else None


def step_cost(store: Store, x: Expr | None, machine: Machine) -> float:
    """In simple instructions. What does not depend on x is taken to be computed beforehand."""

    def registers(node: Expr) -> int:
        return ceil(node.lanes * node.dtype.itemsize / machine.vector_bytes)

    def access(value: Expr, offsets: Sequence[int]) -> float:
        if offsets == tuple(range(len(offsets))):
            return registers(value)
        first = offsets[: machine.vector_bytes // value.dtype.itemsize]
        sources = ceil((max(first) - min(first) + 1) * value.dtype.itemsize / machine.vector_bytes)
        # Picking from each source in turn, or else rounds of a transpose, which does best on a power of two.
        return registers(value) * (1 + min(sources, PATTERN_COST * (log2(sources) + (sources.bit_count() > 1))))

    def own(node: Expr) -> float:
        if node.op == "load":
            return access(node, node.attr[1])
        if node.op == "gather":
            return LANE_COST * node.lanes
        return registers(node) * (
            PATTERN_COST * max(len(node.args) - 1, 1) if node.op == "shuffle" else node_cost(node)
        )

    nodes = walk(*(write.value for write in store.writes), operands=usual_operands)
    total = sum(own(node) for node in nodes if x is None or node.uses(x))
    return total + sum(access(write.value, write.lane_offsets) for write in store.writes)


def lies_a_size_apart(vector: Expr) -> bool:
    """Whether it is a gather whose offsets depend on no data."""
    return vector.op == "gather" and not vector.args[0].reads_memory


def transposed_terms(terms: Sequence[Expr], axis: Expr) -> int:
    """How many terms to take at once so that `transposed_loads` are transposes."""
    return max((BLOCK_BYTES // node.dtype.itemsize for node in transposed_loads(terms, axis)), default=1)


def transposed_loads(terms: Sequence[Expr], axis: Expr) -> list[Expr]:
    """Those whose lanes lie apart, and whose terms lie side by side."""

    def is_transposed(node: Expr) -> bool:
        if lies_a_size_apart(node):
            moving = (each.args[0] for each in walk(node.args[0]) if each.op == "splat" and each.uses(axis))
            return [step_of(each, axis, 2) for each in moving] == [1]
        return node.op == "load" and node.lanes > 1 and node.attr[1][1] > 1 and step_of(node.args[0], axis, 2) == 1

    return list(filter(is_transposed, walk(*terms)))


def _waits_on_division(values: set[Expr], x: Expr) -> bool:
    return any(node.op == "div" and node.uses(x) for node in walk(*values, operands=usual_operands))


def _element_sizes(store: Store, x: Expr) -> list[int]:
    moving = [node for node in walk(*expressions(store)) if node.uses(x)]
    sizes = [node.dtype.itemsize for node in moving if node.dtype not in (BOOL, INDEX) or node.op == "load"]
    if any(node.op == "cast" and node.args[0].dtype is INDEX for node in moving):
        sizes.append(S32.itemsize)  # which positions are counted in
    return [*sizes, *(write.value.dtype.itemsize for write in store.writes)]


def _bundlings(store: Store, x: Expr, phases: int) -> list[Bundling]:
    """Neighbours together, as memory has them; each channel across the phases; and each write by itself."""
    writes, probe = store.writes, Lanes(x, 2)
    together: Bundling = []
    for run in neighbouring_writes(writes):
        fills_blocks = probe.slope(run[0].offset) == len(run) or len(run) * run[0].value.dtype.itemsize >= BLOCK_BYTES
        together += [run] if fills_blocks else [(write,) for write in run]
    channels = len(writes) // phases
    across = [writes[k::channels] for k in range(channels)]
    found = [together, *([across] if all(probe.affine(tuple(w.offset for w in each)) for each in across) else [])]
    found.append([(write,) for write in writes])
    return list({tuple(map(len, bundling)): bundling for bundling in found}.values())


def neighbouring_writes(writes: Sequence[Write]) -> Iterator[tuple[Write, ...]]:
    """Writes to elements that lie side by side, in order."""
    families: dict[tuple[str, Expr], dict[int, Write]] = defaultdict(dict)
    for write in writes:
        base, distance = index.split_constant(write.offset)
        families[write.memory, base][distance] = write
    for family in families.values():
        run: list[Write] = []
        for distance in sorted(family):
            run.append(family[distance])
            if distance + 1 not in family:
                yield tuple(run)
                run = []


def _vector_write(bundle: tuple[Write, ...], lanes: Lanes) -> Write:
    line = lanes.affine(tuple(write.offset for write in bundle))
    if line is None or len(set(line[1])) < len(line[1]):
        raise NotVectorizable("the elements of the result's rows are not evenly spaced at a constant distance")
    return Write(bundle[0].memory, line[0], lanes.vector(tuple(write.value for write in bundle)), line[1])
