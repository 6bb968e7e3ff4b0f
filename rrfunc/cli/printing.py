"""Output in two columns, which line up with a kernel's report."""

from collections.abc import Iterable

TITLE_WIDTH = 11


def say(title: str, text: object) -> None:
    print(f"{title + ':':<{TITLE_WIDTH}}" + str(text).replace("\n", "\n" + " " * TITLE_WIDTH), flush=True)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say("note", note)
