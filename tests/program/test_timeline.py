from one_tile import call_table
from support import batch_of, make_phase, only_timing, shared_tool

import tilewright as tw
from tilewright.program import Superstep
from tilewright.program.timeline import timing
from tilewright.reports.tables import export_tables


def test_a_tile_goes_on_after_its_own_row_and_the_last_to_arrive_sets_the_pace():
    def work(kernel, tile, cycles):
        return batch_of(kernel, call_table(tile=tile, cycles=cycles))

    phase = make_phase((736, 0x80000, 80, 0, [(100, 0x90000)]))  # 736 is done at 80, and 100 at 110 + 80 + 5
    first = Superstep((work("add", 736, 1000), work("rearrange", 3, 900)), phase)
    second = Superstep((work("rearrange", 736, 500), work("add", 100, 300)))
    program = only_timing([first, second])
    time = timing(program)
    assert (time.compute_cycles, time.sync_cycles, time.exchange_cycles) == (1500, 266, 80)
    assert time.evidence == {"measured": 2 / 3, "vendor": 0, "derived": 1 / 3, "emulated": 0}


def test_an_independent_audit_finds_no_fault_and_the_same_cycles(tmp_path):
    shared_tool("check_exchange")
    program = tw.compile(
        "siglip-so400m", dims={"layers": 3, "tokens": 50, "width": 96, "heads": 4, "hidden": 200}, tiles=40
    )
    export_tables(program._executable, tmp_path)
    audit = shared_tool("audit").audit(tmp_path)
    assert (audit["faults"], audit["cycles"]) == ([], program.cycles)
