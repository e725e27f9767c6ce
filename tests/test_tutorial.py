"""The manual's tutorial, followed as a reader would follow it."""

import re
import shlex
from pathlib import Path

from command_line import tilewright

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def output_of(command):
    program, *arguments = shlex.split(command)
    if program == "cat":
        return Path(*arguments).read_text()
    assert program == "tilewright"
    return tilewright(*arguments).stdout


def test_the_commands_print_what_the_tutorial_shows_and_each_step_is_faster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model,), (plan,) = blocks("python"), blocks("toml")
    exec(model, {})
    Path("faster.toml").write_text(plan)

    for session in "".join(blocks("console")).split("$ ")[1:]:
        command, *shown = session.splitlines()
        printed = [line.rstrip() for line in output_of(command).splitlines()]
        assert [line for line in shown if line not in printed] == [], command
    assert Path("block.html").exists()

    totals = re.findall(r"Time on the chip .* ([\d,]+) simulated cycles", PAGE)
    in_f16, in_fp8, with_plan = (int(total.replace(",", "")) for total in totals)
    assert in_f16 > in_fp8 > with_plan
    assert f"saves {1 - in_fp8 / in_f16:.0%} of the cycles" in PAGE
    assert f"gains {1 - with_plan / in_fp8:.1%}" in PAGE
    assert f"{1 - with_plan / in_f16:.0%} fewer cycles" in PAGE
