"""Kernels that rrfunc 0.1.0 made, as they come from a bundle or a pickle.

HIP crashes on all its code objects. Some of its code also lacks a wait state or a workaround.
"""

import re
from typing import NamedTuple

from rrfunc.codegen import linker
from rrfunc.codegen.manifest import CODE_OBJECT_VERSION
from rrfunc.emulator import hazards
from rrfunc.errors import EmulatorError, FormatError

_WIDE_STORE = re.compile(
    r"^(?P<start> *call void @llvm\.amdgcn\.raw\.ptr\.buffer\.store\(<[34] x i32> [^,]+, ptr addrspace\(8\) [^,]+), "
    r"i32 (?P<lane>[^,]+), i32 (?!0,)(?P<wave>[^,]+),",
    re.M,
)
_DESCRIPTOR_BYTES, _ENTRY_OFFSET = 64, 16


class Code(NamedTuple):
    """What is None is made from `llvm_ir`."""

    llvm_ir: str
    code_object: bytes | None
    assembly: str | None


def mended(code: Code) -> Code:
    """Sound code is kept, and only linked again. Any other is to be compiled again, from mended LLVM text."""
    if code.assembly is None or not _is_sound(code.assembly):
        return Code(_WIDE_STORE.sub(_without_soffset, code.llvm_ir) + CODE_OBJECT_VERSION, None, None)
    return code._replace(code_object=code.code_object and _relinked(code.code_object))


def has_old_layout(code_object: bytes) -> bool:
    """No other linker leaves out these names, and stripping would take the symbols with them."""
    try:
        names = {section.name for section in linker.read_sections(code_object)}
    except FormatError:
        return False
    return ".symtab" in names and ".strtab" not in names


def _is_sound(assembly: str) -> bool:
    try:
        return not hazards(assembly)
    except EmulatorError:
        return False


def _without_soffset(store: re.Match[str]) -> str:
    """LLVM pads such a store only if its soffset is 0. A lane that is masked off has bit 31 set, and must keep it."""
    name, lane = f"%offset.{store.start()}", store["lane"]
    return (
        f"  {name}.sum = add i32 {lane}, {store['wave']}\n"
        f"  {name}.masked = and i32 {lane}, {1 << 31}\n"
        f"  {name} = or i32 {name}.sum, {name}.masked\n"
        f"{store['start']}, i32 {name}, i32 0,"
    )


def _relinked(code_object: bytes) -> bytes | None:
    """Its one relocation led from the descriptor to the code. With constant tables there were more, which are lost."""
    if not has_old_layout(code_object):
        return code_object
    linked = linker.read_object(code_object, linker.ET_DYN)
    sections = [section for section in linked.sections if section.name in linker.COPIED]
    entries = [symbol for symbol in linked.symbols if symbol.section == ".text"]
    if [len(each.data) for each in sections if each.name == ".rodata"] != [_DESCRIPTOR_BYTES] or len(entries) != 1:
        return None
    to_code = linker.Relocation(".rodata", _ENTRY_OFFSET, linker.REL64, entries[0], _ENTRY_OFFSET)
    return linker.link(linked._replace(sections=sections, relocations=[to_code]))
