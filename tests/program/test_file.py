import json

import numpy as np
import pytest
from saved_programs import rewrite
from support import normal

import tilewright as tw


@pytest.fixture
def saved(small_program, tmp_path):
    small_program.save(tmp_path / "model.twp")
    return tmp_path / "model.twp"


def test_a_saved_program_gives_identical_outputs_and_figures(small_program, saved):
    loaded, x = tw.load(saved), normal(37, 48)
    np.testing.assert_array_equal(loaded(x), small_program(x))
    assert loaded.report("summary") == small_program.report("summary")


def test_a_newer_version_is_refused_as_that(saved):
    rewrite(
        saved, "manifest.json", lambda text: json.dumps({"format": json.loads(text)["format"], "version": 99})
    )
    with pytest.raises(tw.InputError, match="format version 99"):
        tw.load(saved)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-100], lambda data: b"text" + data[len(data) // 2 :]]
)
def test_a_truncated_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(tw.InputError, match=r"truncated or damaged|cannot read"):
        tw.load(saved)


def test_one_flipped_bit_in_the_weights_is_found(small_program, saved):
    data = bytearray(saved.read_bytes())
    data[data.index(small_program._executable.image.tobytes()) + 5] ^= 1
    saved.write_bytes(data)
    with pytest.raises(tw.InputError, match="checksum does not match"):
        tw.load(saved)


def test_a_well_formed_but_illegal_program_is_refused_on_loading(saved):
    rewrite(saved, "manifest.json", lambda text: text.replace(b'"count":3', b'"count":30'))
    with pytest.raises(tw.CheckError):
        tw.load(saved)


def test_a_failed_save_leaves_the_earlier_file_whole(small_program, saved, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(tw.InputError, match="No space left"):
        small_program.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_an_edit_is_found_even_if_the_zip_is_whole(saved):
    rewrite(saved, "image.npy", lambda data: data[:-1] + bytes([data[-1] ^ 1]), sealed=False)
    with pytest.raises(tw.InputError, match="has been altered"):
        tw.load(saved)


def test_an_interrupted_save_leaves_the_earlier_file_whole(small_program, saved, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        small_program.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
