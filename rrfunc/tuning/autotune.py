"""`rr.autotune`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from rrfunc.arrays.binding.arguments import any_view
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.views import Shape
from rrfunc.errors import ArgumentError
from rrfunc.frontend import translate
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Parameter
from rrfunc.library.matmul import matmul, plan_matmul
from rrfunc.runtime.devices.choice import DeviceName
from rrfunc.runtime.devices.driver import Driver
from rrfunc.runtime.jit import Jit
from rrfunc.tuning.keeping import tune_for_matmul
from rrfunc.tuning.launching import on_gpu
from rrfunc.tuning.search import Judge, OnGpu, Tuning, search
from rrfunc.tuning.trials import Workload


def autotune(
    function: Callable[..., Any],
    *arguments: Any,
    device: DeviceName = None,
    schedule: Schedule | None = None,
    seconds: float = 60.0,
    max_candidates: int | None = None,
    executor: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Tuning:
    """Search for the fastest schedule of this call of `matmul`, or of a function that `jit` can compile.

    Each candidate is checked on a small problem, then ranked by its time on a GPU or else by its modelled cycles.
    The fields that `schedule` gives are kept. What is found for `matmul` is saved if later calls would gain by it.
    `keywords` are `matmul`'s; `executor`, `workers` and `progress` are as in `compile_many`.
    An interrupt is raised again, with the result so far as its `tuning`.
    """
    if function is matmul:
        keywords = _by_name(arguments, keywords)
        device = keywords.pop("device", device)
        schedule = keywords.pop("schedule", schedule)
        jit, arguments = plan_matmul(**keywords, schedule=schedule)
    elif keywords.keys() - {"out"}:
        raise ArgumentError(f"give the function's arguments by position, not as {', '.join(keywords)}")
    elif isinstance(function, Jit):
        if function.pipeline is not None:
            raise ArgumentError("only the default pipeline can be tuned; tune the plain function")
        jit = Jit(function.function, function.device, schedule or function.schedule)
    else:
        jit = Jit(function, schedule=schedule)
    variant, chosen = jit.variant(*arguments, out=keywords.get("out"), device=device)
    inputs = [each for each in translate(variant.command, variant.target).parameters if each.role == "input"]
    shapes = {each.name: _shape(each, arguments[each.position], bool(variant.flat_rank)) for each in inputs}
    workload = Workload(variant, shapes)
    call = OnGpu(chosen, on_gpu(inputs, arguments, chosen)) if isinstance(chosen, Driver) else None
    judge = Judge(call, executor, workers)
    if function is not matmul:
        return search(workload, judge, seconds, max_candidates, progress)
    later, _ = plan_matmul(**keywords)[0].variant(*arguments, out=keywords.get("out"), device=chosen)
    return tune_for_matmul(workload, [Workload(later, shapes)], judge, seconds, max_candidates, progress)


def _by_name(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    try:
        named = inspect.signature(matmul).bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise ArgumentError(f"matmul cannot take these arguments: {error}") from None
    if "stream" in named:
        raise ArgumentError("autotune times its launches on the current stream; leave stream out")
    return named


def _shape(parameter: Parameter, argument: Any, is_flat: bool) -> Shape:
    if not parameter.sizes:
        return ()
    if isinstance(argument, BlockScaled):
        argument = argument.stored_scales if parameter.part == "scales" else argument.stored_data
    shape = any_view(argument).geometry.shape
    return (math.prod(shape),) if is_flat else shape
