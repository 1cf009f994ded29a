"""Vector loads and stores as few wide accesses. All that a statement takes from one row is fetched together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from tdsl.backends.opencl.operations import memory_type, register_type
from tdsl.lowering.gpu.interior import WORD_BYTES
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import BOOL, DType

VECTOR_BYTES = 16
# Takes a type, a hint for a name and some text; declares a constant and returns its name.
Declare = Callable[[str, str, str], str]


class Window(NamedTuple):
    """Elements of one memory that lie close together, as constant steps from `base`."""

    memory: str
    dtype: DType
    base: Expr
    steps: tuple[int, ...]

    @property
    def start(self) -> Expr:
        return self.base + self.steps[0]

    @property
    def size(self) -> int:
        return (self.steps[-1] - self.steps[0] + 1) * self.dtype.itemsize

    @property
    def unit(self) -> int:
        """The bytes in each of the aligned accesses that cover it exactly, or 0 if there are none such."""
        itemsize = self.dtype.itemsize
        unit = gcd(_alignment(self.start) * itemsize, self.size, VECTOR_BYTES)
        return unit if unit >= WORD_BYTES and unit > itemsize else 0


class Element(NamedTuple):
    """One lane. If it is narrower than a word and lies in one, also that word and its place there."""

    text: str
    word: str = ""
    place: int = 0


def windows(places: Iterable[tuple[str, DType, Expr, Sequence[int]]]) -> Iterator[Window]:
    """From the memory, type, offset and lane offsets of each access."""
    rows: dict[tuple[str, DType, Expr], set[int]] = defaultdict(set)
    for memory, dtype, offset, lane_offsets in places:
        base, constant = index.split_constant(offset)
        rows[memory, dtype, base].update(constant + step for step in lane_offsets)
    for (memory, dtype, base), wanted in rows.items():
        steps: list[int] = []
        for step in sorted(wanted):
            if steps and (step - steps[-1]) * dtype.itemsize > 2 * WORD_BYTES:
                yield Window(memory, dtype, base, tuple(steps))
                steps = []
            steps.append(step)
        yield Window(memory, dtype, base, tuple(steps))


def _alignment(offset: Expr) -> int:
    """A power of two that the offset is a multiple of."""
    return next((power for power in (16, 8, 4, 2) if index.content(_congruent(offset, power)) % power == 0), 1)


def _congruent(offset: Expr, power: int) -> Expr:
    """One with the same remainder by the power, and no remainders by its multiples within."""
    congruent = const(0)
    for monomial, coefficient in index.terms(offset).items():
        term = const(coefficient)
        for factor in monomial:
            is_periodic = factor.op == "mod" and factor.args[1].is_const and factor.args[1].attr % power == 0
            term *= _congruent(factor.args[0], power) if is_periodic else factor
        congruent += term
    return congruent


def fetch(window: Window, start: str, space: str, declare: Declare) -> dict[int, Element]:
    """The element at each step, given a pointer to the first."""
    dtype, first, words = window.dtype, window.steps[0], []
    has_aligned_base = _alignment(window.base) * dtype.itemsize >= VECTOR_BYTES
    if has_aligned_base and dtype.itemsize >= WORD_BYTES and space == "global" and not window.unit:
        return _aligned_where_whole(window, start, declare)
    if window.unit and space != "private":
        count = window.unit // dtype.itemsize
        for at in range(0, window.size // dtype.itemsize, count):
            name, pointer = _words_type(window.unit), _advanced(start, at)
            read = f"READ({name}, {memory_type(dtype)}, {count}, {pointer})"
            vector = declare(name, window.memory, read if space == "global" else f"*(__local {name} *)({pointer})")
            words += [vector] if name == "uint" else [f"{vector}.s{k}" for k in range(window.unit // WORD_BYTES)]
    elif _is_worth_shifting(window) and space != "private":
        words = _shifted_words(window, start, space, declare)
    else:
        scalar = register_type(dtype)
        return {step: Element(declare(scalar, window.memory, f"{start}[{step - first}]")) for step in window.steps}
    return {step: element(words, step - first, dtype) for step in window.steps}


def _aligned_where_whole(window: Window, start: str, declare: Declare) -> dict[int, Element]:
    """From an aligned base, each 16 bytes that are wanted whole in one access, and the rest one by one."""
    dtype, first, count = window.dtype, window.steps[0], VECTOR_BYTES // window.dtype.itemsize
    elements: dict[int, Element] = {}
    for step in window.steps:
        if step % count == 0 and all(step + k in window.steps for k in range(count)):
            read = f"READ(uint4, {memory_type(dtype)}, {count}, {_advanced(start, step - first)})"
            vector = declare("uint4", window.memory, read)
            elements |= {step + k: element([f"{vector}.s{word}" for word in range(4)], k, dtype) for k in range(count)}
        elif step not in elements:
            elements[step] = Element(declare(register_type(dtype), window.memory, f"{start}[{step - first}]"))
    return elements


def _is_worth_shifting(window: Window) -> bool:
    """The grid's passes leave room for whole words around a load, but not around one at a fixed place."""
    is_dense = len(window.steps) > window.size // WORD_BYTES + 2
    return is_dense and window.dtype.itemsize < WORD_BYTES and not window.base.is_const


