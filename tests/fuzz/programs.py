"""Random valid programs, each with its arguments and the results that it must give."""

from contextlib import suppress
from dataclasses import dataclass
from math import prod
from random import Random

from conformance.reference import stored
from fuzz import arithmetic, movement, orders, products, sequences, windows
from fuzz.drafts import CALLS, COMMON_TYPES, QUANTIZED, Draft, Unfit, spell
from fuzz.memory import random_layout
from hypothesis import strategies

SMALL = (2, 3, 4, 5, 6, 7, 8, 9, 13, 17, 18)
ROWS = (33, 31, 32, 15, 16, 17, 7, 8, 9, 35, 47, 63, 64, 65, 67, 97, 127, 129, 131, 200, 257, 300)
LONG = (515, 1025, 2051, 4100, 8200, 33000, 66000)
CONSTANT = (3, 2, 4, 3, 1, 5, 8, 16, 17, 32, 64, 100)
MOVEMENTS = movement.WEIGHTS | windows.WEIGHTS | products.WEIGHTS | orders.WEIGHTS | sequences.WEIGHTS


@dataclass(frozen=True)
class Program:
    values: tuple
    results: tuple  # their names
    schedule: str = ""
    layouts: tuple = ()  # (name, layout) for the parameters and results that are not dense
    repeats: bool = False  # a parameter is a broadcast view where its values allow
    calls: tuple = tuple(range(CALLS))  # those that are made
    is_large: bool = False  # calls get variants for their sizes and strides, however small they are
    names_sizes: bool = True  # or else takes any shape
    threads: int = 1
    streams: bool = False
    in_place: bool = False  # where a result has a parameter's type and shape
    binds: bool = False  # all parameters but the first are constants

    @property
    def live(self):
        needed = set(self.results)
        for value in reversed(self.values):
            needed |= value.operands if value.name in needed else set()
        return [value for value in self.values if value.name in needed]

    @property
    def parameters(self):
        return [value for value in self.live if not value.expression]

    @property
    def outputs(self):
        return [value for name in self.results for value in self.values if value.name == name]

    @property
    def source(self):
        names = {}

        def extent(axis):
            return str(axis[0]) if len(set(axis)) == 1 else names.setdefault(axis, f"N{len(names)}")

        def annotation(value):
            if not value.rank and value.type != "bool":  # a bare bool is a compile-time value
                return value.type
            return f"{value.type}[{', '.join(map(extent, value.axes)) if value.rank and self.names_sizes else '...'}]"

        head = ", ".join(f"{value}: {annotation(value)}" for value in self.parameters)
        return f"@schedule({self.schedule})\n" * bool(self.schedule) + self._function(head, [])

    def folded_source(self, call):
        """For a program of scalars: the same with one call's arguments written in as constants."""
        numbers = [spell(stored(value.tensors[call]).item()) for value in self.parameters]
        types = [value.type for value in self.parameters]
        constants = [f"cast({n}, {t})" if t in QUANTIZED else f"full((), {n}, {t})" for n, t in zip(numbers, types)]
        return self._function("", [f"{value} = {constant}" for value, constant in zip(self.parameters, constants)])

    def _function(self, head, lines):
        lines += [f"{value} = {value.expression}" for value in self.live if value.expression]
        return "\n    ".join([f"def f({head}):", *lines, f"return {', '.join(self.results)}\n"])

    def __repr__(self):
        shapes = {value.name: [each.shape for each in value.tensors] for value in self.parameters}
        names = ("layouts", "repeats", "calls", "is_large", "threads", "streams", "in_place", "binds")
        options = {name: getattr(self, name) for name in names}
        return f"{self.source}# {shapes}\n# {options}"


def _short_beside_long(draft):
    """Axes of any length up to 70, named or as numbers, around a long one."""

    def short(longest):
        lengths = tuple(draft.random.randint(1, draft.pick(8, 20, longest)) for _ in range(CALLS))
        return lengths[:1] * CALLS if draft.chance(35) else lengths

    long = tuple(draft.pick(*ROWS[8:], *LONG[:2]) for _ in range(CALLS))
    few = tuple(draft.pick(1, 2, 3, 5) for _ in range(CALLS))
    return draft.pick(
        [long, short(70)], [long, short(70)], [short(70), long], [few, long, short(70)], [long, short(9), short(9)],
        [few, short(70), long],
    )  # fmt: skip


