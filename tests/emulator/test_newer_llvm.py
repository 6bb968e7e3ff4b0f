"""Triton carries a newer LLVM than llvmlite does. Whatever that one pads or works around, our listings must not lack.

The two allocate registers differently, so their pads cannot be compared one for one. Instead the hazard check must
accept both listings, and must miss each pad and each kind of workaround in the newer one once it is taken away.
So a rule that the check does not know fails here too.
"""

import re
from functools import cache

import pytest

import rrfunc as rr
from benchmarks.gemms import Gemm
from rrfunc import emulator
from rrfunc.emulator.listing import parse
from rrfunc.emulator.wait_states import checking
from rrfunc.emulator.wait_states.code import Code
from tests.emulator.listings import TARGETS, by_llvmlite, module_text
from tests.emulator.padding import unexplained_pads

amd = pytest.importorskip("triton.backends.amd.compiler", reason="Triton is an extra: pip install 'rrfunc[triton]'")

EVERY_TARGET = (*TARGETS, "gfx1250")
_ORDINARY = re.compile(
    r"s_(c?branch|cmp|bitcmp|barrier|endpgm|sendmsg|(set|add)_?pc|code_end|clause|delay_alu|waitcnt$|wait_(load|store|ds|km)cnt)"
    r"|.*_(store|write|load|atomic)|[sv]_nop"
)
"""No workarounds: control flow, hints, waits for data and accesses. Pads are judged apart."""


def by_newer_llvm(text, arch):
    switches = ("enable_fp_fusion", "disable_optimization", "canonicalize_gep", "dump_ir", "enable_timing")
    triple = amd.get_amd_codegen_target_triple(arch)
    return amd.compile_amdgpu(text, triple, arch, "", flags=[], disabled_passes="", **dict.fromkeys(switches, False))


def workarounds(assembly):
    """The lines of each kind of instruction that computes nothing."""
    code, kinds = Code(parse(assembly)), {}
    for statement, op in zip(code.statements, code.ops, strict=True):
        is_self_move = op.opcode.startswith("v_mov") and not op.halves and op.items[0] == op.items[1]
        if (not op.writes and not _ORDINARY.match(op.opcode)) or (is_self_move and "dpp" not in op.opcode):
            words = re.findall(r"depctr_\w+|hwreg\(.*\)|scope:\w+|sc[01]\b", statement.text)
            kinds.setdefault(" ".join([op.opcode, *words]), set()).add(statement.line)
    return kinds


def shortfalls(ours, newer):
    """All that shows our listing to lack something that the newer one has, or that we cannot tell."""
    found = [f"ours, {hazard}" for hazard in emulator.hazards(ours)]
    found += [f"the newer one, {hazard}" for hazard in emulator.hazards(newer)]
    found += [f"no known rule asks for this pad:\n{pad}" for pad in unexplained_pads(newer)]
    theirs = workarounds(newer)
    for kind in theirs.keys() - workarounds(ours).keys():
        kept = (line * (number not in theirs[kind]) for number, line in enumerate(newer.split("\n"), start=1))
        if not emulator.hazards("\n".join(kept)):
            found.append(f"only the newer one has `{kind}`, and no known rule asks for it")
    return found


def product(arch, a, b=None, multiples=(16, 64), tile=(32, 32, 64), **fields):
    operands = (rr.Tensor(dtype, 2, align=16, multiples=multiples) for dtype in (a, b or a))
    return rr.compile(rr.trace(lambda a, b: a @ b.T, *operands), arch, rr.Schedule(tile=tile, **fields))


def elementwise(arch, function, *dtypes):
    return rr.compile(rr.trace(function, *(rr.Tensor(dtype, 1, align=16, multiples=(16,)) for dtype in dtypes)), arch)


