from html import escape

from profiled import MARKUP, marked_up_network

import tilewright as tw


def test_the_summary_says_simulated_and_escapes_names():
    program = tw.compile(marked_up_network(), precision="f16", tiles=12)
    html = program._repr_html_()
    assert f"<b>{program.cycles:,}</b> simulated cycles" in html
    assert escape(MARKUP) in html
    assert MARKUP not in html
