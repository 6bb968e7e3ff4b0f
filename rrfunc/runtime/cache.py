"""The disk cache. It takes no locks: an entry appears whole or not at all, and is checked when it is read."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite

import rrfunc
from rrfunc.errors import ArgumentError, FormatError
from rrfunc.files import write_atomically

DEFAULT_BYTES = 512 << 20
_SHARDS = 16
"""One for each first digit of a key. Each has its share of the size, so a write scans only one."""
_OURS = re.compile(r"[0-9a-f]{64}(\.\w+\.tmp)?")


def cache_folder() -> Path | None:
    """Kernels are in its folder `kernels`, and nothing else in it is ever removed. None if its home is unknown."""
    try:
        if chosen := os.environ.get("RRFUNC_CACHE_DIR"):
            return Path(chosen).expanduser()
        import platformdirs

        return platformdirs.user_cache_path("rrfunc").expanduser()
    except RuntimeError:
        _warn_once(f"nothing is being kept in {chosen or 'the cache'}: no such home folder; set RRFUNC_CACHE_DIR")
        return None


def cached(parts: tuple[str, ...], build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which must depend only on `parts` and on the compiler."""
    limit = _size_limit() // _SHARDS
    if not limit or (folder := cache_folder()) is None:
        return build()
    key = hashlib.sha256(_compiler_fingerprint())
    for part in parts:
        key.update(hashlib.sha256(part.encode(errors="surrogatepass")).digest())
    path = folder / "kernels" / key.hexdigest()[0] / key.hexdigest()
    if (content := _read(path, limit)) is None:
        content = build()
        _write(path, content, limit)
    return content


def _size_limit() -> int:
    given = os.environ.get("RRFUNC_CACHE_BYTES") or str(DEFAULT_BYTES)
    if not re.fullmatch(r"[0-9]{1,30}", given):
        raise ArgumentError(f"RRFUNC_CACHE_BYTES must be a whole number, or 0 for no cache, not {given!r}")
    return int(given)


def _seal(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path, limit: int) -> bytes | None:
    try:
        with path.open("rb") as file:
            seal, content = file.read(32), file.read(min(os.fstat(file.fileno()).st_size, limit))
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return content if seal == _seal(path, content) else None


def _write(path: Path, content: bytes, limit: int) -> None:
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, _seal(path, content) + content, sync=False)
        _evict(path.parent, limit)
    except (OSError, FormatError) as error:
        # The reason alone, since a message that named the entry would come again for each.
        reason = getattr(error.__cause__ or error, "strerror", error)
        _warn_once(f"kernels are not being kept in {cache_folder()}: {reason}; set RRFUNC_CACHE_DIR")


def _evict(shard: Path, limit: int) -> None:
    """The least recently used go first, and with them whatever a crash left half written."""
    entries = []
    for entry in os.scandir(shard):
        with suppress(FileNotFoundError):
            if _OURS.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            Path(path).unlink(missing_ok=True)


@cache
def _warn_once(message: str) -> None:
    import logging

    logging.getLogger("rrfunc").warning(message)


@cache
def _compiler_fingerprint() -> bytes:
    """It changes with any source file. A file edited since the import may not be what runs, which counts too."""
    files = [
        (entry.path, entry.stat().st_size, entry.stat().st_mtime_ns, entry.stat().st_mtime_ns > rrfunc._IMPORTED_AT)
        for entry in _sources(os.path.dirname(rrfunc.__file__))
    ]
    return repr((rrfunc.__version__, llvmlite.__version__, sorted(files))).encode()


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)
