"""Grids, arguments, limits and estimates."""

import mmap
import struct
import subprocess
import sys

import numpy as np
import pytest

from rrfunc import emulator
from rrfunc.errors import ArgumentError, EmulatorError, LimitError
from tests.emulator.listings import TARGETS, compiled, listing


def strided_copy(arch="gfx942"):
    """to[group * step] = from[group * step] + add"""
    body = """%wide = zext i32 %group to i64
        %i = mul i64 %wide, %step
        %source = getelementptr float, ptr addrspace(1) %from, i64 %i
        %target = getelementptr float, ptr addrspace(1) %to, i64 %i
        %x = load float, ptr addrspace(1) %source
        %y = fadd float %x, %add
        store float %y, ptr addrspace(1) %target"""
    return compiled(body, arch, "ptr addrspace(1) %from, ptr addrspace(1) inreg %to, i64 %step, float %add", threads=1)


@pytest.mark.parametrize("arch", TARGETS)
def test_ids_in_three_dimensions_and_hidden_arguments(arch):
    body = """%ty = call i32 @llvm.amdgcn.workitem.id.y()
        %gy = call i32 @llvm.amdgcn.workgroup.id.y()
        %gz = call i32 @llvm.amdgcn.workgroup.id.z()
        %hidden = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
        %columns = load i32, ptr addrspace(4) %hidden
        %at = getelementptr [2 x [3 x [5 x [14 x i32]]]], ptr addrspace(1) %out,
            i32 %gz, i32 %gy, i32 %group, i32 %ty, i32 %thread
        store i32 %columns, ptr addrspace(1) %at"""
    out = np.zeros((4, 2, 3, 5, 14), np.int32)

    emulator.launch(compiled(body, arch, "ptr addrspace(1) %out", 70), (3, 2, 4), [out], workgroup_size=(14, 5))

    assert (out == 3).all()


@pytest.mark.parametrize("add", [0.5, np.float32(0.5), struct.pack("f", 0.5)])
def test_views_of_one_buffer_alias_as_on_the_host(add):
    x = np.arange(8, dtype=np.float32)

    emulator.launch(strided_copy(), 4, [x[::-2], x[-2::-2], np.int8(-2), add])

    assert x.tolist() == [1.5, 1, 3.5, 3, 5.5, 5, 7.5, 7]


def test_a_view_may_span_more_than_4_gib():
    step = 2**30 + 1
    with mmap.mmap(-1, 4 * (step + 1)) as memory:
        x = np.frombuffer(memory, np.float32)[::step]
        x[:] = 1, 2
        emulator.launch(strided_copy(), 2, [x, x, step, 1.0])
        result = x.tolist()
        del x

    assert result == [2, 3]


def test_device_addresses_keep_the_alignment_of_the_host():
    x, out = np.zeros(999, np.uint8)[37:], np.zeros(1, np.uint32)

    emulator.launch(listing("v_mov_b32 v1, s4\nglobal_store_dword v0, v1, s[6:7]", threads=1), 1, [x, out])

    assert out[0] % 256 == x.ctypes.data % 256


def test_chosen_workgroups_and_empty_launches():
    x, empty = np.zeros(6, np.float32), np.zeros(0, np.float32)

    emulator.launch(strided_copy(), 10**9, [x, x, 1, 1.0], workgroups=[4, 1, 4])
    emulator.launch(strided_copy(), (0, 1, 1), [empty, empty, 1, 1.0], seed=1)

    assert x.tolist() == [0, 1, 0, 0, 1, 0]
    with pytest.raises(EmulatorError, match="argument 0, which has 0"):
        emulator.launch(strided_copy(), 1, [empty, x, 1, 1.0])


def test_a_launch_from_raw_bytes():
    x, y = np.arange(4, dtype=np.float32), np.zeros(3, np.float32)

    emulator.launch_raw(strided_copy(), 3, struct.pack("QQqf", 0x1004, 0x2000, 1, 0.5), [(0x1000, x), (0x2000, y)])

    assert y.tolist() == [1.5, 2.5, 3.5]


X = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"arguments": [X, X, 1]}, ArgumentError, "takes 4 arguments"),
        ({"arguments": [[1.0], X, 1, 1.0]}, ArgumentError, "argument 0 must be an array"),
        ({"arguments": [X.astype(object), X, 1, 1.0]}, ArgumentError, "argument 0 holds Python objects"),
        ({"arguments": [X, X, 2**64, 1.0]}, ArgumentError, "argument 2 must be a value of 8 bytes"),
        ({"arguments": [X, X, 1, np.float16(1)]}, ArgumentError, "argument 3 must be a value of 4 bytes"),
        ({"grid": (1, -1, 1)}, ArgumentError, "grid must be"),
        ({"grid": 1.5}, ArgumentError, "grid must be"),
        ({"workgroups": [1]}, ArgumentError, "workgroup 1 is not among"),
        ({"workgroup_size": 2}, ArgumentError, "at most 1 threads"),
        ({"seed": -1}, ArgumentError, "seed must be"),
        ({"dynamic_lds": 65537}, LimitError, "65537 bytes of LDS, and gfx942 has 65536"),
        ({"grid": (2**31, 2**16)}, LimitError, r"estimated .* units of work.*max_work=None"),
        ({"assembly": b"\x7fELF"}, ArgumentError, "text of a listing"),
        ({"assembly": "s_endpgm"}, EmulatorError, "no .amdgcn_target"),
        ({"assembly": listing("", "gfx1250")}, EmulatorError, "does not run gfx1250"),
        ({"assembly": listing("").replace(".args", "[")}, EmulatorError, "metadata is damaged"),
        ({"assembly": listing("").replace("s_endpgm", ""), "arguments": [X, X]}, EmulatorError, "s_endpgm is missing"),
    ],
)
def test_bad_launches_are_refused(change, error, message):
    with pytest.raises(error, match=message):
        emulator.launch(**{"assembly": strided_copy(), "grid": 1, "arguments": [X, X, 1, 1.0]} | change)


def loop_of(iterations):
    return listing(
        f"s_mov_b32 s3, 0\nagain:\ns_add_u32 s3, s3, 2\ns_cmp_lg_u32 s3, {2 * iterations}\ns_cbranch_scc1 again"
    )


def test_the_estimate_follows_the_iterations_of_a_loop_too_long_to_rehearse():
    short, longer, endless = (
        emulator.estimate(loop_of(iterations), 1, [X, X]).work for iterations in (10, 110, 10**9 + 10)
    )

    assert (endless - short) == pytest.approx((longer - short) * 10**7, rel=1e-6)
    with pytest.raises(LimitError, match="max_work=None"):
        emulator.launch(loop_of(10**9), 1, [X, X])


def test_a_sample_chosen_by_the_estimate_is_allowed():
    x, limit = np.zeros(10**5, np.float32), 10**5
    count = emulator.estimate(strided_copy(), 10**5, [x, x, 1, 1.0]).workgroups_within(limit)

    emulator.launch(strided_copy(), 10**5, [x, x, 1, 1.0], workgroups=range(count), max_work=limit)

    assert x.sum() == count > 0
    with pytest.raises(LimitError):
        emulator.launch(strided_copy(), 10**5, [x, x, 1, 1.0], workgroups=range(count + 1), max_work=limit)


def test_static_figures_need_no_numpy():
    code = (
        f"import sys; from rrfunc.emulator import main_loop; print(main_loop({loop_of(1)!r}), 'numpy' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3 salu False\n"
