"""The state of one launch's entry point while it is being emitted, and the visitors that each target extends."""

from collections.abc import Callable
from typing import Any

from attrs import Factory, define

from rrfunc.codegen.builder import Builder, Value, element_type
from rrfunc.codegen.elements import emit_element
from rrfunc.codegen.indices import IndexEmitter, signed_bits
from rrfunc.codegen.manifest import KernelArgument
from rrfunc.codegen.registers import Registers
from rrfunc.codegen.uses import Uses
from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError
from rrfunc.ir.addresses import Addresses
from rrfunc.ir.dimensions import LDS, FreeAxis, ThreadTile
from rrfunc.ir.expressions import TRUE, Argument, AtLaunch, Coordinate, DataFlowTag, Expr
from rrfunc.ir.graph import KernelGraph, Program
from rrfunc.ir.hopper_layouts import TensorMap
from rrfunc.ir.ranges import value_range
from rrfunc.ir.signature import read_by_formulas
from rrfunc.numerics.dtypes import DataType, i32, i64, u32, u64
from rrfunc.targets import Target

emit_operation = Visitor[None]("the code generator", arity=2)
"""(operation, target, statement, function)"""
hardware_index = Visitor[Value]("hardware_index", arity=2)
"""(free axis, target, function) -> its index as an i32"""
wave_value = Visitor[Value]("wave_value")
"""(target, an i32 on which a wave's lanes agree, function) -> the same, known to the back end as uniform"""
pin_accumulator = Visitor[None]("pin_accumulator")
"""(target, tile, slots, function): holds the slots where multiplies keep them, when anything else sets or reads them"""
pin_accumulator.register(Target)(lambda *_: None)
before_break = Visitor[None]("before_break")
"""(target, function)"""
before_break.register(Target)(lambda *_: None)
start_afresh = Visitor[None]("start_afresh")
"""(target, whether to forget the arguments too, function), in a loop around a K loop: first, and after each loop"""
start_afresh.register(Target)(lambda *_: None)
read_argument = Visitor[Value]("read_argument")
"""(target, a KernelArgument, the function's own argument for it, function)"""
read_argument.register(Target)(lambda _, __, value, ___: value)
module_text = Visitor[str]("module_text")
"""(target, the function of each launch, once all have been emitted) -> the whole module"""

GLOBAL_POINTER, LDS_POINTER = "ptr addrspace(1)", "ptr addrspace(3)"


@define
class Shared:
    """What the entry points of one module have in common. Each adds the arguments and the maps that it needs."""

    symbol: str
    main: int
    """The main launch's place in the sequence."""
    arguments: dict[str | Expr, tuple[KernelArgument, Value]] = Factory(dict)
    tensor_maps: list[TensorMap] = Factory(list)


