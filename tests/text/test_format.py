"""Dumps come back as the same nodes, old ones keep their meaning, and bad text gives an error with its place."""

import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from text.samples import DUMPS, edited

from tdsl.lowering.errors import Error
from tdsl.lowering.interp.tensors import run_program
from tdsl.lowering.ir import labels
from tdsl.lowering.ir.expr import Expr, const, load, read, size, var
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.program import Buffer, Program, Requirement, Stage
from tdsl.lowering.ir.types import BOOL, ELEMENT_TYPES, F16, F32, F64, INDEX, U8
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.text.parser import parse, parse_expression
from tdsl.lowering.text.printer import dump, dump_expression, dump_lines


def comes_back(root):
    return parse_expression(dump_expression(root), sizes="N") is root


@pytest.mark.parametrize("name", DUMPS)
def test_stored_dumps_verify_and_print_as_they_were_written(name):
    ir = parse(DUMPS[name])
    verify(ir)
    assert dump(ir) == DUMPS[name]


def test_version_1_keeps_its_meaning():
    img = np.random.default_rng(0).integers(0, 256, (4, 7), np.uint8)
    scaled, counts = run_program(parse(DUMPS["every_feature"]), [img, np.array(0.5, np.float32)])
    wide = np.pad(img, ((0, 0), (1, 0)), constant_values=7)[:, :-1].astype(np.int32)
    picked = wide[[1, 2, 3, 3], 0:6:2].astype(np.float32)
    assert np.array_equal(scaled, picked * picked * np.float32(0.5) + np.float32(-0.1))
    assert np.array_equal(counts, ((wide >> 1) & 63).sum(axis=1))
    [cleared] = run_program(parse(DUMPS["in_place"]), [img])
    assert np.array_equal(cleared, np.vstack([img[:3], np.zeros(7)]))


def test_the_dump_in_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs/debugging.md").read_text(encoding="utf-8")
    verify(program := parse(re.search("```text\n(tdsl-ir.*?)```", page, re.DOTALL)[1]))
    assert run_program(program, [np.array([[9, 2, 5]], np.uint8)])[0].tolist() == [2 + 12 + 12]


def test_a_dump_survives_an_editor():
    text = DUMPS["every_feature"]
    saved = "\ufeff# a note\n\n" + text.replace("  ", "\t").replace("\n", "  # why\r\n\r\n").rstrip()
    assert parse(saved) == parse(text)


def test_random_expressions_come_back_even_when_ill_typed():
    rng = random.Random(0)
    for _ in range(100):
        nodes = [var("i"), size("N"), const(-3), const(True, BOOL), const(-0.0, F32, 4), load("m", U8, var("i"))]
        for op in rng.choices(list(OPS), k=30):
            args = tuple(rng.choices(nodes[-8:], k=OPS[op].arity))
            dtype = BOOL if OPS[op].form == "compare" else args[-1].dtype
            dtype = rng.choice(ELEMENT_TYPES) if rng.random() < 0.1 else dtype
            nodes.append(Expr(op, dtype, args, None, args[-1].lanes))
        assert comes_back(nodes[-1])


def test_constants_come_back_exactly():
    bits = np.random.default_rng(0).bytes(4000)
    for dtype in (F16, F32, F64):
        values = [*np.frombuffer(bits, dtype.numpy).tolist(), -0.0, np.inf, -np.inf, np.nan, 1e16, 5e-324]
        assert all(comes_back(const(value, dtype)) for value in values)
    assert all(comes_back(const(limit, t)) for t in (*ELEMENT_TYPES, INDEX) for limit in (t.min, t.max))
    assert dump_expression(const(0.1, F32)) == "0.1:f32"


@pytest.mark.parametrize(
    ("offsets", "text"),
    [
        (range(16), "[0..15]"),
        (range(45, -1, -3), "[45..0 by -3]"),
        ((0, 0, 0, 0, 1), "[0, 0, 0, 0, 1]"),
        ((9, 0, 1, 2, 3, 8, 10, 12, 14), "[9, 0..3, 8..14 by 2]"),
    ],
)
def test_evenly_spaced_lanes_print_compactly(offsets, text):
    node = load("m", U8, var("i"), tuple(offsets))
    assert dump_expression(node) == f"m@(i){text}:u8x{len(offsets)}"
    assert comes_back(node)


