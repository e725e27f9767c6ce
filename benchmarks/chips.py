"""SigLIP and SmolLM2 on several chips, each beside one chip. They are compiled without weights."""

from pretrained import SMOLLM

import tilewright as tw
from benchmarks.measure import line


def show(what, summary):
    beside = f"a run every {summary['interval_cycles']:,}; {summary['link_cycles']:,} in links"
    line(what, f"{summary['cycles']:,}", beside)


def run():
    for precision, chips in (("fp8", 1), ("fp8", 4), ("f16", 2)):
        program = tw.compile("siglip-so400m", precision=precision, chips=chips, no_weights=True)
        show(f"SigLIP in {precision}, {chips} chips", program.report("summary"))
    for tiles, chips, parallel in ((1472, 1, "auto"), (400, 2, "pipeline"), (400, 3, "tensor")):
        options = {"tiles": tiles, "chips": chips, "parallel": parallel, "no_weights": True}
        generator = tw.compile_generator(f"hf:{SMOLLM}", 128, chunk=16, **options)
        show(f"SmolLM2, {chips} chips of {tiles} tiles, {parallel}", generator.report())
