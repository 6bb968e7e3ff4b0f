"""Our linker against lld, and our listings against LLVM's assembler. The `ziglang` package has both tools."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc.codegen import llvm
from rrfunc.codegen.linker import link
from rrfunc.rocroller.job import plan
from tests.codegen.objects import assemble, meaning, structure, with_lld

MX = {"type_A": "fp4", "type_B": "fp4", "scale_A": "Separate", "scale_B": "Separate", "trans_A": "T"}
HALF = {"type_A": "half", "type_B": "half", "M": 64, "N": 64, "K": 256}
KERNELS = {
    "gfx950": MX | {"mac_m": 256, "mac_n": 256, "mac_k": 256, "type_D": "half"},
    "gfx942": HALF | {"streamK": "Standard"},
    "gfx90a": HALF,
    "gfx1201": HALF,
    "gfx1250": HALF | MX,
}
WITH_A_TABLE = """target triple = "amdgcn-amd-amdhsa"
@table = {} addrspace(4) constant [5 x i32] {}
define amdgpu_kernel void @look_up(ptr addrspace(1) %out, i32 %index) {{
  %entry = getelementptr i32, ptr addrspace(4) @table, i32 %index
  %value = load i32, ptr addrspace(4) %entry
  store i32 %value, ptr addrspace(1) %out
  ret void
}}"""
TABLE = "[i32 1, i32 2, i32 3, i32 9, i32 7]"


@pytest.fixture(scope="module", params=KERNELS)
def kernel(request):
    return plan(KERNELS[request.param] | {"arch": request.param}).generate().kernel


def test_code_object_agrees_with_llds(kernel):
    assert structure(kernel.code_object) == structure(with_lld(llvm.relocatable(kernel.llvm_ir, kernel.target)))


def test_code_object_is_of_version_5(kernel):
    assert kernel.code_object[7:9] == bytes([64, 3])  # ELFOSABI_AMDGPU_HSA and ELFABIVERSION_AMDGPU_HSA_V5


def test_listing_assembles_to_the_shipped_bytes(kernel):
    assert meaning(with_lld(assemble(kernel.assembly, kernel.target))) == meaning(kernel.code_object)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_code_finds_its_constant_table_as_under_lld(target):
    relocatable = llvm.relocatable(WITH_A_TABLE.format("internal", TABLE), target)
    assert structure(link(relocatable)) == structure(with_lld(relocatable))


@pytest.mark.parametrize("section", [b".rodata", b".text"])
def test_a_segment_that_ends_with_its_page_is_laid_out_as_by_lld(section):
    listing = llvm.assembly(WITH_A_TABLE.format("internal", TABLE), "gfx942")

    def padded(words):
        padding = f".section {section.decode()}\n.fill {words}, 4, 0\n"
        return assemble(listing + padding, "gfx942")

    def end(content):
        return next(place[0] + len(body) for name, _, _, place, _, body in structure(content)[-1] if name == section)

    relocatable = padded(-end(link(padded(0))) % 4096 // 4)
    assert end(link(relocatable)) % 4096 == 0
    assert structure(link(relocatable)) == structure(with_lld(relocatable))


def test_outside_symbol_is_refused_by_name():
    with pytest.raises(rr.FormatError, match="table"):
        link(llvm.relocatable(WITH_A_TABLE.format("external", ""), "gfx950"))


@pytest.fixture(scope="module")
def small_object():
    return llvm.relocatable(WITH_A_TABLE.format("internal", TABLE), "gfx942")


@given(data=st.data())
def test_damaged_object_is_linked_or_refused(small_object, data):
    content = bytearray(small_object)
    for _ in range(3):
        content[-data.draw(st.integers(1, len(content)))] = data.draw(st.integers(0, 255))
    try:
        assert link(bytes(content)).startswith(b"\x7fELF")
    except rr.FormatError as refusal:
        assert "object" in str(refusal) or "relocation" in str(refusal)


def test_bytes_do_not_depend_on_the_hash_seed():
    script = f"""
import hashlib, rrfunc as rr
from rrfunc.rocroller.job import plan
from rrfunc.runtime.manifests import manifest_to_json
fused = rr.trace(lambda x, y: (rr.silu(x * y), x - y), rr.Tensor(rr.bf16, 2), rr.Tensor(rr.f32, 1))
jobs = [plan({KERNELS["gfx942"]} | {{"arch": "gfx942"}}), plan({MX} | {{"arch": "gfx950", "swizzleScale": True}})]
for kernel in [rr.compile(fused, "gfx1201"), *(job.generate().kernel for job in jobs)]:
    print(hashlib.sha256(kernel.code_object + kernel.llvm_ir.encode() + manifest_to_json(kernel.manifest)).hexdigest())
"""
    environments = [os.environ | {"PYTHONHASHSEED": seed, "RRFUNC_CACHE_BYTES": "0"} for seed in ("0", "1", "4711")]
    outputs = {subprocess.check_output([sys.executable, "-c", script], env=each) for each in environments}
    assert [len(output.split()) for output in outputs] == [3]
