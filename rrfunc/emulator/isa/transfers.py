"""Loads, stores and atomics, in every address space."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rrfunc.emulator.bits import Array, lane_bytes, lane_words, pack, unpack, unsigned
from rrfunc.emulator.hardware import DEVICE_SCOPES
from rrfunc.emulator.isa import addressing
from rrfunc.emulator.isa.addressing import BufferLocator, Locator
from rrfunc.emulator.isa.floats import encode, values_of
from rrfunc.emulator.isa.operands import Action, Operands, Reader, Traffic, Unknown, Writer
from rrfunc.emulator.memory import Access, GlobalMemory, LocalMemory, access_by
from rrfunc.emulator.ordering import Manner
from rrfunc.emulator.registers import GLOBAL_BIT, LDS_BIT, SCRATCH_BIT
from rrfunc.emulator.waves import Waves
from rrfunc.numerics.dtypes import bf16

_VECTOR = re.compile(r"(buffer|global|flat|scratch)_(load|store|atomic)_(\w+)")
_LDS = re.compile(r"ds_(read|write|load|store)(2|2st64|_2addr_stride64|_2addr)?_(\w+?)(?:_tr_b(4|6|8|16))?")
_SIZES = {"byte": 1, "short": 2, "dword": 4} | {f"dwordx{n}": 4 * n for n in (2, 3, 4, 8, 16)}
_SIZES |= {f"b{8 * n}": n for n in (1, 2, 4, 8, 12, 16, 32, 64)}
_SIZES |= {"ubyte": 1, "sbyte": 1, "ushort": 2, "sshort": 2, "u8": 1, "i8": 1, "u16": 2, "i16": 2}
_CACHE_MODIFIERS = ("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "th", "scope")


class _Format(NamedTuple):
    size: int
    is_signed: bool
    half: int | None
    """The half of the register that a d16 form moves."""


class _Place(NamedTuple):
    locate: Locator
    memory: Callable[[Waves], GlobalMemory | LocalMemory]
    bit: int


def _format(name: str) -> _Format | None:
    width = re.sub(r"_?d16(_hi)?_?", "", name)
    if width not in _SIZES:
        return None
    half = int("d16_hi" in name) if "d16" in name else None
    return _Format(_SIZES[width], width in ("sbyte", "sshort", "i8", "i16"), half)


def _extend(data: Array, form: _Format) -> Array:
    return data.view(f"{'i' if form.is_signed else 'u'}{form.size}")[..., 0]


def _loaded(operands: Operands, text: str, form: _Format, pieces: int = 1) -> Writer:
    """Writes [wave, lane, byte] to the destination of a load."""
    if form.size >= 4:
        write_words = operands.words_destination(text, pieces * form.size // 4)
        operands.loads = operands.defines
        return lambda waves, data: write_words(waves, lane_words(data))
    kind = "u32" if form.half is None else "u16"
    # With ECC, which every CDNA part has, a d16 load zeroes the other half.
    write = operands.destination(text, kind, form.half or 0, keeps_rest=operands.gpu.is_rdna)
    operands.loads = operands.defines
    return lambda waves, data: write(waves, _extend(data, form))


def _stored(operands: Operands, texts: list[str], form: _Format) -> Reader:
    """Reads the data of a store as [wave, lane, byte]."""
    readers = [operands.words(text, -(-form.size // 4)) for text in texts]
    start = 2 * (form.half or operands.register(texts[0], is_vector=True).half or 0)
    chosen = slice(start, start + len(texts) * form.size)
    return lambda waves: lane_bytes(np.concatenate([read(waves) for read in readers]))[..., chosen]


def _note_traffic(operands: Operands, locate: Locator, is_store: bool) -> None:
    """Call this while only the address operands have been read."""
    operands.traffic = Traffic(locate, operands.uses, is_store)


def _note_manner(operands: Operands, verb: str, compares: bool = False) -> Manner:
    """Takes the cache modifiers. On CDNA every atomic has device scope, and one bit asks for its result."""
    given = {name: operands.modifiers.pop(name) for name in _CACHE_MODIFIERS if name in operands.modifiers}
    if operands.gpu.is_rdna:
        is_coherent = given.get("scope") in DEVICE_SCOPES
    else:
        is_coherent = verb == "atomic" or "sc1" in given or ("glc" in given and verb == "load")
    returns = verb == "load" or (
        verb == "atomic" and ("glc" in given or "sc0" in given or "RETURN" in given.get("th", ""))
    )
    operands.manner = Manner(verb != "store", verb != "load", is_coherent, returns, compares)
    return operands.manner


def decode_transfer(operands: Operands) -> Action | None:
    if found := _LDS.fullmatch(operands.opcode):
        form = _format(found[3])
        return form and _lds(operands, found, form)
    if operands.opcode.startswith("s_load_"):
        form = _format(operands.opcode.removeprefix("s_load_"))
        return form and _scalar_load(operands, form)
    if found := _VECTOR.fullmatch(operands.opcode):
        return _vector(operands, *found.groups())
    return None


def _scalar_load(operands: Operands, form: _Format) -> Action:
    operands.expect(3)
    _note_manner(operands, "load")
    locate, write = addressing.scalar_locator(operands, form.size), _loaded(operands, operands.items[0], form)
    operands.queue = "scalar"
    operands.uses |= GLOBAL_BIT
    return lambda waves: write(waves, waves.memory.load(waves, locate(waves)))


def _lds(operands: Operands, name: re.Match[str], form: _Format) -> Action:
    is_store, stride = name[1] in ("write", "store"), 0 if not name[2] else 64 if "64" in name[2] else 1
    operands.expect(3 if is_store and stride else 2)
    locate = addressing.lds_locator(operands, operands.items[not is_store], form.size, stride)
    _note_traffic(operands, locate, is_store)
    operands.queue = "lds"
    if is_store:
        read = _stored(operands, operands.items[1:], form)
        # Values that steer a kernel are narrow; following every tile through LDS would make estimates slow.
        operands.defines |= LDS_BIT if form.size <= 8 and not stride else 0
        return lambda waves: waves.lds.store(waves, locate(waves), read(waves))
    operands.uses |= LDS_BIT
    write = _loaded(operands, operands.items[0], form, 2 if stride else 1)
    if not name[4]:
        return lambda waves: write(waves, waves.lds.load(waves, locate(waves)))
    width, alignment = int(name[4]), 16 if form.size == 12 else 8

    def transpose(waves: Waves) -> None:
        access = locate(waves)
        if waves.twin and (wrong := (access.addresses[..., 0] % alignment != 0) | ~waves.active_lanes()).any():
            raise waves.fault(f"a transposing read needs every lane on and {alignment}-byte alignment", wrong)
        codes = unpack(waves.lds.load(waves, access), width)
        turned = codes.reshape(-1, codes.shape[-1], 16).transpose(0, 2, 1).reshape(codes.shape)
        write(waves, pack(turned, width))

    return transpose


def _vector(operands: Operands, space: str, verb: str, name: str) -> Action | None:
    items, returns = operands.items, _note_manner(operands, verb, "cmpswap" in name).returns
    to_lds = verb == "load" and (operands.flag("lds") or name.startswith("lds_"))
    atomic = _atomic_named(name) if verb == "atomic" else None
    form = _Format(atomic.dtype.itemsize, False, None) if atomic else _format(name.removeprefix("lds_"))
    if form is None or (verb == "atomic" and atomic is None):
        return None
    has_result = (verb == "load" and not to_lds) or (verb == "atomic" and returns)
    if space == "buffer":
        operands.expect(3 if to_lds else 4)
        data, address = items[0], items[-3:]
    else:
        items += ["off"] * (space == "flat")
        operands.expect(2 + has_result + (verb != "load"))
        data, address = items[-2], [items[has_result], items[-1]]
    offset = operands.number("offset")
    place = _place(operands, space, address, form.size, offset)
    _note_traffic(operands, place.locate, verb != "load")
    operands.queue = "store" if operands.gpu.is_rdna and not has_result else "load"
    if to_lds:
        return _load_to_lds(operands, place, form, offset)
    if atomic:
        return _atomic(operands, place, atomic, data, has_result)
    if verb == "store":
        return _store(operands, place, _stored(operands, [data], form))
    operands.uses |= place.bit
    write = _loaded(operands, items[0], form)
    return lambda waves: write(waves, place.memory(waves).load(waves, place.locate(waves)))


def _place(operands: Operands, space: str, address: list[str], size: int, offset: int) -> _Place:
    if space == "buffer":
        buffer = BufferLocator(operands, address, size, offset)
        bit = GLOBAL_BIT | SCRATCH_BIT * (operands.gpu.name == "gfx90a")
        return _Place(buffer, lambda waves: waves.scratch if buffer.is_scratch(waves) else waves.memory, bit)
    if space == "scratch":
        locate = addressing.scratch_locator(operands, address[0], address[1], size, offset)
        return _Place(locate, lambda waves: waves.scratch, SCRATCH_BIT)
    locate = addressing.global_locator(operands, address[0], address[1], size, offset)
    return _Place(locate, lambda waves: waves.memory, GLOBAL_BIT)


def _load_to_lds(operands: Operands, place: _Place, form: _Format, offset: int) -> Action:
    gpu = operands.gpu
    if gpu.is_rdna or form.size not in ((1, 2, 4, 12, 16) if gpu.name == "gfx950" else (1, 2, 4)):
        raise Unknown(f"{gpu.name} cannot load {form.size} bytes a lane straight into LDS")
    m0, usable = operands.source("m0", "u32"), 0x3FFFF if gpu.name == "gfx950" else 0xFFFF
    lanes = np.arange(gpu.lanes) * (16 if form.size > 4 else 4) + offset

    def run(waves: Waves) -> None:
        source = place.locate(waves)
        data = waves.memory.load(waves, source)
        if form.size < 4:
            data = _extend(data, form).astype(np.uint32)[..., None].view(np.uint8)
        target = access_by(waves.active, ((m0(waves) & usable) + lanes)[..., None], data.shape[-1])
        if waves.twin:
            _refuse_misaligned(waves, source, min(form.size, 4), "the source of a load into LDS")
            _refuse_misaligned(waves, target, 4, "the place of a load into LDS")
        waves.lds.store(waves, target, data, queue="load")

    return run


def _refuse_misaligned(waves: Waves, access: Access, alignment: int, what: str) -> None:
    """Plain loads and stores take any address, since the driver always sets the unaligned mode."""
    if (excess := access.chosen(access.addresses) % alignment).any():
        message = f"{what} must be aligned to {alignment} bytes, and lane {{lane}} has address {{address:#x}}"
        raise access.fault(waves, int(excess.argmax()), message)


def _refuse_undefined(waves: Waves, locate: Locator, read: Reader) -> None:
    """Compare what the waves are about to write with what their twin would."""
    if not waves.forked or waves.twin is None:
        return
    footprints = []
    for world in (waves, waves.twin):
        access = locate(world)
        addresses = access.chosen(access.addresses)[:, None] + np.arange(access.size)
        written = access.spread(np.ones((len(addresses), access.size), np.uint8)).astype(np.bool_)
        data = read(world).reshape(*world.shape, -1, written.shape[-1])
        start = np.where(written.any(axis=-1), access.addresses[..., 0], -1)
        footprints.append((written, start, data * written[..., None, :]))
    for what, first, second in zip(("whether it writes", "its address", "its data"), *footprints, strict=True):
        if (differs := (first != second).reshape(*waves.shape, -1).any(axis=-1)).any():
            lane = int(differs.argmax()) % waves.shape[1]
            cause = "depends on a register or LDS that nothing has written"
            raise waves.fault(f"undefined data reaches memory: in lane {lane}, {what} {cause}", differs)


def _store(operands: Operands, place: _Place, read: Reader) -> Action:
    operands.defines |= place.bit & SCRATCH_BIT

    def run(waves: Waves) -> None:
        memory = place.memory(waves)
        if memory is waves.memory:
            if waves.is_twin:
                return
            _refuse_undefined(waves, place.locate, read)
        memory.store(waves, place.locate(waves), read(waves))

    return run


class _Atomic(NamedTuple):
    dtype: np.dtype[Any]
    combine: Callable[..., Any]
    sources: int = 1


def _add_pairs(old: Array, new: Array) -> Any:
    return (old.view(np.float16) + new.view(np.float16)).view(np.uint32)


def _add_bf16_pairs(old: Array, new: Array) -> Any:
    total = values_of(bf16)[old.view(np.uint16)] + values_of(bf16)[new.view(np.uint16)]
    return encode(total, bf16).astype(np.uint16).view(np.uint32)


_COMBINE: dict[str, Callable[..., Any]] = {
    "swap": lambda old, new: new,
    "cmpswap": lambda old, new, expected: np.where(old == expected, new, old),
    "add": np.add,
    "sub": np.subtract,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
_ATOMIC = re.compile(rf"([su](?=m))?({'|'.join(_COMBINE)})(?:_num)?(?:_([buif])(32|64)|(_x2))?")


def _atomic_named(name: str) -> _Atomic | None:
    if name in ("pk_add_f16", "pk_add_bf16"):
        return _Atomic(np.dtype(np.uint32), _add_pairs if name == "pk_add_f16" else _add_bf16_pairs)
    if not (found := _ATOMIC.fullmatch(name)):
        return None
    kind = "i" if found[1] == "s" else (found[3] or "u").replace("b", "u")
    size = 8 if found[5] or found[4] == "64" else 4
    return _Atomic(np.dtype(f"{kind}{size}"), _COMBINE[found[2]], 1 + (found[2] == "cmpswap"))


def _atomic(operands: Operands, place: _Place, atomic: _Atomic, data: str, returns: bool) -> Action:
    size = atomic.dtype.itemsize
    read = _stored(operands, [data], _Format(size * atomic.sources, False, None))
    result = operands.register(operands.items[0], is_vector=True)
    name = f"{operands.items[0][0]}[{result.row % 256}:{result.row % 256 + size // 4 - 1}]"
    write = _loaded(operands, name, _Format(size, False, None)) if returns else None
    operands.uses |= GLOBAL_BIT
    operands.runs_on_twin = False

    def run(waves: Waves) -> None:
        _refuse_undefined(waves, place.locate, read)
        access = place.locate(waves)
        if waves.twin:
            _refuse_misaligned(waves, access, size, "an atomic")
        waves.memory.note_atomic(waves, access)
        sources = np.moveaxis(read(waves).view(atomic.dtype), -1, 0).copy()
        seen = np.zeros((*waves.shape, size), np.uint8)
        for turn in _turns(access):
            old = waves.memory.load(waves, turn, is_noted=True)
            seen |= old
            new = np.ascontiguousarray(atomic.combine(old.view(atomic.dtype)[..., 0], *sources), atomic.dtype)
            changes, updated = waves.memory.changes, unsigned(new)[..., None].view(np.uint8)
            waves.memory.store(waves, turn, updated, is_noted=True)
            # An atomic that changes nothing, as in a spin on a lock, is no progress.
            waves.memory.changes = changes + (turn.rows(old).tobytes() != turn.rows(updated).tobytes())
        if waves.memory.atomic_result is not None:
            seen.view(f"u{size}")[...] = waves.memory.atomic_result
        if write:
            write(waves, seen)

    return run


def _turns(access: Access) -> list[Access]:
    """Split an access so that lanes with one address come one after another, in the order of the waves."""
    addresses = access.chosen(access.addresses)
    order = np.argsort(addresses, kind="stable")
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(addresses[order], addresses[order])
    places = np.full(access.addresses.size, -1)
    places[access.chosen(np.arange(len(places)).reshape(access.addresses.shape))] = ranks
    turns = range(ranks.max(initial=-1) + 1)
    return [access._replace(active=(places == turn).reshape(access.addresses.shape)) for turn in turns]