KERNELS = {
    "transcendentals": lambda arch: elementwise(
        arch, lambda x, y: rr.tanh(rr.exp(x) / rr.sqrt(y)) + rr.log(y), rr.f32, rr.f16
    ),
    "conversions": lambda arch: elementwise(
        arch, lambda x, y, z: ((x * y).astype(rr.fp8), (z + y).astype(rr.bf16), x.astype(rr.i8)), rr.f32, rr.bf8, rr.f16
    ),
    "64 bits": lambda arch: elementwise(arch, lambda x, n: (x / (x + 3), n * n >> (n & 7)), rr.f64, rr.i64),
    "bf16": lambda arch: product(arch, rr.bf16),
    "global loads": lambda arch: product(arch, rr.bf16, load_a="GlobalToVGPR", load_b="GlobalToVGPR"),
    "f32": lambda arch: product(arch, rr.f32, tile=(32, 32, 16)),
    "f64": lambda arch: product(arch, rr.f64, tile=(32, 32, 4)),
    "i8": lambda arch: product(arch, rr.i8),
    "fp8 by bf8": lambda arch: product(arch, rr.fp8, rr.bf8, multiples=(16, 128), tile=(32, 32, 128)),
    "ragged with an epilogue": lambda arch: Gemm(arch, "f16", (32, 32, 32), ragged=True, fused=True).compile(),
    "scaled": lambda arch: Gemm(arch, "mxfp4", (32, 32, 128)).compile(),
    "Stream-K": lambda arch: product(arch, rr.f16, tile=(64, 64, 64), stream_k="two_tile", workgroups=5),
}
SAMPLE = [(name, arch) for name in KERNELS for arch in EVERY_TARGET]
KERNELS |= {
    "into LDS": lambda arch: product(arch, rr.f16, load_a="BufferToLDS", load_b="BufferToLDS", stages=2),
    "Stream-K from AGPRs": lambda arch: product(arch, rr.bf16, tile=(256, 128, 32), stream_k="standard", workgroups=5),
    "over 256 VGPRs": lambda arch: product(arch, rr.fp8, multiples=(16, 128), tile=None, problem=(4096,) * 3),
}
SAMPLE += [("into LDS", arch) for arch in ("gfx90a", "gfx942", "gfx950")]
SAMPLE += [("Stream-K from AGPRs", "gfx950"), ("over 256 VGPRs", "gfx1250")]


@cache
def listings(name, arch):
    kernel = KERNELS[name](arch)
    return kernel, by_newer_llvm(kernel.llvm_ir, arch)


@pytest.mark.parametrize(("name", "arch"), SAMPLE)
def test_our_listing_lacks_nothing_that_the_newer_one_has(name, arch):
    kernel, newer = listings(name, arch)

    assert shortfalls(kernel.assembly, newer) == []


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_it_fails_for_a_wide_store_with_a_scalar_offset(arch):
    store = (
        "call void @llvm.amdgcn.raw.ptr.buffer.store(<4 x i32> %{}, ptr addrspace(8) %to, i32 %thread, i32 {}, i32 0)"
    )
    body = f"""%first = insertelement <4 x i32> splat (i32 1), i32 %thread, i32 0
        {store.format("first", "%offset")}
        %second = insertelement <4 x i32> %first, i32 %group, i32 3
        {store.format("second", "%group")}"""
    text = module_text(body, "ptr addrspace(8) %to, i32 %offset")

    (found,) = shortfalls(by_llvmlite(text, arch), by_newer_llvm(text, arch))

    assert re.match("ours, .*the data of a store of over 64 bits is overwritten", found)


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("Stream-K", ["entry sequence", "written back while an access", "while the cache is being invalidated"]),
        ("over 256 VGPRs", ["entry sequence", "another bank of registers"]),
    ],
)
def test_it_fails_for_gfx1250_without_our_workarounds(name, faults):
    kernel, newer = listings(name, "gfx1250")

    found = "\n".join(shortfalls(by_llvmlite(kernel.llvm_ir, "gfx1250"), newer))

    assert [fault for fault in faults if fault not in found] == []


@pytest.mark.parametrize(
    ("arch", "rule", "message"),
    [
        ("gfx942", "another has just written", "asks for this pad"),
        ("gfx1201", "is committed", "only the newer one has `s_wait_alu"),
    ],
)
def test_it_fails_for_a_rule_that_neither_we_nor_the_check_know(arch, rule, message, monkeypatch):
    kernel, newer = listings("transcendentals", arch)
    others = tuple(check for check in checking.CHECKS[arch] if rule not in getattr(check, "text", ""))
    monkeypatch.setitem(checking.CHECKS, arch, others)
    monkeypatch.setattr(checking, "_hazards_of", checking._hazards_of.__wrapped__)

    assert message in "\n".join(shortfalls(re.sub("s_wait_alu.*", "", kernel.assembly), newer))


