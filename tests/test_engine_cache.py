"""The engine compiles once, its cache survives damage, and numba has the names it overrides."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numba.core import compiler, config
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import _pass_registry
from numba.core.registry import cpu_target

from unbraid._core.cache import load_or_build
from unbraid._jit import compilation

FIT = "import unbraid; print(round(unbraid.fit([0, 1, 2, 3], [1, 3, 5, 7], {!r}).curves[0](10), 6))"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_first_run_leaves_a_cache_that_a_new_formula_only_reads(cache_directory):
    def run_fit(formula):
        command = [sys.executable, "-c", FIT.format(formula)]
        process = subprocess.run(command, text=True, capture_output=True)
        modified = {path: path.stat().st_mtime_ns for path in cache_directory.glob("engine*")}
        return process.stdout, "compiling" in process.stderr, modified

    output, has_compiled, modified = run_fit("line")
    assert (output, has_compiled, len(modified)) == ("21.0\n", True, 1)
    assert run_fit("p + q*abs(x)") == ("21.0\n", False, modified)


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-3], lambda data: data[:-3] + b"xyz"]
)
def test_a_corrupt_entry_is_rebuilt_and_replaced(cache_directory, damage):
    load_or_build("entry", lambda: "first")
    [path] = cache_directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert load_or_build("entry", lambda: "second") == "second"
    assert load_or_build("entry", lambda: "third") == "second"


def test_a_read_only_cache_is_used(cache_directory):
    load_or_build("entry", lambda: "first")
    for path in *cache_directory.iterdir(), cache_directory:
        path.chmod(0o555)
    assert load_or_build("entry", lambda: "second") == "first"


def test_a_failed_write_returns_the_value_and_leaves_no_file(cache_directory, monkeypatch):
    def write_to_full_disk(path, data):
        path.write_text("partial")
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    assert load_or_build("entry", lambda: "value") == "value"
    assert list(cache_directory.iterdir()) == []


def test_a_cache_directory_that_cannot_be_created_is_ignored(cache_directory):
    cache_directory.write_text("a file")
    assert load_or_build("entry", lambda: "value") == "value"


def test_concurrent_builds_leave_one_valid_entry(cache_directory):
    value = bytes(2**20)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(load_or_build, ["entry"] * 8, [lambda: value] * 8)) == {value}
    assert (len(list(cache_directory.iterdir())), load_or_build("entry", bytes)) == (1, value)


def test_numba_has_every_private_name_that_is_overridden_or_used():
    for subclass, base in (
        (compilation._LinkOnlyLibrary, JITCodeLibrary),
        (compilation._OutlinedLibrary, JITCodeLibrary),
        (compilation._LinkOnlyCompiler, compiler.Compiler),
    ):
        methods = {name for name, value in vars(subclass).items() if callable(value)} - {
            "library",
            "__annotate_func__",
        }
        assert methods <= set(dir(base))
    codegen = cpu_target.target_context.codegen()
    library = codegen.create_library("probe")
    assert {"_finalized", "_linking_libraries", "_codegen", "_get_compiled_object"} <= {
        *dir(library)
    }
    assert {"set_env", "_data_layout"} <= set(dir(codegen))
    assert {"LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK"} <= set(vars(config))
    assert {item.__name__ for item in _pass_registry._registry} >= compilation._SKIPPED_PASSES
