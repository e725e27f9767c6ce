"""Links and the host: their numbers in target files, their routes, and their two formulas."""

import json

import msgspec
import numpy as np
import pytest

from tilewright.errors import InputError
from tilewright.target import Target, fabric, load_target
from tilewright.target import transfers as prices
from tilewright.target.changes import changed

C600, BOW = load_target("c600"), load_target("bow")
NONE = np.zeros(0, int)


def test_tiles_share_a_context_exactly_when_their_masked_physical_ids_agree():
    contexts = C600.contexts.of(np.arange(1472))
    assert len(set(zip(contexts, fabric.PHYSICAL_ID & 0x3D, strict=True))) == len(set(contexts)) == 32
    assert np.bincount(C600.contexts.of(np.arange(2944))).tolist() == [92] * 32


def test_routes():
    assert C600.links.route(3, 1, 8) == [(3, 2), (2, 1)]
    assert C600.links.route(2, 2, 8) == BOW.links.route(2, 2, 8) == []
    assert BOW.links.route(0, 5, 8) == [(0, 1), (1, 3), (3, 5)]
    assert BOW.links.hops(0, 60, 62) == 30
    assert BOW.links.route(0, 63, 64) == [(0, 1), (1, 63)]
    ring = changed(C600, {"links": {"topology": " Ring"}}, "a test").links
    assert ring.route(0, 4, 6) == [(0, 5), (5, 4)]


def test_a_link_phase_is_bound_by_its_busiest_edge_or_context():
    tiles, zeros = np.arange(1472), np.zeros(1472, int)
    spread = prices.link_load(C600, 4, zeros, tiles, zeros + 3, tiles, zeros + 1000)
    assert spread.edges == dict.fromkeys([(0, 1), (1, 2), (2, 3)], 1472 * 1024)
    assert prices.link_cycles(C600, spread) == pytest.approx(266 + 5250 + 1472 * 1024 / 26.5 * 1.5, abs=1)
    assert prices.even_link_load(C600, 4, [(0, 3, 1472 * 1024)]) == spread

    narrow = prices.link_load(C600, 4, zeros, tiles, zeros + 1, zeros, zeros + 32)
    assert prices.link_cycles(C600, narrow) == 266 + 4500 + 14720


def test_overlapping_phases_add_up_only_on_a_shared_edge_and_direction():
    up, down, past = (prices.even_link_load(C600, 4, [(*x, 265_000)]) for x in [(1, 2), (2, 1), (0, 3)])
    alone = prices.link_cycles(C600, up)
    assert prices.link_cycles(C600, up, [down]) == alone
    assert prices.link_cycles(C600, up, [past]) == alone + 15_000


def test_the_host_is_bound_by_its_rates_a_context_or_the_machine():
    load = prices.even_host_load(C600, 7_000_000, 5_500_000)
    assert prices.host_cycles(C600, load, [load] * 3) == 15_000 + 3_000_000
    assert prices.host_cycles(BOW, load) == 18_500 + 3_700_000
    assert prices.host_cycles(BOW, load, [load] * 3) == 18_500 + 4_625_000
    one_context = prices.host_load(C600, np.arange(46), np.full(46, 3200), NONE, NONE)
    assert prices.host_cycles(C600, one_context) == 15_000 + 46_000


def test_packets_take_code():
    sizes = np.array([32, 256, 288, 1056])
    assert prices.packet_code_bytes(C600, sizes).tolist() == [16, 16, 32, 80]
    assert prices.packet_code_bytes(C600, sizes, from_host=True).tolist() == [16, 16, 16, 32]


def test_a_file_changes_links_and_the_host(tmp_path):
    path = tmp_path / "fast.toml"
    path.write_text('base = "bow"\n[links]\nmost_chips = 256\n[host]\nread_gb_per_second = 14\n')
    target = load_target(path)
    assert target.changes == ("links.most_chips", "host.read_gb_per_second")
    assert (target.links.topology, target.links.most_chips) == ("ladder", 256)
    assert prices.host_cycles(target, prices.even_host_load(target, 14_000_000)) == 18_500 + 1_850_000


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"links": {"most_chips": 257}}, "<= 256 - at `links.most_chips`"),
        ({"links.gb_per_second": "nan"}, "links.gb_per_second"),
        ({"links": {"topology": "star"}}, "chain, ladder or ring, not 'star'"),
        ({"host": {"latency": 3}}, "Did you mean host.latency_us"),
        ({"host": {"tiles": 3}}, r"tiles must stand above \[host\]"),
        ({"most_chips": 3}, r"must stand under \[links\]"),
        ({"links": 3}, "links must be a table"),
    ],
)
def test_a_wrong_field_is_refused_by_name(fields, message):
    with pytest.raises(InputError, match=message):
        changed(C600, fields, "a test")


@pytest.mark.parametrize("target", [C600, BOW])
def test_a_target_that_was_saved_without_links_has_those_of_its_base(target):
    fields = json.loads(msgspec.json.encode(target))
    older = {name: x for name, x in fields.items() if name not in ("contexts", "links", "host")}
    assert msgspec.json.decode(json.dumps(older), type=Target) == target
