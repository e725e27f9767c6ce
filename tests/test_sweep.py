import csv
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest
from command_line import figures, tilewright
from dask_cluster import dask_process
from distributed import Client, LocalCluster

import tilewright as tw
from tilewright import sweep
from tilewright.sweep.points import evaluate

GEMM = ["gemm", "--dim=k=64", "--dim=n=64", "--tiles=2"]
VARIED = [*GEMM, "--vary=m=8,64,9000", "--vary=precision=f16,fp8", "--vary=target=c600,bow"]


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "results.csv"
    tilewright("sweep", *VARIED, "-o", path)
    return path


@pytest.fixture
def compiled(monkeypatch):
    """The points that are compiled: in this process, which spares starting others."""
    points = []
    monkeypatch.setattr(
        sweep, "on_processes", lambda waiting, _: (points.append(x) or evaluate(x) for x in waiting)
    )
    return points


def test_each_point_is_a_row_even_if_it_does_not_fit(swept):
    rows = read(swept)
    assert [row["status"] for row in rows] == ["fits", "fits", "fits", "unsupported"] * 2 + [
        "does not fit"
    ] * 3 + ["unsupported"]
    assert {(row["version"], row["target"]) for row in rows} == {
        (tw.__version__, "c600"),
        (tw.__version__, "bow"),
    }
    assert int(rows[4]["cycles"]) == figures("compile", *GEMM, "--dim=m=64")["cycles"]
    assert "has no FP8" in rows[3]["cause"]
    assert [(row["m"], row["target"]) for row in rows if row["mark"] == "fastest"] == [("8", "bow")]
    assert "fastest" in "".join(ElementTree.parse(swept.with_suffix(".svg")).getroot().itertext())


def test_the_largest_batch_that_fits_is_marked(compiled, tmp_path):
    dims = [f"--dim={dim}" for dim in ("layers=1", "tokens=8", "width=16", "heads=1", "hidden=16")]
    rows = figures(
        "sweep",
        "siglip-so400m",
        *dims,
        "--tiles=1",
        "--effort=0",
        "--vary=batch=1,4,99",
        "-o",
        tmp_path / "a.csv",
    )["rows"]
    assert [row["mark"] for row in rows] == ["", "fastest, largest batch", ""]


def test_a_changed_chip_is_extrapolated(compiled, tmp_path):
    varied = ["--vary=barrier=266,1000", "--vary=prices.matmul_*=1,0.5"]
    rows = figures("sweep", *GEMM, "--dim=m=64", *varied, "-o", tmp_path / "a.csv")["rows"]
    assert [row["extrapolated"] for row in rows] == ["false", "true", "true", "true"]
    assert int(rows[1]["compute_cycles"]) < 0.6 * int(rows[0]["compute_cycles"])


def test_the_host_can_be_varied(compiled, tmp_path):
    varied = "--vary=host.latency_us=10,110"
    slow, slower = figures("sweep", *GEMM, "--dim=m=64", varied, "-o", tmp_path / "a.csv")["rows"]
    assert int(slower["host_cycles"]) - int(slow["host_cycles"]) == 150_000
    assert (slow["cycles"], slower["extrapolated"]) == (slower["cycles"], "true")


