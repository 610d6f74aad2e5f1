"""The README, the manual and the notebooks run as they are written."""

import re
import runpy
import shutil
from pathlib import Path

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient
from reference import ABSENT, REFERENCE

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.long
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(notebook, monkeypatch):
    stored = nbformat.read(notebook, as_version=4)
    outputs = [output for cell in stored.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs), (
        "stored without figures"
    )
    if "SLEEPSTUDY" in notebook.read_text("utf-8"):
        if not REFERENCE.is_dir():
            pytest.skip(ABSENT)
        monkeypatch.setenv("SLEEPSTUDY", str(REFERENCE / "r" / "sleepstudy.csv"))
    NotebookClient(stored, timeout=600, resources={"metadata": {"path": notebook.parent}}).execute()


@pytest.mark.long
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda path: path.stem)
def test_examples(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "notebooks" / "data", tmp_path / "notebooks" / "data")
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(examples(page)), "utf-8")
    runpy.run_path("page.py")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_is_up_to_date():
    build = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))["reference"]
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == build(), "run make docs"
