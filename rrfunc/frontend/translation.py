"""Turns a `Command` into the first kernel graph."""

from functools import cached_property
from typing import NamedTuple

from attrs import evolve
from pyrsistent import pmap

from rrfunc.dispatch import Visitor
from rrfunc.errors import CommandError, ScheduleError
from rrfunc.frontend import operations as ops
from rrfunc.frontend.command import Command
from rrfunc.frontend.elements import apply
from rrfunc.frontend.graph_builder import GraphBuilder, Size, product_of, size_of, sub_dimensions
from rrfunc.frontend.inference import require_one_shape
from rrfunc.frontend.parameters import Key, declare_parameters, declared_tag
from rrfunc.frontend.promotion import Operand, constant
from rrfunc.frontend.random import SEEDS, first_value
from rrfunc.frontend.specs import Scalar, ScaledTensor
from rrfunc.frontend.uses import Plan, Use, merged_axis, plan_uses
from rrfunc.frontend.weak_scalars import WeakScalars
from rrfunc.ir.dimensions import SubDimension, User
from rrfunc.ir.expressions import ONE, ZERO, DataFlowTag, Expr, LessThan, Literal, ceil_divide, literal
from rrfunc.ir.graph import KernelGraph
from rrfunc.ir.operations import MERGES, Reduce, TensorContraction, Transpose
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.scratch import user_of
from rrfunc.ir.signature import LARGE_LIMIT
from rrfunc.numerics.dtypes import bool_, f32, i32, i64, u64
from rrfunc.targets import Target, as_target


class Translated(NamedTuple):
    """A stored value, a literal or a Python number. Only the operand of a product keeps a `scale` apart."""

    operand: Operand
    scale: DataFlowTag | None = None
    block: int = 1


class _Translation(GraphBuilder):
    @cached_property
    def numbers(self) -> WeakScalars:
        return WeakScalars(self)

    def stored(self, expr: Expr) -> DataFlowTag:
        expr = self.numbers.loaded(expr)
        return expr if isinstance(expr, DataFlowTag) else self.assign(expr)


_translate = Visitor[Translated]("translate")
"""(operation, its use, the builder, the command, the values that it reads...) -> its value"""


def translate(command: Command, target: Target | str, schedule: Schedule | None = None) -> KernelGraph:
    """The graph of `command`, before any pass. What no store needs is left out."""
    if not isinstance(command, Command):
        raise CommandError(f"translate needs a Command, not {type(command).__name__}; make one with trace")
    if not isinstance(schedule, Schedule | None):
        raise ScheduleError(f"the schedule must be a Schedule or None, not {schedule!r}")
    target, plan = as_target(target), plan_uses(command)
    operations = {use: command.operations[use.tag] for use in plan}
    stores = [use for use in plan if isinstance(operations[use], ops.Store)]
    builder = _Translation(declare_parameters(command), _is_tiled(command, plan), _rank(plan))
    _check_outputs(command, stores)
    values: dict[Use, Translated] = {}
    # Stores come last, so that an output may be one of the inputs' arrays.
    for use in sorted(plan, key=lambda use: isinstance(operations[use], ops.Store)):
        if [each.tag for each in plan[use]] == [use.tag]:
            values[use] = _moved(plan[use][0], use, builder, values[plan[use][0]])
        else:
            values[use] = _translate(operations[use], use, builder, command, *[values[each] for each in plan[use]])
    builder.numbers.declare()
    return KernelGraph(
        target,
        schedule or Schedule(),
        builder.coordinates.freeze(),
        builder.control.freeze(),
        pmap(builder.mapper),
        tuple(builder.parameters.values()),
        tuple(builder.assumptions.values()),
        command.name,
    )


def _is_tiled(command: Command, plan: Plan) -> bool:
    kinds = {type(command.operations[use.tag]) for use in plan}
    kinds |= {type(each) for each in command.operations if isinstance(each, ops.Load) and ops.BlockScale in kinds}
    tiled = not kinds.isdisjoint((ops.LoadTiled, ops.StoreTiled, ops.Product, ops.Reduce))
    if tiled and not kinds.isdisjoint((ops.LoadLinear, ops.StoreLinear)):
        raise CommandError("a kernel cannot mix Linear values with MacroTiles or products; load and store all tiled")
    return tiled


def _rank(plan: Plan) -> int:
    return max([1, *[max(-min(use.axes), 2 * bool(use.product)) for use in plan if use.axes and use.frame is None]])