def _first_axes(draft):
    if draft.chance(40):
        return _short_beside_long(draft)
    rank = draft.pick(2, 1, 2, 3, 2, 1, 2, 3, 3, 2, 2, 3, 4, 0)
    is_constant = [draft.chance(45 if 0 < k == rank - 1 else 12) for k in range(rank)]
    constants = [draft.pick(*CONSTANT[: 6 if rank > 3 else 9 if rank > 2 else None]) for _ in range(rank)]
    varying = [k for k in range(rank) if not is_constant[k]]
    tiny = draft.pick((), (), (), (1,), (1,), (0, 1))
    shapes = []
    for call in range(CALLS):
        shape = [constants[k] if is_constant[k] else draft.pick(*SMALL[: 5 if rank > 3 else None]) for k in range(rank)]
        if varying:
            k = varying[-1] if call == 0 else draft.pick(*varying)
            room = 70_000 * shape[k] // prod(shape)
            shape[k] = min(draft.pick(*(LONG if call == 1 and draft.chance(20) else ROWS)), room)
        if call == 1 and len(varying) > 1 and prod(shape) < 1500 and rank < 4 and draft.chance(40):
            shape[varying[0]], shape[varying[-1]] = draft.pick(*ROWS[:15]), draft.pick(*ROWS[:15])
        if call == CALLS - 1 and tiny:
            for k in varying:
                shape[k] = draft.pick(*tiny, shape[k])
        shapes.append(shape)
    return list(zip(*shapes))


def _schedule(draft, program):
    rank = program.outputs[0].rank
    lines = [value.name for value in program.live if value.expression and value.name not in program.results]
    options = {"vector": draft.pick(32, 16, 64, 8), "unroll": draft.pick(1, 2, 3, 4), "rows": draft.pick(2, 1, 3, 4)}
    options["work_group"] = draft.pick(64, 32, 256)
    if rank:
        options["tile"] = tuple(draft.pick(8, 1, 3, 32, 50) for _ in range(draft.random.randint(1, rank)))
        options["order"] = tuple(draft.random.sample(range(rank), rank))
        options["parallel"] = draft.random.randrange(rank)
    chosen = {key: value for key, value in options.items() if draft.chance(15)}
    for name in lines:
        if place := draft.pick("", "", "", "", "store", "store", "inline", "keep"):
            chosen[place] = (*chosen.get(place, ()), name)
    return ", ".join(f"{key}={value}" for key, value in chosen.items())


def _repertoire(draft, weights):
    """Often only a few kinds of line, so that they meet each other and themselves."""
    kinds = [kind for kind, weight in weights.items() for _ in range(weight)]
    return [draft.pick(*kinds) for _ in range(3)] if draft.chance(40) else kinds


def generate(random, scalars=False, focus=None):
    """The program that these random choices lead to. With a `focus`, some of its lines are of those kinds."""
    draft = Draft(random)
    first_type = draft.pick(*QUANTIZED) if draft.chance(8) else draft.pick(*COMMON_TYPES)
    while not draft.values:
        with suppress(Unfit):
            newest = draft.parameter(first_type, [] if scalars else _first_axes(draft))
    moving, lines = draft.pick(50, 20, 50, 80), []
    movements, operations = (_repertoire(draft, each) for each in (MOVEMENTS, arithmetic.WEIGHTS))
    focused = _repertoire(draft, focus) if focus else []
    for left in reversed(range(draft.pick(1, 2, 2, 3, 3, 4, 5, 7))):
        x = newest if not draft.chance(15) else draft.pick(*draft.values)
        for _ in range(30):
            kinds = movements if x.rank and draft.chance(moving) else operations
            kinds = focused if focus and (left == 1 or left == len(lines) == 0 or draft.chance(20)) else kinds
            before = len(draft.values)
            with suppress(Unfit):
                newest = draft.pick(*kinds)(draft, x)
                lines.append(newest)
                break
            del draft.values[before:]
    lines = lines or [draft.let(f"cast({newest}, f32)")]
    results = dict.fromkeys([lines[-1], *(draft.pick(*lines) for _ in range(draft.pick(0, 0, 0, 1, 1, 2)))])
    program = Program(tuple(draft.values), tuple(value.name for value in results))
    buffers = [*program.parameters, *program.outputs] if draft.chance(35) else []
    is_large = not scalars and draft.chance(60)
    return Program(
        program.values,
        program.results,
        schedule=_schedule(draft, program) if draft.chance(20) else "",
        layouts=tuple((value.name, random_layout(draft, value.rank)) for value in buffers if draft.chance(60)),
        repeats=draft.chance(30),
        # Each large call has a variant to build, so there is seldom more than one.
        calls=draft.pick((0,), (0,), (0,), (0,), (1,), (1,), (2,), (1, 2)) if is_large else tuple(range(CALLS)),
        is_large=is_large,
        names_sizes=not draft.chance(10),
        threads=draft.pick(1, 1, 2, 3, 7),
        streams=draft.chance(20),
        in_place=draft.chance(50),
        binds=is_large and draft.chance(40 if focus else 10),
    )


def written(parameters, *lines, results=1, **options):
    """A program by hand. Its values are v0, v1 and so on. An extent is a number, or a tuple of one for each call."""
    draft = Draft(Random(0))
    for type_name, *axes in parameters:
        draft.parameter(type_name, [axis if isinstance(axis, tuple) else (axis,) * CALLS for axis in axes])
    names = [draft.let(line).name for line in lines]
    return Program(tuple(draft.values), tuple(names[-results:]), **options)


programs = strategies.builds(generate, strategies.randoms(use_true_random=False))
scalar_programs = strategies.builds(generate, strategies.randoms(use_true_random=False), strategies.just(True))
