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
Effort = Annotated[int, Option(metavar="0..3", help="How widely to search for a plan.")]
Inputs = Annotated[list[str] | None, Option("--input", metavar="NAME=FILE", help="An input, as a .npy file.")]
Images = Annotated[
    list[Path] | None,
    Option("--image", metavar="FILE", help="A picture for an hf: model. Several make a batch."),
]
Texts = Annotated[
    list[str] | None,
    Option("--text", metavar="TEXT", help="A sentence for an hf: model. Several make a batch."),
]
Plans = Annotated[
    list[Path] | None,
    Option("--plan", metavar="PLAN.toml", help="Choices to keep. `report costs` takes several, to compare."),
]
SavePlan = Annotated[Path | None, Option(metavar="PLAN.toml", help="Save the plan's choices here, to edit.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


@dataclass(frozen=True)
class Request:
    """What every command that compiles a model takes."""

    model: Model
    dims: Dims = None
    precision: Precision = None
    target: Target = "c600"
    tiles: Tiles = None
    effort: Effort = 1
    images: Images = None
    texts: Texts = None
    plans: Plans = None
    save_plan: SavePlan = None


def takes_a_model(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a Request in place of the command's parameter `request`."""
    shared = inspect.signature(Request).parameters
    listed: list[inspect.Parameter] = []
    for own in inspect.signature(command).parameters.values():
        listed += shared.values() if own.name == "request" else [own]

    @wraps(command)
    def gathering(**given: Any) -> None:
        command(request=Request(**{name: given.pop(name) for name in shared}), **given)

    signature = inspect.Signature([x.replace(kind=x.KEYWORD_ONLY) for x in listed])
    vars(gathering)["__signature__"], gathering.__annotations__ = (
        signature,
        {x.name: x.annotation for x in listed},
    )
    return gathering
