"""Emits the accesses that are the same on every target: through plain pointers, to global memory and LDS."""

from collections.abc import Callable
from math import gcd

from rrfunc.codegen.builder import Value, element_type, integer, vector_type
from rrfunc.codegen.function import GLOBAL_POINTER, LDS_POINTER, Function, emit_operation
from rrfunc.dispatch import Visitor
from rrfunc.errors import GraphError
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import LDS, User
from rrfunc.ir.expressions import ZERO, Expr
from rrfunc.ir.graph import Statement
from rrfunc.ir.simplify import simplify
from rrfunc.targets import Target

Reader = Callable[[str, int, Expr], Value]
"""Loads (element type, width) from this many bytes past an access's address."""

DIRECT_SCOPE, OTHER_SCOPE = ", !alias.scope !1", ", !alias.scope !4, !noalias !1"
SCOPES = '!0 = !{!"direct", !2}\n!1 = !{!0}\n!2 = !{!"lds"}\n!3 = !{!"other", !2}\n!4 = !{!3}\n'
"""They tell LLVM that no direct load needs a wait of its making: the graph's own waits are exact."""

device_scope = Visitor[str]("device_scope")
"""(target) -> LLVM's name for the whole device"""


def address_of(access: ops.Access) -> ops.Address:
    assert access.address is not None
    return access.address


