"""`hipModuleLoadData` is told no size and trusts what it reads, so a code object is checked before it gets there."""

from rrfunc.codegen import linker
from rrfunc.errors import FormatError


def check_loadable(code_object: bytes, name: str) -> None:
    try:
        sections = linker.read_object(code_object, linker.ET_DYN).sections
    except FormatError as error:
        raise FormatError(f"the code object of {name} would crash HIP: {error}") from None
    _, _, _, _, _, table, _, _, _, _, count, *_ = linker.FILE_HEADER.unpack_from(code_object)
    headers = code_object[table:][: count * linker.SEGMENT.size]
    if len(headers) < count * linker.SEGMENT.size or any(
        offset + size > len(code_object) for _, _, offset, _, _, size, _, _ in linker.SEGMENT.iter_unpack(headers)
    ):
        raise FormatError(f"the code object of {name} would crash HIP: a segment runs past its end")
    if missing := {".strtab", ".note", ".text"} - {section.name for section in sections}:
        raise FormatError(
            f"the code object of {name} would crash HIP, which needs its {' and '.join(sorted(missing))}; "
            "compile the kernel again, and do not strip it"
        )