def test_a_sweep_from_before_links_and_the_host_still_resumes(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(tw, "__version__", "0.1.0")
    path = tmp_path / "old.csv"
    path.write_text(
        "status,cycles,compute_cycles,exchange_cycles,sync_cycles,peak_tile_bytes,row_bytes,milliseconds,"
        "fp8_share,point\nfits,6,3,2,1,9,9,0.1,0,pe02b6be40bc25680\n"
    )
    (row,) = figures("sweep", "gemm", "--target=bow", "--tiles=16", "--vary=barrier=10", "-o", path)["rows"]
    assert (row["cycles"], compiled) == ("6", [])


@pytest.mark.parametrize("saved_by_a_spreadsheet", [False, True])
def test_a_rerun_compiles_only_what_is_missing(swept, compiled, tmp_path, saved_by_a_spreadsheet):
    path, rows = tmp_path / "results.csv", list(csv.reader(swept.read_text().splitlines()))[:-3]
    encoding, delimiter = ("utf-16", ";") if saved_by_a_spreadsheet else ("utf-8", ",")
    if saved_by_a_spreadsheet:
        at = rows[0].index("milliseconds")
        rows = [
            ["My sweep"],
            [],
            [name.upper() for name in rows[0]],
            *([*x[:at], x[at].replace(".", ","), *x[at + 1 :]] for x in rows[1:]),
            [],
        ]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    tilewright("sweep", *VARIED, "-o", path)
    assert len(compiled) == 3
    assert path.read_text() == swept.read_text()


def test_an_interruption_keeps_the_finished_rows_and_another_sweeps(swept, monkeypatch, tmp_path):
    def interrupted(points, _):
        yield evaluate(points[0])
        raise KeyboardInterrupt

    monkeypatch.setattr(sweep, "on_processes", interrupted)
    (path := tmp_path / "results.csv").write_text(swept.read_text())
    tilewright("sweep", *GEMM, "--vary=m=1,2", "-o", path, status=130)
    assert read(path)[:-1] == read(swept)
    assert read(path)[-1]["m"] == "1"


def test_a_name_that_looks_like_a_formula_stays_text(compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chip.toml").write_text('name = "=1+1 $x$ <b>"')
    tilewright("sweep", *GEMM, "--vary=target=chip.toml", "-o", "a.csv")
    assert read(tmp_path / "a.csv")[0]["target"] == "'=1+1 $x$ <b>"
    assert "=1+1 $x$ <b>" in "".join(ElementTree.parse("a.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ("q=1,2", "no size named 'q'"),
        ("m=1,x", "m must be a whole number"),
        ("precision=int8", "one of"),
        ("barrier=-1", "barrier"),
        ("m", "takes NAME=A,B"),
        ("plan=gone.toml", "cannot read gone.toml"),
    ],
)
def test_a_wrong_sweep_is_refused_before_it_starts(tmp_path, vary, cause):
    assert cause in tilewright("sweep", "gemm", f"--vary={vary}", "-o", tmp_path / "a.csv", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_another_file_is_never_overwritten(tmp_path):
    (tmp_path / "a.csv").write_text("name,age\nAda,36\n")
    assert "not a sweep's results" in tilewright("sweep", "gemm", "-o", tmp_path / "a.csv", status=2).stderr
    assert (tmp_path / "a.csv").read_text() == "name,age\nAda,36\n"


def test_a_cluster_gives_the_same_rows_though_a_worker_is_killed(swept, tmp_path):
    path, killed = tmp_path / "results.csv", []
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as cluster,
        Client(cluster) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers = [subprocess.Popen([*command, f"--name={i}"], stderr=subprocess.DEVNULL) for i in range(2)]

        def kill_one_that_is_busy():
            while not (killed or done.is_set()):
                names = {address: x["name"] for address, x in client.scheduler_info()["workers"].items()}
                for address in (
                    address for address, tasks in client.processing().items() if tasks and not killed
                ):
                    workers[int(names[address])].kill()
                    killed.append(address)
                time.sleep(0.02)

        done, killer = threading.Event(), threading.Thread(target=kill_one_that_is_busy)
        try:
            client.wait_for_workers(2, timeout=120)
            killer.start()
            tilewright("sweep", *VARIED, "--cluster", cluster.scheduler_address, "-o", path)
        finally:
            done.set()
            for worker in workers:
                worker.kill()
                worker.wait()
        killer.join()
    assert killed
    assert path.read_text() == swept.read_text()


@pytest.mark.parametrize(
    ("error", "status"), [(tw.UnsupportedError("cannot trace"), "unsupported"), (KeyError("odd"), "failed")]
)
def test_a_failure_that_passes_is_not_kept(error, status, compiled, monkeypatch, tmp_path):
    with monkeypatch.context() as patched:
        patched.setattr("tilewright.sweep.points.import_model", Mock(side_effect=error))
        tilewright("sweep", *GEMM, "--dim=m=8", "-o", tmp_path / "a.csv", status=int(status == "failed"))
    assert read(tmp_path / "a.csv")[0]["status"] == status
    assert figures("sweep", *GEMM, "--dim=m=8", "-o", tmp_path / "a.csv")["rows"][0]["status"] == "fits"


def test_a_pipe_gets_the_table_once(compiled, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        tilewright("sweep", *GEMM, "--vary=m=1,2", "-o", pipe)
    assert len(received.result().splitlines()) == 3
    assert list(tmp_path.iterdir()) == [pipe]


def test_only_a_clusters_workers_need_tilewright_and_there_must_be_some(tmp_path):
    file = tmp_path / "scheduler.json"
    with dask_process("scheduler", "--port=0", f"--scheduler-file={file}", has_tilewright=False):
        with Client(scheduler_file=file) as client:
            address = client.scheduler.address
        command = ["sweep", *GEMM, "--dim=m=8", "-o", tmp_path / "a.csv", "--cluster", address]
        assert "has had no workers" in tilewright(*command, "--wait=0.5", status=1).stderr
        with dask_process("worker", address, "--no-nanny", has_tilewright=False):
            assert "on every worker" in tilewright(*command, "--wait=120", status=1).stderr
        with dask_process("worker", address, "--no-nanny", has_tilewright=True):
            assert figures(*command, "--wait=120")["rows"][0]["status"] == "fits"


def test_kernels_can_be_varied_and_rows_from_before_that_column_still_hold(compiled, tmp_path):
    command = ["sweep", *GEMM, "--dim=m=8", "-o", path := tmp_path / "a.csv"]
    (row,) = figures(*command)["rows"]
    del row["kernels"]
    path.write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    rows = figures(*command, "--vary=kernels=published,assembly")["rows"]
    assert [x.settings.kernels for x in compiled] == [x["kernels"] for x in rows] == ["published", "assembly"]
    assert rows[0]["cycles"] != rows[1]["cycles"]