_HALVES, _BYTES = "<4 x half>", "<8 x i32>"
_EVERY_CDNA = ("gfx90a", "gfx942", "gfx950")
MATRIX_INSTRUCTIONS = [
    *((arch, "f32.16x16x4f32", "f32.32x32x2f32", "float") for arch in _EVERY_CDNA),
    *((arch, "f32.16x16x16f16", "f32.32x32x8f16", _HALVES) for arch in _EVERY_CDNA),
    *((arch, "f32.4x4x4f16", "f32.16x16x4f16", _HALVES) for arch in _EVERY_CDNA),
    *((arch, "f32.4x4x1f32", "f32.16x16x1f32", "float") for arch in _EVERY_CDNA),
    *((arch, "f64.16x16x4f64", None, "double") for arch in _EVERY_CDNA),
    ("gfx942", "f32.16x16x8.xf32", "f32.32x32x4.xf32", "<2 x float>"),
    ("gfx942", "f32.16x16x32.fp8.bf8", "f32.32x32x16.fp8.bf8", "i64"),
    ("gfx950", "f32.16x16x32.f16", "f32.32x32x16.f16", "<8 x half>"),
    ("gfx950", "scale.f32.16x16x128.f8f6f4", "scale.f32.32x32x64.f8f6f4", _BYTES),
    ("gfx950", "scale.f32.16x16x128.f8f6f4", "scale.f32.32x32x64.f8f6f4", "<4 x i32>"),
]


@pytest.mark.parametrize(("arch", "small", "large", "factor"), MATRIX_INSTRUCTIONS)
def test_the_wait_states_after_each_kind_of_matrix_instruction_are_exactly_llvms(arch, small, large, factor):
    """Each result is added to by the same instruction and in part by a smaller one, read, and stored."""
    element, form = "double" if "f64" in small else "float", 4 * (factor != _BYTES)
    rest = (
        f"i32 {form}, i32 {form}, i32 0, i32 %thread, i32 0, i32 %thread" if "scale" in small else "i32 0, i32 0, i32 0"
    )
    four, body = f"<4 x {element}>", f"%a = load volatile {factor}, ptr addrspace(1) %at\n"
    for n, (name, kind) in enumerate([(small, four), (large, "<16 x float>")][: 1 + bool(large)]):
        call = f"@llvm.amdgcn.mfma.{{}}({factor} %a, {factor} %a, {{}}, {rest})"
        body += f"""%c{n} = load volatile {kind}, ptr addrspace(1) %at
            %d{n} = call {kind} {call.format(name, f"{kind} %c{n}")}
            %e{n} = call {kind} {call.format(name, f"{kind} %d{n}")}
            %f{n} = fmul {kind} %e{n}, %e{n}
            %g{n} = call {kind} {call.format(name, f"{kind} %f{n}")}
            %part{n} = shufflevector {kind} %g{n}, {kind} poison, <4 x i32> <i32 0, i32 1, i32 2, i32 3>
            %h{n} = call {four} {call.format(small, f"{four} %part{n}")}
            store volatile {four} %h{n}, ptr addrspace(1) %at
        """
    start = "%at = getelementptr [16 x float], ptr addrspace(1) %p, i32 %thread\n"
    newer = by_newer_llvm(module_text(start + body, "ptr addrspace(1) %p"), arch)

    assert (emulator.hazards(newer), unexplained_pads(newer)) == ((), [])


@pytest.mark.parametrize(
    "body",
    [
        "call void @llvm.amdgcn.ds.atomic.async.barrier.arrive.b64(ptr addrspace(3) null)",
        "%status = call i32 @llvm.amdgcn.s.getreg(i32 63490)\nstore i32 %status, ptr addrspace(1) %p",
    ],
)
def test_gfx1250s_waits_that_our_kernels_never_need_are_llvms_too(body):
    newer = by_newer_llvm(module_text(body, "ptr addrspace(1) %p"), "gfx1250")
    waits = list(re.finditer("s_wait_alu.*", newer))

    assert waits
    assert emulator.hazards(newer) == ()
    assert all(emulator.hazards(newer[: wait.start()] + newer[wait.end() :]) for wait in waits)
