"""Readers of the text of a flag or of a YAML entry. Each refuses by raising ValueError(what it expects)."""

import math
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import TypeAlias

Reader: TypeAlias = Callable[[str], object]

BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
INIT_MODES = (
    "Bounded",
    "BoundedAlternatingSign",
    "Unbounded",
    "Identity",
    "Ones",
    "Zeros",
    "TrigonometricFromFloat",
    "NormalFromFloat",
)
LARGEST_FLOAT = 3.4028234e38


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("True or False")
    return BOOLEANS[text.lower()]


def integer(least: int, *, unset: int | None = None) -> Callable[[str], int | None]:
    """`unset` is the number that rocRoller writes for an option that was left out."""

    def read(text: str) -> int | None:
        if re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
            raise ValueError("written without a point, which here could also mark thousands")
        value = int(text.partition(".")[0]) if re.fullmatch(r"[-+]?[0-9]{1,18}(\.0+)?", text) else None
        if value is None or (value < least and value != unset):
            raise ValueError(f"a whole number from {least} up")
        return None if value == unset else value

    return read


def real(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= LARGEST_FLOAT:
        raise ValueError("a finite single-precision number, such as 0.5")
    return value


def one_of(*names: str, **other_spellings: str) -> Callable[[str], str]:
    spellings = {name.lower(): name for name in names} | other_spellings

    def read(text: str) -> str:
        if text.lower() not in spellings:
            raise ValueError(f"one of {', '.join(names)}")
        return spellings[text.lower()]

    return read


def integers(form: str, *counts: int) -> Callable[[str], tuple[int, ...]]:
    """Numbers joined by `x`, `,` or `/`, as many as one of `counts`."""

    def read(text: str) -> tuple[int, ...]:
        parts = re.split(r"\s*[xX,/]\s*", text) if text else []
        if len(parts) not in counts or not all(re.fullmatch(r"-1|[0-9]{1,9}", part) for part in parts):
            raise ValueError(f"of the form {form}")
        return tuple(map(int, parts))

    return read


def operands(letters: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not set(text.upper()) <= set(letters):
            raise ValueError(f"some of the letters {letters}")
        return text.upper()

    return read


def init_mode(text: str) -> str:
    text = re.sub(r"(?i)^DataInitMode\((.*)\)$", r"\1", text)
    if (normal := normal_parameters(text)) is None:
        return one_of(*INIT_MODES)(text)
    if normal[1] < 0:
        raise ValueError("NormalFromFloat(mean, deviation) with a deviation of 0 or more")
    return f"NormalFromFloat{normal}"


def normal_parameters(mode: str) -> tuple[float, float] | None:
    """The mean and the standard deviation, if this is a normal distribution."""
    normal = re.fullmatch(r"(?i)NormalFromFloat(\(([^,]*),(.*)\))?", mode)
    return None if normal is None else (real(normal[2]), real(normal[3])) if normal[1] else (0.0, 1.0)


def architecture(text: str) -> str | None:
    if not re.fullmatch(r"(?i)\w+(:(xnack|sramecc)[-+])*", text):
        raise ValueError("a target such as gfx950 or gfx942:xnack+")
    return None if text.lower() == "gfxunknown" else text.lower()


def file_name(text: str) -> str:
    if not PurePath(text).name:
        raise ValueError("the name of a file")
    return text


def device(text: str) -> str:
    if not re.fullmatch(r"(?i)[0-9]{1,4}|emulator(:\w+)?|(hip|cuda)(:[0-9]{1,4})?", text):
        raise ValueError("a GPU's number, hip, cuda or emulator")
    return text.lower()
