"""The files that tuning writes: one for each product, with a record for each kind of call that was tuned."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from rrfunc.errors import Error, FormatError
from rrfunc.files import read_at_most, write_atomically
from rrfunc.ir.schedule import Schedule
from rrfunc.runtime.cache import cache_folder

FORMAT, VERSION = "rrfunc tuning", 1
FILE_LIMIT = 1 << 16
RECORDS_KEPT = 24


class Record(NamedTuple):
    """`result` and `call` say what it was tuned for. A file need not, and then it is for any call of its product."""

    product: str
    schedule: Schedule
    is_measured: bool
    """Whether a GPU ranked the candidates, and not the cycle model."""
    result: str | None = None
    call: str | None = None


_unwritten: dict[tuple[Path | None, str], dict[str, list[Record]]] = {}
"""By cache folder, target and product. What could not be written still serves this process."""


def has_records(target: str) -> bool:
    folder = cache_folder()
    return (folder, target) in _unwritten or bool(folder and os.path.isdir(folder / "tuning" / target))


def path_of(target: str, product: str) -> Path | None:
    folder = cache_folder()
    return folder and folder / "tuning" / target / f"{hashlib.sha256(product.encode()).hexdigest()[:32]}.json"


def records_of(target: str, product: str) -> list[Record]:
    """The newest first."""
    if held := _unwritten.get((cache_folder(), target), {}).get(product):
        return held
    if (path := path_of(target, product)) is None or not os.path.isfile(path):
        return []
    try:
        return [each for each in read_records(path) if each.product == product]
    except Error as fault:
        warn_unused(path, fault)
        return []


def warn_unused(path: Path | None, fault: Exception) -> None:
    logging.getLogger("rrfunc").warning("the tuning result %s is not used: %s; tune again, or delete it", path, fault)


def read_record(path: Path) -> Record:
    """The newest."""
    return read_records(path)[0]


def read_records(path: Path) -> list[Record]:
    content = read_at_most(path, FILE_LIMIT, "a tuning result")
    try:
        data: Any = json.loads(content)
        if (data["format"], data["version"]) != (FORMAT, VERSION):
            raise FormatError(f"it is not version {VERSION} of the format {FORMAT!r}")
        return [_record(data["product"], each) for each in (data, *data.get("earlier", ()))]
    except (ValueError, LookupError, TypeError, RecursionError) as fault:
        raise FormatError(f"it is damaged ({fault!r})") from None


def write_records(target: str, records: Sequence[Record]) -> Path:
    """If this raises, the records are kept in memory."""
    product, records = records[0].product, list(records[:RECORDS_KEPT])
    held = _unwritten.setdefault((cache_folder(), target), {})
    held[product] = records
    if (path := path_of(target, product)) is None:
        raise FormatError("there is no cache folder")
    newest, *earlier = map(_fields, records)
    data = {"format": FORMAT, "version": VERSION, "product": product, **newest, "earlier": earlier}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FormatError(f"cannot make the folder {path.parent}: {error.strerror}") from None
    write_atomically(path, json.dumps(data, indent=1).encode() + b"\n")
    held.pop(product, None)
    return path


def _record(product: str, fields: Any) -> Record:
    schedule, is_measured = Schedule(**fields["schedule"]), fields["ranked_by"] == "measured time"
    return Record(product, schedule, is_measured, fields.get("result"), fields.get("call"))


def _fields(record: Record) -> dict[str, Any]:
    return {
        "result": record.result,
        "call": record.call,
        "ranked_by": "measured time" if record.is_measured else "modelled cycles",
        "schedule": attrs.asdict(record.schedule, filter=lambda _, value: value is not None),
    }
