"""A strategy for schedules, with tiles small enough that small problems span several."""

from math import lcm, prod
from typing import Any

from hypothesis import strategies as st

from rrfunc.analysis.products import Product, instructions_for, products
from rrfunc.analysis.reductions import reduction_of
from rrfunc.analysis.tensors import TensorView
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import LOAD_PATHS, LONGEST_SIDE, STORE_PATHS, STREAM_K_MODES, Schedule
from rrfunc.passes.tensor.partition import partition
from rrfunc.targets import Instruction, Mma, Target
from rrfunc.testing.chains import rarely
from rrfunc.testing.hopper_scheduling import tensor_core_fields

_SWIZZLE_TILE = 64, 4
_MOST_INSTRUCTIONS = 24
"""In one iteration of a wave. Longer iterations find no other faults, and take far longer to check."""
_SIDES = st.sampled_from((64, 16, 32, 96, 128, 256, 512, LONGEST_SIDE))
_WAVES = st.sampled_from((1, 2, 4, 8, 3))
_RANGES: dict[str, st.SearchStrategy[Any]] = {
    "tile": st.tuples(_SIDES, _SIDES, _SIDES),
    "waves": st.tuples(_WAVES, _WAVES),
    "instruction": st.sampled_from(((16, 16, 16), (32, 32, 8), (64, 128, 16), (16, 16, 4), (16, 16, 2))),
    "stages": st.integers(1, 8),
    "unroll": st.sampled_from((1, 2, 8, 24, 32)),
    "vector": st.sampled_from((1, 3, 16, 64)),
    "store": st.sampled_from(STORE_PATHS),
    "stream_k": st.sampled_from(STREAM_K_MODES),
    "workgroups": st.sampled_from((1, 2, 7, 300)),
    "workgroup_mapping": st.tuples(st.sampled_from((0, 1, 8)), st.integers(0, 9)),
    "xcc_remap": st.integers(1, 64),
    "cluster": st.sampled_from(((1, 1), (2, 1), (1, 2), (2, 2))),
    "split_k": st.sampled_from((1, 2, 7, 1024)),
    **dict.fromkeys(("load_a", "load_b", "load_scale_a", "load_scale_b"), st.sampled_from(LOAD_PATHS)),
    **dict.fromkeys(("pad_a", "pad_b"), st.sampled_from(((0, 0), (1024, 16), (100, 3)))),
    **dict.fromkeys(("swizzle_tile_a", "swizzle_tile_b"), st.sampled_from(((64, 4), (32, 8), (7, 7)))),
    **dict.fromkeys(("prefetch", "prefetch_scale", "interleave", "bank_swizzle", "swizzle_scale"), st.booleans()),
    "fuse_loops": st.booleans(),
}


def _sometimes(one_in: int, *values: Any) -> st.SearchStrategy[Any]:
    """Usually None, which leaves the choice to the compiler."""
    return st.sampled_from((None,) * ((one_in - 1) * len(values)) + values)


@st.composite
def schedules(draw: st.DrawFn, /, graph: KernelGraph, **fixed: Any) -> Schedule:
    """Schedules for a graph that is just translated, with the `fixed` fields as given.

    Most can be honoured. The others make a pass raise `ScheduleError`.
    """
    graph = partition(graph)  # A schedule is that of the main launch.
    found = products(graph)
    if not found:
        fields = {"vector": draw(_sometimes(2, 1, 2, 4, 8)), "waves": draw(_sometimes(2, (1, 1), (2, 1)))}
        if reduction_of(graph):
            fields |= _sharing(draw, fixed) | {"problem": draw(_sometimes(2, (4, 1, 16), (300, 1, 2), (1, 1, 200)))}
        return Schedule(**(draw(_any_fields()) if draw(rarely(6)) else {}) | fields | fixed)
    if len(found) > 1:
        fixed = {"fuse_loops": draw(_sometimes(2, True, False))} | fixed
    offered = instructions_for(graph.target, found[0])
    if isinstance(offered[0], Mma):
        if not draw(rarely(8)):
            return Schedule(**tensor_core_fields(draw, graph, found[0]) | fixed)
        offered = offered[-1:]
    asked = [each for each in offered if each.shape == fixed.get("instruction")]
    quick = [each for each in offered if _instructions_in(_least_share(found[0], each), each) <= _MOST_INSTRUCTIONS]
    instruction = draw(st.sampled_from(asked[:1] or quick[:1] * len(quick) + quick[:2] * 3 + quick or offered[:1]))
    fields = _movement(draw, graph.target, found[0], instruction) | _mapping(draw) | _sharing(draw, fixed) | fixed
    return Schedule(**_tiling(draw, found[0], instruction, fields) | fields)


