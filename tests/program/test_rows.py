import numpy as np
import pytest
from support import make_phase, random_phase, shared

import tilewright as tw
from tilewright.exchange import schedule
from tilewright.program import Phase
from tilewright.program.checker import check_phase, check_rows
from tilewright.program.phase import Rows, no_strides
from tilewright.program.rows import decode, encode
from tilewright.target import load_target

TARGET = load_target()
EXAMPLE = "640c4020 40a00009 7e0c0002 7279a000 77f00640 70404002 43a00000"
EXAMPLE_WITH_A_DOUBLE = "640c4020 40a00009 780c0002 75e00002 f7ec018a 1901a000 72c04002 43a00000"


def example(words):
    """Tile 100 receives from tile 736 while it sends 200 words to tile 2."""
    return make_phase((736, 0x60000, words, 0, [(100, 0x68000)]), (100, 0x60000, 200, 60, [(2, 0x68000)]))


def by_tile(rows):
    return {
        tile: " ".join(f"{word:08x}" for word in rows.words[offset:][:length])
        for tile, offset, length in zip(*rows[:3], strict=True)
    }


def with_row(phase, tile, text):
    texts = by_tile(encode(phase, TARGET)) | {tile: text}
    lengths = np.array([len(text.split()) for text in texts.values()])
    words = np.array([int(word, 16) for text in texts.values() for word in text.split()], np.uint32)
    return Rows(np.array(list(texts)), np.cumsum(lengths) - lengths, lengths, words)


def listed(phase):
    sends = [x[phase.transfer] for x in (phase.src_tile, phase.src_addr, phase.words, phase.start)]
    return sorted(zip(*sends, phase.dst_tile, phase.dst_addr, strict=True))


def test_the_worked_example_encodes_word_for_word():
    assert by_tile(encode(example(80), TARGET))[100] == EXAMPLE


def test_a_row_with_two_controls_in_one_cycle_decodes():
    assert listed(decode(with_row(example(60), 100, EXAMPLE_WITH_A_DOUBLE))) == listed(example(60))


@pytest.mark.parametrize("seed", range(40))
def test_random_phases_survive_the_round_trip(seed):
    phase = schedule(random_phase(seed), TARGET)
    assert listed(decode(encode(phase, TARGET))) == listed(phase)


def test_long_waits_and_the_longest_message_survive_it_too():
    phase = make_phase((736, 0x60000, 4148, 1_200_000, [(100, 0x68000)]))
    assert listed(decode(encode(phase, TARGET))) == listed(phase)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("40a00009", "12345678", "no instruction"),
        ("70404002", "7040400a", "no instruction"),  # an address step
        ("70404002", "70404001", "another direction"),
        ("7e0c0002", "40a00030", "has not started"),
        ("43a00000", "40a00000", "return"),
        ("77f00640", "77e00002", "still listening"),
        ("7279a000", "72600002", "before it has a pointer"),
        ("640c4020", "640c4021", "no such message"),
        ("640c4020", "640c47ff", "does not exist"),
    ],
)
def test_a_damaged_row_is_refused(old, new, cause):
    with pytest.raises(tw.CheckError, match=cause):
        check_rows(example(80), with_row(example(80), 100, EXAMPLE.replace(old, new)), TARGET)


def test_the_published_row_builders_answers():
    known, encoded = dict(np.load(shared("data/rows.npz"))), 0
    for case in np.unique(known["case"]):
        sends, rows = np.flatnonzero(known["case"] == case), known["row_case"] == case
        receives = np.isin(known["transfer"], sends)
        tile, address, words, start = (
            known[name][sends] for name in ("src_tile", "src_addr", "words", "start")
        )
        receivers = (
            known["transfer"][receives] - sends[0],
            known["dst_tile"][receives],
            known["dst_addr"][receives],
        )
        phase = Phase(tile, address, no_strides(len(tile)), words, start, 0 * tile, *receivers)
        theirs = Rows(
            *(known[f"row_{name}"][rows] for name in ("tile", "offset", "length")), known["row_words"]
        )
        assert listed(decode(theirs)) == listed(phase)
        try:
            check_phase(phase, TARGET)
        except tw.CheckError:
            continue
        assert by_tile(encode(phase, TARGET)) == by_tile(theirs)
        encoded += 1
    assert encoded == 152 - 36
