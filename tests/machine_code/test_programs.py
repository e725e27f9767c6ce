"""Compiled programs as machine code: emulated beside the simulator, and exported."""

import json

import numpy as np
import pytest
from command_line import figures, tilewright
from support import normal, small_network

import tilewright as tw
from tilewright.assembly import assemble
from tilewright.machine_code import EmulatedChip, build_images

INPUT = normal(37, 48)


def assert_agrees(program, *inputs):
    result = program.run(*inputs, emulate=True)
    assert result.emulated_cycles == pytest.approx(program.cycles, rel=0.01)
    largest = max(np.abs(output).max() for output in result.outputs)
    assert result.emulated_max_abs_difference <= 0.01 * largest
    return result


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Its weights rest compact, so that their sends advance with the loop."""
    folder = tmp_path_factory.mktemp("machine_code")
    (folder / "plan.toml").write_text('[matmul.matmul1]\nweights = "compact"')
    program = tw.compile(
        small_network(), precision="fp8", tiles=7, plan=folder / "plan.toml", kernels="assembly"
    )
    program.save(folder / "small.twp")
    return folder / "small.twp"


def test_a_loop_of_layers_agrees_with_the_simulator():
    assert_agrees(tw.compile(small_network(), precision="f16", tiles=5, kernels="assembly"), INPUT)


def test_scales_that_differ_by_layer_are_loaded_from_memory():
    g = tw.Graph()
    weights = g.constant(normal(3, 64, 64, scale=0.1) * np.float32([1, 8, 1 / 16])[:, None, None])
    g.output(g.repeat(3, lambda _, x, w: g.matmul(x, w), [g.input("x", (21, 64))], [weights])[0])
    program = tw.compile(g, precision="fp8", tiles=3, kernels="assembly")
    assert "_scaled_from_memory" in str(program._executable)
    assert_agrees(program, normal(21, 64))


def test_each_entry_point_is_emulated_from_the_present_state():
    def changing(function):
        g = tw.Graph()
        total = g.state("total", np.ones((9, 500), np.float32))
        changed = g.map(function, total, g.input("x", (9, 500)))
        g.update_state(total, changed)
        g.output(changed)
        return g

    program = tw.compile({name: changing(name) for name in ("add", "mul")}, tiles=3, kernels="assembly")
    x = normal(9, 500)
    assert_agrees(program, x)
    (result,) = assert_agrees(program.entry("mul"), x).outputs
    np.testing.assert_allclose(result, (1 + x) * x)
    assert program.run(x).emulated_cycles is None


def test_run_emulate(saved):
    found = figures("run", saved, "--emulate")
    assert "asm_patch" in str(tw.load(saved)._executable)
    assert found["emulated_cycles"] == pytest.approx(found["cycles"], rel=0.01)
    assert found["emulated_max_abs_difference"] < 0.1
    assert f"{found['emulated_cycles']:,} emulated cycles" in tilewright("run", saved, "--emulate").stdout
    assert "emulated_cycles" not in figures("run", saved)


def test_the_reports_account_for_the_cycles_of_loops(saved):
    program = tw.load(saved)
    (operations,) = program.report("costs")["simulated"]["mid"].values()
    assert sum(cycles for cycles, _ in operations.values()) == program.cycles
    assert program.report("summary")["evidence"]["emulated"] == 1


def test_published_kernels_are_refused_by_name(small_program, tmp_path):
    with pytest.raises(tw.UnsupportedError, match=r"matmul_fp8, for matmul1.*--kernels assembly"):
        small_program.run(INPUT, emulate=True)
    small_program.save(tmp_path / "published.twp")
    result = tilewright("export", tmp_path / "published.twp", "--images", tmp_path / "images", status=1)
    assert "matmul_fp8" in result.output
    assert not (tmp_path / "images").exists()


def test_the_exported_images_are_enough_to_run_the_program(saved, tmp_path):
    (tmp_path / "tile-0099.bin").write_bytes(b"from an earlier export")
    tilewright("export", saved, "--images", tmp_path)
    assert not (tmp_path / "tile-0099.bin").exists()
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    program = tw.load(saved)._executable
    chip = EmulatedChip(program, build_images(program))
    wanted = chip.emulate([INPUT])

    chip.memory[:] = 0xFF
    for tile, memory in zip(manifest["tiles"], chip.memory, strict=True):
        shared = manifest["kernels"] | {"offset": 0}
        for segment in (shared, *({"file": tile["file"]} | segment for segment in tile["segments"])):
            content = np.fromfile(
                tmp_path / segment["file"], np.uint8, segment["bytes"], offset=segment["offset"]
            )
            memory[segment["address"] - program.target.memory.start :][: len(content)] = content
        assert tile["entries"]["main"] == chip.images.entries["main"][tile["tile"]]
    got = chip.emulate([INPUT])
    assert got.cycles == wanted.cycles
    np.testing.assert_array_equal(got.outputs, wanted.outputs)
    assert sum(manifest["entries"]["main"]["inputs"][0]["runs"]["count"]) >= INPUT.size


def test_the_manifest_has_every_phase_flag_and_the_listing_every_kernel(saved, tmp_path):
    tilewright("export", saved, "--images", tmp_path)
    manifest, listing = (
        json.loads((tmp_path / "manifest.json").read_text()),
        (tmp_path / "listing.s").read_text(),
    )
    flagged = [line for line in listing.splitlines() if "TAMP_" in line or "STACC_" in line]
    assert len(flagged) == len(manifest["relocations"]) > 0
    words = np.fromfile(tmp_path / "kernels.bin", np.uint32)
    for line, relocation in zip(flagged, manifest["relocations"], strict=True):
        assert relocation["symbol"] in line
        assert assemble(line.replace("entry", "0")).words[-1] == words[relocation["offset"] // 4]
    assert all(f"call $m10, {name} " in listing for name in manifest["kernels"]["symbols"])
    assert '"matmul1"' in listing


def test_a_users_kernel_is_emulated_from_a_saved_program(tmp_path):
    routine = """
        repeat $m5, 3
        { ld64step $a0:1, $mzero, $m1+=, 1; fnop }
        { nop; f16v4mul $a0:1, $a0:1, $a0:1 }
        { st64step $a0:1, $mzero, $m0+=, 1; fnop }
    """
    g = tw.Graph()
    g.output(g.call(tw.Kernel("square", routine, np.square), g.input("x", (37, 480))))
    tw.compile(g, precision="f16", tiles=3, kernels="assembly").save(tmp_path / "square.twp")
    assert_agrees(tw.load(tmp_path / "square.twp"), normal(37, 480))
