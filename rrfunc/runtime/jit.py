"""A Python function as kernels, compiled as its calls need them."""

import functools
import inspect
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, TypeAlias, overload

from rrfunc.arrays.binding.binder import as_outputs
from rrfunc.arrays.pytorch import is_under_torch_compile, outside_the_graph
from rrfunc.arrays.views import HOST, View, view_of
from rrfunc.errors import ArgumentError, ScheduleError
from rrfunc.frontend import Command, Spec
from rrfunc.frontend.traced import recording_of
from rrfunc.frontend.tracing import argument_labels
from rrfunc.ir.schedule import Schedule
from rrfunc.passes.pipeline import PassFunction
from rrfunc.runtime.calling import Repeat, Repeater
from rrfunc.runtime.captures import Captures
from rrfunc.runtime.constants import lift_changing_constants
from rrfunc.runtime.devices.choice import Device, DeviceName, choose_device
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.specialise import describe
from rrfunc.runtime.variants import Choice, Traced, Variant, choose_variant

Chooser: TypeAlias = Callable[[Command, str, Schedule], Schedule]
VARIANTS_KEPT = 512


class Jit:
    """Call it as the function, with `out`, `device` and `stream` besides.

    `choose(command, target, schedule)` may replace the schedule of each new variant.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        device: DeviceName = None,
        schedule: Schedule | None = None,
        pipeline: PassFunction | None = None,
        choose: Chooser | None = None,
    ) -> None:
        if not callable(function):
            raise ArgumentError(f"jit needs a function, not a {type(function).__name__}")
        if not isinstance(schedule, Schedule | None):
            raise ScheduleError(f"the schedule must be a Schedule or None, not {schedule!r}")
        if pipeline is not None and not callable(pipeline):
            raise ArgumentError(f"pipeline must be a Pipeline or one pass, not a {type(pipeline).__name__}")
        if choose is not None and not callable(choose):
            raise ArgumentError(f"choose must be a function or None, not a {type(choose).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.device, self.schedule = function, device, schedule or Schedule()
        self.pipeline, self._choose = pipeline, choose
        self._origin = _code_of(function) or object()
        self._chosen_kernel = functools.lru_cache(VARIANTS_KEPT)(self._choose_kernel)
        self._compiled = functools.lru_cache(VARIANTS_KEPT)(self._compile)
        self._lifted = functools.lru_cache(VARIANTS_KEPT)(lift_changing_constants)
        self._start_afresh()

    def __call__(
        self, *arguments: Any, out: Any = None, device: DeviceName = None, stream: Any = None, **keywords: Any
    ) -> Any:
        if is_under_torch_compile():
            return outside_the_graph(self.__call__)(*arguments, out=out, device=device, stream=stream, **keywords)
        if keywords:
            arguments = self._by_position(arguments, keywords)
        if not self._captures.unchanged():
            self._start_afresh()
        return self._repeater.call(self._full_call, arguments, out, device, stream)

    def kernel(self, *arguments: Any, out: Any = None, device: DeviceName = None) -> Kernel:
        """The kernel for this call. It takes the same arguments, and what the function captures now is a part of it."""
        command, choice, chosen = self._plan(arguments, out, device)
        return self._chosen_kernel(command, choice, chosen.target)

    def variant(self, *arguments: Any, out: Any = None, device: DeviceName = None) -> tuple[Variant, Device]:
        """What this call would compile, and where it would run. Nothing is compiled."""
        command, choice, chosen = self._plan(arguments, out, device)
        return choice.variant(command, str(chosen.target), self.schedule), chosen

    def traced(self, specs: tuple[Spec, ...]) -> Traced:
        if not self._captures.unchanged():
            self._start_afresh()
        return self._traces(specs) if self._captures.is_watchable else Traced.of(self.function, specs)

    def _start_afresh(self) -> None:
        self._traces = functools.lru_cache(VARIANTS_KEPT)(self._trace)
        self._repeater = Repeater()
        self._captures = Captures(self.function)

    def _trace(self, specs: tuple[Spec, ...]) -> Traced:
        """Other specs may take the function down another path, to a name that was missing until now."""
        captures = Captures(self.function)
        if captures.is_watchable and self._captures.unchanged():
            self._captures = captures
        else:
            self._start_afresh()
        return Traced.of(self.function, specs)

    def _full_call(
        self, arguments: tuple[Any, ...], out: Any, device: DeviceName, stream: int | None
    ) -> tuple[Any, Repeat | None]:
        if recording_of(arguments):  # Inside another traced function, it is a part of that one's kernel.
            return self.function(*arguments), None
        command, choice, chosen = self._plan(arguments, out, device)
        command, numbers = self._lifted(command, self._origin)
        caller = self._chosen_kernel(command, choice, chosen.target).caller
        if not self._captures.is_watchable:
            return caller.call((*numbers, *arguments), out, chosen, stream), None
        result, repeat = caller.full_call((*numbers, *arguments), out, chosen, stream)
        return result, functools.partial(_repeat_with, repeat, numbers) if repeat and numbers else repeat

    def _plan(self, arguments: tuple[Any, ...], out: Any, device: DeviceName) -> tuple[Command, Choice, Device]:
        specs, views = [], []
        for position, value in enumerate(arguments):
            try:
                spec, view = describe(value)
            except ArgumentError as error:
                raise ArgumentError(f"{argument_labels(self.function, len(arguments))[position]}: {error}") from None
            specs.append(spec)
            views.append(view)
        traced = self.traced(tuple(specs))
        chosen = choose_device(self.device if device is None else device, _place(views, out, len(traced.outputs)))
        return traced.command, choose_variant(traced, views, out, str(chosen.target)), chosen

    def _choose_kernel(self, command: Command, choice: Choice, target: str) -> Kernel:
        return self._compiled(choice.variant(command, target, self.schedule))

    def _compile(self, variant: Variant) -> Kernel:
        schedule = self._choose(variant.command, variant.target, variant.schedule) if self._choose else None
        return variant.compile(schedule, self.pipeline)

    def _by_position(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = inspect.signature(self.function).bind(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"the function cannot take these arguments: {error}") from None
        if bound.kwargs:
            raise ArgumentError(f"{', '.join(bound.kwargs)} cannot be given by position; use functools.partial for it")
        return bound.args

    def __reduce__(self) -> tuple[Any, ...]:
        return Jit, (self.function, self.device, self.schedule, self.pipeline, self._choose)


def _repeat_with(repeat: Repeat, numbers: tuple[Any, ...], values: list[Any], out: Any, stream: int | None) -> Any:
    return repeat([*numbers, *values], out, stream)


def _code_of(function: Callable[..., Any]) -> Hashable:
    """What all the closures and partials of one function have in common, even if each is jitted anew."""
    while isinstance(function, functools.partial):
        function = function.func
    return code if isinstance(code := getattr(function, "__code__", None), CodeType) else None


def _place(views: list[View | None], out: Any, outputs: int) -> str:
    """Where the first array lives. The launch checks that the others are there too."""
    if view := next(filter(None, views), None):
        return view.device
    return next((view_of(each).device for each in as_outputs(out, outputs) if hasattr(each, "__dlpack__")), HOST)


@overload
def jit(
    function: Callable[..., Any],
    device: DeviceName = None,
    schedule: Schedule | None = None,
    pipeline: PassFunction | None = None,
) -> Jit: ...
@overload
def jit(
    *, device: DeviceName = None, schedule: Schedule | None = None, pipeline: PassFunction | None = None
) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(
    function: Callable[..., Any] | None = None,
    device: DeviceName = None,
    schedule: Schedule | None = None,
    pipeline: PassFunction | None = None,
) -> Any:
    """`function` as one fused kernel, whose types and layouts come from the arrays of each call. Also a decorator."""
    make = functools.partial(Jit, device=device, schedule=schedule, pipeline=pipeline)
    return make if function is None else make(function)