def _check_outputs(command: Command, stores: list[Use]) -> None:
    operations = [each for use in stores if isinstance(each := command.operations[use.tag], ops.Store)]
    if len({each.tensor for each in operations}) < len(operations):
        raise CommandError("a tensor is stored to twice; declare one Tensor for each output")
    require_one_shape(command.types[each.value] for each in operations)


def _moved(own: Use, use: Use, builder: _Translation, value: Translated) -> Translated:
    """A result from its own frame, along the axes of the one that uses it."""
    for source, place in zip(own.axes, use.axes, strict=True):
        builder.match_size(builder.size(own, source), use, place)
    if own.axes == use.axes:
        return value
    source_value = builder.stored(value.operand.expr)
    return Translated(Operand(builder.whole(Transpose(own.axes, use.axes), source_value.dtype, TILE=source_value.tag)))


@_translate.register(ops.Literal)
def _literal(_: ops.Literal, use: Use, __: GraphBuilder, command: Command) -> Translated:
    return Translated(command.types[use.tag].constant or Operand(ZERO))


@_translate.register((ops.View, ops.SubTileTranspose))
def _same(_: object, __: Use, ___: GraphBuilder, ____: Command, source: Translated) -> Translated:
    return source


@_translate.register(ops.Load)
def _load(_: ops.Load, use: Use, builder: _Translation, command: Command) -> Translated:
    tag = declared_tag(command, use.tag)
    spec = command.operations[tag]
    if isinstance(spec, ScaledTensor):
        return _block_scaled(builder, (tag, "data"), (tag, "scales"), spec.axis, spec.block, use)
    if isinstance(spec, Scalar) and spec.weak:
        return Translated(builder.numbers.argument((tag, None)))
    return Translated(Operand(_load_tensor(builder, (tag, None), use)))


def _load_tensor(builder: _Translation, key: Key, use: Use, k_axis: int | None = None) -> DataFlowTag:
    if use.depth in use.axes:
        k_axis = use.axes.index(use.depth)
    _note_load(
        builder,
        key,
        k_axis,
        in_place=not use.product and use.frame is None and use.axes == tuple(range(-builder.rank, 0)),
    )
    parameter = builder.parameters[key]
    builder.match_sizes(parameter, use)
    return builder.load(user_of(parameter), sub_dimensions(parameter), use)


def _note_load(builder: _Translation, key: Key, k_axis: int | None, in_place: bool) -> None:
    parameter = builder.parameters[key]
    if parameter.role == "output":
        raise CommandError(f"{parameter.label} is both loaded and stored; declare two Tensors, and pass one array")
    if parameter.layout and parameter.k_axis is None:
        if k_axis is None or k_axis < len(parameter.sizes) - 2:
            raise CommandError(f"{parameter.label} has a layout, so it needs one of its last two axes as k_axis")
        parameter = evolve(parameter, k_axis=k_axis)
    in_place = parameter.by_value or (in_place and not parameter.layout)
    builder.parameters[key] = evolve(parameter, elementwise=parameter.elementwise and in_place)


@_translate.register(ops.BlockScale)
def _block_scale(
    scaled: ops.BlockScale, use: Use, builder: _Translation, command: Command, *single: Translated
) -> Translated:
    data, scale = declared_tag(command, scaled.data), scaled.scale or 0
    if single:
        factor = single[0].operand
        expr = factor.to(f32) if factor.weak else factor.expr
        return _scaled(builder, _load_tensor(builder, (data, None), use), builder.stored(expr), 1, use)
    axis = (scaled.axis or 0) % len(use.axes)
    return _block_scaled(builder, (data, None), (declared_tag(command, scale), None), axis, scaled.block, use)