def _shifted_words(window: Window, start: str, space: str, declare: Declare) -> list[str]:
    name, word, count = window.memory, f"const __{space} uint *", -(-window.size // WORD_BYTES)
    skew = declare("uint", "skew", f"(size_t){start} & 3")
    aligned = declare(word, name, f"({word})((const __{space} uchar *){start} - {skew})")
    raw = [declare("uint", name, f"{aligned}[{k}]") for k in range((window.size + 6) // WORD_BYTES)]
    raw += raw[-1:] * (count + 1 - len(raw))
    return [declare("uint", name, f"SHIFTED({low}, {high}, {skew})") for low, high in pairwise(raw)]


def element(words: Sequence[str], position: int, dtype: DType) -> Element:
    word, within = divmod(position * dtype.itemsize, WORD_BYTES)
    if dtype.itemsize < WORD_BYTES:
        place = within // dtype.itemsize
        return Element(f"{'S' if dtype.is_signed else 'U'}{dtype.bits}({words[word]}, {place})", words[word], place)
    bits = words[word] if dtype.itemsize == WORD_BYTES else f"upsample({words[word + 1]}, {words[word]})"
    return Element(f"as_{memory_type(dtype)}({bits})")


def as_float(byte: Element) -> str:
    """Spelled so that a device which can convert any byte of a word needs no shift."""
    return f"(float)as_uchar4({byte.word}).s{byte.place}" if byte.word else f"(float){byte.text}"


def pair(low: Element, high: Element) -> str:
    """Two bytes that lie two apart, in the halves of a word."""
    if not (low.word and high.word):
        return f"PACK16({low.text}, {high.text})"
    if low.word == high.word:
        return f"PAIR({low.word}, {low.place})"
    return f"SHIFTED(PAIR({low.word}, {high.place}), PAIR({high.word}, {high.place}), 2)"


def deposit(window: Window, start: str, space: str, elements: dict[int, Element]) -> list[str]:
    """Statements that write the elements, given a pointer to the first."""
    dtype, first = window.dtype, window.steps[0]
    values = [Element(f"({elements[step].text} & 1)") if dtype is BOOL else elements[step] for step in window.steps]
    if not window.unit or space == "private" or len(values) * dtype.itemsize != window.size:
        return [f"{start}[{step - first}] = {value.text};" for step, value in zip(window.steps, values)]
    statements, count, name = [], window.unit // dtype.itemsize, _words_type(window.unit)
    for at in range(0, len(values), count):
        packed, pointer = f"({name})({', '.join(_packed(values[at : at + count], dtype))})", _advanced(start, at)
        write = f"WRITE({name}, {memory_type(dtype)}, {count}, {pointer}, ({packed}));"
        statements.append(write if space == "global" else f"*(__local {name} *)({pointer}) = {packed};")
    return statements


def _packed(values: list[Element], dtype: DType) -> Iterator[str]:
    count = max(WORD_BYTES // dtype.itemsize, 1)
    for at in range(0, len(values), count):
        parts = values[at : at + count]
        if count == 1:
            yield f"as_{_words_type(dtype.itemsize)}({parts[0].text})"
        elif parts[0].word and all(part[1:] == (parts[0].word, place) for place, part in enumerate(parts)):
            yield parts[0].word
        else:
            yield f"PACK{dtype.bits}({', '.join(part.text for part in parts)})"


def _words_type(size: int) -> str:
    return "uint" if size == WORD_BYTES else f"uint{size // WORD_BYTES}"


def _advanced(pointer: str, elements: int) -> str:
    return f"{pointer} + {elements}" if elements else pointer
