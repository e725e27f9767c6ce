"""The work of the `size` command, and its summary."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from tilewright import api
from tilewright.cli.job import options_of, sizes
from tilewright.cli.options import Request
from tilewright.cli.summary import Figures
from tilewright.cli.tables import print_table
from tilewright.cli.terminal import plain, print_rendered
from tilewright.errors import InputError
from tilewright.extras import require_extra
from tilewright.frontends import import_model
from tilewright.generation.compiling import check_sizes, with_fp8_cache
from tilewright.options import Options
from tilewright.partition.capacity import weight_room
from tilewright.progress import busy
from tilewright.sizing import Holding, estimate, holdings_of
from tilewright.sizing.estimates import lighter_estimates

ESTIMATED = (
    "This is an estimate, from one copy of the weights and the state. A large batch or a long input needs "
    "more room. `compile` or `generate` with --no-weights and --chips auto gives the real figures."
)


def size_of(request: Request, fp8_cache: bool) -> dict[str, Any]:
    if api.is_saved(request.model):
        raise InputError(f"{request.model} is already compiled: `compile` gives its real figures")
    options, dims = options_of(request), sizes(request)
    if found := _as_generator(request.model, dims):
        holdings, shape = found
        options = options.with_usual_precision("f16")
        return _figures(request.model, holdings, with_fp8_cache(options) if fp8_cache else options) | shape
    if fp8_cache:
        raise InputError(
            f"--fp8-cache is for a model that generates, and {request.model} is not sized as one"
        )
    model = import_model(request.model, None, dims, no_weights=True)
    return _figures(model.name, holdings_of([model.graph]), options.with_usual_precision(model.precision))


def _as_generator(model: str, dims: dict[str, int]) -> tuple[list[Holding], dict[str, int]] | None:
    """What a generator holds, with its context and batch. A `sequence` asks for the model by itself."""
    if not model.startswith("hf:") or "sequence" in dims:
        return None
    require_extra("torch", "torch", "transformers", "PIL")
    from tilewright.frontends.hugging_face import load_pretrained, loading
    from tilewright.generation.sizes import holdings_of_generator, sizes_of

    with busy("Importing"):
        with loading(model.removeprefix("hf:")):
            module = load_pretrained(model.removeprefix("hf:"), no_weights=True)
        if not module.can_generate():
            return None
        check_sizes(dims)
        settled = sizes_of(module, model, dims)
        return holdings_of_generator(module, settled), {"context": settled.context, "batch": settled.batch}


def _figures(name: str, holdings: list[Holding], options: Options) -> dict[str, Any]:
    found, target = estimate(holdings, options), options.target
    notes = [ESTIMATED]
    if found.chips > target.links.most_chips:
        notes.append(f"At most {target.links.most_chips} chips of {target.name} can be joined.")
    return {
        "model": name,
        "estimate": True,
        "target": target.name,
        "tiles": target.tiles,
        **found._asdict(),
        "chip_bytes": weight_room(target),
        "most_chips": target.links.most_chips,
        "lighter": [x._asdict() for x in lighter_estimates(holdings, options)],
        "notes": notes,
    }


def print_size(f: Figures) -> None:
    chips = "1 chip" if f["chips"] == 1 else f"about {f['chips']:,} chips"
    shape = f" with a context of {f['context']:,} and a batch of {f['batch']:,}" if "context" in f else ""
    title = f"{f['model']}{shape} needs {chips} of {f['tiles']:,} {f['target'].upper()} tiles\n"
    print_rendered(Text(plain(title), "bold"))
    print_table(["Weights in", "Bytes of weights", "Bytes of state", "Chips"], _rows(f))
    print(f"\nA chip is planned to hold {f['chip_bytes']:,} bytes.", *f["notes"], sep="\n")


def _rows(f: Figures) -> Iterator[list[object]]:
    for x in (f, *f["lighter"]):
        form = x["weight_format"] or ("its own types" if x["precision"] == "model" else x["precision"])
        yield [form, x["weight_bytes"], x["state_bytes"], x["chips"]]
