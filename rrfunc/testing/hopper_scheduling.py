"""The fields of a random schedule for the tensor cores of sm_90a."""

from typing import Any

from hypothesis import strategies as st

from rrfunc.analysis.products import Product, instructions_for
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import STREAM_K_MODES
from rrfunc.schedule.hopper.routes import COPIED
from rrfunc.schedule.tiling import first_side
from rrfunc.targets import Mma
from rrfunc.targets.nvidia import WAVE_ROWS


def tensor_core_fields(draw: st.DrawFn, graph: KernelGraph, product: Product) -> dict[str, Any]:
    def one_of(*values: Any) -> Any:
        return draw(st.sampled_from(values))

    offered = [each for each in instructions_for(graph.target, product) if isinstance(each, Mma)]
    offered = [each for each in offered if max(each.m, each.n) <= 96]
    instruction = one_of(*offered, *[each for each in offered if each.waves == 1] * 3)
    pair = one_of((4, 1), (4, 1), (8, 1), (4, 2)) if instruction.waves > 1 else one_of((1, 1), (2, 1), (2, 2))
    first = first_side(instruction.shape, pair)
    waves = pair[::-1] if first else pair
    rows = [
        waves[side] * (WAVE_ROWS if side == first else instruction.shape[side]) * one_of(1, 1, 2) for side in (0, 1)
    ]
    fields = {"instruction": instruction.shape, "waves": waves, "tile": (*rows, one_of(64, 32, 128, 96))}
    fields |= {"stages": one_of(2, 3, 1), "unroll": one_of(None, None, None, 2)}
    fields |= {name: one_of(None, None, None, COPIED) for name in ("load_a", "load_b")}
    fields["store"] = one_of(None, None, "VGPRToGlobalMemoryWithBuffer")
    sharing = one_of("tiles", "clusters", "stream_k", "split_k")
    if sharing == "stream_k":
        return fields | {"stream_k": one_of(*STREAM_K_MODES), "workgroups": one_of(3, 1, 2, 5, 7)}
    if sharing == "tiles":
        return fields | {"workgroups": one_of(1, 2, 3), "workgroup_mapping": one_of(None, (0, 0), (1, 3))}
    fields["cluster"] = one_of((2, 1), (1, 2), *[(1, 1)] * 2 * (sharing == "split_k"))
    return fields | ({"split_k": one_of(2, 3, 5)} if sharing == "split_k" else {"workgroups": one_of(2, 4)})
