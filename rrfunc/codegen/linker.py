"""Link one self-contained AMDGPU object into the shared object that ROCm loads, laid out as `ld.lld -shared` does.

ROCr reads the segments and the dynamic table, but HIP reads the sections, and crashes where one is missing.
"""

from collections.abc import Iterator
from functools import reduce
from struct import Struct, pack, pack_into
from struct import error as StructError
from typing import NamedTuple

from rrfunc.errors import FormatError

FILE_HEADER = Struct("<16sHHIQQQIHHHHHH")
SEGMENT = Struct("<IIQQQQQQ")
SECTION = Struct("<IIQQQQIIQQ")
SYMBOL = Struct("<IBBHQQ")
RELOCATION = Struct("<QIIq")

ELF64_MAGIC = b"\x7fELF\x02\x01"
ET_REL, ET_DYN, EM_AMDGPU = 1, 3, 224
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS = range(1, 9)
SHT_DYNSYM, SHT_GNU_HASH = 11, 0x6FFFFFF6
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE, SHF_STRINGS = 1, 2, 4, 0x10, 0x20
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR, PT_GNU_STACK, PT_GNU_RELRO = 1, 2, 4, 6, 0x6474E551, 0x6474E552
PF_X, PF_W, PF_R = 1, 2, 4
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_GNU_HASH = 0, 4, 5, 6, 10, 11, 0x6FFFFEF5
STB_LOCAL, STT_SECTION, STV_HIDDEN, SHN_ABS = 0, 3, 2, 0xFFF1

PAGE = 0x1000
SEGMENT_COUNT = 8

REL64 = 5
RELATIVE_RELOCATIONS = {REL64: ("<Q", 0, 64), 10: ("<I", 0, 32), 11: ("<I", 32, 32)}
"""REL64, REL32_LO and REL32_HI each write this format, first bit and width of symbol + addend - place."""

ORDER = (
    *("", ".note", ".dynsym", ".gnu.hash", ".hash", ".dynstr", ".rodata", ".text", ".dynamic", ".relro_padding"),
    *(".AMDGPU.gpr_maximums", ".comment", ".symtab", ".shstrtab", ".strtab"),
)
COPIED = (".note", ".rodata", ".text")
ABSOLUTE = "*ABS*"
_DAMAGE = (StructError, LookupError, ValueError, OverflowError)


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    data: bytes
    align: int
    link: int = 0
    info: int = 0
    entry_bytes: int = 0
    address: int = 0


class Symbol(NamedTuple):
    name: bytes
    info: int
    visibility: int
    section: str
    offset: int
    size: int


class Relocation(NamedTuple):
    section: str
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class Object(NamedTuple):
    """What a link starts from. `identity` and `flags` are the ELF header's, which name the ABI and the GPU."""

    identity: bytes
    flags: int
    sections: list[Section]
    symbols: list[Symbol]
    relocations: list[Relocation]


class Place(NamedTuple):
    offset: int
    address: int


def link(relocatable: bytes | Object) -> bytes:
    """The code object for a relocatable object that refers to nothing outside itself."""
    source = relocatable if isinstance(relocatable, Object) else read_object(relocatable, ET_REL)
    try:
        # The tables hold addresses, which depend only on the tables' sizes: so measure them first.
        places = _lay_out(_output_sections(source, dict.fromkeys(ORDER, Place(0, 0))))
        image = _write(source, _output_sections(source, places), places)
        for relocation in source.relocations:
            _relocate(image, relocation, places)
    except _DAMAGE as fault:
        raise FormatError(f"the object to link is damaged ({fault})") from None
    return bytes(image)


def read_object(image: bytes, kind: int) -> Object:
    """`kind` is ET_REL or ET_DYN."""
    try:
        identity, *kinds, _, _, _, _, flags = FILE_HEADER.unpack_from(image)[:8]
        if not identity.startswith(ELF64_MAGIC) or kinds != [kind, EM_AMDGPU]:
            raise FormatError(f"this is no {'relocatable' if kind == ET_REL else 'linked'} AMDGPU ELF object")
        sections = read_sections(image)
        symbols = list(_symbols(sections))
        relocations = [
            Relocation(sections[table.info].name, offset, form, symbols[index], addend)
            for table in sections
            if table.kind == SHT_RELA and sections[table.info].name in COPIED
            for offset, form, index, addend in RELOCATION.iter_unpack(table.data)
        ]
    except _DAMAGE as fault:
        raise FormatError(f"the object is damaged ({fault})") from None
    return Object(identity, flags, sections, symbols[1:], relocations)


def read_sections(image: bytes) -> list[Section]:
    try:
        *_, table, _, _, _, _, _, count, names_index = FILE_HEADER.unpack_from(image)
        rows = [SECTION.unpack_from(image, table + index * SECTION.size) for index in range(count)]
        sections = []
        for name_offset, kind, flags, address, start, size, link, info, align, _ in rows:
            name, size = _string(image, rows[names_index][4] + name_offset).decode(), size * (kind != SHT_NOBITS)
            if start + size > len(image):
                raise ValueError(f"{name} runs past the end")
            sections.append(Section(name, kind, flags, image[start : start + size], align, link, info, 0, address))
    except _DAMAGE as fault:
        raise FormatError(f"the object's sections are damaged ({fault})") from None
    return sections


