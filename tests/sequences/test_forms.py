"""Each form of a scan and a scatter, on every target and through every tool."""

import functools
from itertools import product

import dask.array as da
import numpy as np
import pytest
import sequence_support
from fuzz import sequences
from fuzz.checking import check as check_program
from fuzz.programs import generate
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies
from oclgrind_support import assert_clean_under_oclgrind
from opencl_support import assert_same
from sequence_support import FORMS, SOURCE, check
from structural import noise

import tdsl
from tdsl.command.main import main
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.machine import OPENCL, Machine
from tdsl.lowering.pipeline import lower
from tdsl.lowering.text.parser import parse
from tdsl.lowering.text.printer import dump

compiled = functools.cache(lambda target: tdsl.compile(SOURCE, target=target))


@pytest.mark.parametrize(
    ("name", "target"),
    [*product(FORMS, ["cpu", "interp"]), *product(["strips", "integral"], ["neon", "c"]), ("rows", "neon")],
)
def test_every_cpu_gives_numpy_s_bits(name, target):
    check(getattr(compiled(target), name), name)


def test_opencl_does_too_and_is_clean_under_oclgrind(tmp_path):
    assert_clean_under_oclgrind(sequence_support.__file__, tmp_path)


@pytest.mark.parametrize("name", FORMS)
def test_every_dump_is_valid_and_no_thread_leaves_its_memory(name):
    program = parse(str(getattr(compiled("interp"), name).ir()), name)
    for machine in (OPENCL, Machine("avx2", 32)):
        lowered = lower(program, machine)
        for ir in dict.fromkeys(ir for _, ir in lowered.steps):
            verify(ir)
        for ir in (dict(lowered.steps)["precompute"], lowered.plan, lowered.kernel):
            assert parse(dump(ir), name) == ir

    def run(*arrays):
        results = run_kernel(lowered.kernel, arrays, threads=3)
        return tuple(results) if len(results) > 1 else results[0]

    check(run, name)


@pytest.mark.parametrize(("target", "count"), [("cpu", 5), ("interp", 5)])
def test_random_programs(target, count):
    @seed(target)
    @settings(
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
        max_examples=count,
    )
    @given(strategies.randoms(use_true_random=False))
    def agrees(random):
        check_program(generate(random, focus=sequences.WEIGHTS), target)

    agrees()


def test_a_recurrence_is_one_pass_with_its_neighbours():
    text = compiled("cpu").strips.explain()
    assert ": 1 pass," in text and "in registers" in text


def test_an_integral_image_stores_only_a_row():
    assert "memory" in (text := compiled("cpu").integral.ir("loop"))
    assert not [line for line in text.splitlines() if line.lstrip().startswith("memory") and "H" in line]


def test_what_no_step_changes_is_done_once():
    source = "def f(x: f32[T, 8, 64], w: f32[64, 64]): return scan(lambda h, v: (v + h @ exp(w), None), x[0], x)[0]"
    plan = lower(parse(str(tdsl.compile(source, target="interp").f.ir()), "f"), Machine("avx2", 32)).plan
    assert [stage.scans for stage in plan.stages if any(node.attr == "w" for node in stage.reads)] == [()]


def test_dask_splits_a_batch_but_not_the_steps_or_a_scatter():
    x, module = noise("s16", 6, 8), compiled("interp")
    for got, want in zip(module.columns(da.from_array(x, (6, 3))), FORMS["columns"].meaning(x)):
        np.testing.assert_array_equal(got.compute(), want)
    step = "def f(x: s16[H, W]): return scan(lambda c, v: ({}, None), full(W, 0, s16), pad(x, (1, 0)) * 3)[0]"
    beside, along = (tdsl.compile(step.format(each), target="interp").f for each in ("c + v[:-1]", "c[::-1] + v[1:]"))
    np.testing.assert_array_equal(beside(da.from_array(x, (6, 3))).compute(), beside(x))
    with pytest.raises(tdsl.Error, match="axis 1 of x, because the steps of a scan move along it"):
        along(da.from_array(x, (6, 3)))
    for kernel, reason in ((module.columns, "a scan goes along it"), (module.counts, "a scatter goes over it")):
        with pytest.raises(tdsl.Error, match=f"axis 0 of x, because {reason}"):
            kernel(da.from_array(x, (3, 8)))


def test_the_page_shows_a_scan_and_mlir_refuses_one(tmp_path, capsys):
    (source := tmp_path / "forms.tdsl").write_text(SOURCE)
    assert main(["ir", str(source), "-f", "mixing", "--target", "c", "--html", "-o", str(tmp_path / "page.html")]) == 0
    assert "attach_sequences" in (tmp_path / "page.html").read_text()
    assert main(["ir", str(source), "-f", "mixing", "--mlir"]) != 0
    assert "cannot be written as MLIR" in capsys.readouterr().err


def test_a_product_stays_beside_its_epilogue_when_that_waits_for_a_scan():
    source = """
def f(a: f32[40, 80], b: f32[80, 64], x: f32[40, 64]):
    return a @ b + scan(lambda c, v: (c[::-1] + v, c), x[0], x)[1]
"""
    a, b, x = noise("f32", 40, 80), noise("f32", 80, 64), noise("f32", 40, 64)
    assert_same(tdsl.compile(source).f(a, b, x), tdsl.compile(source, target="interp").f(a, b, x))


@pytest.mark.parametrize("first", [0.0, 0.25, 2.0**24 - 300])
def test_a_float_total_of_bytes_rounds_as_one_taken_in_order(first):
    total = tdsl.compile("def f(x: u8[N], s: f32): return scan(lambda s, v: (s + cast(v, f32),) * 2, s, x)[1]").f
    x = noise("u8", 150_000) | 129
    assert_same(total(x, first), np.concatenate([[first], x]).astype("f4").cumsum()[1:])


@pytest.mark.parametrize(("name", "memory"), [("idle", ".busy"), ("crossed", ".columns")])
def test_these_take_their_own_forms(name, memory):
    kernel = lower(parse(str(getattr(compiled("interp"), name).ir()), name), Machine("avx2", 32)).kernel
    assert any(each.name.endswith(memory) for each in kernel.memories)


def test_a_state_may_move_an_index_that_follows_the_step():
    source = "def f(x: s32[N]): return scan(lambda at, t: (x[t + at] % 61 - 30,) * 2, cast(0, s32), arange(N))[1]"
    x, expected = noise("s32", 200), [0]
    for t in range(len(x)):
        expected.append(x[np.clip(t + expected[-1], 0, len(x) - 1)] % 61 - 30)
    assert_same(tdsl.compile(source).f(x), np.int32(expected[1:]))


def test_a_test_of_the_state_is_kept_for_each_step_of_a_strip():
    source = "def f(x: s32[H, W]): return scan(lambda c, v: (v, min(c, v) < c), x[:, 0], x, axis=1)[1]"
    x = noise("s32", 20, 70)
    assert_same(tdsl.compile(source).f(x), x < np.c_[x[:, :1], x[:, :-1]])


def test_running_float_extremes_in_vectors():
    x = np.random.default_rng(0).normal(size=(2, 3001)).astype("f4")
    x[1, 2000] = np.nan
    source = "import numpy as np\ndef f(x): return np.maximum.accumulate(x, 1), np.minimum.accumulate(x[1])"
    for got, want in zip(tdsl.compile(source).f(x), (np.maximum.accumulate(x, 1), np.minimum.accumulate(x[1]))):
        np.testing.assert_array_equal(got, want, strict=True)
