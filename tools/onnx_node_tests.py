"""Runs the node tests in ONNX's wheel, and lists in docs/models.md the operators that pass.

python tools/onnx_node_tests.py [--target cpu] [--every 10] [--write] [PATTERN]
"""

import argparse
import re
import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

import tdsl
from tdsl.onnx import support
from tdsl.onnx.files import TYPES

FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
MANUAL = Path(__file__).parents[1] / "docs/models.md"
MARK = "<!-- The rest is written by tools/onnx_node_tests.py. -->\n"
SHAPED_BY_DATA = {"Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"}


class Outcome(NamedTuple):
    """`verdict` is "passed", "refused", "wrong", or "out of scope" for a refusal of a type or of a shape from data."""

    name: str
    verdict: str
    operator: str  # if the test has only one
    reason: str = ""


def _is_in_scope(graph: onnx.GraphProto) -> bool:
    has_types = all(each.type.tensor_type.elem_type in TYPES for each in (*graph.input, *graph.output))
    return has_types and not SHAPED_BY_DATA & {node.op_type for node in graph.node}


def _arrays(folder: Path, kind: str) -> list[Any]:
    paths = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: (len(path.name), path.name))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]


def _mismatch(actual: Any, expected: Any) -> str:
    """By ONNX's tolerances. The absolute one grows with the result, as the expected values' own errors do."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} instead of {expected.dtype}{expected.shape}"
    if expected.dtype.kind == "f":
        wanted = expected.astype(float)
        noise = 1e-7 * np.abs(wanted).max(initial=1, where=np.isfinite(wanted))
        is_right = np.isclose(actual.astype(float), wanted, rtol=1e-3, atol=noise, equal_nan=True)
    else:
        is_right = actual == expected
    return "" if is_right.all() else f"{actual[~is_right][:4]} instead of {expected[~is_right][:4]}"


def run(folder: Path, target: str = "interp") -> Outcome:
    graph = onnx.load(folder / "model.onnx").graph
    operator = graph.node[0].op_type if len(graph.node) == 1 and "expanded" not in folder.name else ""
    try:
        main = tdsl.compile(folder / "model.onnx", target).main
        for data in sorted(folder.glob("test_data_set_*")):
            results = main(*_arrays(data, "input"))
            results = results if isinstance(results, tuple) else (results,)
            for actual, expected in zip(results, _arrays(data, "output"), strict=True):
                if reason := _mismatch(np.asarray(actual), expected):
                    return Outcome(folder.name, "wrong", operator, reason)
    except tdsl.Error as error:
        reason = " ".join(error.message.replace(str(folder), "").split())
        return Outcome(folder.name, "refused" if _is_in_scope(graph) else "out of scope", operator, reason)
    return Outcome(folder.name, "passed" if _is_in_scope(graph) else "out of scope", operator)


def folders(pattern: str = "") -> list[Path]:
    return [folder for folder in sorted(FOLDER.iterdir()) if re.search(pattern, folder.name)]


def manual(outcomes: list[Outcome]) -> str:
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    counted = len(outcomes) - verdicts["out of scope"]
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes:
        if outcome.operator and outcome.verdict != "out of scope":
            tallies[outcome.operator][outcome.verdict] += 1
    whole = [op for op, tally in tallies.items() if tally["passed"] == tally.total()]
    partly = [f"{op} ({n['passed']} of {n.total()})" for op, n in tallies.items() if 0 < n["passed"] < n.total()]
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    untested = [op for op in names - tallies.keys() if support.is_supported("", op)]
    refused = [op for op, tally in tallies.items() if not tally["passed"]]
    sections = {
        "Every test passes": whole,
        "Some tests pass, and the others are refused": partly,
        "Supported, with no test of their own among these": untested,
        "Supported in the domain `com.microsoft`": support.MICROSOFT,
        "Not supported": {*refused, *(names - tallies.keys() - set(untested) - {"SequenceMap"})},
    }
    opening = (
        f"Of the {len(outcomes):,} node tests of ONNX {onnx.__version__}, {counted:,} use only tensors of tdsl's types "
        f"and have results whose shapes do not depend on data. **{verdicts['passed']:,} of those pass** "
        f"({verdicts['passed'] / counted:.1%}), {verdicts['refused']} are refused with an error, "
        f"and {verdicts['wrong']} give a wrong value."
    )
    parts = [textwrap.fill(opening, 120)]
    parts += [textwrap.fill(f"**{title}:** {', '.join(sorted(ops))}.", 120) for title, ops in sections.items()]
    return MANUAL.read_text("utf-8").partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests whose names match it")
    parser.add_argument("--target", default="interp")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every Nth test")
    parser.add_argument("--write", action="store_true", help=f"rewrite the end of {MANUAL.name}")
    options = parser.parse_args()
    outcomes = []
    for folder in folders(options.pattern)[:: options.every]:
        outcomes.append(outcome := run(folder, options.target))
        if outcome.verdict in ("refused", "wrong"):
            print(f"{outcome.verdict}: {outcome.name}: {outcome.reason:.200}", flush=True)
    print(dict(Counter(outcome.verdict for outcome in outcomes)))
    if options.write:
        MANUAL.write_text(manual(outcomes), "utf-8")
    return any(outcome.verdict == "wrong" for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
