"""Strategies for whole examples: a command, a target, a schedule and arguments."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

import attrs
from attrs import frozen
from hypothesis import reject
from hypothesis import strategies as st

from rrfunc.arrays.binding.samples import make_arguments
from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.views import Shape
from rrfunc.errors import ArgumentError, ScheduleError
from rrfunc.frontend import Command, Scalar, ScaledTensor, Tensor, translate
from rrfunc.ir.expressions import Argument, Equal, Expr, literal
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.host_indices import HostIndices
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.traversal import leaves
from rrfunc.numerics.dtypes import bool_
from rrfunc.passes.default import default_pipeline
from rrfunc.passes.pipeline import Pipeline, Which
from rrfunc.targets import TARGETS, Target
from rrfunc.testing.functions import Computation, elementwise, products
from rrfunc.testing.loop_edits import LoopEdit, loop_edits
from rrfunc.testing.networks import computations
from rrfunc.testing.operands import LAYOUT_CODE, OPERANDS, scales_shape
from rrfunc.testing.scheduling import schedules

_SEEDS = st.integers(0, 255)
_ELEMENTS_SHOWN = 16
_SIZES_TRIED = 1 << 15
_ANY_TARGET = "gfx950"
_TARGETS = (*[_ANY_TARGET] * 5, *TARGETS, "sm_90a")
"""Those on which more passes have work to do come up more often."""


@frozen(slots=False, repr=False)
class Case:
    """It prints as the code that makes its graph, and its pipeline if it has an `edit`."""

    computation: Computation
    target: str
    schedule: Schedule
    seed: int
    edit: LoopEdit | None = None

    @property
    def command(self) -> Command:
        return self.computation.command

    @cached_property
    def graph(self) -> KernelGraph:
        """As it is translated, before any pass."""
        return translate(self.command, self.target, self.schedule)

    def edited(self, pipeline: Pipeline) -> Pipeline:
        """The pipeline with the `edit` in its place, if it gets that far."""
        return (
            pipeline.insert_after(self.edit.after, self.edit) if self.edit and self.edit.after in pipeline else pipeline
        )

    @cached_property
    def inputs(self) -> tuple[Any, ...]:
        """Exactly summable: small whole numbers, and scales that are powers of two."""
        return self._arguments(exact=True)

    @cached_property
    def rough_inputs(self) -> tuple[Any, ...]:
        """Real numbers and integers of any size, with zeros of both signs, infinities and NaNs."""
        return self._arguments(exact=False)

    @property
    def expected(self) -> Any:
        """What NumPy computes from `inputs`. It knows nothing of an `edit`."""
        return self.computation.expected(*self.inputs)

    def _arguments(self, exact: bool) -> tuple[Any, ...]:
        shapes: dict[str, Shape] = {}
        for each in self.graph.parameters:
            if each.role == "input":
                spec, shape = self.computation.specs[each.position], self.computation.shapes[each.position]
                is_scales = isinstance(spec, ScaledTensor) and each.part == "scales"
                shapes[each.name] = scales_shape(shape, spec.axis, spec.block) if is_scales else shape  # type: ignore[union-attr]
        return make_arguments(self.graph, shapes, self.computation.specs, self.seed, exact=exact)

    def __repr__(self) -> str:
        specs = "".join(
            f"    {_spec_text(spec)},{f'  # of shape {shape}' * bool(shape)}\n"
            for spec, shape in zip(self.computation.specs, self.computation.shapes, strict=True)
        )
        imports = "import numpy as np\n\n" * ("np." in self.computation.source)
        edit = self.edit and f"\npipeline = rr.default_pipeline().insert_after({self.edit.after!r}, {self.edit!r})"
        return (
            f"{imports}{self.computation.source}\ncommand = rr.trace(\n    f,\n{specs})\n"
            f"graph = rr.translate(command, {self.target!r}, rr.{self.schedule!r}){edit or ''}"
        )


def _spec_text(spec: Tensor | Scalar | ScaledTensor) -> str:
    if isinstance(spec, ScaledTensor):
        return f"rr.ScaledTensor({_spec_text(spec.data)}, {_spec_text(spec.scales)}, {spec.axis}, {spec.block})"
    plain = Scalar(spec.dtype) if isinstance(spec, Scalar) else Tensor(spec.dtype, spec.rank)
    given = attrs.asdict(spec, recurse=False, filter=lambda field, value: value != getattr(plain, field.name))
    rank = [] if isinstance(spec, Scalar) else [str(spec.rank)]
    fields = [
        f"rr.{spec.dtype}{'_' * (spec.dtype is bool_)}",
        *rank,
        *(f"{name}={LAYOUT_CODE.get(value, repr(value))}" for name, value in given.items()),
    ]
    return f"rr.{type(spec).__name__}({', '.join(fields)})"


def describe_arguments(arguments: Sequence[Any]) -> str:
    def text(value: Any) -> str:
        if type(value) in (int, float):
            return repr(value)
        small = not isinstance(value, BlockScaled) and getattr(value, "size", _ELEMENTS_SHOWN + 1) <= _ELEMENTS_SHOWN
        return str(value.tolist()) if small else f"<{value.dtype} of shape {value.shape}>"

    return ", ".join(map(text, arguments))


@st.composite
def cases(
    draw: st.DrawFn,
    /,
    functions: st.SearchStrategy[Computation] | None = None,
    targets: Sequence[Target | str] | None = None,
    scheduling: Callable[..., st.SearchStrategy[Schedule]] = schedules,
    edits: st.SearchStrategy[LoopEdit | None] | None = None,
    **fixed: Any,
) -> Case:
    """`functions` is `computations()` unless given, and `fixed` are fields that every schedule has.

    With `edits`, such as `loop_edits()`, the graphs of later stages have loops that a pass has changed.
    """
    computation = draw(computations() if functions is None else functions)
    target = str(draw(st.sampled_from(targets or _TARGETS)))
    schedule = draw(scheduling(translate(computation.command, target), **fixed))
    return Case(computation, target, schedule, draw(_SEEDS), None if edits is None else draw(edits))


def families(*, exact_sums: bool) -> list[st.SearchStrategy[Case]]:
    """All cases, and then the kinds that hold what some passes look for far more often than the whole does."""
    scaled = [each for each in OPERANDS if all(each[2:])]
    halves = [each for each in OPERANDS if each[0].bits == each[1].bits == 16]
    chains = cases(elementwise(exact_sums=exact_sums))  # They are cheap, so they get three turns.
    return [
        cases(computations(exact_sums=exact_sums)),
        chains,
        cases(products(scaled, tidy=True, exact_sums=exact_sums), ["gfx950"]),
        chains,
        cases(products(halves, tidy=True, exact_sums=exact_sums), ["sm_90a"]),
        cases(products(halves, exact_sums=exact_sums), ["gfx942", "gfx1201"], load_b="BufferToVGPR"),
        chains,
        cases(products(halves, exact_sums=exact_sums), edits=loop_edits()),
    ]


def commands() -> st.SearchStrategy[Command]:
    return computations().map(lambda computation: computation.command)


def passes_ahead(before: Which | None, after: Which | None, pipeline: Pipeline | None) -> Pipeline:
    """Those that bring a translated graph to the stage named."""
    pipeline = default_pipeline() if pipeline is None else Pipeline([pipeline])
    if after is not None:
        return pipeline.until(after)
    return Pipeline() if before is None else pipeline.before(before)


@st.composite
def graphs(
    draw: st.DrawFn,
    before: Which | None = None,
    after: Which | None = None,
    pipeline: Pipeline | None = None,
    examples: st.SearchStrategy[Case] | None = None,
) -> KernelGraph:
    """Graphs as they are `before` or `after` a pass of the pipeline, or else just translated."""
    case = draw(cases(edits=st.none() | loop_edits()) if examples is None else examples)
    try:
        return case.edited(passes_ahead(before, after, pipeline))(case.graph)
    except ScheduleError:
        reject()


@st.composite
def inputs(draw: st.DrawFn, command: Command, *, exact: bool = True, largest: int = 80) -> tuple[Any, ...]:
    """Arguments for a command, with sizes that agree and are up to `largest` if they can be. See `Case` for `exact`."""
    graph = translate(command, _ANY_TARGET)
    parameters = [each for each in graph.parameters if each.role == "input"]
    free = [size for each in parameters for size in each.sizes if isinstance(size, Argument)]
    equal = [each.condition.operands for each in graph.assumptions if isinstance(each.condition, Equal)]
    groups = {size: {size} for size in [*free, *(side for pair in equal for side in pair)]}
    for lhs, rhs in equal:
        groups.update(dict.fromkeys(joined := groups[lhs] | groups[rhs], joined))
    values: dict[str, int] = {}

    def suits(size: Expr, value: int) -> bool:
        return all(
            value % each.multiple == 0 if isinstance(each, Argument) else bool(each.operands) or each is literal(value)
            for each in groups[size]
        )

    # A size that must equal a formula, as a count of blocks must, comes after the sizes that the formula reads.
    for size in sorted(free, key=lambda size: any(each.operands for each in groups[size])):
        if size.name not in values:
            names = [each.name for each in groups[size] if isinstance(each, Argument)]
            choices = HostIndices([each for each in groups[size] if not isinstance(each, Argument)])(values)
            if not choices:
                formulas = [each for each in groups if each.operands and not groups[size].isdisjoint(leaves(each))]
                counts = HostIndices(formulas)
                fitting = (
                    value
                    for value in range(1, _SIZES_TRIED)
                    if suits(size, value) and all(map(suits, formulas, counts(dict.fromkeys(names, value))))
                )
                choices = [*islice(fitting, 1), *takewhile(lambda value: value <= largest, fitting)]
            if not choices:
                raise ArgumentError(f"no size under {_SIZES_TRIED} suits {size.name}; make these arguments yourself")
            values.update(dict.fromkeys(names, draw(st.sampled_from(choices))))
    shapes = {each.name: tuple(HostIndices(each.sizes)(values)) for each in parameters}
    return make_arguments(graph, shapes, list(command.inputs.values()), draw(_SEEDS), exact=exact)
