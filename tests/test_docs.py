"""Runs the Python in the README and the docs, a page as one script, and every example."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import ggjit as gg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def scripts():
    for path in [*PAGES, *sorted((ROOT / "examples").glob("*.py"))]:
        text = path.read_text()
        if path.suffix == ".py":
            script = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
        else:
            script = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
        if script:
            marks = () if path.name in ("README.md", "interface.md") else pytest.mark.full
            yield pytest.param(script, id=str(path.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("script", list(scripts()))
def test_python_runs_as_written(script, tmp_path):
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_interface_page_names_every_public_name():
    page = (ROOT / "docs/interface.md").read_text()
    assert [name for name in gg.__all__ if not re.search(rf"`(gg\.|@)?{name}\b", page)] == []
