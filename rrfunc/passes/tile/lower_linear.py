"""Deals element-wise work out to workgroups and lanes."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

from rrfunc.analysis.tensors import output_view
from rrfunc.ir.chains import Chain, hardware
from rrfunc.ir.dimensions import Workitem
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, ceil_divide
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.tile.grid import MOST_TILES, Grid
from rrfunc.passes.tile.lanes import LaneLowering, drop_tensor_level, is_straight, split_off_loads, split_off_scalars
from rrfunc.schedule.budget import wave_registers
from rrfunc.schedule.code_size import ElementWork


@declare_pass(needs=("complete_schedule", "lower_tiles"), idempotent=True)
def lower_linear(graph: KernelGraph) -> KernelGraph:
    """In a kernel with no product, give each lane `vector` neighbours along the output's fastest axis."""
    if graph.workgroup_size:
        return graph
    schedule, output, editor = graph.schedule, output_view(graph), Editor(graph)
    assert schedule.vector and schedule.waves
    vector, waves = schedule.vector, schedule.waves[0] * schedule.waves[1]
    workgroup_size = waves * graph.target.wave_size
    sizes = list(output.sizes or (ONE,))
    fast = len(sizes) + (output.fast_axis or -1)
    vectors_in_a_row = simplify(ceil_divide(sizes.pop(fast), vector))
    counts = [*sizes, vectors_in_a_row]
    # An output that is not large has under 2**31 elements, so a lane's number fits in 32 bits.
    most = MOST_TILES if output.user.large else (1 << 31) // workgroup_size
    grid = Grid(editor, ceil_divide(reduce(mul, counts), workgroup_size), waves, graph.target.wave_size, most)
    workitem = hardware(editor, Workitem)

    def position(chain: Chain, element: int) -> Sequence[Sequence[int]]:
        number = chain.number(grid.flat, workitem)
        *outer, inner = chain.digits(number, *counts[1:]) if sizes else [number]
        digits = [[tag] for tag in outer]
        digits.insert(fast, [inner, element])
        return digits

    scalars, rest = split_off_scalars(graph)
    lowering, slots = LaneLowering(editor, vector, position, not str(schedule.store).endswith("Global")), range(vector)
    work, room = ElementWork.of(graph, rest), wave_registers(graph.target, waves)
    if is_straight(graph, rest):
        loads, rest = split_off_loads(rest)
        body = lowering.lower(loads, slots) + lowering.lower_in_turns(rest, slots, work.elements_at_once(room))
    else:
        body = lowering.lower(rest, slots)
    drop_tensor_level(editor)
    return work.noting_spills(grid.finish(scalars, body), room, vector)
