import re
from pathlib import Path

import pytest
from manual import operations_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/user-kernels.md"
"""Its examples follow on from each other, and `test_user_kernels.py` runs them in order."""
EXAMPLES = [
    (page.name, code)
    for page in PAGES
    if page != TUTORIAL
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_each_example_runs(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile(code, page, "exec"), names)
    assert names.keys() & {"tw", "assembly"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text(errors="replace")  # it may be a picture
        headings = [
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
            for line in re.findall(r"^#.*", text, re.M)
        ]
        assert not anchor or anchor in headings, (file, anchor)


def test_the_list_of_operations_is_what_the_code_says():
    assert (ROOT / "docs/operations.md").read_text() == operations_page()
