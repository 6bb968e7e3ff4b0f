"""Readers of option values. Each takes the text of a flag or of a YAML entry, and raises ValueError(what it expects)."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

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


class InitMode(NamedTuple):
    name: str
    mean: float = 0.0
    deviation: float = 1.0

    def __str__(self) -> str:
        arguments = f"({self.mean}, {self.deviation})" if self.name == "NormalFromFloat" else ""
        return f"DataInitMode({self.name}{arguments})"


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("True or False")
    return BOOLEANS[text.lower()]


def integer(least: int, *, unset: int | None = None) -> Callable[[str], int | None]:
    """`unset` is the number that rocRoller writes for an option that was left out."""

    def read(text: str) -> int | None:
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


def init_mode(text: str) -> InitMode:
    text = re.sub(r"(?i)^DataInitMode\((.*)\)$", r"\1", text)
    normal = re.fullmatch(r"(?i)NormalFromFloat\((.*),(.*)\)", text)
    if normal is None:
        return InitMode(one_of(*INIT_MODES)(text))
    if real(normal[2]) < 0:
        raise ValueError("NormalFromFloat(mean, deviation) with a deviation of 0 or more")
    return InitMode("NormalFromFloat", real(normal[1]), real(normal[2]))


def architecture(text: str) -> str | None:
    if not re.fullmatch(r"(?i)\w+(:(xnack|sramecc)[-+])*", text):
        raise ValueError("a target such as gfx950 or gfx942:xnack+")
    return None if text.lower() == "gfxunknown" else text.lower()


def device(text: str) -> str:
    if not re.fullmatch(r"(?i)[0-9]{1,4}|emulator(:\w+)?|(hip|cuda)(:[0-9]{1,4})?", text):
        raise ValueError("a GPU's number, hip, cuda or emulator")
    return text.lower()
