"""The passes that take a translated graph to one that the code generator accepts."""

from rrfunc.passes.lane.add_barriers import add_barriers
from rrfunc.passes.lane.add_convert import add_convert
from rrfunc.passes.lane.add_direct_to_lds import add_direct_to_lds
from rrfunc.passes.lane.add_prefetch import add_prefetch
from rrfunc.passes.lane.add_stream_k import add_stream_k
from rrfunc.passes.lane.allocate_lds import allocate_lds
from rrfunc.passes.lane.declared import add_bulk_stores, add_producer, add_split_k, keep_workgroups, share_loads
from rrfunc.passes.lane.divide_by_multiplying import divide_by_multiplying
from rrfunc.passes.lane.hoist_addresses import hoist_addresses
from rrfunc.passes.lane.interleave import interleave
from rrfunc.passes.lane.mask_edges import mask_edges
from rrfunc.passes.lane.merge_scale_loads import merge_scale_loads
from rrfunc.passes.lane.narrow_edges import narrow_edges
from rrfunc.passes.lane.remap_xcc import remap_xcc
from rrfunc.passes.lane.split_accesses import split_accesses
from rrfunc.passes.lane.swizzle_lds import swizzle_lds
from rrfunc.passes.lane.transpose_lds_reads import transpose_lds_reads
from rrfunc.passes.lane.unroll_loops import unroll_loops
from rrfunc.passes.pipeline import Pipeline
from rrfunc.passes.tensor.complete_schedule import complete_schedule
from rrfunc.passes.tensor.decode_operands import decode_operands
from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.passes.tile.add_lds import add_lds
from rrfunc.passes.tile.lower_linear import lower_linear
from rrfunc.passes.tile.lower_tiles import lower_tiles
from rrfunc.passes.tile.map_workgroups import map_workgroups
from rrfunc.passes.tile.swizzle_scale import swizzle_scale


def default_pipeline() -> Pipeline:
    return Pipeline(
        [
            identify_parallel_dimensions,
            complete_schedule,
            decode_operands,
            lower_tiles,
            lower_linear,
            map_workgroups,
            add_stream_k,
            add_split_k,
            keep_workgroups,
            remap_xcc,
            swizzle_scale,
            add_lds,
            transpose_lds_reads,
            swizzle_lds,
            add_bulk_stores,
            mask_edges,
            split_accesses,
            add_direct_to_lds,
            add_convert,
            add_prefetch,
            interleave,
            add_producer,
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
