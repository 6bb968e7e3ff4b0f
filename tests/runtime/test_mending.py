"""Bundles that rrfunc 0.1.0 saved. The samples are its files, deflated, and must never be written again."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import rrfunc as rr
from tests.codegen.objects import assemble, meaning, structure, with_lld
from tests.runtime.arrays import integers

SAMPLES = Path(__file__).with_name("samples")
A, B, BIAS = integers((40, 320), np.float16, 1), integers((24, 320), np.float16, 2), integers((24,), np.float32, 3)
PRODUCT = A.astype(np.float32) @ B.astype(np.float32).T


def stored(name, member):
    with zipfile.ZipFile(SAMPLES / f"{name}_v1.rrk") as archive:
        return archive.read(member)


def load(name):
    return rr.load(SAMPLES / f"{name}_v1.rrk")


def without_local_symbols(code_object):
    *headers, sections = structure(code_object)
    return headers, [each[:4] if each[0] in (b".symtab", b".strtab") else each for each in sections]


@pytest.mark.parametrize(("target", "gpu"), [("gfx950", "hip:0"), ("gfx942", "hip:1")])
def test_sound_code_is_kept_and_linked_as_by_lld(hip, target, gpu):
    name = f"linear_{target}"
    kernel = load(name)
    assert (kernel.assembly.encode(), kernel.llvm_ir.encode()) == (stored(name, "kernel.s"), stored(name, "kernel.ll"))
    assert meaning(kernel.code_object) == meaning(stored(name, "kernel.co"))
    assert without_local_symbols(kernel.code_object) == without_local_symbols(
        with_lld(assemble(kernel.assembly, target))
    )
    for device in ("emulator", gpu):
        assert np.array_equal(kernel(A, B, BIAS, device=device), np.maximum(PRODUCT + BIAS, 0))


def test_ptx_is_left_alone():
    assert load("linear_sm_90a").code_object == stored("linear_sm_90a", "kernel.co")


@pytest.mark.parametrize("name", ["stream_k_gfx942", "fp8_gfx1250"])
def test_unsound_code_is_compiled_again_and_stays_mended(name, tmp_path):
    assert rr.emulator.hazards(stored(name, "kernel.s").decode())
    kernel = load(name)
    assert rr.emulator.hazards(kernel.assembly) == ()
    assert meaning(kernel.code_object) == meaning(with_lld(assemble(kernel.assembly, kernel.target)))
    kernel.save(tmp_path / "again")
    for again in (rr.load(tmp_path / "again"), pickle.loads(pickle.dumps(kernel))):
        assert (again.llvm_ir, again.code_object, again.manifest) == (
            kernel.llvm_ir,
            kernel.code_object,
            kernel.manifest,
        )


def test_old_stream_k_gets_zeroed_counters_for_each_launch(hip):
    kernel = load("stream_k_gfx942")
    assert np.array_equal(kernel(A, B, device="emulator"), PRODUCT)
    for factor in (1, 2):
        assert np.array_equal(kernel(A * factor, B, device="hip:1"), PRODUCT * factor)


def test_an_old_pickle_is_mended_though_it_lacks_a_listing_and_later_fields():
    kernel = load("stream_k_gfx942")
    old = pickle.loads(pickle.dumps(kernel.manifest))
    for parameter in old.parameters:
        object.__delattr__(parameter, "left_zeroed")
    restored = rr.Kernel(old, stored("stream_k_gfx942", "kernel.ll").decode(), stored("stream_k_gfx942", "kernel.co"))
    assert (restored.manifest, restored.code_object) == (kernel.manifest, kernel.code_object)


def test_an_old_code_object_with_nothing_to_mend_it_from_is_refused(hip):
    kernel = rr.Kernel(load("linear_gfx950").manifest, "", stored("linear_gfx950", "kernel.co"), "")
    with pytest.raises(rr.FormatError, match=r"would crash HIP, which needs its \.strtab; compile the kernel again"):
        kernel(A, B, BIAS, device="hip")
