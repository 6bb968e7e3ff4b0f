"""Accesses through buffer descriptors, and LDS reads that transpose."""

from functools import partial, reduce

from attrs import evolve

from rrfunc.codegen.builder import Value, integer
from rrfunc.codegen.function import Function, emit_operation
from rrfunc.codegen.indices import signed_bits
from rrfunc.codegen.memory import (
    DIRECT_SCOPE,
    OTHER_SCOPE,
    address_of,
    lds_pointer,
    load_global,
    load_into,
    load_lds,
    store_global,
    stored_value,
)
from rrfunc.errors import GraphError, TargetError
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import LDS, User
from rrfunc.ir.expressions import TRUE, ZERO, Conditional, Expr, LessThan, literal
from rrfunc.ir.graph import Statement
from rrfunc.ir.simplify import conjunction, conjuncts, is_uniform
from rrfunc.targets import Amd

_DESCRIPTOR_FLAGS = {"gfx1201": 0x31027000, "gfx1250": 0}
_CDNA_FLAGS = 0x27000
_SHARED_MASKS, _MASKS_FOR_A_COPY = 48, 8
_HAZARDOUS_STORE_BITS = 64
"""A wider store needs a wait state before its data is overwritten, which LLVM 22 adds only if `soffset` is 0."""


def _operands(function: Function, access: ops.GlobalAccess, user: User, extra: Expr = ZERO) -> list[Value]:
    """The descriptor, the lane's offset and the wave's.

    Accounts differ on whether the range check counts the wave's offset, so nothing here relies on it: the range
    is either all that a lane's offset can reach, or nothing. In a large tensor it moves the descriptor instead.
    """
    builder, address, terms = function.builder, address_of(access), conjuncts(access.mask)
    shared = conjunction(filter(is_uniform, terms))
    own = conjunction(term for term in terms if not is_uniform(term))

    start, wave = (address.uniform + address.bias, ZERO) if user.large else (literal(address.bias), address.uniform)

    def descriptor() -> Value:
        base = function.parameter(user.parameter)
        if start is not ZERO:
            base = builder.emit(f"getelementptr i8, {base}, {function.index(start, 64)}", base.element)
        # LLVM lets descriptors share equal words, and then copies them into place in every iteration of a loop.
        reach: Expr = literal(ops.OUT_OF_RANGE - 1 - function.arguments[str(user.parameter)][0].offset)
        size = function.index(reach if shared is TRUE else Conditional(shared, reach, ZERO), 64)
        flags = integer(_DESCRIPTOR_FLAGS.get(function.graph.target.name, _CDNA_FLAGS))
        return builder.call("llvm.amdgcn.make.buffer.rsrc", "ptr addrspace(8)", 1, base, "i16 0", size, flags)

    lane = address.lane if extra is ZERO else address.lane + extra
    key = user.parameter, start, shared
    return [function.once(key, descriptor), _masked(function, lane, own), function.index(wave)]


def _masked(function: Function, offset: Expr, mask: Expr) -> Value:
    """LLVM keeps a comparison in scalar registers until its last use, so many masks would spill.

    Past the first few, they compare with a copy of the size that LLVM cannot see through, made anew now and then.
    """
    builder, refused = function.builder, literal(ops.OUT_OF_RANGE)
    offset = offset if mask is TRUE else Conditional(mask, offset, refused)
    function.masked_accesses += isinstance(offset, Conditional)
    if function.masked_accesses <= _SHARED_MASKS or not (isinstance(offset, Conditional) and offset.rhs is refused):
        return function.index(offset)

    def holds(term: Expr) -> Value:
        if not (isinstance(term, LessThan) and is_uniform(term.rhs) and signed_bits(*term.operands) == 32):
            return function.index(term, 1)
        hide = f'call i32 asm sideeffect "", "=s,0"({function.index(term.rhs)})'
        key = "hidden", term.rhs, function.masked_accesses // _MASKS_FOR_A_COPY
        size = function.once(key, lambda: builder.emit(hide, "i32"))
        return builder.compare("icmp slt", function.index(term.lhs), size)

    whole = reduce(partial(builder.binary, "and"), map(holds, conjuncts(offset.condition)))
    return builder.select(whole, function.index(offset.lhs), integer(ops.OUT_OF_RANGE))


