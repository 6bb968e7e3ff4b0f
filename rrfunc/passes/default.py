"""The passes that take a translated graph to one that the code generator accepts."""

from rrfunc.ir.graph import KernelGraph
from rrfunc.passes.declaration import Pass
from rrfunc.passes.lane.add_barriers import add_barriers
from rrfunc.passes.lane.add_convert import add_convert
from rrfunc.passes.lane.add_direct_to_lds import add_direct_to_lds
from rrfunc.passes.lane.add_prefetch import add_prefetch
from rrfunc.passes.lane.add_stream_k import add_stream_k
from rrfunc.passes.lane.allocate_lds import allocate_lds
from rrfunc.passes.lane.divide_by_multiplying import divide_by_multiplying
from rrfunc.passes.lane.hoist_addresses import hoist_addresses
from rrfunc.passes.lane.interleave import interleave
from rrfunc.passes.lane.keep_workgroups import keep_workgroups
from rrfunc.passes.lane.lower_lanes import lower_lanes
from rrfunc.passes.lane.mask_edges import mask_edges
from rrfunc.passes.lane.merge_scale_loads import merge_scale_loads
from rrfunc.passes.lane.narrow_edges import narrow_edges
from rrfunc.passes.lane.remap_xcc import remap_xcc
from rrfunc.passes.lane.share_loads import share_loads
from rrfunc.passes.lane.split_accesses import split_accesses
from rrfunc.passes.lane.swizzle_lds import swizzle_lds
from rrfunc.passes.lane.transpose_lds_reads import transpose_lds_reads
from rrfunc.passes.lane.unroll_loops import unroll_loops
from rrfunc.passes.pipeline import Pipeline
from rrfunc.passes.tensor.complete_schedule import complete_schedule
from rrfunc.passes.tensor.copy_operands import copy_operands
from rrfunc.passes.tensor.decode_operands import decode_operands
from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.passes.tensor.partition import partition
from rrfunc.passes.tile.add_bulk_stores import add_bulk_stores
from rrfunc.passes.tile.add_lds import add_lds
from rrfunc.passes.tile.lower_linear import lower_linear
from rrfunc.passes.tile.lower_tiles import lower_tiles
from rrfunc.passes.tile.map_workgroups import map_workgroups
from rrfunc.passes.tile.swizzle_scale import swizzle_scale


def default_pipeline() -> Pipeline:
    return Pipeline(
        [
            # Whole tensors
            partition,
            identify_parallel_dimensions,
            complete_schedule,
            decode_operands,
            copy_operands,
            # A workgroup's tiles
            lower_tiles,
            lower_linear,
            map_workgroups,
            swizzle_scale,
            add_lds,
            add_bulk_stores,
            # A lane's registers
            lower_lanes,
            add_stream_k,
            keep_workgroups,
            remap_xcc,
            transpose_lds_reads,
            swizzle_lds,
            mask_edges,
            split_accesses,
            add_direct_to_lds,
            add_convert,
            add_prefetch,
            interleave,
            share_loads,
            unroll_loops,
            merge_scale_loads,
            narrow_edges,
            allocate_lds,
            add_barriers,
            hoist_addresses,
            divide_by_multiplying,
        ]
    )


def as_it_was_lowered(graph: KernelGraph) -> KernelGraph:
    """A graph from any pipeline, with a schedule that claims nothing of the passes that were left out."""
    for each in default_pipeline():
        if isinstance(each, Pass):
            graph = graph.map_launches(each.without_claims)
    return graph