def _block_scaled(builder: _Translation, data_key: Key, scales_key: Key, axis: int, block: int, use: Use) -> Translated:
    loaded = _load_tensor(builder, data_key, use, axis)
    _note_load(builder, scales_key, axis, in_place=False)
    data, scales = builder.parameters[data_key], builder.parameters[scales_key]
    own = sub_dimensions(scales)
    is_spread = own[axis].size is ONE and scales.part is None
    if is_spread and scales.layout:  # Its strides are not the matrix's, so no stride of 0 can repeat the one scale.
        block, is_spread = LARGE_LIMIT, False
    for position, each in enumerate(own):
        size = size_of(data, position)
        if position == axis:
            count = literal(-(-size.expr.value // block)) if isinstance(size.expr, Literal) else None
            blocks = Size(count or ceil_divide(size.expr, block), f"{size.name} divided by {block}, rounded up")
            if not is_spread:
                builder.require_equal(size_of(scales, position), blocks, "each block has one scale")
            elif blocks.expr is not ONE:
                each = evolve(each, size=blocks.expr, stride=ZERO)
            own[position] = each if use.direct else evolve(each, size=size.expr, block=block)
        elif each.size is not ONE:
            builder.require_equal(size_of(scales, position), size, "blocks do not run along it")
            own[position] = evolve(each, size=ONE) if size.expr is ONE else each
    return _scaled(builder, loaded, builder.load(user_of(scales), own, use), block, use)


def _scaled(builder: _Translation, data: DataFlowTag, scale: DataFlowTag, block: int, use: Use) -> Translated:
    if use.direct:
        return Translated(Operand(data), scale, block)
    return Translated(Operand(builder.assign(Operand(data).to(f32) * Operand(scale).to(f32))))


@_translate.register(ops.Execute)
def _execute(
    execute: ops.Execute, use: Use, builder: _Translation, command: Command, *values: Translated
) -> Translated:
    operands, result = tuple(each.operand for each in values), command.types[use.tag]
    if result.weak:
        return Translated(builder.numbers.computed(execute.function, operands, result.dtype))
    return Translated(Operand(builder.stored(apply(execute.function, operands, execute.dtype).expr)))


@_translate.register(ops.Product)
def _product(
    product: ops.Product, use: Use, builder: _Translation, command: Command, lhs: Translated, rhs: Translated
) -> Translated:
    shapes = command.types[product.lhs].shape, command.types[product.rhs].shape
    if 1 in (shapes[0][-1].size, shapes[1][-2:][0].size):  # A computed operand's loads may all have been broadcast.
        one = Size(ONE, "1")
        builder.require_equal(builder.sizes.setdefault(use, one), one, "a product sums over both")
    wanted = command.types[use.tag].dtype
    dtype = i32 if wanted is bool_ else wanted
    roles = {"LHS": lhs.operand.expr, "LHS_SCALE": lhs.scale, "RHS": rhs.operand.expr, "RHS_SCALE": rhs.scale}
    links = {role: each.tag for role, each in roles.items() if isinstance(each, DataFlowTag)}
    return Translated(
        Operand(
            builder.stored(Operand(builder.whole(TensorContraction((lhs.block, rhs.block)), dtype, **links)).to(wanted))
        )
    )


@_translate.register(ops.Reduce)
def _reduce(reduction: ops.Reduce, use: Use, builder: _Translation, _: Command, source: Translated) -> Translated:
    size, value = builder.size(use, merged_axis(use)), builder.stored(source.operand.expr)
    merge = next(each for each in MERGES if each == reduction.function)
    if merge != "add":
        builder.require(
            LessThan(ZERO, size.expr), f"{size.name} must not be empty: the {merge} of nothing has no value"
        )
    return Translated(Operand(builder.whole(Reduce(merge, -merged_axis(use), size.expr), value.dtype, TILE=value.tag)))


@_translate.register(ops.RandomNumberGenerator)
def _generator(
    generator: ops.RandomNumberGenerator,
    use: Use,
    builder: _Translation,
    command: Command,
    seed: Translated,
    *_: Translated,
) -> Translated:
    index = None
    if generator.like is not None:
        shape = zip(command.types[use.tag].shape, use.axes, strict=True)
        sizes = [ONE if extent.size == 1 else builder.size(use, axis).expr for extent, axis in shape]
        own = [SubDimension(axis, size, product_of(sizes[axis + 1 :])) for axis, size in enumerate(sizes)]
        large = any(parameter.large for parameter in builder.parameters.values())
        index = builder.load(User(None, i64, 64, large=large), own, use) if own else ZERO
    start = seed.operand
    if start.weak and start.number is None:
        start = builder.numbers.computed("remainder", (start, constant(SEEDS)), u64)
    elif start.weak:
        start = constant(start.number % SEEDS, u64)
    return Translated(Operand(builder.stored(first_value(generator.mode, start.expr, index))))


@_translate.register(ops.Store)
def _store(store: ops.Store, use: Use, builder: _Translation, _: Command, value: Translated) -> Translated:
    builder.store(builder.numbers.loaded(value.operand.to(value.operand.dtype)), (store.tensor, None), use)
    return value
