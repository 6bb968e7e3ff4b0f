"""Which workgroup takes which tile."""

import numpy as np
import pytest

import rrfunc as rr
from rrfunc.ir import Argument, ColumnTileNumber, Coordinate, RowTileNumber, SetCoordinate, Workgroup
from rrfunc.ir.evaluate import evaluate
from tests.passes.kernels import lowered, plain_command, statements

TILE = (32, 32, 32)


def tiles_in_order(rows, columns, until, **fields):
    graph = lowered(plain_command(), "gfx942", until, tile=TILE, **fields)
    a, b = graph.parameters[:2]
    sizes = {a.sizes[0].name: 32 * rows, b.sizes[1].name: 32 * columns}
    x, y = graph.coordinates.tags_of(Workgroup)
    values = {x: np.arange(rows * columns), y: np.int64(0)}

    def leaf(expr):
        assert isinstance(expr, Argument | Coordinate)
        return np.int64(sizes[expr.name]) if isinstance(expr, Argument) else values[expr.tag]

    by_axis = {}
    for each in statements(graph, SetCoordinate):
        tag = each.links["COORDINATE"]
        by_axis[type(graph.coordinates.nodes[tag])] = values[tag] = evaluate(each.operation.value, leaf)
    return list(zip(by_axis[RowTileNumber].tolist(), by_axis[ColumnTileNumber].tolist(), strict=True))


STAGES = pytest.mark.parametrize("until", ["remap_xcc", "divide_by_multiplying"])


@STAGES
def test_mapping_visits_bands(until):
    bands = [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (3, 0), (2, 1), (3, 1), (4, 0), (4, 1)]

    assert tiles_in_order(5, 2, until, workgroup_mapping=(0, 2), xcc_remap=1) == bands
    assert tiles_in_order(2, 5, until, workgroup_mapping=(1, 2), xcc_remap=1) == [each[::-1] for each in bands]


@STAGES
def test_each_chiplet_gets_a_run_of_tiles(until):
    order = tiles_in_order(1, 11, until, workgroup_mapping=(0, 0), xcc_remap=4)

    assert [column for _, column in order] == [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8]


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 7), (8, 8), (17, 5), (2, 1031)])
def test_every_tile_is_taken_once(rows, columns):
    order = tiles_in_order(rows, columns, "divide_by_multiplying", workgroup_mapping=(0, 8), xcc_remap=8)

    assert sorted(order) == [(row, column) for row in range(rows) for column in range(columns)]


def test_no_division_by_a_size_is_left_to_the_gpu():
    schedule, pipeline = rr.Schedule(tile=TILE), rr.default_pipeline().without("divide_by_multiplying")

    assert "v_rcp" not in rr.compile(plain_command(), "gfx942", schedule).assembly
    assert "v_rcp" in rr.compile(plain_command(), "gfx942", schedule, pipeline).assembly


def test_more_tiles_than_one_grid_axis_holds():
    count = (1 << 25) + 3
    a, b = np.broadcast_to(np.ones((2, 2), "f2"), (count, 2, 2)), np.zeros((count, 2, 2), "f2")
    tiles, out = [0, 1 << 24, count - 1], np.zeros_like(b)
    b[tiles] = np.reshape([2, 5, 3], (3, 1, 1))
    device = rr.Emulator("gfx950", workgroups=[*tiles, count, count + 5])  # The last two have no tile.
    rr.matmul(a, b, out=out, device=device, schedule=rr.Schedule(tile=(16, 16, 32), xcc_remap=1))

    np.testing.assert_array_equal(out[tiles], 2 * b[tiles])