def _string(table: bytes, start: int) -> bytes:
    return table[start : table.index(0, start)]


def _symbols(sections: list[Section]) -> Iterator[Symbol]:
    tables = {section.kind: section for section in sections}
    table = tables.get(SHT_SYMTAB) or tables[SHT_DYNSYM]
    for name, info, visibility, index, value, size in SYMBOL.iter_unpack(table.data):
        section, start = (ABSOLUTE, 0) if index >= len(sections) else (sections[index].name, sections[index].address)
        yield Symbol(_string(sections[table.link].data, name), info, visibility, section, value - start, size)


def _copied_sections(inputs: list[Section]) -> list[Section]:
    loaded = {section.name: section for section in inputs if section.flags & SHF_ALLOC and section.data}
    if sorted(loaded) != sorted(COPIED):
        raise FormatError(f"a kernel's object must load just {', '.join(COPIED)}, but this has {', '.join(loaded)}")
    if any(section.align > PAGE for section in loaded.values()):
        raise FormatError(f"no section of a kernel's object may be aligned to more than {PAGE} bytes")
    return [loaded[name] for name in COPIED]


def _address(symbol: Symbol, places: dict[str, Place]) -> int:
    if symbol.section not in (*COPIED, ".dynamic", ABSOLUTE):
        raise FormatError(f"the kernel uses {symbol.name.decode()}, which its object does not define")
    return symbol.offset + (0 if symbol.section == ABSOLUTE else places[symbol.section].address)


def _string_table(names: list[bytes]) -> tuple[bytes, dict[bytes, int]]:
    table, offsets = b"\0", {b"": 0}
    for name in names:
        if name not in offsets:
            offsets[name] = len(table)
            table += name + b"\0"
    return table, offsets


def _symbol_table(symbols: list[Symbol], names: dict[bytes, int], places: dict[str, Place]) -> bytes:
    table = bytes(SYMBOL.size)
    for symbol in symbols:
        address = _address(symbol, places)
        index = SHN_ABS if symbol.section == ABSOLUTE else ORDER.index(symbol.section)
        table += SYMBOL.pack(names[symbol.name], symbol.info, symbol.visibility, index, address, symbol.size)
    return table


def _sysv_hash_table(exported: list[Symbol]) -> bytes:
    count = len(exported) + 1
    buckets, chains = [0] * count, [0] * count
    for index, symbol in enumerate(exported, 1):
        value = 0
        for byte in symbol.name:
            value = (value << 4) + byte
            value = (value ^ value >> 24 & 0xF0) & 0x0FFFFFFF
        chains[index], buckets[value % count] = buckets[value % count], index
    return pack(f"<{2 + 2 * count}I", count, count, *buckets, *chains)


def _gnu_hash_table(exported: list[Symbol]) -> bytes:
    """One bucket and one word of Bloom filter, which is lld's choice for up to five symbols, and suits any number."""
    shift = 26
    hashes = [reduce(lambda value, byte: (value * 33 + byte) % 2**32, symbol.name, 5381) for symbol in exported]
    bloom = sum({1 << (value >> by) % 64 for value in hashes for by in (0, shift)})
    chain = [value & ~1 | (index == len(hashes)) for index, value in enumerate(hashes, 1)]
    return pack(f"<4IQ{1 + len(chain)}I", 1, 1, 1, shift, bloom, bool(chain), *chain)


