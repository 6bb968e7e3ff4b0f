"""Every Python block of the README and the docs runs, and so does every example."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_order(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_above + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_the_example_runs_and_says_what_it_found(script, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(script)])
    no_model = ()
    if "huggingface_hub" in script.read_text("utf-8"):
        pytest.importorskip("safetensors")
        no_model = pytest.importorskip("huggingface_hub.errors").LocalEntryNotFoundError
    try:
        runpy.run_path(str(script), run_name="__main__")
    except no_model:
        pytest.skip("its model is not in the Hugging Face cache; run the example once to fetch it")
    assert capsys.readouterr().out
