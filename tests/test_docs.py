"""Each page's Python runs, in order, as one script in an empty folder; and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_every_snippet_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(snippets(page)))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    links = {page: re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()) for page in PAGES}
    assert [link for page in PAGES for link in links[page] if not (page.parent / link).exists()] == []
    assert {ROOT / link for link in links[PAGES[0]]} >= set(PAGES[1:])


def test_the_api_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert made["PAGE"].read_text() == made["page"](), "run: python docs/make_api.py"
