"""The solution, problem, run-parameter and result files of `rocroller-gemm`."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import yaml

from rrfunc.errors import ArgumentError, FormatError
from rrfunc.files import read_at_most, write_atomically
from rrfunc.rocroller.options import Options, Settings, in_groups, read_value
from rrfunc.rocroller.shorthands import ALL_SPECS, expand

FILE_LIMIT = 1 << 20
NESTING_LIMIT = 4

_OPTION_KEYS = {name.lower(): name for name, spec in ALL_SPECS.items() if spec.group != "run"} | {"archstring": "arch"}
_OTHER_SPACES = re.compile(r"[\xa0\u2000-\u200a\u202f\u3000]")
_SECTIONS = ("problem", "solution", "types", "architecture", "benchmark")
_RECORDS = (
    *("version", "resulttype", "xnack", "sramecc", "asicrevisionid", "device", "numwarmup", "numouter", "numinner"),
    *("kernelgenerate", "kernelassemble", "kernelexecute", "checked", "correct", "rnorm", "sgprcount", "vgprcount"),
    *("agprcount", "ldsbytes", "ranon", "modelledcycles"),
)
"""Keys that describe a past run, or a GPU mode that every kernel of ours works in."""


class Document(NamedTuple):
    settings: Settings
    manifest: str | None
    """How to launch the kernel that was saved beside the file."""


def read_document(path: Path) -> Document:
    """What any of these files sets. Letter case, quotes and the section that a key stands in make no difference."""
    content = read_at_most(path, FILE_LIMIT, "a YAML file")
    try:
        given: Settings = {}
        for name, text, line in _entries(_root(content), depth=1):
            try:
                value = text if name == "manifest" else read_value(name, ALL_SPECS[name], text)
            except ArgumentError as fault:
                raise FormatError(f"line {line}: {fault}") from None
            if given.setdefault(name, value) != value:
                raise FormatError(f"line {line}: {name} is given again, with another value")
        return Document(expand(given), given.get("manifest"))
    except (ArgumentError, FormatError) as fault:
        raise FormatError(f"{path}: {fault}") from None


def _root(content: bytes) -> yaml.Node:
    try:
        # Left as text, `N`, `None` and "64" are read by the same code as flags.
        loader = yaml.BaseLoader(_with_plain_spaces(content))
        root: yaml.Node | None = loader.get_single_node()
    except (ValueError, OverflowError) as fault:  # From an escape that is no character, or a number without end.
        raise FormatError(f"line {loader.line + 1}: not valid YAML: {fault}") from None
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        raise FormatError(
            f"line {line}: not valid YAML: {', '.join(filter(None, (fault.context, fault.problem)))}"
        ) from None
    except yaml.YAMLError as fault:
        raise FormatError(f"not text: {str(fault).splitlines()[0]}") from None
    except RecursionError:
        raise FormatError("nested too deeply") from None
    if root is None:
        raise FormatError("the file is empty; `rrfunc gemm example FILE` writes one to start from")
    return root


def _with_plain_spaces(content: bytes) -> str:
    """Editors indent with tabs, and web pages with spaces that YAML does not count. No value holds either."""
    text = yaml.reader.Reader(content).prefix(len(content)).removesuffix("\0")
    return _OTHER_SPACES.sub(" ", text).expandtabs(2)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _pairs(node: yaml.Node) -> Iterator[tuple[str, yaml.Node, int]]:
    if not isinstance(node, yaml.MappingNode) or not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
        raise FormatError(f"line {_line(node)}: expected lines of `key: value`")
    return ((key.value.strip(), value, _line(key)) for key, value in node.value)


def _entries(node: yaml.Node, depth: int) -> Iterator[tuple[str, str, int]]:
    """Each option's name, its value as a flag would give it, and its line."""
    sections_seen = set()
    for written, value, line in _pairs(node):
        key = written.lower()
        if key in _SECTIONS and isinstance(value, yaml.MappingNode):
            if depth == NESTING_LIMIT or key in sections_seen:
                raise FormatError(f"line {line}: {written} is repeated, or nested too deeply")
            sections_seen.add(key)
            yield from _entries(value, depth + 1)
        elif key == "architecture":
            yield "arch", _text(value), line
        elif key == "swizzletilesize":
            yield "sts", _swizzle_tiles(value), line
        elif key == "manifest" or key in _OPTION_KEYS:
            yield _OPTION_KEYS.get(key, key), _text(value), line
        elif key in _SECTIONS:
            raise FormatError(f"line {line}: {written} must be followed by indented lines of `key: value`")
        elif key not in _RECORDS:
            nearest = difflib.get_close_matches(key, _OPTION_KEYS, 1)
            hint = f"; did you mean {_OPTION_KEYS[nearest[0]]}?" if nearest else ""
            raise FormatError(f"line {line}: unknown key {written!r}{hint}")


def _text(node: yaml.Node) -> str:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(item, yaml.ScalarNode) for item in items):
        raise FormatError(f"line {_line(node)}: expected a value, or a list of numbers")
    return ",".join(item.value.strip() for item in items)


def _swizzle_tiles(node: yaml.Node) -> str:
    sizes = [(key.lower(), _text(value)) for key, value, _ in _pairs(node)]
    if (keys := sorted(key for key, _ in sizes)) != sorted("mknl"):
        raise FormatError(f"line {_line(node)}: swizzleTileSize needs the keys m, k, n and l, not {', '.join(keys)}")
    return "{m}x{k}/{n}x{l}".format_map(dict(sizes))


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in settings.items() if value is not None}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


def _settings(options: Options) -> Settings:
    return attrs.asdict(options, recurse=False)


def _types(options: Options) -> dict[str, Any]:
    types = in_groups(_settings(options), "types") | {"scaleBlockSize": options.scaleBlockSize or -1}
    return _plain(types | {"pretileScale": None})


def solution_document(options: Options) -> dict[str, Any]:
    name, *modes = str(options.arch).split(":")
    solution = in_groups(_settings(options), "solution", "launch") | {
        "arch": None,
        "sts": None,
        "workgroupRemapXCCValue": options.workgroupRemapXCCValue or -1,
        "prefetchLDSFactor": options.prefetchLDSFactor or 0,
        "scheduler": options.scheduler or "Priority",
        "schedulerCost": options.schedulerCost or "LinearWeighted",
    }
    return {
        "architecture": {"ArchString": name, "Xnack": "xnack+" in modes, "Sramecc": "sramecc+" in modes},
        **_plain(solution),
        "swizzleTileSize": dict(zip("mknl", options.sts or (0, 0, 0, 0), strict=True)),
        "types": _types(options),
    }


def problem_document(options: Options) -> dict[str, Any]:
    problem = _plain(in_groups(_settings(options), "problem"))
    problem |= {name: f"DataInitMode({mode})" for name, mode in problem.items() if name.startswith("initMode")}
    return problem | _plain({"types": _types(options), "workgroupMappingDim": options.workgroupMappingDim})


def result_document(options: Options, benchmark: Mapping[str, Any]) -> dict[str, Any]:
    sections = {"problem": problem_document(options), "solution": solution_document(options), "benchmark": benchmark}
    return {"resultType": "GEMM", **sections}


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    text = yaml.safe_dump(document, sort_keys=False, explicit_start=True, explicit_end=True, width=120)
    write_atomically(path, text.encode())
