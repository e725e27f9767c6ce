import json

from command_line import figures, tilewright


def test_the_fullest_tiles_parts_add_up_to_its_peak():
    model = ["gemm", "--dim=m=64", "--tiles=8"]
    report, summary = figures("report", "memory", *model), figures("compile", *model)
    assert report["fits"]
    assert report["tile_bytes"] - report["available"] + report["needed"] == summary["peak_tile_bytes"]
    assert report["tensors"][0]["name"] == "product.weight"
    assert report["tensors"][0]["source"].startswith("models.py:")


def test_a_model_that_does_not_fit_still_has_a_report():
    command = ["report", "memory", "gemm", "--dim=m=1", "--tiles=2"]
    report = json.loads(tilewright(*command, "--json", status=1).stdout)
    assert (report["fits"], report["cause"], report["needed"]) == (False, "size", 2 * 1024 * 1024)
    assert "use at least 4 tiles" in tilewright(*command, status=1).stdout