def load_into(function: Function, access: ops.Access, tile: int, bits: int, read: Reader) -> None:
    builder, count, bit = function.builder, len(access.slots), address_of(access).bit
    if count * bits % 8 == 0:
        value = read(*_carrier(count * bits), ZERO)
        if value.bits < 32 and bits <= 8:  # Widening is free here, and takes an instruction in any later block.
            value = builder.cast("zext", value, "i32")
    elif count == 1:
        value = builder.cast("zext", read("i8", 1, ZERO), "i32")
        if 8 % bits:  # The element may run into the next byte.
            last = builder.cast("zext", read("i8", 1, simplify((bit + bits - 1) // 8)), "i32")
            value = builder.binary("or", value, builder.binary("shl", last, integer(8)))
        value = builder.binary("lshr", value, function.index(bit))
    else:
        raise GraphError(f"{count} elements of {bits} bits are no whole number of bytes; run split_accesses")
    function.registers.write(tile, access.slots[0], count, value, True)


def stored_value(function: Function, access: ops.Access, tile: int, bits: int) -> Value:
    registers, size = function.registers, len(access.slots) * bits
    if size % 8:
        raise GraphError(f"a store of {size} bits is no whole number of bytes")
    is_packed = bits == registers.node(tile).dtype.bits
    value = (registers.packed if is_packed else registers.elements)(tile, access.slots)
    return function.builder.bitcast(value, _carrier(size)[0])


def _carrier(bits: int) -> tuple[str, int]:
    return (f"i{bits}", 1) if bits % 32 else ("i32", bits // 32)


def global_pointer(function: Function, user: User, address: ops.Address, extra: Expr = ZERO) -> Value:
    offset = function.index(address.lane + address.uniform + extra, 64)
    pointer = function.builder.emit(f"getelementptr i8, {function.parameter(user.parameter)}, {offset}", GLOBAL_POINTER)
    return function.builder.emit(f"getelementptr i8, {pointer}, i64 {address.constant + address.bias}", GLOBAL_POINTER)


def lds_pointer(function: Function, offset: Expr, constant: int = 0) -> Value:
    builder, place = function.builder, function.index(offset)
    pointer = function.once(
        ("lds", place), lambda: builder.emit(f"getelementptr i8, {LDS_POINTER} {function.lds}, {place}", LDS_POINTER)
    )
    return builder.emit(f"getelementptr i8, {pointer}, i32 {constant}", LDS_POINTER) if constant else pointer


def _sum(*terms: Expr) -> Expr:
    first, *others = [term for term in terms if term is not ZERO] or [ZERO]
    return sum(others, first)


def _masked_load(function: Function, mask: Expr, pointer: Value, element: str, width: int, suffix: str) -> Value:
    load = f"load {vector_type(element, width)}, {pointer}, {suffix}"
    value = function.where(mask, lambda: function.builder.emit(load, element, width))
    assert value is not None
    return value


@emit_operation.register(ops.LoadVGPR, Target)
def _load_scalar(_: ops.LoadVGPR, __: Target, statement: Statement, function: Function) -> None:
    user = function.graph.coordinates.node(statement.links["USER"], User)
    value, element = function.parameter(user.parameter), element_type(user.dtype)
    if value.element == GLOBAL_POINTER:
        value = function.builder.emit(f"load {element}, {value}", element)
    function.registers.write(statement.links["TILE"], 0, 1, value, user.dtype.bits < 8)


@emit_operation.register(ops.LoadGlobal, Target)
def load_global(load: ops.LoadGlobal, _: Target, statement: Statement, function: Function) -> None:
    user, address = function.graph.coordinates.node(statement.links["USER"], User), address_of(load)
    if user.parameter is None:
        first = simplify((address.lane + address.uniform + address.constant) // (user.bits // 8))
        values = [function.index(first + i, user.dtype.bits) for i in range(len(load.slots))]
        function.registers.write(statement.links["TILE"], load.slots[0], len(values), function.builder.vector(values))
        return

    def read(element: str, width: int, extra: Expr) -> Value:
        pointer = global_pointer(function, user, address, extra)
        # Told of more alignment than a load needs, LLVM joins it to its neighbours and reads past the last of them.
        align = gcd(address.align & -address.align, -(-len(load.slots) * user.bits // 8))
        return _masked_load(function, load.mask, pointer, element, width, f"align {align}")

    load_into(function, load, statement.links["TILE"], user.bits, read)


@emit_operation.register(ops.StoreGlobal, Target)
def store_global(store: ops.StoreGlobal, _: Target, statement: Statement, function: Function) -> None:
    user, address = function.graph.coordinates.node(statement.links["USER"], User), address_of(store)
    value = stored_value(function, store, statement.links["TILE"], user.bits)
    text = f"store {value}, {global_pointer(function, user, address)}, align {address.align & -address.align}"
    function.where(store.mask, lambda: function.builder.do(text))


@emit_operation.register(ops.AtomicAdd, Target)
def _atomic_add(add: ops.AtomicAdd, target: Target, statement: Statement, function: Function) -> None:
    user = function.graph.coordinates.node(statement.links["USER"], User)
    if add.buffered or len(add.slots) > 1:
        raise GraphError(f"AtomicAdd {statement.tag} must be of one element, and not `buffered`")
    value, pointer = (
        function.registers.elements(statement.links["TILE"], add.slots),
        global_pointer(function, user, address_of(add)),
    )
    kind = "fadd" if user.dtype.is_float else "add"
    text = f'atomicrmw {kind} {pointer}, {value} syncscope("{device_scope(target)}") monotonic'
    old = function.where(add.mask, lambda: function.builder.emit(text, value.element))
    assert old is not None
    function.registers.write(statement.links["DEST"], add.slots[0], 1, old)


@emit_operation.register(ops.Fence, Target)
def _fence(_: ops.Fence, target: Target, __: Statement, function: Function) -> None:
    function.builder.do(f'fence syncscope("{device_scope(target)}") seq_cst')


order_within_wave = Visitor[None]("order_within_wave")
"""(target, function): keeps one lane's LDS accesses after the earlier ones of its wave's other lanes."""


def _lds_of(function: Function, statement: Statement) -> LDS:
    lds = function.graph.coordinates.node(statement.links["LDS"], LDS)
    if lds.private and function.last_private_access is not type(statement.operation):
        function.last_private_access = type(statement.operation)
        order_within_wave(function.graph.target, function)
    return lds


@emit_operation.register(ops.LoadLDSTile, Target)
def load_lds(load: ops.LoadLDSTile, target: Target, statement: Statement, function: Function) -> None:
    lds, address = _lds_of(function, statement), address_of(load)
    if load.transposed:
        raise GraphError(f"{target} has no transposing read of {len(load.slots)} {lds.dtype} elements")

    def read(element: str, width: int, extra: Expr) -> Value:
        pointer = lds_pointer(function, _sum(address.lane, address.uniform, extra), address.constant)
        return _masked_load(function, load.mask, pointer, element, width, f"align {address.align}{OTHER_SCOPE}")

    load_into(function, load, statement.links["TILE"], lds.dtype.bits, read)


@emit_operation.register(ops.StoreLDSTile, Target)
def _store_lds(store: ops.StoreLDSTile, _: Target, statement: Statement, function: Function) -> None:
    lds, address = _lds_of(function, statement), address_of(store)
    value = stored_value(function, store, statement.links["TILE"], lds.dtype.bits)
    pointer = lds_pointer(function, _sum(address.lane, address.uniform), address.constant)
    function.where(
        store.mask, lambda: function.builder.do(f"store {value}, {pointer}, align {address.align}{OTHER_SCOPE}")
    )
