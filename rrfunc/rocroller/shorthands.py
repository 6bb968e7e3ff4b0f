"""Options that stand for others: the compact forms, and the spellings of older rocRoller versions."""

from collections.abc import Iterator, Mapping
from typing import Any

from rrfunc.errors import ArgumentError
from rrfunc.rocroller.options import SPECS, Settings, Spec, read_value
from rrfunc.rocroller.values import Reader, boolean, integers, operands


def _shorthand(read: Reader, help: str) -> Spec:
    return Spec("shorthand", read, help)


SHORTHANDS = {
    "wgts": _shorthand(integers("MxNxK", 3), "MxNxK: mac_m, mac_n and mac_k"),
    "mi": _shorthand(integers("MxNxK or MxNxKxB", 3, 4), "MxNxK[xB]: wave_m, wave_n, wave_k and wave_b"),
    "wgs": _shorthand(integers("XxY", 2), "XxY: workgroup_size_x and workgroup_size_y"),
    "hgemm": _shorthand(boolean, "A, B, C and D are half"),
    "lds": _shorthand(operands("ABD"), "those of A, B and D that go through LDS; the others do not"),
    "d2lds": _shorthand(operands("AB"), "those of A and B that are loaded straight into LDS"),
    "mxlds": _shorthand(operands("AB"), "as --lds, for the scales"),
    "mxd2lds": _shorthand(operands("AB"), "as --d2lds, for the scales"),
    **{f"loadLDS_{side}": _shorthand(boolean, f"{side} goes through LDS") for side in "AB"},
    **{f"direct2LDS_{side}": _shorthand(boolean, f"{side} is loaded straight into LDS") for side in "AB"},
    **{f"loadLDSScale_{side}": _shorthand(boolean, f"{side}'s scales go through LDS") for side in "AB"},
    "storeLDS_D": _shorthand(boolean, "D goes through LDS"),
    "streamKTwoTile": _shorthand(boolean, "--streamK TwoTile"),
}
ALL_SPECS = SPECS | SHORTHANDS

_TUPLES = {
    "wgts": ("mac_m", "mac_n", "mac_k"),
    "mi": ("wave_m", "wave_n", "wave_k", "wave_b"),
    "wgs": ("workgroup_size_x", "workgroup_size_y"),
}


def expand(given: Mapping[str, Any]) -> Settings:
    """The settings with each shorthand replaced by what it stands for."""
    settings = {name: value for name, value in given.items() if name in SPECS and value is not None}
    for shorthand, name, value in _implied(given):
        if settings.setdefault(name, value) != value or (shorthand in _TUPLES and name in given):
            raise ArgumentError(f"{shorthand} also sets {name}; give only one of the two")
    if given.get("hgemm"):
        settings = {f"type_{matrix}": "half" for matrix in "ABCD"} | settings
    if given.get("streamKTwoTile") and settings.get("streamK") != "TwoTileDPFirst":
        settings["streamK"] = "TwoTile"
    return {name: value for name, value in settings.items() if value is not None}


def _implied(given: Mapping[str, Any]) -> Iterator[tuple[str, str, object]]:
    for shorthand, names in _TUPLES.items():
        for name, number in zip(names, given.get(shorthand, ()), strict=False):
            yield shorthand, name, read_value(f"{name} in {shorthand}", SPECS[name], str(number))
    for side in "AB":
        yield from _load_path(given, f"load_{side}", side, ("lds", f"loadLDS_{side}"), ("d2lds", f"direct2LDS_{side}"))
        yield from _load_path(given, f"loadScale_{side}", side, ("mxlds", f"loadLDSScale_{side}"), ("mxd2lds",))
    for shorthand, through_lds in _answers(given, "D", ("lds", "storeLDS_D")).items():
        yield shorthand, "store", f"VGPRToGlobalMemory{'ViaLDS' * through_lds}WithBuffer"


def _answers(given: Mapping[str, Any], operand: str, shorthands: tuple[str, ...]) -> dict[str, bool]:
    """What each of these shorthands says of the operand: one lists operands, another is a switch for this one."""
    present = {name: given[name] for name in shorthands if name in given}
    return {name: operand in value if isinstance(value, str) else value for name, value in present.items()}


def _load_path(
    given: Mapping[str, Any], name: str, side: str, staging: tuple[str, ...], direct: tuple[str, ...]
) -> Iterator[tuple[str, str, str]]:
    through_lds, straight = _answers(given, side, staging), _answers(given, side, direct)
    if any(straight.values()):
        yield max(straight, key=straight.__getitem__), name, "BufferToLDS"
    elif through_lds:
        for shorthand, staged in through_lds.items():
            yield shorthand, name, "BufferToLDSViaVGPR" if staged else "BufferToVGPR"
    elif straight and name not in given:
        # Leaving an operand out of a list takes it out of LDS; a switch that is off only forbids the direct path.
        listed = direct[0] in straight
        yield next(iter(straight)), name, "BufferToVGPR" if listed else "BufferToLDSViaVGPR"
