"""The passes that take a translated graph to one that the code generator accepts."""

from rrfunc.passes.add_barriers import add_barriers
from rrfunc.passes.add_convert import add_convert
from rrfunc.passes.add_direct_to_lds import add_direct_to_lds
from rrfunc.passes.add_lds import add_lds
from rrfunc.passes.add_prefetch import add_prefetch
from rrfunc.passes.add_stream_k import add_stream_k
from rrfunc.passes.allocate_lds import allocate_lds
from rrfunc.passes.complete_schedule import complete_schedule
from rrfunc.passes.decode_operands import decode_operands
from rrfunc.passes.divide_by_multiplying import divide_by_multiplying
from rrfunc.passes.hoist_addresses import hoist_addresses
from rrfunc.passes.hopper.declared import add_bulk_stores, add_producer, add_split_k, keep_workgroups, share_loads
from rrfunc.passes.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.passes.interleave import interleave
from rrfunc.passes.lower_linear import lower_linear
from rrfunc.passes.lower_tiles import lower_tiles
from rrfunc.passes.map_workgroups import map_workgroups
from rrfunc.passes.mask_edges import mask_edges
from rrfunc.passes.merge_scale_loads import merge_scale_loads
from rrfunc.passes.narrow_edges import narrow_edges
from rrfunc.passes.pipeline import Pipeline
from rrfunc.passes.remap_xcc import remap_xcc
from rrfunc.passes.split_accesses import split_accesses
from rrfunc.passes.swizzle_lds import swizzle_lds
from rrfunc.passes.swizzle_scale import swizzle_scale
from rrfunc.passes.transpose_lds_reads import transpose_lds_reads
from rrfunc.passes.unroll_loops import unroll_loops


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