def _output_sections(source: Object, places: dict[str, Place]) -> list[Section]:
    exported = [symbol for symbol in source.symbols if symbol.info >> 4 != STB_LOCAL]
    local = [symbol for symbol in source.symbols if symbol.info >> 4 == STB_LOCAL and symbol.info != STT_SECTION]
    own = Symbol(b"_DYNAMIC", STB_LOCAL, STV_HIDDEN, ".dynamic", 0, 0)
    dynstr, dynamic_names = _string_table([symbol.name for symbol in exported])
    strtab, names = _string_table([symbol.name for symbol in (*local, *exported, own)])
    dynsym = _symbol_table(exported, dynamic_names, places)
    symtab = _symbol_table([*local, own, *exported], names, places)
    dynamic = pack(
        "<14Q",
        *(DT_SYMTAB, places[".dynsym"].address, DT_SYMENT, SYMBOL.size),
        *(DT_STRTAB, places[".dynstr"].address, DT_STRSZ, len(dynstr)),
        *(DT_GNU_HASH, places[".gnu.hash"].address, DT_HASH, places[".hash"].address, DT_NULL, 0),
    )
    at, writable = ORDER.index, SHF_ALLOC | SHF_WRITE
    made = [
        Section("", 0, 0, b"", 0),
        Section(".dynsym", SHT_DYNSYM, SHF_ALLOC, dynsym, 8, at(".dynstr"), 1, SYMBOL.size),
        Section(".gnu.hash", SHT_GNU_HASH, SHF_ALLOC, _gnu_hash_table(exported), 8, at(".dynsym")),
        Section(".hash", SHT_HASH, SHF_ALLOC, _sysv_hash_table(exported), 4, at(".dynsym"), 0, 4),
        Section(".dynstr", SHT_STRTAB, SHF_ALLOC, dynstr, 1),
        Section(".dynamic", SHT_DYNAMIC, writable, dynamic, 8, at(".dynstr"), 0, 16),
        Section(".relro_padding", SHT_NOBITS, writable, b"", 1),
        Section(".AMDGPU.gpr_maximums", SHT_PROGBITS, 0, b"", 1),
        Section(".comment", SHT_PROGBITS, SHF_MERGE | SHF_STRINGS, b"Linker: rrfunc\0", 1, entry_bytes=1),
        Section(".symtab", SHT_SYMTAB, 0, symtab, 8, at(".strtab"), len(local) + 2, SYMBOL.size),
        Section(".shstrtab", SHT_STRTAB, 0, "\0".join((*ORDER, "")).encode(), 1),
        Section(".strtab", SHT_STRTAB, 0, strtab, 1),
    ]
    return sorted(made + _copied_sections(source.sections), key=lambda section: at(section.name))


def _aligned(offset: int, align: int) -> int:
    return offset + -offset % max(align, 1)


def _lay_out(sections: list[Section]) -> dict[str, Place]:
    """Segments share pages in the file, but none shares a page in memory."""
    places, offset, shift = {"": Place(0, 0)}, FILE_HEADER.size + SEGMENT_COUNT * SEGMENT.size, 0
    for section in sections[1:]:
        if section.name in (".text", ".dynamic") and offset % PAGE:
            shift += PAGE
        offset = _aligned(offset, section.align)
        places[section.name] = Place(offset, offset + shift if section.flags & SHF_ALLOC else 0)
        offset += len(section.data)
    return places


def _write(source: Object, sections: list[Section], places: dict[str, Place]) -> bytearray:
    sizes = {section.name: len(section.data) for section in sections}
    sizes[".relro_padding"] = padding = -places[".relro_padding"].address % PAGE

    def segment(kind: int, access: int, place: Place, size: int, align: int, zeros: int = 0) -> bytes:
        return SEGMENT.pack(kind, access, place.offset, place.address, place.address, size, size + zeros, align)

    table, dynamic = _aligned(places[ORDER[-1]].offset + sizes[ORDER[-1]], 8), (places[".dynamic"], sizes[".dynamic"])
    counts = FILE_HEADER.size, SEGMENT.size, SEGMENT_COUNT, SECTION.size, len(ORDER), ORDER.index(".shstrtab")
    image = bytearray(
        FILE_HEADER.pack(source.identity, ET_DYN, EM_AMDGPU, 1, 0, FILE_HEADER.size, table, source.flags, *counts)
    )
    image += segment(PT_PHDR, PF_R, Place(FILE_HEADER.size, FILE_HEADER.size), SEGMENT_COUNT * SEGMENT.size, 8)
    image += segment(PT_LOAD, PF_R, Place(0, 0), places[".rodata"].offset + sizes[".rodata"], PAGE)
    image += segment(PT_LOAD, PF_R | PF_X, places[".text"], sizes[".text"], PAGE)
    image += segment(PT_LOAD, PF_R | PF_W, *dynamic, PAGE, padding)
    image += segment(PT_DYNAMIC, PF_R | PF_W, *dynamic, 8)
    image += segment(PT_GNU_RELRO, PF_R, *dynamic, 1, padding)
    image += segment(PT_GNU_STACK, PF_R | PF_W, Place(0, 0), 0, 0)
    image += segment(PT_NOTE, PF_R, places[".note"], sizes[".note"], 4)
    for section in sections[1:]:
        image += bytes(places[section.name].offset - len(image)) + section.data
    image += bytes(table - len(image))
    name_offset = 0
    for name, kind, access, _, align, link, info, entry_bytes, _ in sections:
        offset, address = places[name]
        image += SECTION.pack(name_offset, kind, access, address, offset, sizes[name], link, info, align, entry_bytes)
        name_offset += len(name) + 1
    return image


def _relocate(image: bytearray, relocation: Relocation, places: dict[str, Place]) -> None:
    section, offset, kind, symbol, addend = relocation
    distance = _address(symbol, places) + addend - (places[section].address + offset)
    if kind not in RELATIVE_RELOCATIONS:
        raise FormatError(f"relocation type {kind}, against {symbol.name.decode()}, needs a full linker")
    form, first_bit, width = RELATIVE_RELOCATIONS[kind]
    pack_into(form, image, places[section].offset + offset, (distance >> first_bit) % (1 << width))
