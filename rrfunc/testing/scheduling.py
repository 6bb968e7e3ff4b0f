"""A strategy for schedules, with tiles small enough that small problems span several."""

from math import lcm
from typing import Any

from hypothesis import strategies as st

from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import LOAD_PATHS, STORE_PATHS, STREAM_K_MODES, Schedule
from rrfunc.passes.support.products import Product, instructions_for, products
from rrfunc.testing.functions import rarely


def _sometimes(one_in: int, *values: Any) -> st.SearchStrategy[Any]:
    """Usually None, which leaves the choice to the compiler."""
    return st.sampled_from((None,) * ((one_in - 1) * len(values)) + values)


@st.composite
def schedules(draw: st.DrawFn, /, graph: KernelGraph, **fixed: Any) -> Schedule:
    """Schedules for a graph that is just translated, with the `fixed` fields as given.

    Most can be honoured. The others make a pass raise `ScheduleError`.
    """
    found = products(graph)
    if found:
        fields = _tiling(draw, graph, found[0], fixed) | _movement(draw, found[0]) | _mapping(draw)
    else:
        fields = {"vector": draw(_sometimes(2, 1, 2, 4, 8)), "waves": draw(_sometimes(2, (1, 1), (2, 1)))}
    return Schedule(**fields | fixed)


def _tiling(draw: st.DrawFn, graph: KernelGraph, product: Product, fixed: dict[str, Any]) -> dict[str, Any]:
    offered = instructions_for(graph.target, product)
    shapes = [each.shape for each in offered]
    m, n, k = fixed.get("instruction") or draw(st.sampled_from(shapes[:2] * 4 + shapes))
    waves = fixed.get("waves") or draw(st.sampled_from(((1, 1), (2, 1), (1, 2), (2, 2))))
    jams = st.sampled_from((1, 2, 1, 2, 4, 3) if m <= 16 else (1, 2, 1))
    # Shallow instructions take several steps in a trip, or the K loop would be long.
    tile = [m * waves[0] * draw(jams), n * waves[1] * draw(jams), max(k, 16) * draw(st.sampled_from((1, 2)))]
    for operand in product.operands:
        for view, block in ((operand.data, 1), (operand.scales, operand.block)):
            rows, depth = view.user.layout.unit if view and view.user.layout else (1, 1)
            tile[operand.side] = lcm(tile[operand.side], rows * waves[operand.side])
            tile[2] = lcm(tile[2], depth * block)
    return {"instruction": (m, n, k), "waves": waves, "tile": tuple(tile)}


def _movement(draw: st.DrawFn, product: Product) -> dict[str, Any]:
    fields = {name: draw(_sometimes(2, *LOAD_PATHS)) for name in ("load_a", "load_b")}
    fields |= {name: draw(_sometimes(4, False, True)) for name in ("prefetch", "interleave", "bank_swizzle")}
    fields |= {name: draw(_sometimes(10, (64, 16), (128, 32), (1024, 16))) for name in ("pad_a", "pad_b")}
    fields |= {"stages": draw(_sometimes(2, 1, 2, 3)), "store": draw(_sometimes(3, *STORE_PATHS))}
    if draw(rarely(5)):
        fields["unroll"] = draw(st.sampled_from((1, fields["stages"] or 2, 2 * (fields["stages"] or 2))))
    for operand in product.operands:
        if operand.scales:
            fields[f"load_scale_{operand.name}"] = draw(_sometimes(3, *LOAD_PATHS))
            fields |= {name: draw(_sometimes(3, False, True)) for name in ("prefetch_scale", "swizzle_scale")}
    return fields


def _mapping(draw: st.DrawFn) -> dict[str, Any]:
    fields = {
        "workgroup_mapping": draw(_sometimes(4, (0, 2), (1, 2), (0, 3), (0, 0))),
        "xcc_remap": draw(_sometimes(4, 1, 2, 3, 8)),
        "stream_k": draw(_sometimes(5, *STREAM_K_MODES)),
    }
    return fields | ({"workgroups": draw(st.integers(1, 7))} if fields["stream_k"] else {})
