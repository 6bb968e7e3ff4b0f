"""Listings and code objects on disk, each with a YAML file of the same stem that says how to launch it."""

from contextlib import suppress
from pathlib import Path

import attrs
import msgpack
import yaml

import rrfunc
from rrfunc.codegen.linker import SHT_NOTE, read_sections
from rrfunc.errors import ArgumentError, Error, FormatError
from rrfunc.files import is_stream, read_at_most, write_atomically
from rrfunc.rocroller.files import read_document, solution_document, write_document
from rrfunc.rocroller.job import Generated, Job, plan
from rrfunc.rocroller.options import Settings, in_groups
from rrfunc.runtime.compiling import lower
from rrfunc.runtime.kernel import Kernel
from rrfunc.runtime.manifests import manifest_from_json, manifest_to_json

KERNEL_FILE_LIMIT = 64 << 20
_ELF_MAGIC = b"\x7fELF"
_NOTE_HEADER_BYTES = 20
"""Three words, then the owner's name, AMDGPU, padded to two more."""


def description_of(kernel_path: Path) -> Path:
    if not kernel_path.name:
        raise ArgumentError(f"{kernel_path} is a folder; name a file")
    return kernel_path.with_suffix(".yaml")


def files_of(kernel_path: Path) -> list[Path]:
    """What saving a kernel there writes. A stream has nothing beside it."""
    return [kernel_path] if is_stream(kernel_path) else [kernel_path, description_of(kernel_path)]


def check_replaceable(description: Path) -> None:
    """Nobody named this file, so it is written over only if it describes an earlier kernel."""
    if not description.is_file() or not description.stat().st_size:
        return
    with suppress(Error):
        if read_document(description).manifest is not None:
            return
    raise ArgumentError(
        f"a kernel's solution would overwrite {description}, which `generate` did not write; "
        "give the kernel another name, or move that file"
    )


def save_kernel(job: Job, kernel: Kernel, path: Path, content: bytes) -> None:
    document = solution_document(job.solved_options(kernel.schedule))
    document |= {"version": f"rrfunc {rrfunc.__version__}", "manifest": manifest_to_json(kernel.manifest).decode()}
    write_atomically(path, content)
    for description in files_of(path)[1:]:
        write_document(description, document)


def load_kernel(path: Path, flags: Settings) -> Generated:
    """The problem is the one that the kernel was generated for, except where the flags give another."""
    content, description = _read(path), description_of(path)
    if not description.is_file():
        raise FormatError(f"{description} is missing; copy the .yaml file that `generate` wrote, under that name")
    solution, manifest_text = read_document(description)
    if manifest_text is None:
        raise FormatError(f"{description} has no manifest, so {path} is not from `rrfunc gemm generate`")
    manifest = manifest_from_json(manifest_text.encode(errors="replace"))
    sizes = dict(zip("MNK", manifest.schedule.problem or (), strict=False))
    original, job = plan(solution | sizes), plan(sizes | solution | flags)
    job = attrs.evolve(job, notes=tuple(note for note in job.notes if note not in original.notes))

    # rrfunc has no assembler or disassembler, so the other form exists only if the file is what it would generate.
    fresh = lower(original.command, manifest.target, manifest.schedule)
    if content.startswith(_ELF_MAGIC):
        same = fresh.code_object == content
        loaded = Generated(job, Kernel(manifest, "", content, fresh.assembly if same else None), has_listing=same)
    else:
        listing = _as_text(content, path)
        same = fresh.assembly.splitlines() == listing.splitlines()
        kernel = Kernel(manifest, "", fresh.code_object if same else None, listing)
        loaded = Generated(job, kernel, has_code_object=same)

    if not (changed := _changes(job, original, flags)):
        return loaded
    if same and changed == in_groups(changed, "launch"):
        # rocRoller takes these at launch, where here they are part of the code.
        note = f"{path} is compiled again, with the {' and '.join(changed)} given"
        return attrs.evolve(job, notes=(*job.notes, note)).generate()
    raise ArgumentError(f"{path} was generated with another {', '.join(changed)}; leave that out, or generate anew")


def _changes(job: Job, original: Job, flags: Settings) -> Settings:
    """The flags that differ from the saved solution, if between them they ask for another kernel."""
    fixed = in_groups(flags, "types", "solution", "launch")
    changed = {name: value for name, value in fixed.items() if value != getattr(original.options, name)}
    problem = in_groups(attrs.asdict(original.options, recurse=False), "problem")
    asked = plan(attrs.asdict(job.options, recurse=False) | problem) if changed else original
    identities = {(each.problem.target, each.command, each.schedule) for each in (asked, original)}
    return changed if len(identities) > 1 else {}


def _as_text(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path} is neither a code object nor a listing in UTF-8") from None


def _read(path: Path) -> bytes:
    return read_at_most(path, KERNEL_FILE_LIMIT, "a kernel")


def code_object_metadata(path: Path) -> str:
    """As YAML, what the code object tells the ROCm loader: its target, and each kernel's arguments and resources."""
    content = _read(path)
    try:
        note = next(section.data for section in read_sections(content) if section.kind == SHT_NOTE)
        size = int.from_bytes(note[4:8], "little")
        metadata = msgpack.unpackb(note[_NOTE_HEADER_BYTES:][:size])
        metadata["amdhsa.kernels"]
        return yaml.safe_dump(metadata, default_flow_style=None, width=120)
    except (FormatError, StopIteration, ValueError, LookupError, TypeError, yaml.YAMLError):
        raise FormatError(f"{path} is not an AMDGPU code object; `generate --co` writes one") from None
