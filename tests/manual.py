"""The parts of the manual that are written from the code. Run this to rewrite the list of operations."""

import re
import textwrap
from pathlib import Path

from tilewright.frontends import hlo  # noqa: F401 (which fills its rules)
from tilewright.frontends.hlo.translator import COMPLEX_RULES as COMPLEX_HLO
from tilewright.frontends.hlo.translator import RULES as HLO
from tilewright.frontends.onnx.rules import RULES as ONNX
from tilewright.frontends.pytorch.rules import COMPLEX_RULES
from tilewright.frontends.pytorch.rules import RULES as PYTORCH

DOCS = Path(__file__).parents[1] / "docs"
LISTS = {
    "PyTorch": (
        "These ATen operations, and any that PyTorch decomposes into them",
        [x.removeprefix("aten.") for x in PYTORCH if x.startswith("aten.")],
    ),
    "PyTorch's complex numbers": (
        "These ATen operations take or give `complex64`, as do any that PyTorch decomposes into them",
        [x.removeprefix("aten.") for x in COMPLEX_RULES],
    ),
    "ONNX": (
        "These operators, `If`, `Loop`, `Scan`, and any that ONNX or the model defines by them, "
        "such as `Attention`",
        ONNX,
    ),
    "HLO": ("These opcodes", HLO),
    "HLO's complex numbers": ("These opcodes take or give `c64`, within a module", COMPLEX_HLO),
}


def operations_page():
    sections = [
        "# Supported operations",
        "`python tests/manual.py` writes this page from the front ends' rules. Whatever depends on no\n"
        "input is computed while compiling, and in PyTorch and ONNX may use any operation.",
    ]
    for name, (sentence, operations) in LISTS.items():
        sections += [
            f"## {name}",
            f"{sentence}:",
            textwrap.fill(" ".join(f"`{x}`" for x in sorted(operations)), 120, break_on_hyphens=False),
        ]
    return "\n\n".join(sections) + "\n"


def replace_table(page, table):
    """Replace the page's table that has the same heading as this one."""
    heading = re.escape(table.partition("\n")[0])
    text, count = re.subn(rf"(?m)^{heading}\n(\|.*\n)+", lambda _: f"{table}\n", (DOCS / page).read_text())
    assert count == 1, f"{page} has {count} tables with this heading"
    (DOCS / page).write_text(text)


if __name__ == "__main__":
    (DOCS / "operations.md").write_text(operations_page())
