"""Seeded damage to every kind of file that we read. Anything but a result or a `tw.Error` is a fault.

    python tests/fuzzing.py FOLDER CASES [READER]...

It is a program of its own, so that it can cap its memory and each case's time, and so that a crash shows.
"""

import io
import json
import re
import resource
import signal
import sys
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
from profiled import OPPORTUNITIES
from saved_programs import rewrite
from support import normal, random_phase, small_network

import tilewright as tw
from tilewright import validation
from tilewright.cli import explain, findings, phases, tables
from tilewright.frontends import import_model
from tilewright.planner.choices import read_choices
from tilewright.program.phase_file import write_phase
from tilewright.reports.report_files import read_report
from tilewright.target import load_target
from tilewright.viewer import report_profiles
from tilewright.xla import export
from tilewright.xla.schema import parsed

SECONDS, BYTES = 60, 6 * 2**30
"""Most of the seconds are for compiling our own code, if a case is the first to reach it."""
NUMBERS = [0, 1, -1, 2, 3, 7, 255, 1472, 2**16, 2**20, 2**31 - 1, -(2**31)]
WORDS = [*NUMBERS, 2**63, 10**30, 0.5, 1e308, "", "x", None, True, [], {}, [0], [[1, 2]]]
TARGET = """version = 1
base = "bow"
tiles = 4
memory_kib = 512
clock_ghz = 2.5
barrier = 90
exchange_width = 8
fp8 = true
[prices]
"matmul_*" = 0.5
"""


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damaged_bytes(rng, data):
    at, other = sorted(rng.integers(len(data), size=2))
    noise = rng.bytes(int(rng.integers(1, 5)))
    return pick(
        rng,
        [
            data[:at],
            data[:at] + noise + data[at + len(noise) :],
            data[:at] + data[other:],
            data[:other] + data[at:],
        ],
    )


def damaged_text(rng, data):
    """One word or number replaced, which leaves the syntax whole more often than noise does."""
    word = pick(rng, list(re.finditer(rb'"[^"]*"|[\w.+-]+', data)))
    return data[: word.start()] + json.dumps(pick(rng, WORDS)).encode() + data[word.end() :]


def damaged_array(rng, data):
    array = np.load(io.BytesIO(data))
    column = array[pick(rng, array.dtype.names)] if array.dtype.names else array
    if column.size:
        index = tuple(rng.integers(column.shape))
        column[index] = np.array(
            pick(rng, [*NUMBERS, column[index].item() + 4, column[index].item() - 8])
        ).astype(column.dtype)
    np.save(file := io.BytesIO(), array[: -1 if rng.random() < 0.1 else None])
    return file.getvalue()


def damaged_message(rng, proto):
    """One field, at any depth."""
    field, value = pick(rng, proto.ListFields())
    items = [value] if not hasattr(value, "append") else value
    if field.message_type and rng.random() < 0.95 and (inner := pick(rng, items)).ListFields():
        damaged_message(rng, inner)
    elif items is value and isinstance(value[0], int) and rng.random() < 0.8:
        value[rng.integers(len(value))] = type(value[0])(pick(rng, NUMBERS))
    elif isinstance(value, int) and rng.random() < 0.8:
        setattr(proto, field.name, type(value)(pick(rng, NUMBERS)))
    elif field.name == "opcode":
        proto.opcode = pick(rng, ["add", "dot", "pad", "gather", "reduce", "while", "iota", "tuple", "slice"])
    else:
        proto.ClearField(field.name)


def damage(rng, path):
    data = path.read_bytes()
    if rng.random() < 0.15:
        path.write_bytes(damaged_bytes(rng, data))
    elif path.suffix in (".twp", ".npz"):
        with zipfile.ZipFile(path) as archive:
            name = pick(rng, archive.namelist()[: 5 if rng.random() < 0.5 else None])
        spoil = (
            damaged_bytes if rng.random() < 0.1 else damaged_text if name.endswith(".json") else damaged_array
        )
        rewrite(path, name, lambda member: spoil(rng, member), sealed=path.suffix == ".twp")
    elif path.suffix == ".pb":
        proto = parsed("HloSnapshot", data)
        damaged_message(
            rng,
            pick(
                rng,
                [proto, *proto.hlo.hlo_module.computations] * 3
                + [x for c in proto.hlo.hlo_module.computations for x in c.instructions],
            ),
        )
        path.write_bytes(proto.SerializeToString())
    else:
        path.write_bytes(damaged_text(rng, data))


def read_program(path):
    program = tw.load(path)
    for name in ("summary", "costs", "memory", "barriers"):
        program.report(name)
    program._run([np.zeros(port.shape, port.dtype.numpy) for port in program._executable.inputs])


def read_phase(path):
    phases.schedule_file(path, None, "c600")
    phases.check_file(path, "c600")


def show_report(path):
    printers = {
        "barriers": findings.print_barriers,
        "costs": explain.print_costs,
        "staging": tables.print_staging,
        "opportunities": explain.print_opportunities,
    }
    kind, report = read_report(path)
    printers[kind](report)
    report_profiles(path.name, kind, report)


def readers(folder):
    """For each kind of file, a sound one and what reads it."""
    program, x = tw.compile(small_network(2, 5, 16), precision="fp8", tiles=3, effort=0), normal(5, 16)
    program.save(folder / "program.twp")
    program.save_plan(folder / "plan.toml")
    (folder / "target.toml").write_text(TARGET)
    hlo = export.hlo_proto(program._compiled, "network", None)
    export.save_message(export.hlo_snapshot(program._compiled, hlo, [x], [program(x)]), folder / "hlo.pb")
    write_phase(random_phase(3), None, folder / "phase.npz")
    phases.schedule_file(folder / "phase.npz", folder / "phase.npz", "c600")
    for name in ("barriers", "costs", "staging"):
        (folder / f"{name}.json").write_text(json.dumps(program.report(name)))
    (folder / "opportunities.dot").write_text(OPPORTUNITIES)
    (folder / "measurements.csv").write_text(
        "kernel,rows,inner,columns,size,cycles\nmatmul_fp8,128,128,64,,11150\ngelu,,,,4096,20200\n"
    )
    return {
        "program.twp": read_program,
        "plan.toml": lambda path: (
            read_choices(path)
            and tw.compile(small_network(2, 5, 16), None, "fp8", tiles=3, effort=0, plan=path)
        ),
        "target.toml": lambda path: tw.compile(
            "gemm", target=path, tiles=min(load_target(path).tiles, 4), dims=dict.fromkeys("mkn", 32)
        ),
        "hlo.pb": import_model,
        "phase.npz": read_phase,
        **dict.fromkeys(["barriers.json", "costs.json", "staging.json", "opportunities.dot"], show_report),
        "measurements.csv": validation.validate,
    }


def main(folder, cases, *chosen):
    warnings.simplefilter("ignore")
    found, faults = readers(Path(folder)), 0
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    for name in chosen or found:
        path, refused = Path(folder) / name, 0
        sound = path.read_bytes()
        found[name](path)
        for seed in range(int(cases)):
            path.write_bytes(sound)
            damage(np.random.default_rng(seed), path)
            signal.alarm(SECONDS)
            try:
                found[name](path)
            except tw.Error:
                refused += 1
            except Exception:
                faults += 1
                print(f"{name}, seed {seed}: {traceback.format_exc(limit=-2)}", file=sys.stderr)
        print(f"{name}: {refused} of {cases} refused", file=sys.stderr, flush=True)
    return faults


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
