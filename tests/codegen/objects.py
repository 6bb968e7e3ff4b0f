"""Reading code objects without the package's help, and making them with the `ziglang` package's lld and clang."""

import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

ENTRY_OFFSET = slice(16, 24)
"""Of a kernel descriptor: the distance from it to the code."""


class Image(NamedTuple):
    identity: tuple
    segments: list
    metadata: bytes
    exports: dict
    memory: bytes


def loaded(content):
    """What a loader sees: it reads program headers and the dynamic table, and no section."""
    identity, kind, machine, table, flags, count = struct.unpack_from("<16sHH12xQ8xI4xH", content)
    memory, segments = bytearray(len(content) + (1 << 16)), []
    for segment, access, offset, address, _, size, _, align in struct.iter_unpack(
        "<IIQQQQQQ", content[table:][: 56 * count]
    ):
        part = content[offset : offset + size]
        if segment == 1:
            assert (address - offset) % align == 0
            memory[address : address + size] = part
            segments.append((access, range(address, address + size)))
        elif segment == 2:
            dynamic = dict(struct.iter_unpack("<QQ", part))
        elif segment == 4:
            metadata = part
    buckets, chains = struct.unpack_from("<II", memory, dynamic[4])
    links = struct.unpack_from(f"<{buckets + chains}I", memory, dynamic[4] + 8)
    exports = {}
    for index in links[:buckets]:
        while index:
            name, info, visibility, _, address, size = struct.unpack_from("<IBBHQQ", memory, dynamic[6] + 24 * index)
            access = next(access for access, span in segments if address in span)
            exports[bytes(memory[dynamic[5] + name :]).partition(b"\0")[0]] = address, size, info, visibility, access
            index = links[buckets + index]
    return Image((identity, kind, machine, flags), [access for access, _ in segments], metadata, exports, bytes(memory))


def meaning(content):
    """All but the addresses, after checking that the descriptor leads to the code."""
    image = loaded(content)
    (code, code_size, *_), (descriptor, *_) = (image.exports[name] for name in sorted(image.exports))
    fields = bytearray(image.memory[descriptor : descriptor + 64])
    assert (descriptor + int.from_bytes(fields[ENTRY_OFFSET], "little", signed=True), code % 256) == (code, 0)
    del fields[ENTRY_OFFSET]
    exports = {name: details for name, (_, *details) in image.exports.items()}
    return image.identity, image.segments, image.metadata, exports, fields, image.memory[code : code + code_size]


def structure(content):
    """Every field of the file's, segments' and sections' headers, and every section's bytes.

    The linker's own name is left out, and with it the offsets of what follows it in the file.
    """
    *header, table, flags, header_size, segment_size, segments, size, count, names = struct.unpack_from(
        "<16sHHIQQQIHHHHHH", content
    )
    rows = list(struct.iter_unpack("<IIQQQQIIQQ", content[table:][: size * count]))
    sections = []
    for name, kind, access, address, offset, length, *links_and_alignment in rows:
        name = content[rows[names][4] + name :].partition(b"\0")[0]
        body = length if kind == 8 else content[offset:][:length]
        sections.append(
            (name, kind, access, address and (address, offset), links_and_alignment, name == b".comment" or body)
        )
    return header, flags, names, content[header_size:][: segment_size * segments], sections


def _zig(name, content, *words):
    """Runs a tool on `content`, saved under `name`, and returns what it wrote."""
    executable = Path(pytest.importorskip("ziglang").__file__).with_name("zig")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        subprocess.run([executable, *words, name, "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def with_lld(relocatable):
    return _zig("k.o", relocatable, "ld.lld", "-shared", "--no-undefined")


def assemble(listing, target):
    return _zig("k.s", listing.encode(), "clang", "-c", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}")
