"""A `Manifest` as JSON."""

import json
from typing import Any

from rrfunc.codegen.manifest import KernelArgument, Manifest
from rrfunc.errors import FormatError
from rrfunc.ir.forms.codec import decode, encode
from rrfunc.ir.signature import signature_faults

FORMAT, VERSION = "rrfunc kernel", 1
ARGUMENT_BYTES_LIMIT = 1 << 15


def manifest_to_data(manifest: Manifest) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **encode(manifest, Manifest, KernelArgument)}


def manifest_from_data(data: Any) -> Manifest:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f'the manifest does not say "format": "{FORMAT}"')
    if data.get("version") != VERSION:
        raise FormatError(f"it was saved in version {data.get('version')!r:.20}, and this rrfunc reads {VERSION}")
    manifest = decode(data, Manifest, KernelArgument)
    _check(manifest)
    return manifest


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
    if not (
        1 <= len(manifest.grid) <= 3 and 1 <= manifest.workgroup_size <= 1024 and 0 <= manifest.lds_bytes < 1 << 20
    ):
        raise FormatError("the manifest's grid, workgroup size or LDS is out of range")
