"""What the tensor cores of sm_90a add to the pipeline. Importing this registers its rules with the shared passes."""

from rrfunc.passes.hopper import choices, k_loop
from rrfunc.passes.hopper.add_bulk_stores import add_bulk_stores
from rrfunc.passes.hopper.add_producer import add_producer
from rrfunc.passes.hopper.add_split_k import add_split_k
from rrfunc.passes.hopper.keep_workgroups import keep_workgroups
from rrfunc.passes.hopper.share_loads import share_loads

__all__ = ["add_bulk_stores", "add_producer", "add_split_k", "choices", "k_loop", "keep_workgroups", "share_loads"]
