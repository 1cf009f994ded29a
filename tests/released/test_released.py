"""The two promises: what worked with release 0.1 still works, and what it stored still opens. See record.py."""

import inspect
import json
import platform
import re
import shutil

import numpy as np
import pytest
from export_support import HOST, STRICT, export, launch_as_described, run
from released.record import COMPILER, FUNCTIONS, HERE, TUNED, arguments_of, as_arrays, operator_calls, with_one_compiler

import tdsl
from tdsl.command.choosing import open_functions
from tdsl.command.verifying import first_difference

STORED = dict(np.load(HERE / "results.npz"))
NAMES = json.loads((HERE / "names.json").read_text())


def assert_as_released(name, returned):
    expected = [array for key, array in STORED.items() if key.startswith(f"{name}.")]
    assert not any(first_difference(*pair) for pair in zip(as_arrays(returned), expected, strict=True))


@pytest.mark.parametrize("target", ["cpu", "interp"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_programs_give_the_same_bits(name, target):
    kernel = getattr(tdsl.compile(HERE / "programs.tdsl", target=target), name)
    assert_as_released(name, kernel(**arguments_of(kernel, STORED)))


def test_a_schedule_for_opencl_still_applies():
    blur = tdsl.compile(HERE / "programs.tdsl", target="opencl").blur
    assert "reqd_work_group_size(128," in blur.source()
    assert_as_released("blur", blur(STORED["img"]))


def test_operators_give_the_same_bits():
    differences = {}
    for key, expected in STORED.items():
        if key.startswith("ops."):
            _, name, kind = key.split(".")
            result = getattr(tdsl.ops, name)(*operator_calls(name, STORED)[kind], target="interp")
            differences[key] = first_difference(as_arrays(result)[0], expected)
    assert len(differences) > 100 and {key: text for key, text in differences.items() if text} == {}


def test_names_and_parameters_are_only_added_to():
    assert set(NAMES["tdsl"]) <= set(tdsl.__all__)
    for name in NAMES.keys() - {"tdsl"}:
        parameters = inspect.signature(getattr(tdsl.ops, name)).parameters.values()
        today = [str(each.replace(annotation=each.empty)) for each in parameters]
        by_position = [text for text, each in zip(today, parameters) if each.kind != each.KEYWORD_ONLY]
        assert all(text in today for text in NAMES[name]) and all(
            "=" in text for text in today if text not in NAMES[name]
        ), name
        kept = [text for text in NAMES[name] if text in by_position]
        assert by_position[: len(kept)] == kept, name


@pytest.mark.parametrize("path", sorted(HERE.glob("dumps/*.ir")), ids=lambda path: path.stem)
def test_dumps_open_and_mean_the_same(path):
    (function,) = open_functions(str(path), [], []).functions
    inputs = {name: (STORED | {"gain": np.float32(0.017)})[name] for name in function.buffers}
    for target in (None, "cpu") if re.search("schedule|layout|in_place", path.read_text()) else (None,):
        assert_as_released(function.signature.name, function.compiled(target)(**inputs))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the records were made on x86-64")
@pytest.mark.parametrize("target", ["cpu", "avx2", "c"])
def test_a_tuning_record_is_found_and_applied(target, monkeypatch, tmp_path):
    x = STORED["codes"].astype("i4")
    monkeypatch.setenv("CC", COMPILER)
    for folder, is_applied in ((tmp_path, False), (HERE / "tuning", True)):
        monkeypatch.setenv("TDSL_TUNING_DIR", str(folder))
        with with_one_compiler():
            kernel = tdsl.compile(TUNED, target=target).f
            assert ("store=[doubled]" in kernel.ir("tensor", x, [2])) == is_applied
    with with_one_compiler():
        assert np.array_equal(kernel(x, [2]), 2 * (x[1:] + x[:-1]))


def test_a_c_program_builds_with_its_old_header_and_runs(tmp_path):
    code = export(HERE / "board.tdsl", HOST, tmp_path)
    run("gcc", *STRICT, HERE / "caller.c", code, "-o", tmp_path / "old", "-lm")
    run("gcc", *STRICT, shutil.copy(HERE / "caller.c", tmp_path), code, "-o", tmp_path / "new", "-lm")
    for program in ("old", "new"):
        run(tmp_path / program)
    old, new = (
        re.findall(r"TDSL_\w+ = \d|int board_[^;]*;", (each / "board.h").read_text()) for each in (HERE, tmp_path)
    )
    assert old == new


def test_one_host_runs_the_old_json_file_and_todays(tmp_path):
    def fields(part):
        """The keys at every depth, but for the names of functions and definitions."""
        if isinstance(part, dict):
            return {*part, *(key for name in part.keys() - {"definitions"} for key in fields(part[name]))}
        return {key for item in part for key in fields(item)} if isinstance(part, list) else set()

    x, codes = STORED["codes"].astype("i4"), (HERE / "board.cl", export(HERE / "board.tdsl", "opencl", tmp_path))
    for code in codes:
        out, total = launch_as_described(code, "offset", [x, np.array(5, "i4")])
        assert np.array_equal(out, x + 5) and total == x[0].sum()
    old, new = (json.loads(code.with_suffix(".json").read_text()) for code in codes)
    assert old["format"] == new["format"] and fields(new) - {"bytes"} == fields(old) - {"bytes"}