@st.composite
def default_schedules(draw: st.DrawFn, /, graph: KernelGraph, **fixed: Any) -> Schedule:
    """What `jit` gives for a problem of any size. The compiler chooses the rest, and may refuse none of these."""
    sizes = st.sampled_from((4096, 1, 16, 48, 200, 768, 2048, 14336, 50257))
    hints = {"problem": draw(st.none() | st.tuples(sizes, sizes, sizes)), "batch": draw(_sometimes(4, 8))}
    return Schedule(**hints | fixed)


@st.composite
def any_schedules(draw: st.DrawFn, /, graph: KernelGraph, **fixed: Any) -> Schedule:
    """A few fields, each from the whole of its range, whether or not they suit the graph or each other."""
    fields = draw(_any_fields())
    found, names_instruction = products(partition(graph)), draw(st.booleans())
    if found and names_instruction:
        fields["instruction"] = draw(st.sampled_from(instructions_for(graph.target, found[0]))).shape
    return Schedule(**fields | fixed)


@st.composite
def _any_fields(draw: st.DrawFn) -> dict[str, Any]:
    names = draw(st.lists(st.sampled_from(("tile",) * 8 + ("vector", "unroll") * 2 + (*_RANGES,)), max_size=5))
    return {name: draw(_RANGES[name]) for name in names}


def _least_share(product: Product, instruction: Instruction, swizzled: bool = False) -> list[int]:
    """The smallest tile of one wave that holds whole instructions, and whole units of every layout."""
    # Shallow instructions take several steps in an iteration, or the K loop would be long.
    share = [instruction.m, instruction.n, max(instruction.k, 16)]
    for operand in product.operands:
        for view, block in ((operand.data, 1), (operand.scales, operand.block)):
            natural = _SWIZZLE_TILE if block > 1 and swizzled else (1, 1)
            rows, depth = view.user.layout.unit if view and view.user.layout else natural
            if lcm(rows, 16) <= 64 and lcm(depth * block, 16) <= 256:  # The tile cuts any larger unit.
                share[operand.side], share[2] = lcm(share[operand.side], rows), lcm(share[2], depth * block)
    return share


def _instructions_in(share: list[int], instruction: Instruction) -> int:
    return prod(share) // prod(instruction.shape)


def _tiling(draw: st.DrawFn, product: Product, instruction: Instruction, fields: dict[str, Any]) -> dict[str, Any]:
    waves = fields.get("waves") or draw(st.sampled_from(((1, 1), (2, 1), (1, 2), (2, 2))))
    share = _least_share(product, instruction, bool(fields.get("swizzle_scale")))
    repeats = (1, 2, 1, 2, 4, 3) if instruction.m <= 16 else (1, 2, 1)
    for axis, factors in enumerate((repeats, repeats, (1, 2))):
        factor = draw(st.sampled_from(factors))
        if _instructions_in(share, instruction) * factor <= _MOST_INSTRUCTIONS:
            share[axis] *= factor
    tile = share[0] * waves[0], share[1] * waves[1], share[2]
    return {"instruction": instruction.shape, "waves": waves, "tile": tile}


def _paths(target: Target, view: TensorView) -> list[str]:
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
            fields["swizzle_scale"] = draw(st.sampled_from((None, True, True, False)))
        if fields.get("swizzle_scale") and (wide := draw(_sometimes(2, (64, 8), (64, 16)))):
            for name in (operand.name for operand in product.operands if operand.scales):
                fields |= {f"swizzle_tile_{name}": wide, f"load_scale_{name}": "BufferToVGPR", "unroll": None}
    return fields


def _mapping(draw: st.DrawFn) -> dict[str, Any]:
    return {
        "workgroup_mapping": draw(_sometimes(4, (0, 2), (1, 2), (0, 3), (0, 0))),
        "xcc_remap": draw(_sometimes(4, 1, 2, 3, 8)),
    }


def _sharing(draw: st.DrawFn, fixed: dict[str, Any]) -> dict[str, Any]:
    """How workgroups share the tiles and their loops. The ways exclude each other, so a fixed one stands alone."""
    if "split_k" in fixed:
        return {}
    way = draw(_sometimes(2, "stream_k", "split_k", "stream_k", "workgroups"))
    if way == "split_k":
        return {} if fixed.keys() & {"stream_k", "workgroups"} else {way: draw(st.sampled_from((2, 3, 5)))}
    mode = {"stream_k": draw(st.sampled_from(STREAM_K_MODES))} if way == "stream_k" else {}
    return mode | {"workgroups": draw(st.integers(1, 7))} if way else {}
