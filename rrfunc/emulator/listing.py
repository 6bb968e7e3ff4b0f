"""Reads an assembly listing: its instructions, basic blocks, directives, metadata and constant data."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import yaml
from attrs import frozen

from rrfunc.errors import ArgumentError, EmulatorError

DATA_ADDRESS = 0x7D00_0000_0000
"""Where the listing's constant tables lie in device memory."""

BARRIERS = ("s_barrier", "s_barrier_wait")

_LABEL = re.compile(r'([\w.$]+|"[^"]*"):(?!:)\s*')
_METADATA = re.compile(r"^\s*\.amdgpu_metadata\s*$(.*?)^\s*\.end_amdgpu_metadata", re.M | re.S)
_TARGET = re.compile(r'^\s*\.amdgcn_target\s+".*?-(gfx\w+)([^"\n]*)', re.M)
_TOKEN = re.compile(r"(,?)\s*((?:[^\s,\[(]|\[[^\]]*\]|\([^)]*\))+)")
_LEADING_MODIFIER = re.compile(r"sc[01]$|scope:|th:")
_FAR_LABEL = re.compile(r"\(?([\w.$]+)-\.Lpost_(?:get|add)pc\d+\S*")
_RELOCATION = re.compile(r"([\w.$]+)@rel32@(lo|hi)\+(\d+)")
_LARGEST_SIZE = 1 << 22
_DATA_WIDTHS = {".byte": 1, ".short": 2, ".long": 4, ".quad": 8}
_FAR_JUMPS = ("s_setpc", "s_set_pc", "s_add_pc")
ENDS_BLOCK = ("s_branch", "s_cbranch", *_FAR_JUMPS, "s_endpgm", "s_trap", "s_barrier")


class Statement(NamedTuple):
    line: int
    opcode: str
    text: str
    is_spill: bool = False

    def __str__(self) -> str:
        return f"line {self.line}: `{self.text}`"


class Block(NamedTuple):
    """Straight-line code. Only its last statement may branch, wait at a barrier or end the wave."""

    statements: tuple[Statement, ...]
    target: int | None
    falls_through: bool


class Parameter(NamedTuple):
    kind: str
    offset: int
    size: int


@frozen(eq=False)
class Listing:
    architecture: str
    blocks: tuple[Block, ...]
    directives: Mapping[str, int]
    metadata: Mapping[str, Any]
    parameters: tuple[Parameter, ...]
    data: bytes
    may_replay: bool
    """Whether the code claims to run with XNACK, which issues an access again after a page fault."""

    def number(self, key: str) -> int:
        """A figure from the kernel's metadata, or 0 if it is not given."""
        return int(self.metadata.get(f".{key}", 0))

    def successors(self, index: int) -> list[int]:
        block = self.blocks[index]
        following = [index + 1] if block.falls_through and index + 1 < len(self.blocks) else []
        return following if block.target is None else [*following, block.target]


class _Kernel(NamedTuple):
    name: str
    metadata: Mapping[str, Any]
    parameters: tuple[Parameter, ...]


def parse(assembly: str, kernel: str | None = None) -> Listing:
    """The kernel of this name, which can be left out if there is only one. Its lines keep their numbers."""
    names = kernel_names(assembly)
    if kernel is None and len(names) == 1:
        return _parse(assembly, 0)
    if not isinstance(kernel, str) or kernel not in names:
        wrong = "choose one with kernel=" if kernel is None else f"none is {kernel!r:.80}"
        raise ArgumentError(f"the listing's kernels are {', '.join(map(repr, names))}; {wrong}")
    return _parse(assembly, names.index(kernel))


def kernel_names(assembly: str) -> list[str]:
    if not isinstance(assembly, str):
        raise ArgumentError(f"the emulator takes the text of a listing, not {type(assembly).__name__}")
    return [each.name for each in _outline(assembly)[2]]


@lru_cache(maxsize=16)
def _outline(assembly: str) -> tuple[re.Match[str], re.Match[str], tuple[_Kernel, ...]]:
    target, note = _TARGET.search(assembly), _METADATA.search(assembly)
    if target is None or note is None:
        missing = ".amdgcn_target" if target is None else ".amdgpu_metadata"
        raise EmulatorError(f"the listing has no {missing} directive; give the compiler's whole output")
    return target, note, _read_metadata(note[1])


@lru_cache(maxsize=16)
def _parse(assembly: str, index: int) -> Listing:
    target, note, kernels = _outline(assembly)
    name, metadata, parameters = kernels[index]
    reader = _Reader(name, {each.name for each in kernels} - {name})
    without_note = assembly[: note.start()] + "\n" * note[0].count("\n") + assembly[note.end() :]
    for number, line in enumerate(without_note.split("\n"), start=1):
        try:
            reader.read(number, line.strip())
        except ValueError as error:
            raise EmulatorError(f"line {number}: cannot read `{line.strip()}`: {error}") from None
    data, may_replay = bytes(reader.data), "xnack-" not in target[2]
    return Listing(target[1], reader.blocks(), reader.directives, metadata, parameters, data, may_replay)


def split_operands(text: str) -> tuple[list[str], dict[str, str]]:
    """What follows an opcode: the operands, which commas part, and then the modifiers with their values."""
    items: list[str] = []
    modifiers: dict[str, str] = {}
    for comma, token in _TOKEN.findall(text):
        if comma or not (items or modifiers or _LEADING_MODIFIER.match(token)):
            items.append(token)
        else:
            key, _, value = token.partition(":")
            modifiers[key] = value
    return items, modifiers


