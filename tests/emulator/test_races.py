"""Races between workgroups on global memory, and the fences that prevent them."""

import re

import numpy as np
import pytest

import rrfunc as rr
from rrfunc import emulator
from rrfunc.emulator.dispatch import Dispatch
from rrfunc.errors import EmulatorError
from rrfunc.ir.schedule import STREAM_K_MODES
from tests.emulator.listings import TARGETS, compiled, listing
from tests.emulator.test_own_kernels import check, gemm

ORDERS = pytest.mark.parametrize(("seed", "batch"), [(None, 64), (None, 1), (0, 64), (3, 2)])


def only(workgroup, lines):
    return f"s_cmp_eq_u32 s2, {workgroup}\ns_cbranch_scc0 past{workgroup}\n{lines}\npast{workgroup}:\n"


def run(body, monkeypatch, seed=None, batch=64, aliased=False, **options):
    """Six workgroups of one lane. v0 is 0, and v1 the workgroup's number plus one."""
    monkeypatch.setattr(Dispatch, "batch_size", batch)
    x = np.zeros(4096, np.uint32)
    arguments = [x, x[1:] if aliased else x.copy()]
    emulator.launch(listing(f"v_add_u32 v1, s2, 1\n{body}", threads=1), 6, arguments, seed=seed, **options)
    return x


STORE, LOAD = "global_store_dword v0, v1, s[4:5]", "global_load_dword v2, v0, s[4:5]"
ADD = "global_atomic_add v0, v1, s[4:5]"
WIDE_STORE = "v_mov_b32 v4, v1\nv_mov_b32 v5, v1\nglobal_store_dwordx2 v0, v[4:5], s[4:5] offset:{}"
BYTE_STORE = "global_store_byte v0, v1, s[4:5] offset:{}"


@ORDERS
@pytest.mark.parametrize(
    "body",
    [
        STORE,
        only(0, STORE) + only(5, STORE),
        only(0, STORE) + only(5, LOAD),
        only(0, LOAD) + only(5, STORE),
        f"{LOAD}\n{only(5, STORE)}",
        f"{LOAD}\n{only(0, STORE)}",
        only(1, ADD) + only(4, LOAD),
        f"{ADD}\n{only(5, LOAD)}",
        only(1, ADD) + only(4, STORE),
        only(1, STORE) + only(4, "s_load_dword s8, s[4:5], 0"),
        only(1, STORE) + only(4, f"{LOAD} sc1"),
        only(1, WIDE_STORE.format(4091)) + only(4, BYTE_STORE.format(4095)),
    ],
)
def test_a_race_is_caught_in_any_order_and_any_batches(body, seed, batch, monkeypatch):
    with pytest.raises(EmulatorError, match=r"race between workgroups.*nothing orders the two"):
        run(body, monkeypatch, seed, batch)
    run(body, monkeypatch, seed, batch, checks=False)


@ORDERS
@pytest.mark.parametrize(
    "body",
    [
        ADD,
        f"{LOAD}\n{only(5, STORE + ' offset:4')}",
        f"v_mov_b32 v1, 7\n{STORE}",
        only(2, f"{STORE}\n{LOAD}\ns_waitcnt vmcnt(0)\n{STORE}"),
        only(1, f"{STORE} sc1") + only(4, f"{LOAD} sc1"),
        only(1, WIDE_STORE.format(1)) + only(4, BYTE_STORE.format(0)) + only(5, BYTE_STORE.format(9)),
    ],
)
def test_these_are_no_races(body, seed, batch, monkeypatch):
    run(body, monkeypatch, seed, batch)


def test_a_race_through_two_views_of_one_buffer_names_both_sides(monkeypatch):
    body = only(0, "global_load_dword v2, v0, s[6:7]") + only(3, f"{STORE} offset:4")
    run(body, monkeypatch, batch=1)

    with pytest.raises(EmulatorError) as error:
        run(body, monkeypatch, batch=1, aliased=True)

    assert re.fullmatch(
        r"line 13: `global_store_dword .*`, wave 0 of workgroup \(3, 0, 0\): race between workgroups: lane 0 writes"
        r" byte 4 of argument 0, which wave 0 of workgroup \(0, 0, 0\) reads \(line 9: `global_load_dword .*`\); .*",
        str(error.value),
    )


def relay(arch, release, acquire, scope):
    """Each workgroup waits for the flag of the one before, adds up what all before it wrote, and sets its own flag."""
    body = f"""br label %wait
        wait:
          %flag = load atomic i32, ptr addrspace(1) %turn syncscope("{scope}") {acquire}, align 4
          %ready = icmp eq i32 %flag, %group
          br i1 %ready, label %work, label %wait
        work:
          %from = getelementptr i32, ptr addrspace(1) %values, i32 %thread
          %earlier = icmp ult i32 %thread, %group
          br i1 %earlier, label %read, label %write
        read:
          %value = load i32, ptr addrspace(1) %from
          br label %write
        write:
          %part = phi i32 [%value, %read], [0, %work]
          %sum = call i32 @llvm.amdgcn.readlane(i32 %part, i32 0)
          %mine = add i32 %sum, 5
          %to = getelementptr i32, ptr addrspace(1) %values, i32 %group
          store i32 %mine, ptr addrspace(1) %to
          %next = add i32 %group, 1
          store atomic i32 %next, ptr addrspace(1) %turn syncscope("{scope}") {release}, align 4"""
    values = np.zeros(4, np.int32)
    assembly = compiled(body, arch, "ptr addrspace(1) %values, ptr addrspace(1) %turn", threads=4)
    emulator.launch(assembly, 4, [values, np.zeros(1, np.int32)])
    return values.tolist()