def _with_constant(function: Function, access: ops.GlobalAccess, user: User, extra: Expr = ZERO) -> list[Value]:
    descriptor, lane, wave = _operands(function, access, user, extra)
    if constant := address_of(access).constant:
        lane = function.builder.binary("add nuw", lane, integer(constant))
    return [descriptor, lane, wave, integer(0)]


def _check_width(access: ops.Access, bits: int, statement: Statement) -> None:
    if len(access.slots) > 1 and len(access.slots) * bits not in (8, 16, 32, 64, 96, 128):
        raise GraphError(f"no instruction moves the {len(access.slots)} elements of access {statement.tag} at once")


@emit_operation.register(ops.LoadGlobal, Amd)
def _load(load: ops.LoadGlobal, target: Amd, statement: Statement, function: Function) -> None:
    user = function.graph.coordinates.node(statement.links["USER"], User)
    if not load.buffered or user.parameter is None:
        return load_global(load, target, statement, function)
    _check_width(load, user.bits, statement)

    def read(element: str, width: int, extra: Expr) -> Value:
        operands = _with_constant(function, load, user, extra)
        return function.builder.call("llvm.amdgcn.raw.ptr.buffer.load", element, width, *operands)

    return load_into(function, load, statement.links["TILE"], user.bits, read)


@emit_operation.register(ops.StoreGlobal, Amd)
def _store(store: ops.StoreGlobal, target: Amd, statement: Statement, function: Function) -> None:
    if not store.buffered:
        return store_global(store, target, statement, function)
    user = function.graph.coordinates.node(statement.links["USER"], User)
    _check_width(store, user.bits, statement)
    value = stored_value(function, store, statement.links["TILE"], user.bits)
    if len(store.slots) * user.bits > _HAZARDOUS_STORE_BITS and not user.large:
        address = address_of(store)
        store = evolve(store, address=evolve(address, lane=address.lane + address.uniform, uniform=ZERO))
    return function.builder.call_void("llvm.amdgcn.raw.ptr.buffer.store", value, *_with_constant(function, store, user))


@emit_operation.register(ops.LoadTileDirect2LDS, Amd)
def _direct(copy: ops.LoadTileDirect2LDS, target: Amd, statement: Statement, function: Function) -> None:
    user, place = function.graph.coordinates.node(statement.links["USER"], User), address_of(copy.store)
    size = len(copy.load.slots) * user.bits // 8
    if size not in target.direct_to_lds_bytes or not copy.load.buffered:
        raise TargetError(f"{target} cannot load {size} bytes a lane straight into LDS")
    descriptor, lane, wave = _operands(function, copy.load, user)
    operands = descriptor, lds_pointer(function, place.uniform), integer(size), lane, wave, integer(place.constant)
    function.builder.call_void("llvm.amdgcn.raw.ptr.buffer.load.lds", *operands, integer(0), suffix=DIRECT_SCOPE)


@emit_operation.register(ops.LoadLDSTile, Amd)
def _read(load: ops.LoadLDSTile, target: Amd, statement: Statement, function: Function) -> None:
    bits, count = function.graph.coordinates.node(statement.links["LDS"], LDS).dtype.bits, len(load.slots)
    size = 96 if bits == 6 else 64
    if not load.transposed or bits not in target.transposing_reads or count * bits != size:
        return load_lds(load, target, statement, function)
    address = address_of(load)
    pointer = lds_pointer(function, address.lane + address.uniform, address.constant)
    like = Value("", "i16", 4) if bits == 16 else Value("", "i32", size // 32)
    call = f"call {like.type} @llvm.amdgcn.ds.read.tr{bits}.b{size}({pointer}){OTHER_SCOPE}"
    value = function.builder.emit(call, like.element, like.width)
    return function.registers.write(statement.links["TILE"], load.slots[0], count, value, True)
