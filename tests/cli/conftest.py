from typing import NamedTuple

import pytest

from rrfunc.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def rrfunc(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: Run(main(line.split() if isinstance(line, str) else line), *capsys.readouterr())
