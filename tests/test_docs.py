import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer
from emulated_calls import check_call
from manual import operations_page
from support import kernels_of

import tilewright as tw
from tilewright import kernels
from tilewright.cli.commands import app
from tilewright.kernels import library

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = [ROOT / "docs/tutorial.md", ROOT / "docs/user-kernels.md"]
"""Their examples follow on from each other, so `test_tutorial.py` and `test_user_kernels.py` run them."""
EXAMPLES = [
    (page.name, code)
    for page in PAGES
    if page not in TUTORIALS
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_each_example_runs(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile(code, page, "exec"), names)
    assert names.keys() & {"tw", "torch", "assembly", "KERNELS"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text(errors="replace")  # it may be a picture
        headings = [
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
            for line in re.findall(r"^#.*", text, re.M)
        ]
        assert not anchor or anchor in headings, (file, anchor)


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_table_of_packages_is_the_layers_of_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = [set(layer.split(" | ")) for layer in project["tool"]["importlinter"]["contracts"][0]["layers"]]
    table = (ROOT / "docs/architecture.md").read_text().partition("| Layer |")[2].partition("\n\n")[0]
    first_cells = re.findall(r"^\| (`[^|]*)", table, re.M)
    assert [set(re.findall(r"`(\w+)", cell)) for cell in first_cells] == layers


def test_the_manual_names_every_option():
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"--[a-z][\w-]*", manual))
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            if option.param_type_name == "option":
                assert named & {*option.opts, *option.secondary_opts}, (name, option.opts)


def test_the_manual_names_every_key_of_the_summary():
    page = (ROOT / "docs/command-line.md").read_text()
    summary = tw.compile("gemm", dims={"m": 4, "k": 16, "n": 16}, tiles=1).report("summary")
    assert [key for key in summary if f"`{key}`" not in page] == []


def test_the_list_of_operations_is_what_the_code_says():
    assert (ROOT / "docs/operations.md").read_text() == operations_page()


def test_the_manuals_kernel_needs_only_its_own_file(tmp_path, monkeypatch):
    (code,) = [code for page, code in EXAMPLES if page == "extending.md"]
    (tmp_path / "xor.py").write_text(code)
    monkeypatch.setattr(kernels, "__path__", [*kernels.__path__, str(tmp_path)])
    declared = library.declared_kernels()
    monkeypatch.setitem(library.LIBRARIES, "assembly", library.assembly_library(declared))
    for seed in range(4):
        check_call(declared["asm_elementwise_xor_i32"], seed)

    g, x = tw.Graph(), np.arange(100, dtype=np.int32)
    g.output(g.map("xor", g.input("x", (100,), "i32"), g.input("y", (100,), "i32")))
    program = tw.compile(g, tiles=2, kernels="assembly")
    assert kernels_of(program) == ["asm_elementwise_xor_i32"]
    np.testing.assert_array_equal(program(x, 3 * x), x ^ 3 * x)
