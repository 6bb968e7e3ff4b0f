"""Gives an operand that TMA or the tensor cores cannot take as it is an earlier launch, which leaves one that they can.

product(decode(load(a)), b)   ->   store(decode(load(a)), scratch);   product(load(scratch), b)
"""

from attrs import evolve

from rrfunc.analysis.products import Operand, instruction_for, needs_decoding, products
from rrfunc.dispatch import deferred
from rrfunc.ir.graph import KernelGraph, in_sequence
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.declaration import Property, declare_pass
from rrfunc.schedule.hopper.routes import Route, route_of
from rrfunc.schedule.staging import CHUNK_BYTES
from rrfunc.targets import Mma

materialise = deferred("rrfunc.passes.tensor.materialising", "materialise")
_LANE_BYTES, _WAVES = 64, 8


def _next_to_copy(graph: KernelGraph) -> tuple[Operand, Route] | None:
    for product in products(graph) if not graph.workgroup_size else ():
        instruction = instruction_for(graph.target, product, graph.schedule.instruction)
        for operand in product.operands if isinstance(instruction, Mma) else ():
            path = None if operand.data.is_scratch else getattr(graph.schedule, f"load_{operand.name}")
            is_decoded = not needs_decoding(operand, instruction, operand is product.in_instruction_order[0])
            if is_decoded and (route := route_of(operand, instruction, path)).copied:
                return operand, route
    return None


@declare_pass(
    needs=("complete_schedule",),
    precedes=("lower_tiles",),
    idempotent=True,
    leaves=Property("only operands that TMA can fetch", lambda graph: _next_to_copy(graph) is None),
)
def copy_operands(graph: KernelGraph) -> KernelGraph:
    launches = []
    while found := _next_to_copy(graph):
        operand, fast = found[0], found[0].k_axis if found[1].along_k else found[0].row_axis
        copy, graph = materialise(graph, operand.value, operand.data.sizes, fast, least_rank=2)
        # A lane that transposes writes whole sectors, so that its neighbours can read along the source's lines.
        size = CHUNK_BYTES * (2 if operand.data.fast_axis == -3 - fast else 1)
        dealing = {"vector": 8 * size // operand.dtype.bits, "unroll": _LANE_BYTES // size, "waves": (_WAVES, 1)}
        launches.append(evolve(copy, schedule=Schedule(**dealing, store="VGPRToGlobalMemoryWithGlobal")))  # type: ignore[arg-type]
    return in_sequence([*launches, graph], len(launches)) if launches else graph
