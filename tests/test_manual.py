"""The README, the docs and the tutorials run as written."""

import re
import runpy
import shlex
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import gpbeh as gb
from gpbeh.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {
    page: page.read_text("utf-8") for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
}


def blocks(language):
    found = {page.name: re.findall(rf"```{language}\n(.*?)```", text, re.S) for page, text in PAGES.items()}
    return [pytest.param("".join(code), id=name) for name, code in found.items() if code]


@pytest.mark.parametrize("code", blocks("python"))
def test_the_python_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("tank", "test", "monday", "tuesday", "valve")):
        tanks, valve = gb.examples.two_tanks(100, seed=seed), gb.examples.valve(100, seed=seed)
        table = pd.DataFrame(tanks.signals, columns=tanks.names).join(
            pd.DataFrame(valve.signals, columns=valve.names)
        )
        table.assign(valve=valve.u).to_csv(f"{name}.csv", index=False)
    lines = [
        line for block in blocks("sh") for line in block.values[0].splitlines() if line.startswith("gpbeh ")
    ]
    for line in (each for each in lines if "--scheduler" not in each and each != "gpbeh demo"):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line, comments=True)[1:])
        assert stop.value.code == 0, line


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
            path = (page.parent / target).resolve() if target else page
            titles = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.M)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert path.exists() and anchor in ("", *anchors), f"{page.name}: {target}#{anchor}"


def test_the_reference_is_that_of_the_docstrings():
    built = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))["reference"]()
    assert built == PAGES[ROOT / "docs" / "reference.md"], "run: python docs/build_reference.py"


@pytest.mark.parametrize("path", sorted((ROOT / "tutorials").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs_and_is_stored_with_its_plots(path, tmp_path):
    def outputs():
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    def pictures():
        return sum("image/png" in output.get("data", {}) for output in outputs())

    notebook = nbformat.read(path, 4)
    stored = pictures()
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures() == stored > 0
    assert not [output.text for output in outputs() if "Warning" in output.get("text", "")]
