"""Where a model's answer goes wrong: every value as it lay in tile memory, beside two references.

A value's *own* error is against its operation done in F32 on the chip's operands. Its *accumulated* error
is against the whole Graph in F32. Both are relative to the reference's length.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from tilewright.arrays import Array
from tilewright.errors import DoesNotFitError
from tilewright.graph.module import MAIN, Module
from tilewright.pipeline import Compiled, compile_module
from tilewright.planner.choices import Choices
from tilewright.program import Executable, Port
from tilewright.program.provenance import Provenance
from tilewright.program.timeline import timing
from tilewright.reports.accuracy.diagnosis import first_trouble
from tilewright.reports.accuracy.values import compare_values
from tilewright.reports.agreement import agreement
from tilewright.simulator import Chip


def accuracy_report(
    compiled: Compiled, provenance: Provenance, chip: Chip, inputs: Sequence[Array]
) -> dict[str, Any]:
    values, wanted = compare_values(compiled, chip, inputs), compiled.model.first_run(*inputs)

    def figures(program: Executable, outputs: Sequence[Array]) -> dict[str, Any]:
        cosine = min(agreement(got, x).cosine for got, x in zip(outputs, wanted, strict=True))
        return {"cycles": timing(program).cycles, "cosine": cosine}

    program = compiled.executable
    own = compiled.options.weight_format or provenance.precision
    precisions = {own: figures(program, [chip.read(port) for port in program.outputs])}
    baseline = "f16" if provenance.precision == "fp8" else provenance.precision
    if baseline != own:
        options = replace(
            compiled.options, precision=baseline, keep_f16=(), fixed=Choices(), weight_format=None
        )
        try:
            module = Module.of({MAIN: (compiled.model, [port.name for port in program.outputs])})
            other = compile_module(module, options)[0].executable
            precisions[baseline] = figures(other, Chip(other).run(inputs)[0])
        except DoesNotFitError:
            precisions[baseline] = {"cycles": None, "cosine": None}
    return {
        "first": first_trouble(values),
        "precisions": precisions,
        "values": values,
        "packed_weights": msgspec.to_builtins(list(provenance.packed_weights)),
        "calibration": [dict(row) for row in provenance.fp8 if "error" in row],
    }


def outputs_report(
    ports: Sequence[Port],
    outputs: Sequence[Array],
    wanted: Sequence[Array],
    provenance: Provenance,
    cycles: int,
) -> dict[str, Any]:
    """The report for several chips. A value may be spread over them, so only the outputs are compared."""
    found = [agreement(got, x) for got, x in zip(outputs, wanted, strict=True)]
    cosine = min((each.cosine for each in found), default=1.0)
    return {
        "first": None,
        "precisions": {provenance.precision: {"cycles": cycles, "cosine": cosine}},
        "values": [],
        "outputs": [
            {"name": port.name, "cosine": own_cosine, "max_abs_error": error}
            for port, (own_cosine, error) in zip(ports, found, strict=True)
        ],
        "packed_weights": msgspec.to_builtins(list(provenance.packed_weights)),
        "calibration": [dict(row) for row in provenance.fp8 if "error" in row],
    }
