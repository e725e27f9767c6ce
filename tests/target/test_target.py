import numpy as np
import pytest
from support import shared

import tilewright as tw
from tilewright.target import fabric, load_target


def test_a_c600_tile_has_624_kib_in_26_elements():
    memory = load_target().memory
    assert memory.size == 624 * 1024
    assert memory.element(np.array([0x4C000, 0x7FFFF, 0x80000, 0x88000, 0xE7FFF])).tolist() == [
        0,
        12,
        13,
        14,
        25,
    ]


def test_words_land_19_to_165_cycles_after_they_start():
    tiles = np.arange(1472)
    latency = fabric.switch_delay(tiles[:, None], tiles) + fabric.landing_delay(tiles)
    assert (latency.min(), latency.max()) == (19, 165)
    assert sorted(fabric.PHYSICAL_ID) == tiles.tolist()


def test_routes_agree_with_the_published_row_builder():
    source, destination, _, start, switch, land, _ = np.loadtxt(
        shared("data/routes.csv"), int, delimiter=",", skiprows=1
    ).T
    np.testing.assert_array_equal(start + fabric.switch_delay(source, destination), switch)
    np.testing.assert_array_equal(switch + fabric.landing_delay(destination), land)


@pytest.mark.parametrize(
    ("name", "tiles", "cause"),
    [("tpu", None, "unknown target"), ("c600", 0, "1 to 1472"), ("c600", 1473, "1473")],
)
def test_an_impossible_chip_is_refused(name, tiles, cause):
    with pytest.raises(tw.InputError, match=cause):
        load_target(name, tiles)
