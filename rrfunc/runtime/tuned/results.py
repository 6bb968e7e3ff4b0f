"""Which calls of `matmul` a tuned schedule serves: those that it makes neither slower nor less or more accurate."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from rrfunc.errors import Error
from rrfunc.frontend import Command, translate
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.runtime.cache import cached
from rrfunc.runtime.compiling import lower
from rrfunc.runtime.tuned.records import Record, has_records, path_of, records_of, warn_unused, write_records
from rrfunc.runtime.variants import bucket

if TYPE_CHECKING:
    from rrfunc.analysis.tensors import TensorView


class NotSavedError(Error):
    """Says why."""


def product_key(graph: KernelGraph) -> str:
    """What decides the best schedule: the operands and the rough sizes."""
    from rrfunc.analysis.products import products

    (product,) = products(graph)
    operands = [
        _stored(each.data, 128) + (f" scaled every {each.block} by {_stored(each.scales, 32)}" if each.scales else "")
        for each in product.operands
    ]
    sizes = "x".join(str(bucket(size, 16)) for size in graph.schedule.problem or ())
    return f"{bucket(graph.schedule.batch or 1, 1)} of {sizes}: {' @ '.join(operands)} in {product.accumulator}"


def _order(view: "TensorView") -> str:
    if view.user.layout:
        return view.user.layout.name
    return {-1: "rows", -2: "columns"}.get(view.fast_axis or 0, "strided")


def _stored(view: "TensorView", useful_bits: int) -> str:
    align = min(view.aligned_bits(view.fast_axis), useful_bits) // 8
    return f"{view.user.dtype}[{_order(view)}, align {align}{', large' * view.user.large}]"


def _kind_of_call(graph: KernelGraph) -> tuple[str, str]:
    """What the product's key leaves out: the result's sizes and storage, and then all that is read and written."""
    from rrfunc.analysis.tensors import LOADS, output_view, views

    output, sizes = output_view(graph), "x".join(map(str, graph.schedule.problem or ()))
    loaded = ", ".join(_stored(view, 128) for view in views(graph, LOADS))
    return f"{sizes} in {output.user.bits} bits by {_order(output)}", f"{loaded} to {_stored(output, 128)}"


def save_schedule(graph: KernelGraph, schedule: Schedule, is_measured: bool) -> Path:
    """Returns the file. What was tuned for other calls of the product stays in it."""
    target, product, kind = graph.target.name, product_key(graph), _kind_of_call(graph)
    earlier = records_of(target, product)
    if not is_measured and any(each.is_measured for each in earlier):
        raise NotSavedError("a result measured on a GPU is there already")
    record = Record(product, evolve(schedule, problem=None, batch=None), is_measured, *kind)
    return write_records(target, [record, *(each for each in earlier if (each.result, each.call) != kind)])


def saved_schedule(command: Command, target: str, schedule: Schedule) -> Schedule:
    """The tuned schedule for this product and the sizes in `schedule`, or else `schedule` itself."""
    if not has_records(target):
        return schedule
    from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions

    graph = identify_parallel_dimensions(translate(command, target, schedule))
    records, (result, call) = records_of(target, product := product_key(graph)), _kind_of_call(graph)
    best, least = schedule, math.inf
    for record in sorted(records, key=lambda each: ((each.result, each.call) != (result, call), bool(each.call))):
        tuned = evolve(record.schedule, problem=schedule.problem, batch=schedule.batch)
        is_for_this_call = (record.result, record.call) in ((result, call), (None, None))
        try:
            if not _computes_alike(command, graph, tuned):
                continue
            if is_for_this_call:
                return tuned
            # Where there is no cycle model, a winner is trusted only for a result like its own.
            share = _modelled_share(command, graph, tuned) or (1 if record.result == result else math.inf)
            if share <= 1 and share < least:
                best, least = tuned, share
        except Exception as fault:  # A file may hold any schedule, and none may stop the multiplication.
            if is_for_this_call:
                warn_unused(path_of(target, product), fault)
    return best


def _computes_alike(command: Command, graph: KernelGraph, tuned: Schedule) -> bool:
    """Raises if any pass refuses the schedule."""
    from rrfunc.passes.tensor.complete_schedule import candidates
    from rrfunc.runtime.tuned.accuracy import arithmetic_of

    completed = lower(command, graph.target, tuned).schedule
    return arithmetic_of(graph, completed) == arithmetic_of(graph, next(candidates(graph)))


def _modelled_share(command: Command, graph: KernelGraph, tuned: Schedule) -> float | None:
    """Its cycles over the default's, if the target has a model."""

    def model() -> bytes:
        ours, default = (lower(command, graph.target, each).report.profile for each in (tuned, graph.schedule))
        return repr(float(ours.cycles / default.cycles)).encode() if ours and default else b""

    share = cached(("share of the default's cycles", repr(command), graph.target.name, repr(tuned)), model)
    return float(share) if share else None
