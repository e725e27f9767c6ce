"""The arguments and options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Report(StrEnum):
    STAGING = "staging"


Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="siglip-so400m, siglip-mlp, gemm, hf:ID, hf:FOLDER, or a saved .twp program.",
        show_default=False,
    ),
]
Dims = Annotated[
    list[str] | None,
    Option(
        "--dim", metavar="NAME=N", help="Set a size: one of a built-in model's, or the batch of an hf: model."
    ),
]
Precision = Annotated[
    str | None,
    Option(
        metavar="model|f16|fp8", help="fp8 is F16 with FP8 products. By default: a built-in's own, or model."
    ),
]
Target = Annotated[str, Option(metavar="NAME", help="The chip.")]
Tiles = Annotated[int | None, Option(metavar="N", help="How many of its tiles to use. By default: all.")]
Effort = Annotated[int, Option(metavar="0..3", help="How widely to search for a plan.")]
Inputs = Annotated[list[str] | None, Option("--input", metavar="NAME=FILE", help="An input, as a .npy file.")]
Images = Annotated[
    list[Path] | None,
    Option("--image", metavar="FILE", help="A picture for an hf: model. Several make a batch."),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
