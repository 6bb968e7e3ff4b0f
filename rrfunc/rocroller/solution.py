"""Solution options to a `Schedule`, and back."""

from typing import Any

from attrs import evolve

from rrfunc.errors import ArgumentError, ScheduleError, TargetError
from rrfunc.frontend import Command, translate
from rrfunc.ir.schedule import STREAM_K_MODES, Schedule
from rrfunc.passes.tensor.complete_schedule import candidates, complete_schedule
from rrfunc.passes.tensor.identify_parallel_dimensions import identify_parallel_dimensions
from rrfunc.rocroller.options import STREAM_K_NAMES, Options, Settings
from rrfunc.rocroller.problem import Problem
from rrfunc.targets import Amd, Instruction, Target

DEFAULT_BAND = 8
DEFAULT_CHIPLETS = 8

_STREAM_K = dict(zip(STREAM_K_NAMES, (None, *STREAM_K_MODES), strict=True))
_SHAPES = {
    "instruction": ("wave_m", "wave_n", "wave_k"),
    "tile": ("mac_m", "mac_n", "mac_k"),
    "waves": ("workgroup_size_x", "workgroup_size_y"),
}
_RENAMED = {
    "load_A": "load_a",
    "load_B": "load_b",
    "loadScale_A": "load_scale_a",
    "loadScale_B": "load_scale_b",
    "store": "store",
    "prefetchMixMemOps": "interleave",
    "prefetchScale": "prefetch_scale",
    "swizzleScale": "swizzle_scale",
    "padLDS_A": "pad_a",
    "padLDS_B": "pad_b",
}


def requested_schedule(options: Options, problem: Problem) -> Schedule:
    """What the options ask for, with None wherever they leave the choice to the compiler."""
    _refuse_unsupported(options, problem.target)
    fields: dict[str, Any] = {field: getattr(options, name) for name, field in _RENAMED.items()}
    fields |= {pad: None for pad in ("pad_a", "pad_b") if -1 in (fields[pad] or ())}
    fields |= {field: None for field, scaled in _scale_fields(problem).items() if not scaled}
    if options.prefetch is False:
        fields |= {"prefetch": False, "stages": 1, "prefetch_scale": None}
    elif options.prefetch or options.prefetchInFlight:
        stages = None if options.prefetchInFlight is None else max(2, options.prefetchInFlight)
        fields |= {"prefetch": True, "stages": stages}
    for side, operand, tile in zip("ab", (problem.a, problem.b), options.swizzle_tiles, strict=True):
        if operand.scales and tile and options.swizzleScale is not False:
            fields |= {f"swizzle_tile_{side}": tile, "swizzle_scale": True}
    if options.workgroupMappingDim == -1:
        fields["workgroup_mapping"] = 0, 0
    elif options.workgroupMappingDim is not None or options.workgroupMappingValue:
        fields["workgroup_mapping"] = options.workgroupMappingDim or 0, options.workgroupMappingValue or DEFAULT_BAND
    if options.workgroupRemapXCC is False:
        fields["xcc_remap"] = 1
    elif options.workgroupRemapXCC or options.workgroupRemapXCCValue:
        fields["xcc_remap"] = options.workgroupRemapXCCValue or DEFAULT_CHIPLETS
    if not isinstance(problem.target, Amd):
        along_m, along_n = options.workgroup_cluster_size_x, options.workgroup_cluster_size_y
        cluster = (along_m or 1, along_n or 1) if along_m or along_n else None
        fields |= {"cluster": cluster, "split_k": options.split_k, "workgroups": options.numWGs}
    elif _STREAM_K[options.streamK or "None"]:
        fields["workgroups"] = options.numWGs
    fields |= {field: shape for field, shape in _shapes(options, problem.target).items() if None not in shape}
    return Schedule(
        **fields,
        bank_swizzle=None if options.ldsBankSwizzle is None else options.ldsBankSwizzle == "Swizzle",
        stream_k=_STREAM_K[options.streamK or "None"],
        unroll=options.unroll_k,
        problem=problem.sizes,
    )


def _scale_fields(problem: Problem) -> dict[str, object]:
    """The fields that concern scales, and the scales that each concerns."""
    a, b = problem.a.scales, problem.b.scales
    return {"load_scale_a": a, "load_scale_b": b, "swizzle_scale": a or b, "prefetch_scale": a or b}


