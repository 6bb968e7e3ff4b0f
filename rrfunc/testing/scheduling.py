"""A strategy for schedules, with tiles small enough that small problems span several."""

from math import lcm
from typing import Any

from hypothesis import strategies as st

from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import LOAD_PATHS, STORE_PATHS, STREAM_K_MODES, Schedule
from rrfunc.passes.support.products import Product, instructions_for, products
from rrfunc.passes.support.tensors import View
from rrfunc.targets import Instruction, Mma, Target
from rrfunc.testing.chains import rarely
from rrfunc.testing.hopper_scheduling import tensor_core_fields

_SWIZZLE_TILE = 64, 4


def _sometimes(one_in: int, *values: Any) -> st.SearchStrategy[Any]:
    """Usually None, which leaves the choice to the compiler."""
    return st.sampled_from((None,) * ((one_in - 1) * len(values)) + values)


@st.composite
def schedules(draw: st.DrawFn, /, graph: KernelGraph, **fixed: Any) -> Schedule:
    """Schedules for a graph that is just translated, with the `fixed` fields as given.

    Most can be honoured. The others make a pass raise `ScheduleError`.
    """
    found = products(graph)
    if not found:
        fields = {"vector": draw(_sometimes(2, 1, 2, 4, 8)), "waves": draw(_sometimes(2, (1, 1), (2, 1)))}
        return Schedule(**fields | fixed)
    offered = instructions_for(graph.target, found[0])
    if isinstance(offered[0], Mma):
        if not draw(rarely(8)):
            return Schedule(**tensor_core_fields(draw, graph, found[0]) | fixed)
        offered = offered[-1:]
    asked = [each for each in offered if each.shape == fixed.get("instruction")]
    instruction = draw(st.sampled_from(asked[:1] or offered[:2] * 4 + offered))
    fields = _movement(draw, graph.target, found[0], instruction) | _mapping(draw) | fixed
    return Schedule(**_tiling(draw, found[0], instruction, fields) | fields)


def _tiling(draw: st.DrawFn, product: Product, instruction: Instruction, fields: dict[str, Any]) -> dict[str, Any]:
    waves = fields.get("waves") or draw(st.sampled_from(((1, 1), (2, 1), (1, 2), (2, 2))))
    jams = st.sampled_from((1, 2, 1, 2, 4, 3) if instruction.m <= 16 else (1, 2, 1))
    # Shallow instructions take several steps in a trip, or the K loop would be long.
    tile = [instruction.m * waves[0] * draw(jams), instruction.n * waves[1] * draw(jams), max(instruction.k, 16)]
    tile[2] *= draw(st.sampled_from((1, 2)))
    for operand in product.operands:
        for view, block in ((operand.data, 1), (operand.scales, operand.block)):
            swizzled = _SWIZZLE_TILE if block > 1 and fields.get("swizzle_scale") else (1, 1)
            rows, depth = view.user.layout.unit if view and view.user.layout else swizzled
            tile[operand.side] = lcm(tile[operand.side], rows * waves[operand.side])
            tile[2] = lcm(tile[2], depth * block)
    return {"instruction": instruction.shape, "waves": waves, "tile": tuple(tile)}


def _paths(target: Target, view: View) -> list[str]:
    direct = target.direct_to_lds_bytes and view.user.align >= 16 and not view.user.large and view.user.bits != 6
    return [path for path in LOAD_PATHS if direct or path != "BufferToLDS"]


def _movement(draw: st.DrawFn, target: Target, product: Product, instruction: Instruction) -> dict[str, Any]:
    fields = {name: draw(_sometimes(4, False, True)) for name in ("prefetch", "interleave", "bank_swizzle")}
    fields |= {"stages": draw(_sometimes(2, 1, 2, 3)), "store": draw(_sometimes(3, *STORE_PATHS))}
    if draw(rarely(5)):
        fields["unroll"] = draw(st.sampled_from((1, fields["stages"] or 2, 2 * (fields["stages"] or 2))))
    for operand in product.operands:
        fields[f"load_{operand.name}"] = draw(_sometimes(2, *_paths(target, operand.data)))
        fields[f"pad_{operand.name}"] = draw(_sometimes(10, (192, 16), (384, 32), (1024, 16)))
        if operand.scales:
            fields[f"load_scale_{operand.name}"] = draw(_sometimes(3, *_paths(target, operand.scales)))
    if scales := [operand.scales for operand in product.operands if operand.scales]:
        fields["prefetch_scale"] = draw(_sometimes(3, False, True))
        if instruction.scales_per_lane == 1 and all(view.user.align >= 4 for view in scales):
            fields["swizzle_scale"] = draw(st.sampled_from((None, True, False)))
    return fields


def _mapping(draw: st.DrawFn) -> dict[str, Any]:
    fields = {
        "workgroup_mapping": draw(_sometimes(4, (0, 2), (1, 2), (0, 3), (0, 0))),
        "xcc_remap": draw(_sometimes(4, 1, 2, 3, 8)),
        "stream_k": draw(_sometimes(5, *STREAM_K_MODES)),
    }
    return fields | ({"workgroups": draw(st.integers(1, 7))} if fields["stream_k"] else {})
