"""`tw.compile` and `tw.load`."""

import os
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.cache import compile_through_cache
from tilewright.errors import DoesNotFitError, InputError
from tilewright.exchange import Scheduler
from tilewright.frontends import Convention, Model, import_model
from tilewright.frontends.entries import by_entry_point, has_entry_points, with_shared_state
from tilewright.frontends.samples import gather_samples, with_examples
from tilewright.graph.module import MAIN, Module
from tilewright.options import AUTO, Options
from tilewright.partition.choosing import CannotCutError
from tilewright.pipeline import Prepared, packing_if_need_be, prepare_for_chip, prepare_model
from tilewright.planner.choices import Choices, read_choices
from tilewright.program import file
from tilewright.program.checker import check
from tilewright.progress import busy
from tilewright.reports.provenance import provenance_of
from tilewright.runtime import LoadedEntry
from tilewright.runtime import Program as Program
from tilewright.runtime import Result as Result
from tilewright.several_chips import compile_for_chips
from tilewright.sizing import advising, refuse_before_loading
from tilewright.system_runtime import program_of_chips, program_of_saved
from tilewright.target import load_target


def compile(
    model: Any,
    example_inputs: Any = None,
    precision: str | None = None,
    target: str | os.PathLike[str] = "c600",
    tiles: int | None = None,
    calibration: Iterable[Any] | str | os.PathLike[str] | None = None,
    plan: str | os.PathLike[str] | None = None,
    effort: int = 1,
    weights: Sequence[int] = (),
    exchange_scheduler: Scheduler | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    keep_f16: str | Sequence[str] = (),
    keep_f32: str | Sequence[str] = (),
    weight_format: str | None = None,
    state: Sequence[int] = (),
    kernels: str = "published",
    no_weights: bool = False,
    chips: int | str | None = None,
    parallel: str = "auto",
    cluster: str | None = None,
    stream: bool = False,
) -> Program:
    """Compile a model for a simulated chip.

    Args:
        model: a `torch.nn.Module`, an `ExportedProgram`, a JAX function, an `onnx.ModelProto`, a
            `tw.Graph`, a built-in model's name, `"hf:ID"`, `"hf:FOLDER"`, or the path of a file. A dict of
            models by name makes entry points that share equal weights and their state; then
            `example_inputs` and `calibration` are dicts by the same names.
        example_inputs: a tuple, or a dict by name. A model that has its shapes needs none.
        precision: "model" keeps the model's types, "f16", or "fp8" for F16 with FP8 products.
            The default is "model", except that each built-in model has its own.
        target: "c600", "bow", "gc200", or the path of a TOML file that changes one of them.
        tiles: how many of its tiles to use; by default, all.
        calibration: samples from which to choose FP8 scales: more such inputs, or a path.
        plan: a TOML file of choices to keep, as `Program.save_plan` writes.
        effort: from 0 to 3, how widely to search for the rest of the plan.
        weights: the positions of a JAX function's arguments that are packed once and stay resident.
        exchange_scheduler: a function from a phase's arrays to each transfer's start, in place of ours.
        dims: sizes of a built-in, `hf:` or ONNX model, by name.
        keep_f16: patterns of the names of products that must not use FP8.
        keep_f32: patterns of the names of operations that overflow F16, and must run in F32.
        weight_format: "int8" or "int4", to round the weights and keep them packed, so that more of them fit.
        state: the positions of a JAX function's arguments that stay on the chip and change from run to
            run. The function returns its outputs, and then their next values.
        kernels: "published" for those that were timed on a card, or "assembly" for our own machine code.
        no_weights: whether to compile from shapes alone, for a Program that reports but cannot run. It is
            implied by a module on the `meta` device, and by a folder with only `config.json`.
        chips: how many chips to cut the model over, or "auto" for the fewest. By default one.
        parallel: "pipeline" gives each chip some layers, "tensor" gives each a part of every layer, and
            "auto" takes whichever is estimated to be faster, or both.
        cluster: the address of a Dask scheduler, on whose workers several chips are compiled and simulated.
        stream: whether weights that do not fit the chip are read from the host in each run.
    """
    options = options_of(
        precision=precision,
        target=target,
        tiles=tiles,
        effort=effort,
        scheduler=exchange_scheduler,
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
    if is_saved(model) and not (weights or state):
        return load_unchanged(model, options, bool(dims) or calibration is not None)
    refuse_before_loading(model, options, partial(import_model, model, example_inputs, dims, no_weights=True))
    if has_entry_points(model):
        inputs = by_entry_point(example_inputs, model, "example_inputs")
        calibrations = by_entry_point(calibration, model, "calibration")
    else:
        model, inputs, calibrations = {MAIN: model}, {MAIN: example_inputs}, {MAIN: calibration}
    models = {
        name: with_examples(
            import_model(each, inputs[name], dims, weights=weights, state=state, no_weights=no_weights),
            inputs[name],
        )
        for name, each in model.items()
    }
    models = with_shared_state(models)
    samples = {
        name: gather_samples(models[name], given).runs
        for name, given in calibrations.items()
        if given is not None
    }
    return compile_models(models, replace(options, samples=samples))


def options_of(
    *,
    precision: str | None,
    target: str | os.PathLike[str],
    tiles: int | None,
    plan: str | os.PathLike[str] | None = None,
    keep_f16: str | Sequence[str] = (),
    keep_f32: str | Sequence[str] = (),
    **fields: Any,
) -> Options:
    """The options that `compile`'s arguments stand for. The other `fields` go to `Options` as they are."""
    fixed = Choices() if plan is None else read_choices(_path(plan, "plan"))
    return Options(
        precision,
        load_target(target, tiles),
        fixed=fixed,
        keep_f16=_patterns(keep_f16),
        keep_f32=_patterns(keep_f32),
        **fields,
    )


def _patterns(given: str | Sequence[str]) -> tuple[str, ...]:
    patterns = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"what to keep is given by a pattern of names, or by several, and not by {given!r}")
    return patterns


