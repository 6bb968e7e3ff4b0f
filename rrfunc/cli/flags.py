"""Parsing the flags of `rocroller-gemm`, which ignore letter case and may stand on either side of a subcommand."""

import difflib
from argparse import SUPPRESS, Namespace
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from rrfunc.cli import Parser
from rrfunc.errors import ArgumentError
from rrfunc.rocroller.options import Group, Settings, read_value
from rrfunc.rocroller.shorthands import ALL_SPECS, expand
from rrfunc.rocroller.values import BOOLEANS, boolean

GROUP_TITLES: dict[Group, str] = {
    "problem": "the problem",
    "types": "types and storage",
    "solution": "the solution (the compiler chooses what is left out)",
    "launch": "its launch",
    "shorthand": "short forms and older spellings",
    "run": "running",
}
ALSO_SWITCHES = ("streamK", "scaleSkipPermlane")
"""Older versions had these as booleans."""


class GemmParser(Parser):
    """Knows the flags that describe a GEMM. A command adds its own with `add_flag`."""

    def __init__(
        self, prog: str, description: str | None, usage: str, *, run_flags: Container[str] = ALL_SPECS
    ) -> None:
        super().__init__(prog, description, usage)
        self._names = {"help": "help"}
        self._value_is_optional = {"help"}
        self._switches: set[str] = set()
        self.add_flag("config", "FILE", "a YAML file of a solution, a problem or a result", type=Path)
        self.add_flag("problem", "FILE", "a YAML file of a problem", type=Path)
        self.add_flag("loadRunParams", "FILE", "a YAML file of workgroupMappingValue and numWGs", type=Path)
        groups = {group: self.add_argument_group(title) for group, title in GROUP_TITLES.items()}
        for name, spec in ALL_SPECS.items():
            if spec.group == "run" and name not in run_flags:
                continue
            self._names[name.lower()] = name
            if spec.read is boolean or name in ALSO_SWITCHES:
                self._switches.add(name)
            default = "" if spec.default in (None, (), False) else f" (default {spec.default})"
            groups[spec.group].add_argument(
                f"--{name}",
                metavar="X",
                nargs="?" if spec.read is boolean else None,
                default=SUPPRESS,
                help=spec.help + default,
            )

    def add_flag(self, name: str, metavar: str, help: str, **details: Any) -> None:
        self._names[name.lower()] = name
        if details.get("nargs") == "?":
            self._value_is_optional.add(name)
        self.add_argument(f"--{name}", metavar=metavar, help=help, **details)

    def parse(self, words: Sequence[str], subcommands: Container[str] = ()) -> tuple[Settings, Namespace, list[str]]:
        """The GEMM's settings, the command's own flags, and the words that belong to no flag."""
        joined = list(self._joined(words, subcommands))
        arguments = self.parse_args([word for word in joined if word.startswith("-")])
        texts = {name: text for name, text in vars(arguments).items() if name in ALL_SPECS}
        given = {name: read_value(f"--{name}", ALL_SPECS[name], text) for name, text in texts.items()}
        return expand(given), arguments, [word for word in joined if not word.startswith("-")]

    def _joined(self, words: Sequence[str], subcommands: Container[str]) -> Iterator[str]:
        """Each flag as one word, `--name=value`, so that argparse need not guess where a value ends."""
        waiting = list(reversed(words))
        while waiting:
            word = waiting.pop()
            if not word.startswith("-") or word == "-h":
                yield word
                continue
            written, equals, value = word.lstrip("-").partition("=")
            name, following = self._name(written), waiting[-1] if waiting else "--"
            is_value = not following.startswith("--") and following.lower() not in subcommands
            if not equals and name in self._switches:
                takes_next = is_value and (name in ALSO_SWITCHES or following.lower() in BOOLEANS)
                equals, value = "=", waiting.pop() if takes_next else "True"
            elif not equals and is_value and name != "help":
                equals, value = "=", waiting.pop()
            elif not equals and name not in self._value_is_optional:
                raise ArgumentError(f"--{name} needs a value")
            yield f"--{name}{equals}{value}"

    def _name(self, written: str) -> str:
        if written.lower() not in self._names:
            nearest = difflib.get_close_matches(written.lower(), self._names, 1)
            self.error(
                f"unknown flag --{written}" + (f" (did you mean --{self._names[nearest[0]]}?)" if nearest else "")
            )
        return self._names[written.lower()]


def files_named(arguments: Namespace) -> list[Path]:
    return [path for path in (arguments.config, arguments.problem, arguments.loadRunParams) if path]
