"""Whatever the text, the outcome is a valid program or a `tdsl.Error`. TDSL_FUZZ_CASES sets how many are tried."""

import keyword
import os
import random
import re
from pathlib import Path

import tdsl
from tdsl.frontend import entry, namespaces, sources
from tdsl.frontend.builtins import BUILTINS
from tdsl.lowering.ir.verify import verify

CASES = int(os.environ.get("TDSL_FUZZ_CASES", 600))
WORKLOADS = Path(__file__).parents[2] / "examples" / "workloads"
ATOMS = re.findall(
    r"\S+",
    """a x q k t H W a.shape a[0] arange(W) (a>9) select(x>0,1,0) 0 1 -1 2 300 0.5 1e99 2**70 True None ... ()
    (1,2) (a,a) ((1,1),(0,2)) u8 f32 bool s64 qsymm8(0.5) 'wrap' f'{a}' exp (lambda*i:i[0])""",
)
MARKS = [*"()[],:=.*@;\\'\"#{\n\t\0é²\ud800", "->", "\n    ", '"""', *keyword.kwlist]
OPERATORS = [*"+-*/%&|^<", "//", "**", "<<", ">>", "==", "!=", ">=", "and", "or", "in", "is"]


def outcome(text):
    try:
        module = namespaces.load(sources.from_text(text))
        for name in module.names:
            if not entry.signature(module, name).needs_examples:
                verify(entry.elaborate(module, name, {})[0])
    except tdsl.Error as error:
        assert error.at and error.at.file == "<source>", text
        return "refused"
    except Exception as error:
        error.add_note(ascii(text))
        raise
    return "accepted"


def mutant(rng, functions):
    tokens = re.findall(r"\w+|\s+|.", rng.choice(functions))
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 2)] = [rng.choice(rng.choice([ATOMS, MARKS, OPERATORS, tokens, [""]]))]
    return "".join(tokens)


def expression(rng, names, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(ATOMS)
    a, b, c = (expression(rng, names, depth - 1) for _ in range(3))
    call = f"{rng.choice(names)}({', '.join([a, b, c][: rng.randint(1, 3)])})"
    return rng.choice(
        [
            *[call] * 5,
            *[f"({a} {rng.choice(OPERATORS)} {b})"] * 3,
            f"({rng.choice(['-', '~', '+', 'not '])}{a})",
            f"({a})[{b}]",
            f"({a})[{b}:{c}, *t]",
            f"({a} if {b} else {c})",
            f"compute({a}, lambda H: {b})",
            f"[{a} for k in {b}]",
        ]
    )


def test_mutated_programs():
    rng = random.Random(1)
    functions = [f for path in sorted(WORKLOADS.glob("*.tdsl")) for f in path.read_text().split("\n\n")]
    assert {outcome(mutant(rng, functions)) for _ in range(CASES)} == {"accepted", "refused"}


def test_random_expressions():
    rng = random.Random(2)
    names = [*namespaces.library().names, *(name for name in BUILTINS if not name.startswith("_"))]
    header = "def f(a: u8[H, W], x: f32[W], q: qasymm8(0.5, 3)[H, W], k: s32, t: tuple = ()):\n    return "
    outcomes = {outcome(header + expression(rng, names, rng.randint(1, 2))) for _ in range(2 * CASES)}
    assert outcomes == {"accepted", "refused"}