def load(path: str | os.PathLike[str], *, cluster: str | None = None) -> Program:
    """Open a saved program, and check it as a new one is checked. `cluster` is as for `compile`."""
    with busy("Reading"):
        saved = file.load(_path(path, "saved program"))
    if isinstance(saved, file.SavedSystem):
        return program_of_saved(saved, cluster)
    _warn_of_unused(cluster)
    executable, provenances = saved
    check(executable)
    entries = {
        entry.name: LoadedEntry(
            executable.select(entry.name), provenance, Convention([port.name for port in entry.inputs])
        )
        for entry, provenance in zip(executable.entries, provenances, strict=True)
    }
    return Program(entries)


def _warn_of_unused(cluster: str | None) -> None:
    if cluster:
        warnings.warn("the program has only one chip, so it stays on this computer", stacklevel=3)


def _path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a {what} is given by the path of its file, not by {type(path).__name__}")
    return Path(path)


def load_unchanged(path: str | os.PathLike[str], options: Options, otherwise_changed: bool) -> Program:
    """Open a saved program that was given as a model. Refuse any option that it is too late to apply."""
    if replace(options, no_weights=False) != Options(None, load_target()) or otherwise_changed:
        raise InputError(
            f"{path} is already compiled, so its sizes, precision, plan, kernels and chip cannot be changed"
        )
    return load(path, cluster=options.cluster)


def is_saved(model: object) -> bool:
    """Whether a model is the path of a saved program, judged by its suffix or by how the file begins."""
    if not isinstance(model, str | os.PathLike):
        return False
    return Path(model).suffix.lower() == ".twp" or file.looks_saved(Path(model))


def compile_model(model: Model, options: Options) -> Program:
    return compile_models({MAIN: model}, options)


def compile_models(models: Mapping[str, Model], options: Options) -> Program:
    """Compile a model for each entry point into one Program."""
    options = options.with_usual_precision(next(iter(models.values())).precision)
    options = replace(options, quantised=any(model.quantised for model in models.values()))
    module = Module.of({name: (model.graph, model.output_names) for name, model in models.items()})
    with advising(module.blocks, options):
        return _on_chips(models, prepare_model(module, options), options)


def _on_chips(models: Mapping[str, Model], whole: Prepared, options: Options) -> Program:
    cut = options.fixed.cut
    on_one_chip = None  # why it does not fit one
    if options.chips_asked == 1 or (options.chips_asked == AUTO and not (cut and (cut.ranks or 1) > 1)):
        try:
            return _on_one_chip(models, whole, options.samples)
        except DoesNotFitError as error:
            if options.chips_asked == 1:
                raise
            on_one_chip = error.with_traceback(None)  # its frames hold the whole failed compile
    try:
        chips = compile_for_chips(whole)
    except CannotCutError:
        if on_one_chip is None:
            raise
        message = f"the model has too few operations and weights to cut, and on one chip {on_one_chip}"
        raise DoesNotFitError(message, on_one_chip.report | {"chips": None}) from None
    whole = whole._replace(packed=tuple(x for chip in chips.compilations for x in chip.prepared.packed))
    return program_of_chips(
        models, whole, chips.compilations, chips.wirings, options.samples, chips.plan, chips.notes
    )


def _on_one_chip(models: Mapping[str, Model], whole: Prepared, calibrated: Container[str]) -> Program:
    compilation = packing_if_need_be(prepare_for_chip(whole), compile_through_cache)
    prepared = compilation.prepared
    _warn_of_unused(prepared.options.cluster)
    entries = {}
    for entry, decisions in zip(prepared.module.entries, compilation.decisions, strict=True):
        model, executable = models[entry.name], compilation.executable.select(entry.name)
        provenance = provenance_of(model, prepared, entry, decisions, calibrated=entry.name in calibrated)
        entries[entry.name] = LoadedEntry(executable, provenance, model.convention, compilation, model.inputs)
    return Program(entries)
