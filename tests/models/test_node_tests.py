"""ONNX's own tests of single nodes: all of them on the interpreter, and a sample compiled."""

from collections import Counter

import onnx_node_tests as node_tests
import pytest


def test_the_manual_says_what_the_node_tests_give():
    outcomes = [node_tests.run(folder) for folder in node_tests.folders()]
    assert [outcome for outcome in outcomes if outcome.verdict == "wrong"] == []
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    assert verdicts["passed"] > 0.95 * (verdicts["passed"] + verdicts["refused"])
    assert node_tests.MANUAL.read_text("utf-8") == node_tests.manual(outcomes), "run tools/onnx_node_tests.py --write"


@pytest.mark.parametrize(("target", "every"), [("cpu", 97), ("c", 283), ("neon", 401), ("opencl", 293)])
def test_a_sample_compiled(target, every):
    for folder in node_tests.folders()[every // 2 :: every]:
        assert node_tests.run(folder, target) == node_tests.run(folder)
