"""A change of layout takes the cheapest way that it can."""

import pytest

import rrfunc as rr
from rrfunc import ir
from tests.passes.kernels import assert_exact, halved, lowered, plain_command, statements


@pytest.mark.parametrize("tile", [(256, 192, 64), (96, 192, 32), (64, 320, 32), (96, 64, 32)])
def test_lanes_swap_results_whatever_the_sides_of_the_tile(tile):
    command, fields = plain_command(function=halved), {"tile": tile, "waves": (2, 2)}
    graph = lowered(command, "gfx950", **fields)

    assert statements(graph, ir.Exchange)
    assert len(graph.coordinates.tags_of(ir.LDS)) == 2
    assert_exact(rr.compile(command, "gfx950", rr.Schedule(**fields)), 288, 352, 64, rr.f16, scaled=False)