@pytest.mark.parametrize("arch", TARGETS)
def test_the_verdict_follows_the_orderings_that_llvm_was_given(arch):
    assert relay(arch, "release", "acquire", "agent") == [5, 10, 10, 10]
    assert relay(arch, "seq_cst", "seq_cst", "") == [5, 10, 10, 10]
    with pytest.raises(EmulatorError, match="has not released it"):
        relay(arch, "monotonic", "acquire", "agent")
    with pytest.raises(EmulatorError, match="has not acquired it"):
        relay(arch, "release", "monotonic", "agent")
    with pytest.raises(EmulatorError, match="race between workgroups"):
        relay(arch, "release", "acquire", "workgroup")


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("mode", STREAM_K_MODES)
def test_intact_stream_k_kernels_have_no_race(arch, mode, monkeypatch):
    kernel = gemm(arch, mode, tile=(32, 32, 32))
    check(kernel, 100, 90, 104)
    monkeypatch.setattr(Dispatch, "batch_size", 2)
    check(kernel, 100, 90, 104, seed=1)


UNRELEASED, UNACQUIRED, UNORDERED = "has not released it", "has not acquired it", "nothing orders the two"
_CDNA3_DAMAGE = [
    ("write-back", r"buffer_wbl2 sc1", "s_nop 0", UNRELEASED),
    ("scope of the write-back", r"buffer_wbl2 sc1", "buffer_wbl2 sc0", UNRELEASED),
    ("wait", r"(buffer_wbl2 sc1\s+)s_waitcnt vmcnt\(0\)", r"\1s_waitcnt vmcnt(1)", UNRELEASED),
    ("order of the wait", r"(buffer_wbl2 sc1)(\s+)(s_waitcnt vmcnt\(0\).*)", r"\3\2\1", UNRELEASED),
    ("invalidate", r"buffer_inv sc1", "s_nop 0", UNACQUIRED),
    ("scope of the invalidate", r"buffer_inv sc1", "buffer_inv sc0", UNACQUIRED),
]
DAMAGE = {
    "gfx90a": [
        ("wait", r"s_waitcnt vmcnt\(0\)(.*\s+buffer_wbinvl1_vol\s+s_barrier)", r"s_waitcnt vmcnt(1)\1", UNRELEASED),
        ("invalidate", r"buffer_wbinvl1_vol", "s_nop 0", UNACQUIRED),
    ],
    "gfx942": _CDNA3_DAMAGE,
    "gfx950": _CDNA3_DAMAGE,
    "gfx1201": [
        ("wait", r"s_wait_storecnt 0x0", "s_wait_storecnt 0x1", UNRELEASED),
        ("invalidate", r"global_inv scope:SCOPE_DEV", "s_nop 0", UNACQUIRED),
        ("scope of the invalidate", r"global_inv scope:SCOPE_DEV", "global_inv scope:SCOPE_SE", UNACQUIRED),
        ("scope of the atomic", r"(_atomic_add.*) scope:SCOPE_DEV", r"\1", UNORDERED),
    ],
}


def damaged(kernel, pattern, replacement):
    assembly, changes = re.subn(pattern, replacement, kernel.assembly)
    assert changes
    return rr.Kernel(kernel.manifest, kernel.llvm_ir, assembly=assembly)


@pytest.mark.parametrize(
    ("arch", "pattern", "replacement", "message"),
    [pytest.param(arch, *row, id=f"{arch} {name}") for arch, rows in DAMAGE.items() for name, *row in rows],
)
def test_each_piece_of_stream_ks_fences_is_needed(arch, pattern, replacement, message):
    kernel = damaged(gemm(arch, "standard"), pattern, replacement)

    for seed in (None, 2):
        with pytest.raises(EmulatorError, match=f"race between workgroups.*{message}"):
            check(kernel, 128, 128, 128, seed=seed)


@pytest.mark.parametrize("arch", TARGETS)
def test_the_barrier_between_the_stores_and_the_count_is_needed(arch):
    """It guards LDS too, so it is moved above the last store and not deleted."""
    pattern = r"(\tbuffer_store.*\n(?:(?!.*(?:buffer_store|s_barrier|:$)).*\n)*)((?:\ts_barrier.*\n)+)"

    with pytest.raises(EmulatorError, match=f"race between workgroups.*{UNRELEASED}"):
        check(damaged(gemm(arch, "standard"), f"(?m){pattern}", r"\2\1"), 128, 128, 128)


@pytest.mark.parametrize("arch", TARGETS)
def test_an_invalidate_before_the_count_does_not_stand_for_the_one_after(arch):
    pattern = r"(?s)(_atomic_add.*?)(buffer_inv sc1|buffer_wbinvl1_vol|global_inv scope:SCOPE_DEV)"

    with pytest.raises(EmulatorError, match=UNACQUIRED):
        check(damaged(gemm(arch, "standard"), pattern, r"\1s_nop 0"), 128, 128, 128)
