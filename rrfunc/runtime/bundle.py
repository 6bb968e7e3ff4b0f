"""A kernel as one file: an uncompressed ZIP archive of its manifest, its code object and their texts."""

import io
import os
import zipfile
import zlib
from typing import NamedTuple

from rrfunc.codegen.manifest import Manifest
from rrfunc.errors import FormatError, LimitError
from rrfunc.files import as_path, write_atomically
from rrfunc.runtime.manifests import manifest_from_json, manifest_to_json

MEMBER_LIMITS = {"manifest.json": 1 << 22, "kernel.ll": 1 << 26, "kernel.co": 1 << 26, "kernel.s": 1 << 26}
FILE_LIMIT = 1 << 28
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OverflowError, OSError)


class Bundle(NamedTuple):
    manifest: Manifest
    llvm_ir: str
    code_object: bytes
    assembly: str


def save_bundle(bundle: Bundle, path: str | os.PathLike[str]) -> None:
    members = manifest_to_json(bundle.manifest), bundle.llvm_ir.encode(), bundle.code_object, bundle.assembly.encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in zip(MEMBER_LIMITS, members, strict=True):
            _check_size(name, len(content), MEMBER_LIMITS[name])
            archive.writestr(zipfile.ZipInfo(name), content)  # With no date, one kernel is always the same bytes.
    write_atomically(path, buffer.getvalue())


def load_bundle(path: str | os.PathLike[str]) -> Bundle:
    path = as_path(path)
    try:
        _check_size(str(path), os.path.getsize(path), FILE_LIMIT)
        with zipfile.ZipFile(path) as archive:
            manifest = manifest_from_json(_member(archive, "manifest.json"))
            llvm_ir, code_object, assembly = (_member(archive, name) for name in ("kernel.ll", "kernel.co", "kernel.s"))
        return Bundle(manifest, llvm_ir.decode(), code_object, assembly.decode())
    except (FormatError, *_DAMAGE) as error:
        raise FormatError(f"{path} cannot be read as a saved kernel: {error}") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    _check_size(name, info.file_size, MEMBER_LIMITS[name])
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"{name} is neither stored nor deflated")
    with archive.open(info) as member:
        return member.read(info.file_size)


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(f"{name} has {size} bytes, and the limit is {limit}")
