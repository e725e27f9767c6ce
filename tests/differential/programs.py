"""A program in no framework yet: a list of steps, with the data that it is run on."""

from typing import Any, NamedTuple

import numpy as np

from differential import intervals
from differential.intervals import Interval
from differential.operations import OPERATIONS

FLAVOURS = ("ordinary", "ties", "tiny", "huge", "not finite")
"""A program is compiled once, and run on a set of inputs of each flavour."""

OPSETS = (11, 12, 13, 17, 18, 21, 23)


class Step(NamedTuple):
    """An operation, or else an "input", a "constant" array or a Python "number"."""

    name: str
    operands: tuple[int, ...]  # the positions of earlier steps
    options: dict[str, Any]


class Tensor:
    """The result of a step. Calling any operation as its method, or as an operator, adds a step."""

    def __init__(self, program, position, shape):
        self.program, self.position, self.shape = program, position, shape

    def __getattr__(self, name):
        if name not in OPERATIONS:
            raise AttributeError(name)
        return lambda *others, **options: self.program.apply(name, self, *others, **options)

    def __add__(self, other):
        return self.add(other)

    def __sub__(self, other):
        return self.sub(other)

    def __mul__(self, other):
        return self.mul(other)

    def __truediv__(self, other):
        return self.div(other)

    def __matmul__(self, other):
        return self.matmul(other)


class Program:
    def __init__(self, rng, framework):
        self.rng, self.framework = rng, framework
        self.precision = self.choose("model", "f16")
        self.dtype = np.dtype("float16" if self.precision == "model" and self.chance(0.2) else "float32")
        self.opset, self.tiles = self.choose(*OPSETS), self.choose(1, 2, 3, 4)
        self.recipe, self.steps, self.outputs = "", [], []
        self.inputs = {flavour: [] for flavour in FLAVOURS}
        self.is_exact = False  # whether it computes with integers, and so gets no tolerance
        self._samples = []  # each step's bounds on the ordinary inputs, which give its shape

    def choose(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    @property
    def form(self):
        if self.dtype == np.float16:
            return intervals.F16
        return intervals.F32 if self.precision == "model" else intervals.F16_FOR_F32

    def input(self, *shape):
        return self.input_of({flavour: self._floats(shape, flavour) for flavour in FLAVOURS})

    def input_of(self, arrays):
        """An input with these arrays, by flavour."""
        for flavour in FLAVOURS:
            self.inputs[flavour].append(arrays[flavour])
        return self._append(Step("input", (), {"position": len(self.inputs["ordinary"]) - 1}))

    def constant(self, data):
        data = np.asarray(data)
        data = data.astype(self.dtype) if data.dtype.kind == "f" else data
        return self._append(Step("constant", (), {"data": data}))

    def weights(self, *shape, scale=1.0):
        """A constant with no element near 0, as F16 may round those of a weight matrix to nothing."""
        data = self.rng.standard_normal(shape)
        return self.constant(np.copysign(abs(data) + 0.02, data) * scale)

    def operand(self, *shape):
        """Usually an input, and otherwise a constant, which the compiler must fold."""
        if self.chance(0.8):
            return self.input(*shape)
        return self.constant(self._floats(shape, self.choose("ordinary", "ties")))

    def number(self, number):
        """PyTorch keeps a Python number in F32 beside a half tensor. The others round it to a half."""
        if not self.is_exact:
            with np.errstate(over="ignore"):
                number = float(np.array(number, np.float32 if self.framework == "torch" else self.dtype))
        return self._append(Step("number", (), {"number": number}))

    def apply(self, name, *operands, **options):
        operands = [x if isinstance(x, Tensor) else self.number(x) for x in operands]
        return self._append(Step(name, tuple(x.position for x in operands), options))

    def tolerances(self, flavour):
        """For each output, the widths of its intervals, with a last rounding to the output's type."""
        if self.is_exact:
            return [0] * len(self.outputs)
        results = []
        for step in self.steps:
            results.append(self._bounds_of(step, results, flavour))
        with np.errstate(all="ignore"):
            return [results[k].rounded(1, is_exact=results[k].width == 0).width for k in self.outputs]

    def _append(self, step):
        self.steps.append(step)
        if self.is_exact:
            return Tensor(self, len(self.steps) - 1, None)
        self._samples.append(self._bounds_of(step, self._samples, "ordinary"))
        return Tensor(self, len(self.steps) - 1, self._samples[-1].shape)

    def _bounds_of(self, step, earlier, flavour):
        with np.errstate(all="ignore"):
            if step.name == "input":
                data = self.inputs[flavour][step.options["position"]]
                return Interval(data, data, self.form)
            if step.name in ("constant", "number"):
                (data,) = step.options.values()
                return Interval.of_constant(data, self.form)
            operation, operands = OPERATIONS[step.name], [earlier[position] for position in step.operands]
            if self.framework in operation.ignores_nan:
                operands = [x.unknown_where(np.isnan) for x in operands]
            return operation.bounds(*operands, **step.options)

    def _floats(self, shape, flavour):
        """Numbers that the program's format holds exactly, so that they reach the chip unchanged."""
        rng, data = self.rng, np.array(self.rng.standard_normal(shape) * self.choose(1, 1, 3))

        def sprinkle(*numbers, share):
            np.copyto(data, rng.choice(numbers, shape), where=rng.random(shape) < share)

        if flavour == "ties":
            sprinkle(0, 0, 0, 1, 1, -1, 2, 0.5, -2.5, share=self.choose(0.4, 1))
            sprinkle(*2.0 ** np.arange(-14, 16), share=self.choose(0, 0, 0.2))
            for row in data.reshape(-1, shape[-1] if shape else 1):
                if self.chance(0.4):
                    row[:] = self.choose(0, 0, 0.1, -3)
        elif flavour == "tiny":
            data *= self.choose(1e-2, 1e-4, 1e-4)
            sprinkle(0, 2.0**-24, -(2.0**-24), 2.0**-14, share=0.15)
        elif flavour == "huge":
            data = (data * self.choose(1, 30, 300, 5000)).clip(-65504, 65504, out=data)
            sprinkle(65504, -65504, 60000, share=self.choose(0, 0.1))
        elif flavour == "not finite":
            sprinkle(np.nan, np.inf, -np.inf, -np.inf, 0, share=min(2 / max(data.size, 1) + 0.03, 0.3))
        return data.astype(self.form.dtype).astype(self.dtype)

    def __str__(self):
        opset = f" at opset {self.opset}" if self.framework == "onnx" else ""
        lines = [
            f"{self.framework}{opset}, {self.dtype} in the precision {self.precision}, {self.tiles} tiles"
        ]
        used = set(self.outputs)
        for position in reversed(range(len(self.steps))):
            used.update(self.steps[position].operands if position in used else ())
        for position in sorted(used):
            step = self.steps[position]
            options = dict(step.options)
            if step.name == "input":
                options["like"] = self.inputs["ordinary"][options.pop("position")]
            arguments = [f"%{x}" for x in step.operands] + [f"{k}={_brief(x)}" for k, x in options.items()]
            lines.append(f"  %{position} = {step.name}({', '.join(arguments)})")
        return "\n".join([*lines, f"  return {', '.join(f'%{x}' for x in self.outputs)}"])


def _brief(option):
    return f"{option.dtype}{list(option.shape)}" if isinstance(option, np.ndarray) else repr(option)
