import contextlib
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc.runtime import bundle
from tests.runtime.arrays import integers

SAMPLE = Path(__file__).with_name("samples") / "axpy_v1.rrk"
"""`a * x + y` on f32 matrices, as version 1 of the format holds it. It must never be written again."""
X, Y = integers((3, 10), np.float32, 1), integers((3, 10), np.float32, 2)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_saved_kernel_is_the_same_kernel(tmp_path):
    a, b = rr.quantize(integers((20, 128), float), rr.fp4), rr.quantize(integers((128, 24), float), rr.fp4, 0)
    a = a.with_layout(rr.pre_swizzle_scale(32, 8, 4))
    kernel = rr.jit(lambda a, b: a @ b, "emulator:gfx950").kernel(a, b)
    kernel.save(tmp_path / "first")
    loaded = rr.load(str(tmp_path / "first"))
    loaded.save(tmp_path / "second")
    assert (loaded.manifest, loaded.code_object) == (kernel.manifest, kernel.code_object)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert np.array_equal(loaded(a, b, device="emulator"), a.dequantize() @ b.dequantize())


def test_the_sample_runs_and_nothing_is_compiled():
    script = """
import sys, numpy as np, rrfunc as rr
x = np.arange(30, dtype=np.float32).reshape(3, 10)
assert np.array_equal(rr.load(sys.argv[1])(2.0, x, x + 1, device="emulator"), 3 * x + 1)
assert "llvmlite.binding" not in sys.modules and "rrfunc.passes.default" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, SAMPLE], check=True)


def test_refusals(tmp_path, monkeypatch):
    members, path = members_of(SAMPLE), tmp_path / "kernel"
    manifest = json.loads(members["manifest.json"])
    for changed, message in [
        (
            members | {"manifest.json": json.dumps(manifest | {"version": 3})},
            "version 3, and this rrfunc reads 1 and 2",
        ),
        (members | {"manifest.json": "[" * 100_000}, "not JSON"),
        ({"manifest.json": members["manifest.json"]}, "kernel.ll"),
    ]:
        with pytest.raises(rr.FormatError, match=message):
            rr.load(write(path, changed))
    for unreadable in (tmp_path / "missing", tmp_path, __file__):
        with pytest.raises(rr.FormatError, match="cannot be read as a saved kernel"):
            rr.load(unreadable)
    with pytest.raises(rr.FormatError, match="cannot write"):
        rr.load(SAMPLE).save(tmp_path / "missing" / "kernel")
    with pytest.raises(rr.LimitError, match=r"manifest\.json has 5000000 bytes"):
        rr.load(write(path, members | {"manifest.json": " " * 5_000_000}, zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(bundle, "FILE_LIMIT", 100)
    with pytest.raises(rr.LimitError, match="the limit is 100"):
        rr.load(SAMPLE)


@settings(max_examples=300)
@given(st.data())
def test_damaged_bytes_are_refused_or_harmless(tmp_path_factory, data):
    content, path = bytearray(SAMPLE.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    places = st.integers(0, len(content) - 1) | st.integers(-260, 60)  # The headers are at the ends.
    for place in data.draw(st.lists(places, min_size=1, max_size=3)):
        content[place] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    with contextlib.suppress(rr.FormatError, rr.LimitError):
        assert bundle.load_bundle(path) == bundle.load_bundle(SAMPLE)


def slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from slots(child)


ODDITIES = [None, True, -1, 0, 1, 3, 64, 1 << 70, 0.5, "", "output", "scratch", "Multiply", "f32", [], {}, {"expr": 0}]


@settings(max_examples=400)
@given(st.data())
def test_an_edited_manifest_raises_only_our_errors(tmp_path_factory, data):
    members = members_of(SAMPLE)
    manifest = json.loads(members["manifest.json"])
    holder, key = data.draw(st.sampled_from(list(slots(manifest))))
    holder[key] = data.draw(st.sampled_from(ODDITIES))
    path = write(tmp_path_factory.getbasetemp() / "edited", members | {"manifest.json": json.dumps(manifest)})
    with contextlib.suppress(rr.Error):
        kernel = rr.load(path)
        assert kernel.name in str(kernel.report)
        kernel(2.0, X.copy(), Y.copy(), device="emulator")


@pytest.mark.parametrize(
    "call",
    [
        lambda: rr.load(None),
        lambda: rr.load(True),
        lambda: rr.load(SAMPLE).save(3),
        lambda: rr.Kernel(None, None),
        lambda: rr.Emulator("gfx950", workgroups=3),
        lambda: rr.Emulator("gfx950", workgroups=["first"]),
        lambda: rr.Emulator(max_work="a lot"),
        lambda: rr.Emulator(max_work=float("nan")),
        lambda: rr.Emulator(seed=-1),
        lambda: rr.Emulator(checks="no"),
        lambda: rr.load(SAMPLE)(2.0, X, Y, stream=X),
        lambda: rr.load(SAMPLE)(2.0, X, Y, stream=int),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(call):
    with pytest.raises(rr.ArgumentError):
        call()
