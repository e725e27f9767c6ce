"""One command's work on one model, timed. What can be refused quickly is refused before compiling."""

import itertools
import sys
import time
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tilewright import api
from tilewright.arrays import Array
from tilewright.cli.options import Request, Trial
from tilewright.cli.terminal import plain
from tilewright.errors import InputError
from tilewright.files import replacing
from tilewright.frontends import import_model
from tilewright.frontends.inputs import checked_input, random_inputs, read_array
from tilewright.frontends.model import Text, bind
from tilewright.frontends.samples import Samples, gather_samples
from tilewright.graph import Value
from tilewright.graph.module import MAIN
from tilewright.options import Options
from tilewright.program import Port
from tilewright.progress import busy
from tilewright.reports.agreement import Predictions, agreement, predictions, top_labels
from tilewright.reports.evaluation import evaluate
from tilewright.sizing import refuse_before_loading


class Job:
    def __init__(self, request: Request) -> None:
        self.request, self.seconds = request, {"import_seconds": 0.0, "compile_seconds": 0.0}
        self.options = options_of(request)
        dims = sizes(request)
        images, texts, sounds = request.images or (), texts_of(request), request.sounds or ()
        importing = partial(import_model, request.model, None, dims, images, texts, sounds=sounds)
        refuse_before_loading(request.model, self.options, partial(importing, no_weights=True))
        with self._timed("import_seconds"):
            saved = api.is_saved(request.model) and not (images or texts or sounds)
            self.model = None if saved else importing(no_weights=request.no_weights)
            self._loaded = (
                api.load_unchanged(request.model, self.options, bool(dims or request.calibrate))
                if saved
                else None
            )
        if self.model and request.calibrate:
            self.options = replace(
                self.options, samples={MAIN: gather_samples(self.model, request.calibrate).runs}
            )

    @contextmanager
    def _timed(self, key: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[key] = time.perf_counter() - start

    @cached_property
    def program(self) -> api.Program:
        program = self._loaded
        if self.model:
            with self._timed("compile_seconds"):
                program = api.compile_model(self.model, self.options)
        assert program
        if self.request.entry:
            program = program.entry(self.request.entry)
        if self.request.chip is not None:
            program = program._on_chip(self.request.chip)
        if self.request.save_plan:
            program.save_plan(self.request.save_plan)
        return program

    def say_which_entry(self) -> None:
        """Tell a user who has not chosen among several entry points which one the result is about."""
        first, *others = self.program.entries
        if others and not self.request.entry:
            note = f"This is the entry point {first}. --entry chooses one of the others: {', '.join(others)}."
            print(plain(note), file=sys.stderr)

    def figures(self) -> dict[str, Any]:
        return dict(self.program.report("summary"), cached=self.program.cached, **self.seconds)

    def inputs(self, trial: Trial, samples: Samples | None = None) -> tuple[Sequence[Array], bool]:
        """The user's inputs, or their first sample, or random inputs; and whether they are random."""
        given = self._given_inputs(trial.inputs or []) or (samples.runs[0] if samples else [])
        return given or random_inputs(self._ports, trial.seed), not given

    @property
    def _ports(self) -> Sequence[Value | Port]:
        return self.model.graph.arguments if self.model else self.program._tables.inputs

    def _require_weights(self) -> None:
        if self.options.no_weights:
            raise InputError("with --no-weights there is nothing to run: use `compile` for time and memory")
        if self.model and self.model.graph.has_blanks:
            raise InputError(
                f"{self.request.model} has no weights, so it cannot run: use `compile` for time and memory"
            )

    def _samples(self, trial: Trial) -> Samples | None:
        if not self.model and (trial.evaluate or trial.min_cosine is not None):
            raise InputError("a saved program has no reference, so its accuracy cannot be measured")
        return gather_samples(self.model, trial.evaluate) if self.model and trial.evaluate else None

    def _evaluation(self, samples: Samples | None) -> dict[str, Any]:
        if not (samples and self.model):
            return {}
        return {"eval": evaluate(samples, self._first_run, self.model)}

    def _first_run(self, *inputs: Array) -> list[Array]:
        """Run from the first state, as the reference does."""
        self.program.reset()
        return self.program._run(inputs).outputs

    def accuracy(self, trial: Trial) -> dict[str, Any]:
        self._require_weights()
        samples = self._samples(trial)
        inputs, random = self.inputs(trial, samples)
        return self.program._accuracy(inputs) | {"random_inputs": random} | self._evaluation(samples)

    def run(self, trial: Trial, output: Path | None, emulate: bool = False) -> dict[str, Any]:
        self._require_weights()
        samples = self._samples(trial)
        (inputs, random), program = self.inputs(trial, samples), self.program
        emulation = None
        if emulate:
            with self._timed("emulate_seconds"):
                emulation = program._emulate(inputs)
        with self._timed("simulate_seconds"):
            result = program._run(inputs, emulation)
        names, classes = [port.name for port in program._tables.outputs], program._provenance.classes
        if output:
            _save_outputs(output, names, result.outputs)
        figures: dict[str, Any] = self.figures() | {"saturated": result.saturated, "random_inputs": random}
        figures |= {"reference": None, "cosine": None, "max_abs_error": None, "output_cosines": None}
        if emulate:
            figures["emulated_cycles"] = result.emulated_cycles
            figures["emulated_max_abs_difference"] = result.emulated_max_abs_difference
        if lost := [name for name, x in zip(names, result.outputs, strict=True) if np.isnan(x).any()]:
            figures["notes"].append(
                f"There are NaNs in {', '.join(lost)}. A NaN counts as agreeing with a NaN."
            )
        if self.model:
            stored = self.model.stored_outputs if inputs is self.model.inputs or not inputs else None
            with busy("Computing the reference"):
                wanted = stored or self.model.reference(*inputs)
            cosines, errors = zip(*map(agreement, result.outputs, wanted), strict=True)
            figures |= {
                "reference": "the snapshot's stored result" if stored else str(self.model.reference_name),
                "cosine": min(cosines),
                "max_abs_error": max(errors),
            }
            figures["output_cosines"] = dict(zip(names, cosines, strict=True))
            if found := predictions(self.model, inputs, result.outputs, wanted):
                figures |= found._asdict()
        if classes and result.outputs[0].shape[-1:] == (len(classes),):
            figures["top_labels"] = top_labels(result.outputs[0], classes, program._provenance.multi_label)
        figures["input_shapes"] = {port.name: list(port.shape) for port in self._ports}
        figures |= self._readable_results(inputs, result.outputs, figures["notes"])
        figures |= self._evaluation(samples)
        _warn_of_poor_predictions(figures)
        return figures

    def _readable_results(
        self, inputs: Sequence[Array], outputs: Sequence[Array], notes: list[str]
    ) -> dict[str, Any]:
        """What the outputs say about the user's texts or sounds. If they cannot be read, a note says why."""
        if not self.model:
            return {}
        notes += self.model.hints
        if not self.model.postprocess or inputs is not self.model.inputs:
            return {}
        try:
            return self.model.postprocess(outputs)
        except InputError as error:  # such as a speech model's folder without its tokenizer
            notes.append(f"The outputs cannot be given as text: {error}")
            return {}

    def _given_inputs(self, files: Sequence[str]) -> Sequence[Array]:
        preprocessed = (self.model and self.model.inputs) or []
        if not files:
            return preprocessed
        request = self.request
        for option, given in (
            ("--image", request.images),
            ("--text", request.texts),
            ("--audio", request.sounds),
        ):
            if given:
                raise InputError(f"give either {option} or --input, not both")
        ports = self._ports
        lone = len(ports) == len(files) == 1 and "=" not in files[0]
        paths = (
            files if lone else bind([port.name for port in ports], (), pairs("--input", "NAME=FILE", files))
        )
        arrays = [read_array(Path(path).expanduser()) for path in paths]
        return [checked_input(array, port) for array, port in zip(arrays, ports, strict=True)]


def _warn_of_poor_predictions(figures: dict[str, Any]) -> None:
    """Judge by the samples of `--eval` if there are any, since they are more."""
    found = figures.get("eval", figures)
    if "kl_divergence" not in found:
        return
    if doubt := Predictions(found["top1_agreement"], found["kl_divergence"]).doubt():
        figures["notes"].append(doubt)
        warnings.warn(doubt, stacklevel=2)


def options_of(request: Request) -> Options:
    plans = request.plans or []
    if len(plans) > 1:
        raise InputError("only `report costs` takes more than one --plan")
    return api.options_of(
        precision=request.precision,
        target=request.target,
        tiles=request.tiles,
        effort=request.effort,
        plan=plans[0] if plans else None,
        keep_f16=request.keep_f16 or (),
        keep_f32=request.keep_f32 or (),
        kernels=request.kernels,
        no_weights=request.no_weights,
        weight_format=request.weight_format,
        chips=chips_of(request),
        parallel=request.parallel.lower(),
        cluster=request.cluster,
        stream=request.stream,
    )


def texts_of(request: Request) -> tuple[Text, ...]:
    """The texts, each with its pair if it has one. A lone text or a lone pair goes with all the others."""
    texts, seconds = request.texts or [], request.text_pairs or []
    if not seconds:
        return tuple(texts)
    if not texts:
        raise InputError("--text-pair is the second of two texts: give the first with --text")
    if len(texts) == 1 or len(seconds) == 1:
        return tuple(itertools.product(texts, seconds))
    if len(texts) != len(seconds):
        raise InputError(f"{len(texts)} texts take one --text-pair or {len(texts)}, not {len(seconds)}")
    return tuple(zip(texts, seconds, strict=True))


def chips_of(request: Request) -> int | str | None:
    text = request.chips
    if text is None:
        return None
    return int(text) if text.strip().isdecimal() else text.lower()


def sizes(request: Request) -> dict[str, int]:
    return {
        name: _whole_number(name, size) for name, size in pairs("--dim", "NAME=N", request.dims or []).items()
    }


def pairs(option: str, form: str, texts: Sequence[str]) -> dict[str, str]:
    found = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{option} takes {form}, not {text!r}")
        if name in found:
            raise InputError(f"{option} gives {name} twice")
        found[name] = value
    return found


def _whole_number(name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"the size {name} must be a whole number, not {text!r}") from None


def _save_outputs(path: Path, names: Sequence[str], arrays: Sequence[Array]) -> None:
    """Write an .npz file. `numpy.savez` cannot take every name."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in zip(names, arrays, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
