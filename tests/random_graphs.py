"""Seeded random models with awkward sizes, whose values stay of order one so that errors can be judged."""

import math

import numpy as np

import tilewright as tw

SIZES = (1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 33, 48, 67, 97)
LARGEST = 30_000


class RandomGraph:
    def __init__(self, seed):
        self.rng, self.g, self.inputs, self.depth = np.random.default_rng(seed), tw.Graph(), [], 0
        self.values = [self.input(self.shape())]
        for _ in range(self.rng.integers(2, 9)):
            self.grow()
        for value in {self.values[-1]: None, self.pick(self.values): None}:
            self.g.output(value)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self):
        return tuple(self.pick(SIZES[:5]) for _ in range(self.rng.integers(2))) + tuple(
            self.pick(SIZES) for _ in range(self.rng.integers(1, 3))
        )

    def input(self, shape):
        self.inputs.append(self.rng.standard_normal(shape, np.float32))
        return self.g.input(f"x{len(self.inputs)}", shape)

    def operand(self, shape, scale=1.0):
        """An earlier value, an input or a constant."""
        known = [value for value in self.values if value.shape == tuple(shape)]
        if self.rng.random() < 0.5 and (known or not self.depth):
            value = self.pick(known) if known else self.input(shape)
            return value if scale == 1 else self.g.map("mul", value, scale)
        return self.g.constant(self.rng.standard_normal(shape, np.float32) * scale)

    def grow(self):
        x = self.values[-1] if self.rng.random() < 0.75 else self.pick(self.values)
        kinds = [
            self.view,
            self.view,
            self.product,
            self.product,
            self.binary,
            self.unary,
            self.along_axis,
            self.join,
            self.choose,
            self.indexed,
        ]
        y = self.pick(kinds + [self.loop] * (self.depth < 2 and x.size < LARGEST / 3))(
            x if x.shape else self.g.reshape(x, (1,))
        )
        if y.size <= LARGEST and len(y.shape) <= 5:
            self.values.append(y)

    def axis(self, x):
        return int(self.rng.integers(len(x.shape)))

    def view(self, x):
        g, axis = self.g, self.axis(x)
        size, start = x.shape[axis], int(self.rng.integers(x.shape[axis]))
        factor = self.pick([n for n in range(1, 98) if x.size % n == 0])
        widths = [tuple(self.rng.integers(3, size=2).tolist()) for _ in x.shape]
        return self.pick(
            [
                lambda: g.transpose(x, self.rng.permutation(len(x.shape)).tolist()),
                lambda: g.reshape(x, self.pick([(factor, -1), (-1, factor)])),
                lambda: g.slice(x, axis, start, None, self.pick([1, 1, 2, 3, -1, -2])),
                lambda: g.broadcast(x, (self.pick(SIZES[:5]), *x.shape)),
                lambda: g.pad(x, widths, self.pick([0.0, 0.0, 1.5, -2.0])),
                lambda: g.windows(x, axis, min(size, self.pick([2, 3])), self.pick([1, 2])),
            ]
        )()

    def product(self, x):
        inner, other = x.shape[-1], self.pick(SIZES)
        if len(x.shape) > 1 and self.rng.random() < 0.3:
            return self.g.matmul(self.operand((other, x.shape[-2]), x.shape[-2] ** -0.5), x)
        return self.g.matmul(x, self.operand((*self.pick([(), x.shape[:-2]]), inner, other), inner**-0.5))

    def binary(self, x):
        shape = [self.pick([size, size, 1]) for size in x.shape[self.rng.integers(len(x.shape)) :]]
        operands = [
            x,
            self.pick([lambda: self.operand(x.shape), lambda: self.operand(shape), lambda: 0.75])(),
        ]
        function = self.pick(["add", "sub", "mul", "max", "min", "div"])
        if function == "div":
            return self.g.map("div", operands[1], self.g.map("add", self.g.map("sigmoid", x), 0.5))
        return self.g.map(function, *operands[:: self.pick([1, -1])])

    def unary(self, x):
        function = self.pick(
            [
                "relu",
                "tanh",
                "sigmoid",
                "erf",
                "gelu",
                "gelu_tanh",
                "exp",
                "log",
                "sqrt",
                "rsqrt",
                "abs",
                "neg",
                "sin",
                "cos",
                "atan",
            ]
        )
        if function in ("exp", "log", "sqrt", "rsqrt"):
            x = self.g.map("add", self.g.map("sigmoid", x), 0.25)
        return self.g.map(function, x)

    def along_axis(self, x):
        g, kind = self.g, self.pick(["norm", "softmax", "reduce"])
        if kind == "softmax":
            axis = self.axis(x)
            return g.map("mul", g.softmax(x, axis, self.pick([1.0, 0.3, -0.5])), math.sqrt(x.shape[axis]))
        if kind == "norm":  # a large epsilon, since short or constant rows would magnify any rounding
            return g.norm(
                x, self.operand(x.shape[-1:]), self.operand(x.shape[-1:]), 0.5, self.pick([True, False])
            )
        return g.reduce(
            self.pick(["mean", "max", "min"]), x, [self.axis(x), self.axis(x)], self.pick([True, False])
        )

    def join(self, x):
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.pick(SIZES[:8])
        return self.g.concat([x, self.operand(shape), *[x] * int(self.rng.integers(2))], axis)

    def integers(self, shape, stop):
        """From 0 up to `stop`. They never come from floats, whose rounding would change them."""
        data = self.rng.integers(stop, size=shape)
        if self.depth or self.rng.random() < 0.2:
            return self.g.constant(data)
        self.inputs.append(data)
        return self.g.input(f"x{len(self.inputs)}", shape, "i32")

    def choose(self, x):
        """Integer and boolean arithmetic, which moves about on its way to a selection."""
        g, order = self.g, self.rng.permutation(len(x.shape)).tolist()
        numbers = g.transpose(self.integers([x.shape[order.index(a)] for a in range(len(order))], 9), order)
        function = self.pick(["add", "sub", "mul", "div", "rem", "max", "and", "xor", "shift_left"])
        numbers = g.map(function, numbers, self.pick([lambda: 3, lambda: self.integers(x.shape[-1:], 3)])())
        truths = g.map(self.pick(["eq", "ne", "lt", "le", "gt", "ge"]), numbers, 2)
        axis = self.axis(x)
        other = self.pick(
            [
                lambda: g.slice(truths, axis, step=-1),
                lambda: g.slice(g.pad(truths, [(1, 0)] + [(0, 0)] * (len(order) - 1), True), 0, 0, -1),
                lambda: g.reduce(self.pick(["any", "all"]), truths, axis, True),
                lambda: g.gather(truths, self.integers(x.shape[axis : axis + 1], x.shape[axis]), axis),
                lambda: g.map("gt", g.reduce(self.pick(["sum", "argmax", "min"]), numbers, axis, True), 1),
            ]
        )()
        truths = g.map(self.pick(["and", "or", "xor"]), g.map("not", truths), other)
        if not self.depth and self.rng.random() < 0.5:
            g.output(self.pick([numbers, truths]))
        return g.map("select", truths, x, self.pick([0.5, g.map("sin", g.cast(numbers, "f32"))]))

    def indexed(self, x):
        axis, shape = self.axis(x), list(x.shape)
        size = x.shape[axis]
        if self.rng.random() < 0.5:
            return self.g.gather(x, self.integers(self.pick([(), (self.pick(SIZES),), (2, 3)]), size), axis)
        shape[axis] = count = int(self.rng.integers(size)) + 1
        positions = self.integers(*self.pick([((count,), size), ((), size - count + 1)]))
        return self.g.update(x, positions, self.operand(shape), axis)

    def loop(self, x):
        g, count, width = self.g, self.pick([1, 2, 3, 5]), x.shape[-1]
        sliced = [self.operand((count, width, width), width**-0.5), self.operand((count, *x.shape))]

        def body(index, first, second, weights, item):
            outer, self.values, self.depth = self.values, [*self.values, item, first], self.depth + 1
            for _ in range(self.rng.integers(3)):
                self.grow()
            extra, self.values, self.depth = self.values[-1], outer, self.depth - 1
            mixed = g.map(
                "tanh",
                g.map(
                    "add",
                    g.matmul(first, weights),
                    g.map("add", item, g.map("mul", g.cast(index, "f32"), 0.1)),
                ),
            )
            return *self.pick([(mixed, first), (second, mixed), (mixed, second), (mixed, mixed)]), extra

        *carried, stacked = g.repeat(count, body, [x, self.operand(x.shape)], sliced)
        self.values.append(self.pick(carried))
        return self.pick([*carried, stacked])