def _refuse_unsupported(options: Options, target: Target) -> None:
    if options.wave_b not in (None, 1):
        raise TargetError(f"wave_b is {options.wave_b}, and rrfunc uses only matrix instructions with a batch of 1")
    for axis in "xyz" if isinstance(target, Amd) else "z":
        if getattr(options, f"workgroup_cluster_size_{axis}") not in (None, 1):
            raise TargetError(
                f"rrfunc has no clusters along {axis} on {target}; set workgroup_cluster_size_{axis} to 0"
            )
    if isinstance(target, Amd) and options.split_k not in (None, 1):
        raise TargetError(f"on {target}, K is shared out by --streamK, and not by split_k")
    if options.workgroupMappingDim not in (None, -1, 0, 1):
        raise ArgumentError(f"workgroupMappingDim must be 0 (M), 1 (N) or -1 (off), not {options.workgroupMappingDim}")


def _shapes(options: Options, target: Target) -> dict[str, tuple[int | None, ...]]:
    shapes = {field: tuple(getattr(options, name) for name in names) for field, names in _SHAPES.items()}
    threads, waves_along_n = shapes["waves"]
    if (threads or 0) % target.wave_size:
        raise ScheduleError(
            f"workgroup_size_x counts threads, so on {target} must be a multiple of {target.wave_size}, not {threads}"
        )
    return shapes | {"waves": (threads and threads // target.wave_size, waves_along_n)}


def settle_partial_shapes(options: Options, problem: Problem, command: Command, schedule: Schedule) -> Schedule:
    """Where only some sides of a shape are given, takes the others from the best schedule that they fit into."""
    for field, given in _shapes(options, problem.target).items():
        if None in given and any(given):
            schedule = _settled(problem, command, schedule, field, given)
    return schedule


def _settled(
    problem: Problem, command: Command, schedule: Schedule, field: str, given: tuple[int | None, ...]
) -> Schedule:
    graph = identify_parallel_dimensions(translate(command, problem.target, schedule))
    shapes = [getattr(candidate, field) for candidate in candidates(graph)]
    if field == "instruction":
        shapes += [instruction.shape for instruction in _instructions(problem)]
    merged: list[Any] = [tuple(mine or theirs for mine, theirs in zip(given, shape, strict=True)) for shape in shapes]
    refusals = []
    for shape in dict.fromkeys(sorted(merged, key=lambda shape: shape not in shapes)):
        try:
            completed(command, problem.target, settled := evolve(schedule, **{field: shape}))
        except (ScheduleError, TargetError) as refusal:
            refusals.append(refusal)
        else:
            return settled
    raise refusals[0] if refusals else ScheduleError(f"no schedule fits these options on {problem.target}")


def _instructions(problem: Problem) -> tuple[Instruction, ...]:
    return problem.target.instructions(problem.a.data.dtype, problem.b.data.dtype, problem.accumulator)


def completed(command: Command, target: Target, schedule: Schedule) -> Schedule:
    return complete_schedule(identify_parallel_dimensions(translate(command, target, schedule))).schedule


def solution_settings(schedule: Schedule, target: Target) -> Settings:
    """The options that give this complete schedule."""
    settings: Settings = {name: getattr(schedule, field) for name, field in _RENAMED.items()}
    for field, names in _SHAPES.items():
        settings |= zip(names, getattr(schedule, field), strict=True)
    settings |= zip(("workgroup_cluster_size_x", "workgroup_cluster_size_y"), schedule.cluster or (), strict=False)
    axis, band = schedule.workgroup_mapping or (0, 0)
    remapped = (schedule.xcc_remap or 1) > 1
    settings |= {
        "workgroup_size_x": settings["workgroup_size_x"] * target.wave_size,
        "wave_b": 1,
        "prefetchScale": bool(schedule.prefetch_scale and (schedule.load_scale_a or schedule.load_scale_b)),
        "workgroupMappingDim": axis if band else -1,
        "workgroupMappingValue": band or None,
        "workgroupRemapXCC": remapped,
        "workgroupRemapXCCValue": schedule.xcc_remap if remapped else None,
        "ldsBankSwizzle": "Swizzle" if schedule.bank_swizzle else "None",
        "prefetch": bool(schedule.prefetch),
        "prefetchInFlight": schedule.stages if schedule.prefetch else 0,
        "sts": (*(schedule.swizzle_tile_a or (0, 0)), *(schedule.swizzle_tile_b or (0, 0))),
        "streamK": next(name for name, mode in _STREAM_K.items() if mode == schedule.stream_k),
        "numWGs": schedule.workgroups,
        "split_k": schedule.split_k,
        "unroll_k": schedule.unroll,
    }
    return settings | {name: "BufferToVGPR" for name in ("loadScale_A", "loadScale_B") if settings[name] is None}