def _size(text: str) -> int:
    if not 0 <= int(text) <= _LARGEST_SIZE:
        raise ValueError(f"{text} is not from 0 to {_LARGEST_SIZE}")
    return int(text)


def _read_metadata(text: str) -> tuple[_Kernel, ...]:
    try:
        kernels = tuple(map(_read_kernel, yaml.load(text, yaml.CBaseLoader)["amdhsa.kernels"]))
        if not 0 < len({each.name for each in kernels}) == len(kernels):
            raise ValueError("it must list at least one kernel, and give each a .name of its own")
        return kernels
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise EmulatorError(f"the listing's .amdgpu_metadata is damaged: {error}") from None


def _read_kernel(kernel: Mapping[str, Any]) -> _Kernel:
    for key, value in kernel.items():
        if key.endswith(("_count", "_fixed_size", "_segment_size", "_flat_workgroup_size", "wavefront_size")):
            _size(value)
    for value in kernel.get(".reqd_workgroup_size", ()):
        _size(value)
    parameters = (Parameter(a[".value_kind"], _size(a[".offset"]), _size(a[".size"])) for a in kernel.get(".args", ()))
    return _Kernel(kernel.get(".name", ""), kernel, tuple(parameters))


class _Reader:
    """Takes a listing line by line, and passes over the code and the descriptors of the `others`. Data is common."""

    def __init__(self, kernel: str, others: set[str]) -> None:
        self.kernel, self.others = kernel, others
        self.in_own_code, self.in_own_descriptor = not others, True
        self.runs: list[list[Statement]] = [[]]
        self.labels: dict[str, int] = {}
        self.directives: dict[str, int] = {}
        self.symbols: dict[str, int] = {}
        self.data = bytearray()
        self.section = ".text"

    def read(self, number: int, line: str) -> None:
        if label := _LABEL.match(line):
            self._place(label[1])
            line = line[label.end() :]
        text = line if line.startswith(".asci") else line.partition(";")[0].partition("//")[0].rstrip()
        if not text:
            return
        name, *rest = text.split(None, 1)
        if name.startswith("."):
            self._obey(name, "".join(rest))
        elif self.section.startswith(".text") and self.in_own_code:
            self.runs[-1].append(Statement(number, name, " ".join((name, *rest)), "Folded" in line))
            if name.startswith(ENDS_BLOCK):
                self.runs.append([])

    def _place(self, label: str) -> None:
        if not self.section.startswith(".text"):
            self.data += bytes(-len(self.data) % 16)
            self.symbols[label] = DATA_ADDRESS + len(self.data)
            return
        if (name := label.strip('"')) == self.kernel or name in self.others:
            self.in_own_code = name == self.kernel
        if self.in_own_code and not label.startswith((".Ltmp", ".Lpost_")):
            if self.runs[-1]:
                self.runs.append([])
            self.labels[label] = len(self.runs) - 1

    def _obey(self, name: str, argument: str) -> None:
        if name in (".text", ".section"):
            self.section = argument.strip('"') or name
        elif name == ".amdhsa_kernel":
            self.in_own_descriptor = argument.strip('"') not in self.others
        elif name.startswith(".amdhsa_") and argument.isdigit() and self.in_own_descriptor:
            self.directives[name.removeprefix(".amdhsa_")] = _size(argument)
        elif not self.section.startswith(".rodata"):
            return
        elif width := _DATA_WIDTHS.get(name):
            for item in argument.split(","):
                self.data += (int(item, 0) % 256**width).to_bytes(width, "little")
        elif name == ".zero":
            count, _, fill = argument.partition(",")
            self.data += bytes([int(fill or 0)]) * _size(count)
        elif name in (".ascii", ".asciz"):
            self.data += argument[1 : argument.rindex('"')].encode().decode("unicode_escape").encode("latin-1")
            self.data += b"\0" * (name == ".asciz")

    def blocks(self) -> tuple[Block, ...]:
        if not any(self.runs):
            raise EmulatorError("the listing has no instructions")
        return tuple(map(self._link, self.runs))

    def _link(self, run: list[Statement]) -> Block:
        """Resolve symbols. `s_getpc` gives 0 here, so what is relative to it becomes absolute."""
        label = None
        for index, statement in enumerate(run):
            if far := _FAR_LABEL.search(statement.text):
                label = far[1]
                run[index] = statement._replace(text=statement.text.replace(far[0], "0"))
            elif (found := _RELOCATION.search(statement.text)) and found[1] in self.symbols:
                symbol, addend = self.symbols[found[1]], int(found[3])
                value = symbol >> 32 if found[2] == "hi" else (symbol + addend - _bias(run, index)) % 2**32
                run[index] = statement._replace(text=statement.text.replace(found[0], hex(value)))
        last = run[-1].opcode if run else ""
        if last.startswith(("s_branch", "s_cbranch")):
            label = run[-1].text.split()[-1]
        elif not last.startswith(_FAR_JUMPS):
            return Block(tuple(run), None, not last.startswith(("s_endpgm", "s_trap")))
        if label not in self.labels:
            raise EmulatorError(f"{run[-1]} jumps to no label of the listing")
        return Block(tuple(run), self.labels[label], last.startswith("s_cbranch"))


def _bias(run: list[Statement], index: int) -> int:
    """The bytes from the end of `s_getpc` to the literal of this statement, which its addend includes."""
    start = max((at for at in range(index) if run[at].opcode.startswith("s_getpc")), default=index - 1)
    return 4 * (index - start)
