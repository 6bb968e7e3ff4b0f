"""Link one self-contained AMDGPU object into the shared object that ROCm loads.

The output has three segments: read-only (headers, metadata, symbols and kernel descriptors), code, and `.dynamic`.
"""

from collections.abc import Iterator
from struct import Struct, pack, pack_into
from struct import error as StructError
from typing import NamedTuple

from rrfunc.errors import FormatError

FILE_HEADER = Struct("<16sHHIQQQIHHHHHH")
SEGMENT = Struct("<IIQQQQQQ")
SECTION = Struct("<IIQQQQIIQQ")
SYMBOL = Struct("<IBBHQQ")
RELOCATION = Struct("<QIIq")

ET_REL, ET_DYN, EM_AMDGPU = 1, 3, 224
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_NOTE, SHT_DYNSYM = 1, 2, 3, 4, 5, 6, 7, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR = 1, 2, 4, 6
PF_X, PF_W, PF_R = 1, 2, 4
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 0, 4, 5, 6, 10, 11
STB_LOCAL = 0

PAGE = 0x1000
SEGMENT_COUNT = 6

RELATIVE_RELOCATIONS = {5: ("<Q", 0, 64), 10: ("<I", 0, 32), 11: ("<I", 32, 32)}
"""REL64, REL32_LO and REL32_HI each write this format, first bit and width of symbol + addend - place."""


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    data: bytes
    align: int
    link: int = 0
    info: int = 0
    entry_bytes: int = 0


class Symbol(NamedTuple):
    name: bytes
    info: int
    visibility: int
    section: str
    offset: int
    size: int


class Place(NamedTuple):
    offset: int
    address: int


ORDER = ("", ".note", ".dynsym", ".hash", ".dynstr", ".rodata", ".text", ".dynamic", ".symtab", ".shstrtab")
COPIED = (".note", ".rodata", ".text")
_DAMAGE = (StructError, LookupError, ValueError, OverflowError)


def link(relocatable: bytes) -> bytes:
    """The code object for a relocatable object that refers to nothing outside itself."""
    try:
        header = FILE_HEADER.unpack_from(relocatable)
        if header[0][:6] != b"\x7fELF\x02\x01" or header[1:3] != (ET_REL, EM_AMDGPU):
            raise FormatError("only a relocatable AMDGPU ELF object can be linked")
        inputs = read_sections(relocatable)
        symbols = list(_symbols(inputs))
        exported = [symbol for symbol in symbols if symbol.info >> 4 != STB_LOCAL]
        copied = _copied_sections(inputs)
        # The tables hold addresses, which depend only on the tables' sizes: so measure them first.
        places = _lay_out(_output_sections(copied, exported, dict.fromkeys(ORDER, Place(0, 0))))
        outputs = _output_sections(copied, exported, places)
        image = _write(outputs, places, identity=header[0], flags=header[7])
        _relocate(image, inputs, symbols, places)
    except _DAMAGE as fault:
        raise FormatError(f"the object to link is damaged ({fault})") from None
    return bytes(image)


def read_sections(image: bytes) -> list[Section]:
    try:
        *_, table, _, _, _, _, _, count, names_index = FILE_HEADER.unpack_from(image)
        rows = [SECTION.unpack_from(image, table + index * SECTION.size) for index in range(count)]
        names = rows[names_index][4]
        return [
            Section(_string(image, names + name).decode(), kind, flags, image[start : start + size], align, link, info)
            for name, kind, flags, _, start, size, link, info, align, _ in rows
        ]
    except _DAMAGE as fault:
        raise FormatError(f"the object's sections are damaged ({fault})") from None


def _string(table: bytes, start: int) -> bytes:
    return table[start : table.index(0, start)]


def _symbols(sections: list[Section]) -> Iterator[Symbol]:
    table = {section.kind: section for section in sections}[SHT_SYMTAB]
    for name, info, visibility, index, offset, size in SYMBOL.iter_unpack(table.data):
        section = sections[index].name if index < len(sections) else "absolute"
        yield Symbol(_string(sections[table.link].data, name), info, visibility, section, offset, size)


def _copied_sections(inputs: list[Section]) -> list[Section]:
    loaded = {section.name: section for section in inputs if section.flags & SHF_ALLOC and section.data}
    if sorted(loaded) != sorted(COPIED):
        raise FormatError(f"a kernel's object must load just {', '.join(COPIED)}, but this has {', '.join(loaded)}")
    if any(section.align > PAGE for section in loaded.values()):
        raise FormatError(f"no section of a kernel's object may be aligned to more than {PAGE} bytes")
    return [loaded[name] for name in COPIED]


def _defined(symbol: Symbol) -> Symbol:
    if symbol.section not in COPIED:
        raise FormatError(f"the kernel uses {symbol.name.decode()}, which its object does not define")
    return symbol


