"""The benchmark judges every contender by its NumPy peer, so that is checked against the language's reference."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
from conformance import reference

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"


def test_the_numpy_peer_does_each_job(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    jobs, peer = map(importlib.import_module, ("workloads", "peers.with_numpy"))
    for name, job in jobs.WORKLOADS.items():
        arguments = job.arguments(14, 22)
        expected = getattr(reference.load((jobs.SOURCES / f"{job.file}.tdsl").read_text()), name)(*arguments)
        expected = expected if isinstance(expected, tuple) else (expected,)
        results = arguments if name == jobs.IN_PLACE else [np.zeros_like(e, order="C") for e in expected]
        forms = getattr(peer, name)(1, *arguments, *results)
        for form in forms if isinstance(forms, list) else [forms]:
            form()
            assert all(jobs.agrees(got, want, *job.tolerance) for got, want in zip(results, expected)), name


def test_the_command_reports_its_goals():
    options = ["--only", "sub_u8|refill_border", "--sizes", "small-odd", "--peers", "numpy,opencv"]
    printed = subprocess.check_output([sys.executable, BENCHMARKS / "cpu.py", *options], text=True)
    assert "Against the fastest peer, one thread: geometric mean" in printed and "WRONG" not in printed
