"""Global accesses under a predicate, which needs no branch. A buffer's range check becomes part of it."""

from collections.abc import Iterator

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import GLOBAL_POINTER, Function, emit_operation
from rrfunc.codegen.memory import address_of, load_global, load_into, stored_value
from rrfunc.codegen.nvidia.ptx import operands, ptx, scalars
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import User
from rrfunc.ir.expressions import ZERO, Expr
from rrfunc.ir.graph import Statement
from rrfunc.targets import Nvidia

_WIDEST = 16


def _place(function: Function, access: ops.GlobalAccess, user: User, extra: Expr = ZERO) -> tuple[Value, Value]:
    """The predicate, and the pointer without the address's constants."""
    builder, address, live = function.builder, address_of(access), function.index(access.mask, 1)
    lane = address.lane if extra is ZERO else address.lane + extra
    if access.buffered:  # Only the lane's part is sure to fit 32 bits.
        live = builder.binary("and", live, builder.compare("icmp sge", function.index(address.lane), integer(0)))
    wide = builder.cast("zext", function.index(lane), "i64") if access.buffered else function.index(lane, 64)
    if address.uniform is not ZERO:
        wide = builder.binary("add", wide, function.index(address.uniform, 64))
    return live, builder.emit(f"getelementptr i8, {function.parameter(user.parameter)}, {wide}", GLOBAL_POINTER)


def _pieces(access: ops.Access, size: int) -> Iterator[tuple[int, int, str, str, int]]:
    """Each instruction's bytes, its constant offset, its suffix, and the type and number of its registers."""
    address = address_of(access)
    piece = min(_WIDEST, size & -size, address.align & -address.align)
    count = max(piece // 4, 1)
    suffix = f"{f'.v{count}' * (count > 1)}.b{8 * piece // count}"
    for first in range(0, size, piece):
        yield piece, address.constant + address.bias + first, suffix, "i32" if piece >= 4 else "i16", count


@emit_operation.register(ops.LoadGlobal, Nvidia)
def _load(load: ops.LoadGlobal, target: Nvidia, statement: Statement, function: Function) -> None:
    builder, user = function.builder, function.graph.coordinates.node(statement.links["USER"], User)
    if user.parameter is None:
        return load_global(load, target, statement, function)
    parameter = next(each for each in function.graph.parameters if each.name == user.parameter)
    never_written = ".nc" * (parameter.role == "input" and not parameter.elementwise)

    def read(element: str, width: int, extra: Expr) -> Value:
        live, pointer = _place(function, load, user, extra)
        parts = []
        for piece, offset, suffix, kind, count in _pieces(load, Value("", element, width).bits // 8):
            text = f"@${count} ld.global{never_written}{suffix} {operands(0, count)}, [${count + 1} + {offset}];"
            found = ptx(builder, text, live, pointer, updated=[Value("0", kind)] * count)
            parts += [builder.cast("trunc", each, "i8") if piece == 1 else each for each in found]
        return builder.bitcast(builder.vector(parts), element)

    return load_into(function, load, statement.links["TILE"], user.bits, read)


@emit_operation.register(ops.StoreGlobal, Nvidia)
def _store(store: ops.StoreGlobal, _: Nvidia, statement: Statement, function: Function) -> None:
    builder, user = function.builder, function.graph.coordinates.node(statement.links["USER"], User)
    value = stored_value(function, store, statement.links["TILE"], user.bits)
    live, pointer = _place(function, store, user)
    pieces = list(_pieces(store, value.bits // 8))
    parts = iter(scalars(builder, builder.bitcast(value, f"i{8 * min(pieces[0][0], 4)}")))
    for __, offset, suffix, kind, count in pieces:
        words = [builder.cast("zext", next(parts), kind) for _ in range(count)]
        ptx(builder, f"@$0 st.global{suffix} [$1 + {offset}], {operands(2, count)};", live, pointer, *words)
