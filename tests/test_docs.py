"""The manual's code and the examples run as written, and print what the manual shows."""

import re
import runpy
import sys

import matplotlib.pyplot as plt
import pytest
from manual import BLOCK, PICTURE, ROOT, agree, printed
from shipped import cases

PAGES = {
    page.name: page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
}
EXAMPLES = [file.stem for file in sorted(ROOT.glob("examples/*.py"))]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("name", cases(PAGES, quick=["README.md"]))
def test_page(name, tmp_path):
    text = PAGES[name].read_text("utf-8")
    for (code, shown), found in zip(BLOCK.findall(text), printed(text), strict=True):
        assert agree(shown, found), f"{code}\nprints\n{found}\nand the page shows\n{shown}"
    assert {*PICTURE.findall(text)} <= {file.name for file in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("found", "same"),
    [
        ("red  0.31 of 1,000\n", True),
        ("red 0.3 of 1,010\n", True),
        ("red 0.35 of 1,000\n", False),
        ("red 0.31 of 1,100\n", False),
        ("red -0.31 of 1,000\n", False),
        ("blue 0.31 of 1,000\n", False),
        ("red nan of 1,000\n", False),
        ("", False),
    ],
)
def test_outputs_are_compared(found, same):
    assert agree("red 0.31 of 1,000\n", found) == same


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    example = ROOT / "examples" / f"{name}.py"
    monkeypatch.setenv("BAYESBANDIT_QUICK", "1")
    monkeypatch.setattr(sys, "argv", [str(example), "figures"])
    runpy.run_path(str(example), run_name="__main__")
    assert [*tmp_path.glob("figures/*.png")]


@pytest.mark.slow
def test_the_notebook(monkeypatch):
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    monkeypatch.setenv("BAYESBANDIT_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(ROOT / "examples" / "weather.ipynb", 4)
    nbclient.NotebookClient(notebook).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    shown = {x.source.splitlines()[-1]: [y.data for y in x.outputs if "data" in y] for x in cells}
    assert "<table>" in shown["problem"][0]["text/html"] and "150" in shown["agent"][0]["text/html"]
    assert "found in 150 outcomes: correlation" in shown["report"][0]["text/html"]
    assert ["image/png" in x for x in shown["report.plot()"]] == [True]
    assert re.search(
        r"weather +1\.0", shown["agent.posterior.model_probabilities()"][0]["text/plain"]
    )
    assert any("Simulating 8 pairs" in y.get("text", "") for x in cells for y in x.outputs)
