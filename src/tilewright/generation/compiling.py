"""`tw.compile_generator`: from a model that can generate to one Program, and the Generator that drives it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tilewright import api
from tilewright.errors import InputError
from tilewright.extras import require_extra
from tilewright.frontends import import_model
from tilewright.generation import sampling
from tilewright.generation.generator import Generator
from tilewright.generation.settings import end_tokens, notes_on
from tilewright.options import Options
from tilewright.program.provenance import GeneratorShape
from tilewright.progress import busy
from tilewright.sizing import may_be_hopeless, refuse_hopeless

SAMPLING = {
    "configure": sampling.configure,
    "keep_top_k": sampling.keep_top_k,
    "keep_top_p": sampling.keep_top_p,
    "sample": sampling.sample,
}


def compile_generator(
    model: Any,
    context: int | None = None,
    batch: int | None = None,
    precision: str | None = None,
    tiles: int | None = None,
    effort: int = 1,
    *,
    target: str | os.PathLike[str] = "c600",
    kernels: str = "published",
    plan: str | os.PathLike[str] | None = None,
    keep_f16: str | Sequence[str] = (),
    keep_f32: str | Sequence[str] = (),
    weight_format: str | None = None,
    chunk: int | None = None,
    source: int | None = None,
    tokenizer: Any = None,
    fp8_cache: bool = False,
    no_weights: bool = False,
    chips: int | str | None = None,
    parallel: str = "auto",
    cluster: str | None = None,
    stream: bool = False,
) -> Generator:
    """Compile a model that generates text, with its cache on the simulated chip.

    Args:
        model: `"hf:ID"`, `"hf:FOLDER"`, a `transformers` model that can generate, or a saved generator.
        context: the most tokens in a prompt and its continuation. By default 512, or the model's own limit.
        batch: how many prompts it continues at once. By default 1.
        precision: "model", "f16" or "fp8". By default "f16".
        chunk: how many tokens of each prompt one run of `prefill` takes.
        source: the most tokens that a text encoder takes. By default, the context.
        tokenizer: a `transformers` tokenizer, in place of the checkpoint's.
        fp8_cache: whether to keep the keys and values in FP8.

    The other arguments are those of `tw.compile`.
    """
    options = api.options_of(
        precision=precision,
        target=target,
        tiles=tiles,
        effort=effort,
        plan=plan,
        keep_f16=keep_f16,
        keep_f32=keep_f32,
        kernels=kernels,
        no_weights=no_weights,
        weight_format=weight_format,
        chips=chips,
        parallel=parallel,
        cluster=cluster,
        stream=stream,
    )
    sizes = {"context": context, "batch": batch, "chunk": chunk, "source": source}
    given = {name: x for name, x in sizes.items() if x is not None}
    return generator_of(model, given, with_fp8_cache(options) if fp8_cache else options, tokenizer)


def with_fp8_cache(options: Options) -> Options:
    return replace(options, fp8_state=("cache.", "cross."))


def check_sizes(sizes: dict[str, int]) -> None:
    for name, size in sizes.items():
        if name not in ("context", "batch", "chunk", "source"):
            raise InputError(
                f"a generator has no size named {name!r}; it has context, batch, chunk and source"
            )
        if not isinstance(size, int) or size < 1:
            raise InputError(f"the size {name} must be a whole number of at least 1, not {size!r}")


def generator_of(
    model: Any, sizes: dict[str, int], options: Options, tokenizer: Any = None, prompts: int = 1
) -> Generator:
    """Unless `sizes` has a batch, that is the number of `prompts`."""
    check_sizes(sizes)
    if api.is_saved(model):
        return Generator(
            api.load_unchanged(model, options, bool(sizes or options.fp8_state)), tokenizer=tokenizer
        )
    require_extra("torch", "torch", "transformers", "PIL")
    from tilewright.frontends.pytorch.meta import standing_in
    from tilewright.frontends.pytorch.tensors import holds_codes
    from tilewright.generation import checkpoints
    from tilewright.generation.entries import EntryPoints
    from tilewright.generation.sizes import holdings_of_generator, sizes_of
    from tilewright.generation.tracing import position_limit

    options = replace(options.with_usual_precision("f16"), full_precision=frozenset(SAMPLING))
    sizes = {"batch": max(prompts, 1)} | sizes
    with busy("Importing"), ExitStack() as stand_ins:
        if may_be_hopeless(model, options):
            module, name = checkpoints.load(model, no_weights=True)
            refuse_hopeless(holdings_of_generator(module, sizes_of(module, name, sizes)), options)
        module, name = checkpoints.load(model, options.no_weights)
        stand_ins.enter_context(standing_in(module))
        batch, context, chunk, source = sizes_of(module, name, sizes)
        entries = EntryPoints(module, batch, context, chunk, source)
        graphs = {
            "decode": entries.decode(),
            "prefill": entries.prefill(),
        }  # the first places the weights
        if source:
            graphs["encode"] = entries.encode()
        graphs |= {entry: build(batch, entries.vocabulary) for entry, build in SAMPLING.items()}

    settings = module.generation_config
    shape = GeneratorShape(
        context=context,
        vocabulary=entries.vocabulary,
        position_limit=position_limit(module),
        end_tokens=end_tokens(settings),
        start_token=checkpoints.start_token(module) if source else None,
        prompt_steps=entries.rules.prompt_steps,
    )
    notices = (*entries.notices, *notes_on(settings, bool(source)))
    quantised = holds_codes(module.state_dict().values())
    models = {
        entry: replace(import_model(graph), name=name, notices=notices, generator=shape, quantised=quantised)
        for entry, graph in graphs.items()
    }
    return Generator(api.compile_models(models, options), module, tokenizer)
