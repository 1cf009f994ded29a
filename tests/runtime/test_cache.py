"""The kernel cache, across processes."""

import os
import shutil
import time

import numpy as np
import pytest
from runtime_support import output_of, run_python, start_python

import tdsl
from tdsl.backends import cache

CALL = """
    kernel = tdsl.compile("def f(x: s32[N]):\\n    return x + 1").f
    x = np.arange(3, dtype=np.int32)
    print(kernel(x, out=x), "built" if "lark" in sys.modules else "cached")
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that three processes have raced to fill."""
    folder = tmp_path_factory.mktemp("cache")
    racers = [start_python(CALL, TDSL_CACHE_DIR=folder) for _ in range(3)]
    assert all(output_of(racer).startswith("[1 2 3]") for racer in racers)
    return folder


@pytest.fixture
def copy(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "copy")


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("TDSL_CACHE_DIR", str(tmp_path / "empty"))
    return tmp_path / "empty" / "v2"


def test_a_hit_loads_neither_the_parser_nor_the_ir(filled):
    slow = ("lark", "pycparser", "pyopencl", "subprocess", "tdsl.lowering.ir.expr", "tdsl.lowering.pipeline")
    slow += ("dataclasses",)
    code = CALL + f"    print([name for name in {slow} if name in sys.modules])"
    assert run_python(code, TDSL_CACHE_DIR=filled) == "[1 2 3] cached\n[]"


def test_a_hit_finds_the_variant_of_a_large_call_without_the_ir(copy):
    code = """
        x = np.arange(120000, dtype=np.int32).reshape(-1, 6)[:, ::2]
        kernel = tdsl.compile("def f(x: s32[N, K]): return x[:, ::-1]").f
        print((kernel(x) == x[:, ::-1]).all(), kernel._select(x)[1].sizes, "tdsl.lowering.ir.expr" in sys.modules)
    """
    assert run_python(code, TDSL_CACHE_DIR=copy) == "True (('K', 3),) True"
    assert run_python(code, TDSL_CACHE_DIR=copy) == "True (('K', 3),) False"


def test_it_is_private_and_holds_only_finished_files(filled):
    assert all(path.stat().st_mode & 0o077 == 0 for path in filled.rglob("*"))
    assert all(path.is_file() for path in (filled / "v2").iterdir())


def test_truncated_entries_are_rebuilt(copy):
    for path in (copy / "v2").iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert run_python(CALL, TDSL_CACHE_DIR=copy) == "[1 2 3] built"
    assert run_python(CALL, TDSL_CACHE_DIR=copy) == "[1 2 3] cached"


def test_nothing_is_loaded_from_a_folder_that_others_can_write_to(copy):
    copy.chmod(0o777)
    process = start_python(CALL, TDSL_CACHE_DIR=copy)
    output, errors = process.communicate()
    assert output == "[1 2 3] built\n"
    assert "other users can write" in errors


def test_a_home_that_cannot_be_written_gets_a_temporary_cache(tmp_path):
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    code = "print(tdsl.compile('def f(x):\\n    return -x', target='interp').f(np.int8(3)))"
    unset = dict.fromkeys(("TDSL_CACHE_DIR", "XDG_CACHE_HOME"), "")
    assert run_python(code, HOME=tmp_path / "home", TMPDIR=tmp_path / "tmp", **unset) == "-3"
    assert not list((tmp_path / "tmp").iterdir())


def test_a_failed_write_is_a_clear_error_and_leaves_nothing(empty):
    # A limit on the size of files fails a write as a full disk does.
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            tdsl.compile("def f(x: s32[N]):\\n    return x + 1").f(np.arange(3, dtype=np.int32))
        except tdsl.Error as error:
            print(error)
    """
    assert "cannot write to the kernel cache" in run_python(code)
    assert not list(empty.iterdir())


def test_a_kill_in_mid_write_leaves_no_entry_and_is_cleared_up(empty, monkeypatch):
    start_python("os.replace = lambda *_: os._exit(9)\ntdsl.backends.cache.put('entry', b'code')").communicate()
    assert cache.get("entry") is None
    (left,) = empty.iterdir()
    os.utime(left, (0, 0))
    monkeypatch.setattr(cache, "_unswept", None)
    cache.put("entry", b"code")
    assert [path.name for path in empty.iterdir()] == ["entry"]


def test_an_entry_that_is_changed_renamed_or_open_to_others_is_a_miss(empty):
    for name in "abcd":
        cache.put(name, b"code", {"notes": name})
    (empty / "a").write_bytes((empty / "a").read_bytes().replace(b"code", b"cone"))
    shutil.copy(empty / "d", empty / "b")
    (empty / "c").chmod(0o666)
    assert [cache.get(name) for name in "abc"] == [None] * 3
    assert cache.get("d")[1:3] == (b"code", {"notes": "d"})


def test_the_least_recently_used_entries_make_room(empty, monkeypatch):
    monkeypatch.setenv("TDSL_CACHE_MB", "1")
    for age, name in enumerate("cba"):
        os.utime(cache.put(name, bytes(300_000)).path, (0, time.time() - 100 - age))
    cache.get("a")
    cache.put("d", bytes(300_000))
    assert sorted(path.name for path in empty.iterdir()) == ["a", "c", "d"]


def test_the_key_covers_imports(tmp_path):
    (tmp_path / "main.tdsl").write_text("from helper import STEP\n\ndef f(x: s32[N]):\n    return x + STEP\n")
    for step in (1, 2, 1):
        (tmp_path / "helper.tdsl").write_text(f"STEP = {step}\n")
        assert tdsl.compile(tmp_path / "main.tdsl").f(np.zeros(1, np.int32)) == step


def test_the_key_covers_the_compiler_its_flags_and_the_cpu(monkeypatch):
    def fingerprint(target, **environment):
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            return tdsl.api.targets.backend_for(target).fingerprint

    found = [fingerprint("c"), fingerprint("c", CC="clang"), fingerprint("c", TDSL_CFLAGS="-g"), fingerprint("neon")]
    assert len({*found, fingerprint("neon", TDSL_QEMU_CPU="neoverse-n1")}) == 5


def test_the_key_covers_the_library(monkeypatch, tmp_path):
    library = shutil.copytree(tdsl.stdlib.__path__[0], tmp_path / "stdlib")
    monkeypatch.setattr(tdsl.stdlib, "__path__", [str(library)])
    before = cache.installation.__wrapped__()
    with open(library / "core.tdsl", "a") as file:
        file.write("\n")
    assert cache.installation.__wrapped__() != before
