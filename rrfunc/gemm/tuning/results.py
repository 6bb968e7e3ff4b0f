"""The schedules that tuning found, one small JSON file each, for `matmul` to use."""

import hashlib
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from rrfunc.errors import Error, FormatError
from rrfunc.files import write_atomically
from rrfunc.frontend import Command, translate
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.schedule import Schedule
from rrfunc.runtime.cache import cache_folder
from rrfunc.runtime.variants import bucket

if TYPE_CHECKING:
    from rrfunc.passes.support.tensors import View

FORMAT, VERSION = "rrfunc tuning", 1
FILE_LIMIT = 1 << 16


class Record(NamedTuple):
    product: str
    schedule: Schedule
    is_measured: bool
    """Whether a GPU ranked the candidates, and not the cycle model."""


def product_key(graph: KernelGraph) -> str:
    """What decides the best schedule: the operands and the rough sizes. The epilogue matters little."""
    from rrfunc.passes.support.products import products

    (product,) = products(graph)
    operands = [
        _stored(each.data, 128) + (f" scaled every {each.block} by {_stored(each.scales, 32)}" if each.scales else "")
        for each in product.operands
    ]
    sizes = "x".join(str(bucket(size, 16)) for size in graph.schedule.problem or ())
    return f"{bucket(graph.schedule.batch or 1, 1)} of {sizes}: {' @ '.join(operands)} in {product.accumulator}"


def _stored(view: "View", useful_bits: int) -> str:
    order = (
        view.user.layout.name if view.user.layout else {-1: "rows", -2: "columns"}.get(view.fast_axis or 0, "strided")
    )
    align = min(view.aligned_bits(view.fast_axis), useful_bits) // 8
    return f"{view.user.dtype}[{order}, align {align}{', large' * view.user.large}]"


def _folder(target: str) -> Path:
    return cache_folder() / "tuning" / target


def _path(target: str, product: str) -> Path:
    return _folder(target) / f"{hashlib.sha256(product.encode()).hexdigest()[:32]}.json"


def save_schedule(graph: KernelGraph, schedule: Schedule, is_measured: bool) -> Path | None:
    """Returns the file; or None if it holds a measured result, which a modelled one never replaces."""
    product = product_key(graph)
    path = _path(graph.target.name, product)
    if not is_measured and (earlier := _usable_record(path)) and earlier.is_measured:
        return None
    fields = attrs.asdict(attrs.evolve(schedule, problem=None, batch=None), filter=lambda _, value: value is not None)
    ranked_by = "measured time" if is_measured else "modelled cycles"
    data = {"format": FORMAT, "version": VERSION, "product": product, "ranked_by": ranked_by, "schedule": fields}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(data, indent=1).encode() + b"\n")
    return path


def read_record(path: Path) -> Record:
    with path.open("rb") as file:
        content = file.read(FILE_LIMIT)
    try:
        data: Any = json.loads(content)
        if (data["format"], data["version"]) != (FORMAT, VERSION):
            raise FormatError(f"it is not version {VERSION} of the format {FORMAT!r}")
        return Record(data["product"], Schedule(**data["schedule"]), data["ranked_by"] == "measured time")
    except (ValueError, LookupError, TypeError, RecursionError) as fault:
        raise FormatError(f"it is damaged ({fault!r})") from None


def _usable_record(path: Path) -> Record | None:
    try:
        return read_record(path)
    except FileNotFoundError:
        return None
    except (Error, OSError) as fault:
        _warn_unused(path, fault)
        return None


def _warn_unused(path: Path, fault: Exception) -> None:
    logging.getLogger("rrfunc").warning("the tuning result %s is not used: %s; tune again, or delete it", path, fault)


def saved_schedule(command: Command, target: str, schedule: Schedule) -> Schedule:
    """The tuned schedule for this product and the sizes in `schedule`, or else `schedule` itself."""
    if not _folder(target).is_dir():
        return schedule
    from rrfunc.passes.complete_schedule import complete_schedule
    from rrfunc.passes.identify_parallel_dimensions import identify_parallel_dimensions

    graph = identify_parallel_dimensions(translate(command, target, schedule))
    path = _path(target, product := product_key(graph))
    if (record := _usable_record(path)) is None or record.product != product:
        return schedule
    tuned = attrs.evolve(record.schedule, problem=schedule.problem, batch=schedule.batch)
    try:
        complete_schedule(attrs.evolve(graph, schedule=tuned))
    except Error as refusal:
        _warn_unused(path, refusal)
        return schedule
    return tuned
