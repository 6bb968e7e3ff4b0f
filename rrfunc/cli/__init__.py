"""The `rrfunc` command. Each subcommand is a module here, loaded only when it is run."""

import sys
from argparse import REMAINDER, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from enum import IntEnum
from importlib import import_module
from typing import NoReturn

from rrfunc import __version__
from rrfunc.errors import ArgumentError, Error, TargetError

COMMANDS = {
    "gemm": "generate, validate and benchmark a GEMM, with the flags of rocroller-gemm",
    "explain": "write a page that shows what each pass does to a GEMM",
    "tune": "search for the fastest schedule of a GEMM, and save it for rr.matmul",
    "selftest": "validate and benchmark a suite of GEMMs on this machine's GPU",
}


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    WRONG_RESULT = 2
    NOT_SUPPORTED = 3


class Parser(ArgumentParser):
    def __init__(self, prog: str, description: str | None, usage: str | None = None, epilog: str | None = None) -> None:
        super().__init__(
            prog, usage, description, epilog, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        # argparse would exit with 2, which here means a wrong result.
        raise ArgumentError(f"{message}; see `{self.prog} --help`")


def main(words: Sequence[str] | None = None) -> int:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = Parser("rrfunc", "A functional GPU kernel compiler.", "rrfunc COMMAND [flags]", f"commands:\n{commands}")
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("command", nargs="?", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    parser.add_argument("flags", nargs=REMAINDER, help="see `rrfunc COMMAND --help`")
    try:
        arguments = parser.parse_args(words)
        if arguments.version:
            print("rrfunc", __version__)
            return Exit.SUCCESS
        if arguments.command is None:
            parser.print_help()
            return Exit.FAILED
        return int(import_module(f"{__name__}.{arguments.command}").run(arguments.flags))
    except (Error, OSError, MemoryError) as refusal:
        print(f"rrfunc: error: {refusal}", file=sys.stderr)
        return Exit.NOT_SUPPORTED if isinstance(refusal, TargetError) else Exit.FAILED
    except KeyboardInterrupt:
        return 130
