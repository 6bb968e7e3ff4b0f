"""SwizzleScale, against the figures of rocRoller's tests and formulas."""

import re
from collections import Counter

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.ir import Exchange, LoadGlobal, LoadLDSTile
from tests.library.support import operands
from tests.passes.kernels import assert_exact, loop_opcodes, lowered, product, scaled_command, statements

SMALL, LARGE = (16, 16, 128), (32, 32, 64)
TILES = [(64, 4), (64, 8), (64, 16), (32, 8)]
PATHS = ["BufferToVGPR", "BufferToLDSViaVGPR", "BufferToLDS"]
BYTE_LOADS = {"buffer_load_ubyte", "buffer_load_ushort", "ds_read_u8", "ds_read_u16"}


def fields(swizzle, instruction, path="BufferToVGPR", **others):
    chosen = {"tile": (swizzle[0], swizzle[0], max(32 * swizzle[1], 256)), "waves": (1, 1), "stages": 1}
    swizzles = {"swizzle_scale": True, "swizzle_tile_a": swizzle, "swizzle_tile_b": swizzle}
    return chosen | swizzles | {"instruction": instruction, "load_scale_a": path, "load_scale_b": path} | others


def layouts(swizzle, instruction):
    own = rr.pre_swizzle_scale(swizzle[0], 256 // swizzle[0], instruction[2] // 32)
    return [None, own] + [rr.pre_swizzle_scale_gfx950()] * ((swizzle, instruction) == ((32, 8), SMALL))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("swizzle", "instruction", "layout"),
    [(tile, shape, layout) for tile in TILES for shape in (SMALL, LARGE) for layout in layouts(tile, shape)],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_every_combination_is_exact_and_loads_whole_dwords(swizzle, instruction, layout, path):
    schedule = rr.Schedule(**fields(swizzle, instruction, path))
    kernel = rr.compile(scaled_command(128, layout), "gfx950", schedule)
    opcodes = loop_opcodes(kernel)

    assert_exact(kernel, 80, 48, 2 * schedule.tile[2] + 128, layout=layout)
    assert BYTE_LOADS.isdisjoint(opcodes)
    assert ("v_permlane32_swap_b32" in opcodes) == (layout is None)


@pytest.mark.parametrize("layout", layouts((32, 8), SMALL), ids=lambda layout: getattr(layout, "name", "plain"))
@pytest.mark.parametrize("path", PATHS[:2])
def test_without_the_pass_the_results_stay_and_the_loads_multiply(layout, path):
    command, schedule = scaled_command(256, layout), rr.Schedule(**fields((32, 8), SMALL, path))
    pipelines = rr.default_pipeline(), rr.default_pipeline().without("swizzle_scale")
    graphs = [pipeline(rr.translate(command, "gfx950", schedule)) for pipeline in pipelines]
    whole, without = (rr.compile(command, "gfx950", schedule, pipeline) for pipeline in pipelines)

    assert_exact(without, 48, 48, 768, layout=layout)
    loads = [kernel.report.main_loop.vmem + kernel.report.main_loop.lds for kernel in (whole, without)]
    asked = [len(statements(graph, LoadGlobal) + statements(graph, LoadLDSTile)) for graph in graphs]
    assert asked[0] < asked[1]
    # LLVM itself joins the byte reads of a lane's own dword in LDS.
    assert loads[0] <= loads[1] if layout and "LDS" in path else loads[0] < loads[1]


@pytest.mark.parametrize(
    ("swizzle", "instruction", "merged", "exchanges", "swaps"),
    [
        *(((64, width), SMALL, width, width // 4, (2, 2)) for width in (4, 8, 16)),
        *(((64, width), LARGE, width, width // 4, (0, 2)) for width in (4, 8, 16)),
        ((32, 8), SMALL, 4, 1, (2, 2)),
        ((32, 8), LARGE, 4, 1, (0, 4)),
    ],
)
def test_merge_factors(swizzle, instruction, merged, exchanges, swaps):
    chosen = fields(swizzle, instruction, tile=(swizzle[0], swizzle[0], 32 * swizzle[1]), prefetch=False)
    graph = lowered(scaled_command(512), "gfx950", "split_accesses", **chosen)
    loads = [
        each.operation
        for each in statements(graph, LoadGlobal)
        if graph.coordinates.nodes[each.links["USER"]].parameter == "Tensor_0_scales"
    ]
    opcodes = loop_opcodes(rr.compile(scaled_command(512), "gfx950", rr.Schedule(**chosen)))

    assert [len(load.slots) for load in loads] == [merged]
    assert len(statements(graph, Exchange)) == 2 * exchanges
    assert (opcodes["v_permlane16_swap_b32"], opcodes["v_permlane32_swap_b32"]) == tuple(
        2 * exchanges * n for n in swaps
    )


@pytest.mark.parametrize(
    ("rows", "instruction_rows", "expected"),
    [
        (64, 16, [(1, 1), (17, 1), (33, 1), (49, 1)]),
        (64, 32, [(17, 0), (49, 0), (17, 2), (49, 2)]),
        (32, 16, [(1, 1), (17, 1), (1, 5), (17, 5)]),
        (32, 32, [(17, 0), (17, 2), (17, 4), (17, 6)]),
    ],
)
def test_what_lane_17_holds_after_an_exchange(rows, instruction_rows, expected):
    lanes = np.arange(64)
    values = [np.stack([lanes % rows, 4 * (lanes // rows) + byte], axis=1) for byte in range(4)]
    chosen = fields((rows, 256 // rows), SMALL if instruction_rows == 16 else LARGE)
    exchange = statements(lowered(scaled_command(512), "gfx950", "lower_lanes", **chosen), Exchange)[0]
    for distance, i, j in exchange.operation.swaps:
        upper, x, y = (lanes & distance != 0)[:, None], values[i], values[j]
        values[i], values[j] = np.where(upper, y[lanes ^ distance], x), np.where(upper, y, x[lanes ^ distance])

    assert [tuple(each[17]) for each in values] == expected


@pytest.mark.parametrize("instruction", [SMALL, LARGE])
@pytest.mark.parametrize(("width", "opcode", "count"), [(4, "dword", 4), (8, "dwordx2", 4), (16, "dwordx4", 4)])
def test_loads_in_the_loop_of_a_256_tile(instruction, width, opcode, count):
    # rocRoller counts twice as many in the whole listing, because it has a tail loop. Here a branch loads a dword
    # for each iteration instead, where K ends inside a swizzle tile.
    chosen = fields((64, width), instruction, tile=(256, 256, 128), waves=(2, 2), prefetch=False)
    kernel = rr.compile(scaled_command(512), "gfx950", rr.Schedule(**chosen))
    loads = Counter(
        line.split()[0] for line in kernel.assembly.splitlines() if re.search(r"buffer_load.*offen(?!.*lds)", line)
    )

    assert loads.pop(f"buffer_load_{opcode}") == count
    assert loads == ({"buffer_load_dword": width} if width > 4 else {})
    assert loop_opcodes(kernel)["v_permlane32_swap_b32"] == 2 * 4 * width // 4


@pytest.mark.parametrize("k", [128, 384, 512, 640, 896 + 32])
@pytest.mark.parametrize("others", [{}, {"prefetch_scale": False}, {"stream_k": "standard", "workgroups": 3}], ids=str)
def test_a_swizzle_tile_that_spans_iterations(k, others):
    chosen = fields((64, 16), SMALL, tile=(64, 64, 128), stages=2, **others)
    a, b, expected = operands(70, 64, k, rr.fp4, scaled=True)
    if k % 128:  # Rows of scales must still start on a dword.
        a, b = a.with_layout(), b.with_layout()

    result = rr.jit(product, device="emulator:gfx950", schedule=rr.Schedule(**chosen))(a, b)
    np.testing.assert_array_equal(result, expected)


def test_padding_moves_the_reads():
    def offsets(pad):
        chosen = fields((64, 4), SMALL, tile=(128, 128, 256), waves=(2, 2), pad_a=pad, pad_b=pad, bank_swizzle=False)
        kernel = rr.compile(scaled_command(256), "gfx950", rr.Schedule(**chosen))
        assert_exact(kernel, 128, 128, 512)
        return {line.rpartition("offset:")[2] for line in kernel.assembly.splitlines() if "ds_read_b128" in line}

    assert offsets((2048, 128)) & {"4352", "4096"} == {"4352"}
    assert offsets((0, 0)) & {"4352", "4096"} == {"4096"}


@pytest.mark.parametrize(
    ("layout", "changes", "message"),
    [
        (None, {"tile": (96, 64, 256)}, "96 rows x 8 blocks are no multiple of 64 x 4"),
        (None, {"swizzle_tile_a": (16, 16)}, "must be one of"),
        (rr.pre_swizzle_scale(64, 4, 2), {}, "was not made for"),
    ],
)
def test_what_cannot_be_swizzled_is_refused(layout, changes, message):
    with pytest.raises(rr.ScheduleError, match=message):
        rr.compile(scaled_command(256, layout), "gfx950", rr.Schedule(**fields((64, 4), SMALL, **changes)))


def test_data_in_any_order_can_have_swizzled_scales():
    scales = [rr.Tensor(rr.e8m0, 2, strides=strides, align=4) for strides in ((None, 1), (1, None))]
    data = [rr.Tensor(rr.fp8, 2, strides=strides) for strides in ((1, None), (None, 1))]
    command = rr.trace(product, *map(rr.ScaledTensor, data, scales, (1, 0)))
    kernel = rr.compile(command, "gfx950", rr.Schedule(**fields((64, 4), SMALL, tile=(64, 64, 128))))
    a, b, expected = operands(40, 24, 256, rr.fp8, scaled=True)
    a = rr.BlockScaled(np.asfortranarray(a.data), a.scales, 1)
    b = rr.BlockScaled(np.ascontiguousarray(b.data), b.scales, 0)

    np.testing.assert_array_equal(kernel(a, b, device="emulator:gfx950"), expected)


@pytest.mark.parametrize("depth", [640, 896, 1024])
def test_merged_loads_stop_at_the_end_of_a_known_k(depth):
    a, b = (rr.quantize(np.ones((rows, depth), np.float32), rr.fp4, axis=1) for rows in (64, 90))
    spec = rr.ScaledTensor(rr.Tensor(rr.fp4, 2, sizes=(None, depth), align=16), rr.Tensor(rr.e8m0, 2, align=4), 1)
    fields = {"tile": (128, 64, 128), "waves": (2, 1), "instruction": (32, 32, 64), "swizzle_scale": True}
    for name in "ab":
        fields |= {f"load_scale_{name}": "BufferToVGPR", f"swizzle_tile_{name}": (64, 16)}

    kernel = rr.compile(rr.trace(lambda a, b: a @ b.T, spec, spec), "gfx950", rr.Schedule(prefetch=False, **fields))

    assert (kernel(a, b, device="emulator") == depth).all()
