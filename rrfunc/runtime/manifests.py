"""A `Manifest` as JSON."""

import json
from typing import Any

from attrs import evolve, frozen

from rrfunc.codegen.manifest import KernelArgument, Launch, Manifest, Version1Launches, other_launches
from rrfunc.errors import FormatError
from rrfunc.ir.forms.codec import decode, encode
from rrfunc.ir.signature import signature_faults

FORMAT, VERSION = "rrfunc kernel", 2
ARGUMENT_BYTES_LIMIT = 1 << 15


def manifest_to_data(manifest: Manifest) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **encode(manifest, Manifest, KernelArgument, Launch)}


def manifest_from_data(data: Any) -> Manifest:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f'the manifest does not say "format": "{FORMAT}"')
    if (version := data.get("version")) not in (1, VERSION):
        raise FormatError(f"it was saved in version {version!r:.20}, and this rrfunc reads 1 and {VERSION}")
    manifest = _from_version_1(data) if version == 1 else decode(data, Manifest, KernelArgument, Launch)
    _check(manifest)
    return manifest


def _from_version_1(data: dict[str, Any]) -> Manifest:
    @frozen
    class _Version1:
        manifest: Manifest
        launches: Version1Launches

    if not isinstance(data.get("value"), dict):
        raise FormatError('the manifest has no "value"')
    fields = dict(data["value"])
    apart = {"@": _Version1.__name__, "launches": fields.pop("launches", []), "manifest": fields}
    old = decode(data | {"value": apart}, _Version1, Manifest, KernelArgument)
    return evolve(old.manifest, **other_launches(old.manifest.symbol, old.launches))


def manifest_to_json(manifest: Manifest) -> bytes:
    return json.dumps(manifest_to_data(manifest), separators=(",", ":")).encode()


def manifest_from_json(text: bytes) -> Manifest:
    try:
        return manifest_from_data(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the manifest is not JSON: {error}") from None


def _check(manifest: Manifest) -> None:
    """What the fields' types do not say, and a launch relies on."""
    for fault in signature_faults(manifest.parameters):
        raise FormatError(f"the manifest is damaged: {fault}")
    names, end = {each.name for each in manifest.parameters}, 0
    for argument in manifest.arguments:
        if isinstance(argument.source, str) and argument.source not in names:
            raise FormatError(f"an argument comes from {argument.source!r:.80}, which is no parameter")
        if not end <= argument.offset <= ARGUMENT_BYTES_LIMIT:
            raise FormatError(f"an argument's offset is {argument.offset}, and must be {end} to {ARGUMENT_BYTES_LIMIT}")
        end = argument.offset + -(-argument.dtype.bits // 8)
    for each in manifest.launches:
        if not (1 <= len(each.grid) <= 3 and 1 <= each.workgroup_size <= 1024 and 0 <= each.lds_bytes < 1 << 20):
            raise FormatError(f"the grid, workgroup size or LDS of {each.symbol!r:.80} is out of range")