@pytest.mark.parametrize(
    "name", ["", "in", "nan", "true", "line", "1", "a b", "a.", '"#\\', "\n\r\u2028\ud800", "%0", "é"]
)
def test_any_name_stays_a_name(name):
    extent, axis = size(name), var(name + "i")
    stage = Stage(name, (axis,), (extent,), read(name, U8, [axis]), fused=(name,))
    buffer = Buffer(name, U8, (extent,))
    program = Program(name, (buffer,), (buffer,), (stage,), (Requirement(const(True, BOOL), name),))
    assert parse(dump(program).encode().decode()) == program


def test_deep_and_heavily_shared_expressions_stay_linear():
    chain = doubled = read("x", F32, [])
    for k in range(5000):
        chain, doubled = Expr("sub", F32, (const(k, F32), chain)), Expr("add", F32, (doubled, doubled))
    assert comes_back(chain) and comes_back(doubled)
    assert len(dump_expression(doubled)) < 30 * 5000


def test_labels_name_values_and_link_lines():
    program = parse(DUMPS["every_feature"])
    stage = program.stages[0]
    with labels.recording({stage.body.args[0]: labels.Label("shifted", 9)}):
        lines = dump_lines(replace(program, stages=(stage,)))
    assert [(line.text.strip(), line.source) for line in lines[-2:]] == [
        ("%shifted = when(0 < x, img[y, x - 1]:u8, 7:u8) line=9", 9),
        ("yield cast(%shifted):s32", 2),
    ]
    text = "".join(f"{line.text}\n" for line in lines)
    with labels.recording({}):
        assert dump(parse(text)) == text


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ("tdsl-ir 1", "def f(x):", "1:1", "not an IR dump"),
        ("tdsl-ir 1", "tdsl-ir 2", "1:9", "format version 2"),
        ("u8[H, W]", "uint8[H, W]", "5:17", "expected a type"),
        ("layout=", "lay=", "5:26", "what may follow: layout"),
        ("pitched", "diagonal", "5:33", "unknown layout"),
        ("7:u8", "300:u8", "13:46", "300 is not a value of type u8"),
        ("%0 * %0", "%0 * %1", "16:20", "%1 is not defined"),
        ("[8, 8]", "[0..99999999999]", "11:21", "at most 4096"),
        ("    yield (wide", "    barrier # (wide", "19:5", "does not belong here"),
        ("    yield (wide", "# (wide", "17:3", "lacks its body"),
        ("1 < W", "(" * 10_000, "10:92", "nest at most"),
        ("1 < W", "9" * 10_000, "10:11", "at most 40 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_point_at_the_fault(old, new, place, message):
    with pytest.raises(Error, match=message) as caught:
        parse(edited("every_feature", old, new), "a.ir")
    assert str(caught.value.at) == f"a.ir:{place}"


def test_blocks_have_a_nesting_limit():
    with pytest.raises(Error, match="nest at most"):
        parse(DUMPS["rows"] + "".join(f"{' ' * depth}if true\n" for depth in range(4, 2000)))


def test_mangled_dumps_parse_and_verify_or_give_an_error():
    rng = random.Random(0)
    pieces = [re.findall(r"\s+|\w+|.", text) for text in DUMPS.values()]
    spare = [piece for each in pieces for piece in each] + ["\0", '"', "nan", "1e999", "-", ";", "²", "9" * 30]
    outcomes = set()
    for _ in range(3000):
        mangled = list(rng.choice(pieces))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(mangled))
            mangled[at : at + rng.choice([0, 1, 1, 1, 5, 40])] = rng.choices(spare, k=rng.choice([0, 1, 1, 2]))
        try:
            ir = parse("".join(mangled))
        except Error as error:
            assert error.at is not None
            outcomes.add("bad text")
            continue
        assert parse(dump(ir)) == ir
        try:
            verify(ir)
            outcomes.add("valid")
        except Error:
            outcomes.add("bad IR")
    assert outcomes == {"bad text", "bad IR", "valid"}
