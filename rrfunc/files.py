"""Reading and writing files. A write that fails, or is cut short, leaves the earlier file as it was."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rrfunc.errors import ArgumentError, FormatError, LimitError

_DRAFT_STEM_BYTES = 64
"""A draft's name must fit even where the file's own is as long as a name can be."""


def as_path(path: object) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"a file is named by a string or a Path, not by {path!r}")
    return Path(os.fsdecode(path))


def read_at_most(path: object, limit: int, kind: str) -> bytes:
    """`kind` says what the file should hold, as in "a saved graph"."""
    with _refusing(f"read {kind} from", source := as_path(path)), source.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise LimitError(f"{source} is over the limit, since {kind} takes at most {size}; is it the right file?")
    return content


def write_atomically(path: object, content: bytes, *, sync: bool = True) -> None:
    """Writes through links, and keeps the file's owner and permissions. A pipe or a device is simply written to.

    Without `sync`, a power cut may damage the file, which suits only what can be made again.
    """
    check_writable(target := as_path(path))
    with _refusing("write", target):
        if is_stream(target):
            _send(target, content)
        elif not _replace(Path(os.path.realpath(target)), content, sync):
            _overwrite(target, content)


def check_writable(path: Path) -> None:
    """Refuses what is sure to fail, so that it can be known before long work."""
    with _refusing("write", path):
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            folder = Path(os.path.realpath(path)).parent
            folder.stat()
            if not os.access(folder, os.W_OK):
                raise OSError(errno.EACCES, "its folder is read-only") from None
            return
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "it is a folder; name a file")
        # The superuser may write to anything, but someone meant to protect this.
        if not is_stream(path) and not (mode & 0o222 and os.access(path, os.W_OK)):
            raise OSError(errno.EACCES, "it is read-only")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or a file that is open for output: writing adds to it, and replaces nothing."""
    if os.path.isfile(path):
        return _standard_descriptor(path) is not None or is_same_file(path.parent, Path("/dev/fd"))
    return os.path.exists(path) and not os.path.isdir(path)


def is_same_file(first: Path, second: Path) -> bool:
    """By any spelling or link. Neither need exist."""
    with suppress(OSError, ValueError):
        return os.path.realpath(first) == os.path.realpath(second) or os.path.samefile(first, second)
    return False


@contextmanager
def _refusing(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot {action} {path}: {getattr(error, 'strerror', None) or error}") from error


def _standard_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _send(path: Path, content: bytes) -> None:
    """Standard output keeps its own place in a file, and what was printed comes first."""
    descriptor = _standard_descriptor(path)
    if descriptor is not None:
        for printed in filter(None, (sys.stdout, sys.stderr)):
            printed.flush()
    with open(path, "ab") if descriptor is None else open(os.dup(descriptor), "wb") as stream:
        stream.write(content)


def _replace(path: Path, content: bytes, sync: bool) -> bool:
    """False if no new file can take this one's place: it has other names, or an owner or a folder that is not ours."""
    earlier = None
    with suppress(FileNotFoundError):
        earlier = path.stat()
    if earlier and earlier.st_nlink > 1:
        return False
    draft = path.with_name(f"{os.fsdecode(os.fsencode(path.name)[:_DRAFT_STEM_BYTES])}.{os.urandom(8).hex()}.tmp")
    try:
        draft.touch(0o600 if earlier else 0o666, exist_ok=False)
        if earlier:
            _pass_on_access(path, earlier, draft)
        draft.write_bytes(content)
        if sync:
            with draft.open("ab") as written:
                os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        if earlier and error.errno in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
            return False
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def _pass_on_access(path: Path, earlier: os.stat_result, draft: Path) -> None:
    made = draft.stat()
    if (made.st_uid, made.st_gid) != (earlier.st_uid, earlier.st_gid):
        os.chown(draft, earlier.st_uid, earlier.st_gid)
    with suppress(FileNotFoundError):  # Another process may have removed it since.
        shutil.copystat(path, draft)


def _overwrite(path: Path, content: bytes) -> None:
    """Nothing is cut off until all is written, so putting the earlier bytes back needs no new space."""
    with path.open("r+b", buffering=0) as file:

        def write_from_start(remaining: bytes) -> None:
            file.seek(0)
            while remaining:
                remaining = remaining[file.write(remaining) :]

        earlier = file.readall()
        try:
            write_from_start(content)
            os.fsync(file.fileno())
        except BaseException:
            changed = file.tell()
            file.truncate(len(earlier))
            write_from_start(earlier[:changed])
            raise
        file.truncate()
