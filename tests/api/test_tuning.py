"""`kernel.tune` and its records. The clock is replaced, so that the outcome is known."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tdsl
from tdsl.api import tuning
from tdsl.lowering.errors import CompilerBug

SOURCE = "def f(x: s32[H, W]):\n    doubled = x * 2\n    return doubled[1:] + doubled[:-1]\n"
X = np.arange(40 * 70, dtype=np.int32).reshape(40, 70)


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("TDSL_TUNING_DIR", str(tmp_path))


def only(monkeypatch, *choices):
    monkeypatch.setattr(tuning, "_moves", lambda *_: [lambda chosen, each=each: each for each in choices])
    monkeypatch.setattr(tuning, "_speedup", lambda *_: 2.0)


def test_a_real_search_keeps_the_result_and_draws_nothing_into_a_pipe(capfd):
    kernel = tdsl.compile(SOURCE).f
    found = kernel.tune(X)
    assert found.tried >= 5
    assert capfd.readouterr() == ("", "")
    assert_array_equal(kernel(X), 2 * (X[1:] + X[:-1]))


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_the_winner_is_saved_and_later_compiles_pick_it_up(name, monkeypatch):
    only(monkeypatch, {"store": ("doubled",)}, {"store": ("doubled",), "vector": 3})
    kernel = tdsl.compile(SOURCE, target=name).f
    before = kernel.source()
    found = kernel.tune(X)
    assert (found.schedule, found.tried) == ({"store": ("doubled",)}, 1)
    assert json.loads(Path(found.record).read_text())["version"] == 1
    later = tdsl.compile(SOURCE, target=name).f
    assert before != kernel.source() == later.source()
    assert_array_equal(later(X), 2 * (X[1:] + X[:-1]))


def test_a_record_that_is_unreadable_or_impossible_is_passed_over(monkeypatch):
    only(monkeypatch)
    kernel = tdsl.compile(SOURCE).f
    record, plain = Path(kernel.tune(X).record), kernel.source()
    record.write_text('{"version": 1, "schedule": {"vector": 3}}')
    assert tdsl.compile(SOURCE).f.source() == plain
    schedules = [{"rows": "many"}, {"unroll": -1}, {"tile": [0, 0]}, {"vector": 0}, {"rows": [2]}, {"order": [-1, 0]}]
    damaged = [json.dumps({"version": 1, "schedule": schedule}) for schedule in schedules]
    for text in ("{", "[" * 100_000, '{"version": 2, "schedule": {}}', *damaged):
        record.write_text(text)
        with pytest.warns(UserWarning, match="ignoring the tuning record"):
            assert tdsl.compile(SOURCE).f.source() == plain


def test_a_candidate_with_another_result_stops_the_search(monkeypatch, tmp_path):
    only(monkeypatch, {"store": ("doubled",)})
    monkeypatch.setattr(tuning, "_same_bits", lambda a, b: False)
    with pytest.raises(CompilerBug, match="changes the result"):
        tdsl.compile(SOURCE).f.tune(X)
    assert not list(tmp_path.iterdir())
