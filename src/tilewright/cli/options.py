"""The arguments and options that commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="siglip-so400m, siglip-mlp, gemm, hf:ID, hf:FOLDER, or a file: "
        ".onnx, .pt2, .pb, .hlo, .mlir or a saved .twp.",
        show_default=False,
    ),
]
Dims = Annotated[
    list[str] | None,
    Option(
        "--dim",
        metavar="NAME=N",
        help="Set a size: a built-in's, an ONNX axis, or an hf: model's batch or sequence.",
    ),
]
Precision = Annotated[
    str | None,
    Option(
        metavar="model|f16|fp8", help="fp8 is F16 with FP8 products. By default: a built-in's own, or model."
    ),
]
Target = Annotated[str, Option(metavar="c600|bow|gc200|FILE.toml", help="The chip.")]
Tiles = Annotated[int | None, Option(metavar="N", help="How many of its tiles to use. By default: all.")]
Chips = Annotated[
    str | None,
    Option(
        metavar="N|auto", help="How many chips to cut the model over; auto is the fewest. By default: one."
    ),
]
Parallel = Annotated[
    str,
    Option(
        metavar="auto|pipeline|tensor",
        help="Give each chip some layers, or a part of every layer. auto chooses by cost, and may do both.",
    ),
]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask scheduler, whose workers take several chips or a sweep's points."),
]
Effort = Annotated[int, Option(metavar="0..3", help="How widely to search for a plan.")]
Kernels = Annotated[
    str,
    Option(
        metavar="published|assembly",
        help="Kernels that were timed on a card, or our own machine code wherever there is any.",
    ),
]
NoWeights = Annotated[
    bool, Option("--no-weights", help="Compile from shapes alone, for time and memory. It cannot run.")
]
Stream = Annotated[
    bool, Option("--stream", help="Read the weights that do not fit the chip from the host, in each run.")
]
Entry = Annotated[
    str | None,
    Option(
        metavar="NAME", help="Which entry point of a saved program. By default: the first, or all for `view`."
    ),
]
Chip = Annotated[
    int | None,
    Option(
        metavar="N",
        min=0,
        help="Which of several chips to report on or export by itself.",
    ),
]
Inputs = Annotated[list[str] | None, Option("--input", metavar="NAME=FILE", help="An input, as a .npy file.")]
Images = Annotated[
    list[Path] | None,
    Option("--image", metavar="FILE", help="A picture for an hf: model. Several make a batch."),
]
Texts = Annotated[
    list[str] | None,
    Option("--text", metavar="TEXT", help="A sentence for an hf: model. Several make a batch."),
]
TextPairs = Annotated[
    list[str] | None,
    Option(
        "--text-pair",
        metavar="TEXT",
        help="A second text to read with --text, such as the passage for a query or a question.",
    ),
]
Sounds = Annotated[
    list[Path] | None,
    Option("--audio", metavar="FILE", help="A recording for an hf: model. Several make a batch."),
]
Plans = Annotated[
    list[Path] | None,
    Option("--plan", metavar="PLAN.toml", help="Choices to keep. `report costs` takes several, to compare."),
]
SavePlan = Annotated[Path | None, Option(metavar="PLAN.toml", help="Save the plan's choices here, to edit.")]
Calibrate = Annotated[
    Path | None,
    Option(
        metavar="PATH", help="Samples for choosing FP8 scales: a folder of images, a text file or an .npz."
    ),
]
KeepF16 = Annotated[
    list[str] | None,
    Option("--keep-f16", metavar="PATTERN", help="Products, by name, that must not use FP8."),
]
WeightFormat = Annotated[
    str | None,
    Option(metavar="int8|int4", help="Round the weights and keep them packed, so that a larger model fits."),
]
KeepF32 = Annotated[
    list[str] | None,
    Option(
        "--keep-f32", metavar="PATTERN", help="Operations, by name, that overflow F16 and must run in F32."
    ),
]
Seed = Annotated[
    int, Option(metavar="N", min=0, help="For the random inputs that are used when none are given.")
]
Evaluate = Annotated[
    Path | None,
    Option("--eval", metavar="PATH", help="More samples, as for --calibrate, to measure accuracy on."),
]
MinCosine = Annotated[
    float | None, Option(metavar="X", min=-1, max=1, help="The least cosine that counts as success.")
]
Fp8Cache = Annotated[bool, Option("--fp8-cache", help="Keep the keys and values in FP8.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@dataclass(frozen=True)
class Request:
    """What every command that compiles a model takes."""

    model: Model
    dims: Dims = None
    precision: Precision = None
    target: Target = "c600"
    tiles: Tiles = None
    chips: Chips = None
    parallel: Parallel = "auto"
    cluster: Cluster = None
    effort: Effort = 1
    kernels: Kernels = "published"
    no_weights: NoWeights = False
    stream: Stream = False
    entry: Entry = None
    chip: Chip = None
    images: Images = None
    texts: Texts = None
    text_pairs: TextPairs = None
    sounds: Sounds = None
    calibrate: Calibrate = None
    keep_f16: KeepF16 = None
    keep_f32: KeepF32 = None
    weight_format: WeightFormat = None
    plans: Plans = None
    save_plan: SavePlan = None


@dataclass(frozen=True)
class Trial:
    """What every command that runs a model takes."""

    inputs: Inputs = None
    seed: Seed = 0
    evaluate: Evaluate = None
    min_cosine: MinCosine = None


def takes_a_model(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a Request and a Trial in place of the command's parameters of those types."""
    own = inspect.signature(command).parameters.values()
    groups = {x: inspect.signature(x.annotation).parameters for x in own if x.annotation in (Request, Trial)}
    listed = [field for x in own for field in (groups[x].values() if x in groups else [x])]

    @wraps(command)
    def gathering(**given: Any) -> None:
        gathered = {x.name: x.annotation(**{name: given.pop(name) for name in groups[x]}) for x in groups}
        command(**gathered, **given)

    vars(gathering)["__signature__"] = inspect.Signature([x.replace(kind=x.KEYWORD_ONLY) for x in listed])
    gathering.__annotations__ = {x.name: x.annotation for x in listed}
    return gathering