def _output_sections(copied: list[Section], exported: list[Symbol], places: dict[str, Place]) -> list[Section]:
    names, table = b"\0", bytes(SYMBOL.size)
    for name, info, visibility, section, offset, size in map(_defined, exported):
        table += SYMBOL.pack(len(names), info, visibility, ORDER.index(section), places[section].address + offset, size)
        names += name + b"\0"
    # One bucket, whose chain runs from the last symbol down to the first, suits any hash.
    count = len(exported)
    hashes = pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    dynamic = pack(
        "<12Q",
        *(DT_SYMTAB, places[".dynsym"].address, DT_SYMENT, SYMBOL.size),
        *(DT_STRTAB, places[".dynstr"].address, DT_STRSZ, len(names)),
        *(DT_HASH, places[".hash"].address, DT_NULL, 0),
    )
    strings = ORDER.index(".dynstr")
    made = [
        Section("", 0, 0, b"", 0),
        Section(".dynsym", SHT_DYNSYM, SHF_ALLOC, table, 8, strings, 1, SYMBOL.size),
        Section(".hash", SHT_HASH, SHF_ALLOC, hashes, 4, ORDER.index(".dynsym"), 0, 4),
        Section(".dynstr", SHT_STRTAB, SHF_ALLOC, names, 1),
        Section(".dynamic", SHT_DYNAMIC, SHF_ALLOC | SHF_WRITE, dynamic, 8, strings, 0, 16),
        Section(".symtab", SHT_SYMTAB, 0, table, 8, strings, 1, SYMBOL.size),
        Section(".shstrtab", SHT_STRTAB, 0, "\0".join((*ORDER, "")).encode(), 1),
    ]
    return sorted(made + copied, key=lambda section: ORDER.index(section.name))


def _aligned(offset: int, align: int) -> int:
    return offset + -offset % max(align, 1)


def _lay_out(sections: list[Section]) -> dict[str, Place]:
    """Segments share pages in the file, but each starts on a page of its own in memory."""
    places, offset, shift = {"": Place(0, 0)}, FILE_HEADER.size + SEGMENT_COUNT * SEGMENT.size, 0
    for section in sections[1:]:
        offset = _aligned(offset, section.align)
        if section.flags & (SHF_EXECINSTR | SHF_WRITE):
            shift += PAGE
        places[section.name] = Place(offset, offset + shift if section.flags & SHF_ALLOC else 0)
        offset += len(section.data)
    return places


def _write(sections: list[Section], places: dict[str, Place], identity: bytes, flags: int) -> bytearray:
    sizes = {section.name: len(section.data) for section in sections}

    def segment(kind: int, access: int, place: Place, size: int, align: int) -> bytes:
        return SEGMENT.pack(kind, access, place.offset, place.address, place.address, size, size, align)

    table = _aligned(places[ORDER[-1]].offset + sizes[ORDER[-1]], 8)
    counts = FILE_HEADER.size, SEGMENT.size, SEGMENT_COUNT, SECTION.size, len(ORDER), ORDER.index(".shstrtab")
    image = bytearray(FILE_HEADER.pack(identity, ET_DYN, EM_AMDGPU, 1, 0, FILE_HEADER.size, table, flags, *counts))
    image += segment(PT_PHDR, PF_R, Place(FILE_HEADER.size, FILE_HEADER.size), SEGMENT_COUNT * SEGMENT.size, 8)
    image += segment(PT_LOAD, PF_R, Place(0, 0), places[".rodata"].offset + sizes[".rodata"], PAGE)
    image += segment(PT_LOAD, PF_R | PF_X, places[".text"], sizes[".text"], PAGE)
    image += segment(PT_LOAD, PF_R | PF_W, places[".dynamic"], sizes[".dynamic"], PAGE)
    image += segment(PT_DYNAMIC, PF_R | PF_W, places[".dynamic"], sizes[".dynamic"], 8)
    image += segment(PT_NOTE, PF_R, places[".note"], sizes[".note"], 4)
    for section in sections[1:]:
        image += bytes(places[section.name].offset - len(image)) + section.data
    image += bytes(table - len(image))
    name_offset = 0
    for name, kind, access, data, align, link, info, entry_bytes in sections:
        offset, address = places[name]
        image += SECTION.pack(name_offset, kind, access, address, offset, len(data), link, info, align, entry_bytes)
        name_offset += len(name) + 1
    return image


def _relocate(image: bytearray, inputs: list[Section], symbols: list[Symbol], places: dict[str, Place]) -> None:
    for section in inputs:
        if section.kind != SHT_RELA or inputs[section.info].name not in COPIED:
            continue
        patched = places[inputs[section.info].name]
        for offset, kind, index, addend in RELOCATION.iter_unpack(section.data):
            symbol = _defined(symbols[index])
            if kind not in RELATIVE_RELOCATIONS:
                raise FormatError(f"relocation type {kind}, against {symbol.name.decode()}, needs a full linker")
            form, first_bit, width = RELATIVE_RELOCATIONS[kind]
            distance = places[symbol.section].address + symbol.offset + addend - (patched.address + offset)
            pack_into(form, image, patched.offset + offset, (distance >> first_bit) % (1 << width))