class Function:
    def __init__(self, graph: KernelGraph, shared: Shared, place: int) -> None:
        self.graph, self.shared, self.place = graph, shared, place
        suffix = "" if place == shared.main else f"_{place}"
        self.symbol, self.lds = shared.symbol + suffix, f"@lds{suffix}"
        self.launched_size = graph.workgroup_size
        """With any waves that the target's rules add."""
        self.builder = Builder()
        self.registers = Registers(self.builder, graph.coordinates)
        self.index = IndexEmitter(self.builder, self._scalar, lambda expr: self.element(expr, 1))
        self.addresses = Addresses(graph)
        self.uses = Uses(graph)
        self.outer_loops = 0
        self.last_private_access: type | None = None
        self.coordinates: dict[int, Value] = {}
        self.extensions: dict[Any, Any] = {}
        """The state of a target's own rules."""
        self.masked_accesses = 0
        self.arguments = shared.arguments
        buffers = [node for node in graph.coordinates.nodes.values() if isinstance(node, LDS)]
        self.lds_bytes = max((n.offset + n.size * n.buffers for n in buffers if n.offset is not None), default=0)
        on_host = read_by_formulas(graph.parameters)
        for parameter in () if self.arguments else graph.parameters:
            if not parameter.by_value:
                self._declare(parameter.name, u64, GLOBAL_POINTER)
            elif parameter not in on_host:
                self._declare(parameter.name, parameter.dtype, element_type(parameter.dtype))

    def _declare(self, source: str | Expr, dtype: DataType, llvm_type: str) -> Value:
        size, offset = max(dtype.bits // 8, 1), 0
        if self.arguments:
            last = next(reversed(self.arguments.values()))[0]
            offset = -(-(last.offset + max(last.dtype.bits // 8, 1)) // size) * size
        value = Value(f"%a{len(self.arguments)}", llvm_type)
        self.arguments[source] = KernelArgument(source, dtype, offset), value
        return value

    def parameter(self, name: str | None) -> Value:
        if name is None or name not in self.arguments:
            raise GraphError(f"the kernel has no parameter {name!r}")
        return read_argument(self.graph.target, *self.arguments[name], self)

    def emit(self, block: Program) -> None:
        for each in block:
            each = self.addresses.resolve(each)
            for tile, slots in self.uses.results_read.get(each.tag, ()):
                pin_accumulator(self.graph.target, tile, slots, self)
            emit_operation(each.operation, self.graph.target, each, self)

    def once(self, key: Any, make: Callable[[], Value]) -> Value:
        """What `make` emits, or what it emitted earlier for this key if that is still in reach."""
        if key not in self.index.known:
            self.index.known[key] = make()
        return self.index.known[key]

    def _scalar(self, leaf: Expr) -> Value:
        if isinstance(leaf, DataFlowTag):
            return self.registers.elements(leaf.tag, (leaf.slot,))
        if isinstance(leaf, Coordinate):
            if leaf.tag in self.coordinates:
                return self.coordinates[leaf.tag]
            axis = self.graph.coordinates.node(leaf.tag, FreeAxis)
            return self.once(leaf.tag, lambda: hardware_index(axis, self.graph.target, self))
        assert isinstance(leaf, Argument | AtLaunch)
        if leaf not in self.arguments:
            low, high = value_range(leaf)
            dtype = u32 if low >= 0 and high < 1 << 32 else i32 if signed_bits(leaf) == 32 else i64
            self._declare(leaf, dtype, element_type(dtype))
        return read_argument(self.graph.target, *self.arguments[leaf], self)

    def element(self, expr: Expr, width: int, first: int = 0) -> Value:
        """`width` elements of an `Assign`'s expression, from element `first` on."""

        def leaf(expr: Expr, packed: bool = False) -> Value:
            if not isinstance(expr, DataFlowTag):
                return self.builder.shuffle(self.index(expr, 64), [0] * width)
            slots: range | list[int] = [expr.slot] * width
            if expr.step and isinstance(self.registers.node(expr.tag), ThreadTile):
                slots = range(expr.slot + first * expr.step, expr.slot + (first + width) * expr.step, expr.step)
            return (self.registers.words if packed else self.registers.elements)(expr.tag, slots)

        return emit_element(self.builder, self.graph.target, expr, width, leaf)

    def where(self, mask: Expr, emit: Callable[[], Value | None]) -> Value | None:
        """Run what `emit` emits in the lanes that the mask admits. Its result is zero in the others."""
        if mask is TRUE:
            return emit()
        builder = self.builder
        condition, inside, after = self.index(mask, 1), builder.fresh("masked"), builder.fresh("unmasked")
        before, known = builder.block, self.index.known.copy()
        builder.do(f"br {condition}, label %{inside}, label %{after}")
        builder.begin(inside)
        value, inside = emit(), builder.block
        builder.do(f"br label %{after}")
        builder.begin(after)
        self.index.known = known
        if value is None:
            return None
        phi = f"phi {value.type} [{value.name}, %{inside}], [zeroinitializer, %{before}]"
        return builder.emit(phi, value.element, value.width)
