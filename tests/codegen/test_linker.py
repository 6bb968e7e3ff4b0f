"""Our linker against lld, and our listings against LLVM's assembler. The `ziglang` package has both tools."""

import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc.codegen import llvm
from rrfunc.codegen.linker import link
from rrfunc.gemm.client.job import plan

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
ENTRY_OFFSET = slice(16, 24)
"""Of a kernel descriptor: the distance from it to the code."""


class Image(NamedTuple):
    identity: tuple
    segments: list
    metadata: bytes
    exports: dict
    memory: bytes


def loaded(content):
    """What a loader sees: it reads program headers and the dynamic table, and no section."""
    identity, kind, machine, table, flags, count = struct.unpack_from("<16sHH12xQ8xI4xH", content)
    memory, segments = bytearray(len(content) + (1 << 16)), []
    for segment, access, offset, address, _, size, _, align in struct.iter_unpack(
        "<IIQQQQQQ", content[table:][: 56 * count]
    ):
        part = content[offset : offset + size]
        if segment == 1:
            assert (address - offset) % align == 0
            memory[address : address + size] = part
            segments.append((access, range(address, address + size)))
        elif segment == 2:
            dynamic = dict(struct.iter_unpack("<QQ", part))
        elif segment == 4:
            metadata = part
    buckets, chains = struct.unpack_from("<II", memory, dynamic[4])
    links = struct.unpack_from(f"<{buckets + chains}I", memory, dynamic[4] + 8)
    exports = {}
    for index in links[:buckets]:
        while index:
            name, info, visibility, _, address, size = struct.unpack_from("<IBBHQQ", memory, dynamic[6] + 24 * index)
            access = next(access for access, span in segments if address in span)
            exports[bytes(memory[dynamic[5] + name :]).partition(b"\0")[0]] = address, size, info, visibility, access
            index = links[buckets + index]
    return Image((identity, kind, machine, flags), [access for access, _ in segments], metadata, exports, bytes(memory))


def meaning(content):
    """All but the addresses, after checking that the descriptor leads to the code."""
    image = loaded(content)
    (code, code_size, *_), (descriptor, *_) = (image.exports[name] for name in sorted(image.exports))
    fields = bytearray(image.memory[descriptor : descriptor + 64])
    assert (descriptor + int.from_bytes(fields[ENTRY_OFFSET], "little", signed=True), code % 256) == (code, 0)
    del fields[ENTRY_OFFSET]
    exports = {name: details for name, (_, *details) in image.exports.items()}
    return image.identity, image.segments, image.metadata, exports, fields, image.memory[code : code + code_size]


@pytest.fixture
def zig(tmp_path):
    """Runs a tool on `content`, saved under `name`, and returns what it wrote."""
    executable = Path(pytest.importorskip("ziglang").__file__).with_name("zig")

    def run(name, content, *words):
        (tmp_path / name).write_bytes(content)
        subprocess.run([executable, *words, name, "-o", "out"], cwd=tmp_path, check=True)
        return (tmp_path / "out").read_bytes()

    return run


def with_lld(zig, relocatable):
    return zig("k.o", relocatable, "ld.lld", "-shared", "--no-undefined")


@pytest.fixture(scope="module", params=KERNELS)
def kernel(request):
    return plan(KERNELS[request.param] | {"arch": request.param}).generate().kernel


def test_code_object_agrees_with_llds(zig, kernel):
    assert meaning(kernel.code_object) == meaning(with_lld(zig, llvm.relocatable(kernel.llvm_ir, kernel.target)))


def test_listing_assembles_to_the_shipped_bytes(zig, kernel):
    words = "clang", "-c", "-target", "amdgcn-amd-amdhsa", f"-mcpu={kernel.target}"
    assembled = zig("k.s", kernel.assembly.encode(), *words)
    assert meaning(with_lld(zig, assembled)) == meaning(kernel.code_object)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_code_finds_its_constant_table_as_under_lld(zig, target):
    """Each linker lays the file out its own way, so just the distance from the code to the table may differ."""
    relocatable = llvm.relocatable(WITH_A_TABLE.format("internal", TABLE), target)
    codes = []
    for content in (link(relocatable), with_lld(zig, relocatable)):
        image = loaded(content)
        distance = image.memory.index(struct.pack("<5i", 1, 2, 3, 9, 7)) - image.exports[b"look_up"][0]
        codes.append((struct.iter_unpack("<i", meaning(content)[-1]), distance))
    (ours, our_distance), (theirs, their_distance) = codes
    differences = [mine - other for (mine,), (other,) in zip(ours, theirs, strict=True) if mine != other]
    assert differences == [our_distance - their_distance] * (our_distance != their_distance)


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
from rrfunc.gemm.client.job import plan
from rrfunc.runtime.manifests import manifest_to_json
fused = rr.trace(lambda x, y: (rr.silu(x * y), x - y), rr.Tensor(rr.bf16, 2), rr.Tensor(rr.f32, 1))
jobs = [plan({KERNELS["gfx942"]} | {{"arch": "gfx942"}}), plan({MX} | {{"arch": "gfx950", "swizzleScale": True}})]
for kernel in [rr.compile(fused, "gfx1201"), *(job.generate().kernel for job in jobs)]:
    print(hashlib.sha256(kernel.code_object + kernel.llvm_ir.encode() + manifest_to_json(kernel.manifest)).hexdigest())
"""
    environments = [os.environ | {"PYTHONHASHSEED": seed, "RRFUNC_CACHE_BYTES": "0"} for seed in ("0", "1", "4711")]
    outputs = {subprocess.check_output([sys.executable, "-c", script], env=each) for each in environments}
    assert [len(output.split()) for output in outputs] == [3]
