"""The files of one command, none of which may take the place of another."""

from collections.abc import Iterable
from pathlib import Path

from rrfunc.cli.printing import say
from rrfunc.errors import ArgumentError
from rrfunc.files import check_writable, is_same_file, is_stream


class Outputs:
    """A command claims each file that it will write as soon as it knows the name, before it does the work."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = list(inputs)
        self._claimed: list[tuple[Path, str]] = []

    def claim(self, path: Path, content: str) -> None:
        """`content` says what it is to hold. Two claims of one file for the same content agree."""
        check_writable(path)
        for read in self._inputs:
            if read.is_file() and is_same_file(path, read):
                raise ArgumentError(f"{content} would overwrite {read}, which this command reads; use another name")
        for other, held in self._claimed:
            if held != content and is_same_file(path, other) and not is_stream(path):
                raise ArgumentError(f"{path} would hold two things, {held} and {content}; use another name")
        self._claimed.append((path, content))


def say_written(*paths: Path) -> None:
    """A stream goes unmentioned, since the line would become a part of what was sent."""
    if files := [str(path) for path in paths if not is_stream(path)]:
        say("wrote", " and ".join(files))
