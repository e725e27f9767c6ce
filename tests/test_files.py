import os
import stat
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import tilewright
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright.files import replacing

GEMM = ["gemm", "--dim=m=4", "--dim=k=16", "--dim=n=16", "--tiles=1"]


def write(path, data=b"new"):
    with replacing(path) as file:
        file.write(data)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_saving_writes_through_a_link_and_keeps_the_mode(link, tmp_path):
    real, other = tmp_path / "real", tmp_path / "other"
    real.write_bytes(b"the earlier content")
    real.chmod(0o600)
    link(real, other)
    write(other)
    assert real.read_bytes() == b"new"
    assert other.samefile(real)
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert len(list(tmp_path.iterdir())) == 2


def test_a_link_to_nothing_gets_its_file_and_a_circle_of_links_is_refused(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link")
    assert (tmp_path / "real").read_bytes() == b"new"
    (tmp_path / "circle").symlink_to("circle")
    with pytest.raises(tw.InputError, match="symbolic links"):
        write(tmp_path / "circle")


@pytest.mark.parametrize("hard_linked", [False, True])
def test_a_failure_leaves_the_earlier_file_whole(hard_linked, tmp_path):
    write(tmp_path / "a", b"earlier")
    if hard_linked:
        os.link(tmp_path / "a", tmp_path / "b")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "a") as file:
        file.write(b"half") / 0
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"earlier"}


def test_a_program_can_be_saved_into_a_pipe(small_program, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        small_program.save(pipe)
    (tmp_path / "a.twp").write_bytes(received.result())
    assert tw.load(tmp_path / "a.twp").cycles == small_program.cycles
    assert pipe.is_fifo()


def test_saving_writes_to_a_device():
    controller, terminal = os.openpty()
    write(Path(os.ttyname(terminal)))
    assert os.read(controller, 9) == b"new"
    os.close(terminal)
    os.close(controller)


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """A folder with an input of each kind, as the current one."""
    monkeypatch.chdir(tmp_path)
    for name in ("p.toml", "chip.toml", "x.npy", "photos/a.png", "bert/config.json", "tables/order.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("# the user's")
    Path("soft.toml").symlink_to("p.toml")
    os.link("p.toml", "hard.toml")
    weights = numpy_helper.from_array(np.ones(999, np.float32), "w")
    graph = helper.make_graph([], "g", [], [], [weights])
    onnx.save(helper.make_model(graph), "m.onnx", save_as_external_data=True, location="m.data")


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(
    "command",
    [
        "compile gemm --plan p.toml -o p.toml",
        "compile gemm --plan p.toml -o soft.toml",
        "compile gemm --plan soft.toml -o hard.toml",
        "compile gemm --plan p.toml -o photos/../p.toml",
        "compile gemm --target chip.toml --save-plan chip.toml",
        "compile gemm --calibrate photos -o photos/a.png",
        "compile hf:bert -o bert/config.json",
        "compile m.onnx -o m.data",
        "run gemm --input x=x.npy -o x.npy",
        "run gemm --plan p.toml --report p.toml",
        "report costs gemm --plan chip.toml --plan p.toml -o p.toml",
        "export gemm --plan p.toml --hlo p.toml",
        "export gemm --plan tables/order.txt --tables tables",
        "view gemm m.onnx -o m.data",
        "sweep gemm --vary plan=searched,p.toml -o p.toml",
    ],
)
def test_no_command_writes_over_what_it_reads(command):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert "this command reads it" in tilewright(*command.split(), status=2).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.usefixtures("inputs")
def test_two_outputs_may_not_be_one_file():
    result = tilewright("compile", "gemm", "-o", "hard.toml", "--save-plan", "soft.toml", status=2)
    assert "two options name it" in result.stderr


def test_a_plan_can_be_brought_up_to_date_in_place(tmp_path):
    tilewright("compile", *GEMM, "--save-plan", plan := tmp_path / "p.toml")
    saved = plan.read_text()
    tilewright("compile", *GEMM, "--plan", plan, "--save-plan", plan)
    assert tomllib.loads(plan.read_text()) == tomllib.loads(saved)
