import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.library.matmul import jitted
from rrfunc.runtime import cache
from rrfunc.runtime.cache import cached

VECTOR = rr.Tensor(rr.f32, 1)
ADD = rr.trace(lambda x, y: x + y, VECTOR, VECTOR)
ONES = np.ones(8, np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RRFUNC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def start(script):
    return subprocess.Popen([sys.executable, "-c", f"import os, sys, rrfunc as rr\n{script}"], stdout=subprocess.PIPE)


def test_one_cached_kernel_takes_any_length():
    for length in (128, 1000, 128):
        out, x = np.full(length, np.nan, np.float32), np.arange(length, dtype=np.float32)
        rr.jit(lambda a, b: a + b, "emulator:gfx950")(x, np.ones_like(x), out=out)
        assert np.array_equal(out, x + 1)


def test_a_process_that_dies_in_mid_write_harms_no_other(folder):
    build = """
matrix = rr.Tensor(rr.f16, 2, sizes=(64, 64))
sys.stdout.buffer.write(rr.compile(rr.trace(lambda a, b: a @ b, matrix, matrix), "gfx950").code_object)
"""
    die = """
import pathlib
def write_half(path, content):
    path.open("wb", buffering=0).write(content[: len(content) // 2])
    os._exit(9)
pathlib.Path.write_bytes = write_half
"""
    assert start(die + build).wait() == 9
    assert [path.suffix for path in entries(folder)] == [".tmp"]
    built = [process.communicate()[0] for process in [start(build) for _ in range(3)]]
    assert built[0].startswith(b"\x7fELF")
    assert built == [built[0]] * 3


def test_a_second_process_compiles_nothing(folder):
    script = """
kernel = rr.compile(rr.trace(lambda x: x + x, rr.Tensor(rr.bf16, 1, sizes=[4096])), "gfx950")
print(kernel.from_cache, "llvmlite.binding" in sys.modules, "rrfunc.passes.default" in sys.modules)
"""
    assert start(script).communicate()[0].split() == [b"False", b"True", b"True"]
    assert len(entries(folder)) == 2  # The LLVM text with its manifest, and the code object.
    assert start(script).communicate()[0].split() == [b"True", b"False", b"False"]


def test_all_that_shapes_the_code_is_in_the_key(monkeypatch):
    first = rr.compile(ADD, "gfx950")
    again = rr.compile(ADD, "gfx950")
    assert (first.from_cache, again.from_cache) == (False, True)
    assert (again.manifest, again.llvm_ir, again.code_object) == (first.manifest, first.llvm_ir, first.code_object)
    others = [
        rr.compile(ADD, "gfx942"),
        rr.compile(ADD, "gfx950", rr.Schedule(vector=2)),
        rr.compile(rr.trace(lambda x, y: x + y, VECTOR, rr.Tensor(rr.f32, 1, align=16)), "gfx950"),
        *(rr.compile(rr.trace(lambda x, zero=zero: x * zero, VECTOR), "gfx950") for zero in (0.0, -0.0)),
    ]
    monkeypatch.setattr(cache, "_compiler_fingerprint", lambda: b"another version")
    assert not any(kernel.from_cache for kernel in [*others, rr.compile(ADD, "gfx950")])


def test_a_users_pass_runs_every_time():
    def replace_additions(graph):
        def rule(expr):
            return replacement(*expr.operands) if isinstance(expr, rr.ir.Add) and expr.dtype.is_float else expr

        return rr.ir.rewrite_expressions(graph, rule)

    pipeline = replace_additions >> rr.default_pipeline()
    for replacement, expected in ((rr.ir.Subtract, 0), (rr.ir.Multiply, 1), (rr.ir.Subtract, 0)):  # noqa: B007
        assert (rr.compile(ADD, "gfx950", pipeline=pipeline)(ONES, ONES, device="emulator") == expected).all()


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-1], lambda content: content[:40] + b"\xff" + content[41:]],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    code_object = rr.compile(ADD, "gfx950").code_object
    for path in entries(folder):
        path.write_bytes(damage(path.read_bytes()))
    rebuilt = rr.compile(ADD, "gfx950")
    assert (rebuilt.from_cache, rebuilt.code_object) == (False, code_object)
    assert rr.compile(ADD, "gfx950").from_cache


def test_an_entry_under_another_name_is_not_believed(folder):
    cached(("a",), lambda: b"a"), cached(("b",), lambda: b"b")
    first, second = entries(folder)
    second.write_bytes(first.read_bytes())
    assert [cached((name,), name.encode) for name in "ab"] == [b"a", b"b"]


def test_the_size_is_bounded_and_only_our_files_are_removed(folder, monkeypatch):
    monkeypatch.setenv("RRFUNC_CACHE_BYTES", "80000")
    cached(("kept",), lambda: b"first")
    foreign = [folder / "tuning.json", entries(folder)[0].with_name("notes.txt")]
    for path in foreign:
        path.write_text("mine")
    for index in range(300):
        for path in entries(folder):  # So that the order of use shows, however coarse the clock is.
            os.utime(path, ns=(0, path.stat().st_mtime_ns - 3600 * 10**9))
        assert cached(("kept",), lambda: b"second") == b"first"
        cached((str(index),), lambda: bytes(1000))
    assert 40_000 < sum(path.stat().st_size for path in entries(folder)) <= 80_000
    assert all(path.exists() for path in foreign)


def test_threads_agree(monkeypatch):
    monkeypatch.setenv("RRFUNC_CACHE_BYTES", "400000")
    keys = [str(index % 50) for index in range(400)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda key: cached((key,), lambda: key.encode() * 5000), keys))
    assert found == [key.encode() * 5000 for key in keys]


@pytest.mark.parametrize("name", ["x" * 300, "~nosuchuser/x", "loop", "file/below"])
def test_a_folder_that_cannot_be_used_stops_nothing(tmp_path, monkeypatch, caplog, name):
    monkeypatch.chdir(tmp_path)
    os.symlink("loop", "loop")
    (tmp_path / "file").touch()
    monkeypatch.setenv("RRFUNC_CACHE_DIR", name)
    jitted.cache_clear()
    cache._warn_once.cache_clear()
    x = np.ones((4, 4), np.float32)
    assert (rr.matmul(x, x, device="emulator") == 4).all()
    assert caplog.text.count("set RRFUNC_CACHE_DIR") == len(caplog.records) == 1


def test_compiling_needs_no_cache(folder, monkeypatch, caplog):
    monkeypatch.setenv("RRFUNC_CACHE_BYTES", "0")
    code_object = rr.compile(ADD, "gfx950").code_object
    assert not folder.exists()
    monkeypatch.delenv("RRFUNC_CACHE_BYTES")
    folder.write_text("a file, where a folder is needed")
    assert rr.compile(ADD, "gfx950").code_object == code_object
    assert caplog.text.count("set RRFUNC_CACHE_DIR") == 1
