"""How programs are drawn: a recipe, with a few ordinary steps before and after it.

Most recipes write out something that a pass rewrites. Each choice in them has an ordinary answer, which
gives the pattern itself, and rarer ones that give a near miss: a guard, another axis or another constant.
"""

import math

import numpy as np

from differential.integer_recipes import integer_arithmetic
from differential.operations import OPERATIONS
from differential.operations.arrays import VIEWS, WRITES
from differential.programs import FLAVOURS, Program

RECIPES = {}
"""Each takes a Program and a matrix, and gives a result. It comes with its weight and its frameworks."""

FACTORS = (2, 0.5, 0.125, -1, -3, 0.3, 7, 0, 1, 1e-3, 1e-6, 1e-7, 1e3, 1e5)
MASKS = (-1e4, -1e9, -65504, float(np.finfo(np.float32).min), -math.inf)


def recipe(weight=1, only=("torch", "jax", "onnx")):
    def register(function):
        RECIPES[function.__name__] = function, weight, only
        return function

    return register


def usually(p, ordinary, *near_misses):
    return ordinary if p.chance(0.85) else p.choose(*near_misses)


def available(p, *names):
    return p.choose(*(name for name in names if getattr(OPERATIONS[name], p.framework)))


def guarded(p, x, probability=0.12):
    """Sometimes a step that changes only special values, which a careless rewrite would drop."""
    if not p.chance(probability):
        return x
    guards = [
        lambda: x.nan_to_num(limit=1000.0),
        lambda: x.masked_fill(x.equal(0), p.choose(1, -30, -1e4)),
        lambda: x.masked_fill(x.is_nan(), 0),
        lambda: x.masked_fill(x.equal(p.choose(1, 2, 0.5)), 0),
        lambda: x.maximum(p.choose(1e-12, 1e-3, -1e4, -20)),
        lambda: x.minimum(p.choose(3, 1e4, 3e38)),
        lambda: x.clip(-100, 100),
        lambda: x.greater(p.choose(0, 1e-6)).where(x, 1),
    ]
    return p.choose(*guards)()


def mask_for(p, x):
    rows, columns = x.shape[-2:]
    if p.chance(0.5):
        return x.equal(0)
    if p.chance(0.5):
        return p.input(rows, columns).less(-0.3)
    return p.constant(~np.tri(rows, columns, p.choose(0, 0, -1), bool))


# What recognition rewrites


@recipe(3)
def written_softmax(p, x):
    axis = usually(p, -1, 0)
    x = x.masked_fill(mask_for(p, x), p.choose(*MASKS)) if p.chance(0.3) else guarded(p, x)
    peak = usually(p, lambda: x.max(axis=axis), lambda: x.min(axis=axis), lambda: x.max(axis=-1 - axis))()
    terms = guarded(p, (x - guarded(p, peak)).exp())
    total = guarded(p, terms.sum(axis=usually(p, axis, -1 - axis)))
    total = usually(p, total, total + 1e-6, total + 1)
    return terms / total if p.chance(0.7) else terms * total.power(exponent=-1)


@recipe(3)
def written_norm(p, x):
    width, epsilon = x.shape[-1], p.choose(1e-5, 1e-5, 1e-6, 1e-12, 0, 0.1)
    centred = x - guarded(p, x.mean(axis=usually(p, -1, 0))) if p.chance(0.6) else x
    spread = usually(p, centred, x)
    squares = spread.square() if p.chance(0.6) else spread.power(exponent=usually(p, 2, 4))
    variance = squares.mean(axis=-1) if p.chance(0.6) else squares.sum(axis=-1) / usually(p, width, width + 1)
    if p.chance(0.15):
        variance = (x.square().mean(axis=-1) - x.mean(axis=-1).square()).maximum(0)
    variance = guarded(p, variance)
    normed = p.choose(
        lambda: centred * (variance + epsilon).rsqrt(),
        lambda: centred / guarded(p, (variance + epsilon).sqrt()),
        lambda: centred / (variance.sqrt() + epsilon),
        lambda: centred / variance.sqrt().maximum(epsilon),
    )()
    return normed * p.weights(width) + p.weights(width) if p.chance(0.5) else normed


@recipe(3)
def written_activation(p, x):
    x = guarded(p, x, 0.3)
    inner, outer = guarded(p, x), guarded(p, x)
    half, one = usually(p, 0.5, 0.51, 1), usually(p, 1, 1.01, 0)
    form = p.choose("erf", "tanh", "sigmoid", "silu")
    if form == "erf":
        return outer * half * guarded(p, (inner / usually(p, math.sqrt(2), 1.4, 2)).erf() + one)
    if form == "tanh":
        cubic = inner + inner.power(exponent=3) * usually(p, 0.044715, 0.04, 0.05)
        return outer * half * guarded(p, (cubic * usually(p, math.sqrt(2 / math.pi), 0.78)).tanh() + one)
    sigmoid = guarded(p, (inner * usually(p, -1, -1.702)).exp() + one).power(exponent=-1)
    return sigmoid if form == "sigmoid" else outer * sigmoid


@recipe(3)
def library_layer(p, x):
    """A softmax, norm or GELU as the framework provides it, which may reach the compiler written out."""
    x = guarded(p, x, 0.4)
    name = available(
        p, "softmax", "log_softmax", "masked_softmax", "gelu", "layer_norm", "rms_norm", "normalize"
    )
    if name == "masked_softmax":
        return x.masked_softmax(mask_for(p, x).logical_not())
    if name.endswith("softmax"):
        return softmax_of(p, x, name)
    if name == "gelu":
        return x.gelu(approximate=p.choose("none", "tanh"))
    if name == "normalize":
        return x.normalize() * p.choose(1, 2, math.sqrt(x.shape[-1]))
    x = p.input(2, p.choose(200, 768)) if p.chance(0.3) else x
    return p.apply(name, x, p.weights(x.shape[-1]), epsilon=p.choose(1e-5, 1e-12))


def softmax_of(p, x, name="softmax"):
    is_old = p.framework == "onnx" and p.opset < 13
    return p.apply(name, x, axis=-1 if is_old else usually(p, -1, 0))


@recipe(only=("onnx",))
def softmax_of_three_axes(p, x):
    x = p.weights(2, 2, 3) if p.chance(0.5) else p.input(2, 2, 3)
    axis = p.choose(0, 1, 1, 2)
    return x.old_softmax(axis=axis) if p.opset < 13 else x.softmax(axis=axis)


# What is folded into weights, into a softmax, or into a loop


@recipe(3)
def scaled_product(p, x):
    columns = p.choose(1, 3, 8)
    y = x @ p.weights(x.shape[-1], columns, scale=p.choose(1, 1, 0.01, 100))
    for _ in range(p.choose(1, 1, 2, 3)):
        other = p.choose(p.choose(*FACTORS), p.choose(*FACTORS), p.weights(columns), p.weights(y.shape[0], 1))
        y = p.apply(p.choose("mul", "mul", "div", "add", "sub"), y, other)
    return y


@recipe(2)
def scaled_softmax(p, x):
    x = x * p.choose(*FACTORS)
    x = p.choose(lambda: x, lambda: x + p.input(*x.shape), lambda: x + p.weights(x.shape[-1], scale=5))()
    return softmax_of(p, x, p.choose("softmax", "softmax", "log_softmax"))


@recipe(2)
def attention(p, x):
    rows, width = x.shape
    if p.chance(0.5):
        queries, keys, values = (x @ p.weights(width, 4, scale=0.5) + p.weights(4) for _ in range(3))
    else:
        queries, keys, values = x, p.input(rows, width), p.operand(rows, 3)
    scores = queries @ keys.transpose(order=(1, 0)) * usually(p, 0.25, *FACTORS)
    if p.chance(0.7):
        mask, fill = mask_for(p, scores), p.choose(*MASKS)
        zeros = p.constant(np.zeros(scores.shape))
        scores = scores.masked_fill(mask, fill) if p.chance(0.5) else scores + zeros.masked_fill(mask, fill)
    return guarded(p, softmax_of(p, scores)) @ values


@recipe()
def sibling_products(p, x):
    parts = [x @ p.weights(x.shape[-1], 3) for _ in range(p.choose(2, 3))]
    parts = [p.choose(y, y + p.weights(3), y + p.weights(*y.shape), y * 2, y + 1) for y in parts]
    p.outputs.append(parts[0].position)
    return p.apply("concat", *parts, axis=p.choose(0, -1))


@recipe()
def repeated_layers(p, x):
    width, first = x.shape[-1], x
    if p.framework == "jax" and p.chance(0.5):
        return x.scan(p.weights(3, width, width, scale=0.5 / width))
    for _ in range(p.choose(3, 4)):
        y = p.apply(usually(p, "relu", "abs"), x @ p.weights(width, width, scale=0.5 / width))
        x = y * usually(p, 0.5, 0.25) + usually(p, x, first)
    return x


def image(p):
    return p.operand(1, p.choose(1, 2, 4), p.choose(3, 6, 7), p.choose(4, 6, 14))


@recipe()
def convolution(p, x):
    x = image(p)
    channels, size = x.shape[1], p.choose(1, 2, 3)
    groups = p.choose(1, channels)
    weights = p.weights(4, channels // groups, size, size)
    y = x.convolution(weights, stride=p.choose(1, 2), padding=p.choose(0, 1), groups=groups)
    if p.framework == "jax" or p.chance(0.3):
        return y * p.weights(4, 1, 1)
    variance = p.constant(p.rng.uniform(0.5, 2, 4) * p.choose(1, 1, 1e-3, 1e3))
    return y.batch_norm(p.weights(4), p.weights(4), p.weights(4), variance)


# The edges of single rules


@recipe()
def pooling(p, x):
    x, name, size = image(p), available(p, "max_pool", "average_pool", "adaptive_pool"), p.choose(2, 3)
    if name == "adaptive_pool":
        return x.adaptive_pool(output_size=(p.choose(1, 2, 4), p.choose(3, 5)))
    ceil_mode = p.framework != "jax" and p.chance(0.5)
    window = {"size": size, "stride": p.choose(1, 2, 3), "padding": p.choose(0, 1), "ceil_mode": ceil_mode}
    return (
        x.max_pool(**window) if name == "max_pool" else x.average_pool(**window, counts_padding=p.chance(0.5))
    )


@recipe(2, only=("torch", "onnx"))
def resizing(p, x):
    x = image(p)
    sizes = (p.choose(2, 5, 12), p.choose(3, 8, 18, 18)) if p.chance(0.6) else None
    scales = None if sizes else (p.choose(2.0, 1.5, 0.5), p.choose(2.0, 0.7, 1.2))
    if p.framework == "torch":
        mode = p.choose("nearest", "nearest-exact", "bilinear", "bilinear")
        corners = p.chance(0.3) if mode == "bilinear" else None
        return x.interpolate(size=sizes, scale_factor=scales, mode=mode, align_corners=corners)
    return x.resize(
        sizes=sizes and (*x.shape[:2], *sizes),
        scales=scales and (1, 1, *scales),
        mode=p.choose("nearest", "nearest", "linear"),
        nearest_mode=p.choose("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        coordinate_transformation_mode=p.choose("asymmetric", "asymmetric", "half_pixel", "align_corners"),
    )


@recipe()
def padding(p, x):
    mode = p.choose("constant", "reflect", "replicate", "circular")
    least = -1 if p.framework == "torch" or mode == "constant" else 0
    return x.pad(widths=(p.choose(least, 0, 1), p.choose(least, 1, 2)), mode=mode, rank=2)


@recipe()
def positions(p, x):
    rows, columns = x.shape
    if p.chance(0.5):
        drawn = {flavour: p.rng.integers(-columns, columns, 3, np.int32) for flavour in FLAVOURS}
        return x.take(p.input_of(drawn) if p.chance(0.6) else p.constant(drawn["ties"]))
    drawn = {flavour: p.rng.integers(-rows, rows, 1, np.int32) for flavour in FLAVOURS}
    return x.put(p.input_of(drawn) if p.chance(0.6) else p.constant(drawn["ties"]), p.input(1, columns))


@recipe(2)
def scatter(p, x):
    """Positions repeat, and there may be enough of them for several tiles to share."""
    (rows, columns), count = x.shape, p.choose(2, 9, 70)
    drawn = {flavour: p.rng.integers(rows, size=count, dtype=np.int32) for flavour in FLAVOURS}
    positions = p.input_of(drawn) if p.chance(0.7) else p.constant(drawn["ties"])
    if p.framework == "torch" and p.chance(0.3):
        starts = {
            flavour: np.sort(p.rng.integers(count, size=4, dtype=np.int32) * [0, 1, 1, 1])
            for flavour in FLAVOURS
        }
        offsets = p.input_of({flavour: x.astype(np.int32) for flavour, x in starts.items()})
        return x.embedding_bag(positions, offsets, mode=p.choose("sum", "mean", "max"))
    updates = p.input(count, columns)
    if p.framework != "onnx" and p.chance(0.3):
        return x.index_add(positions, updates)
    return x.scatter(positions, updates, reduction=p.choose("add", "add", "max", "min"))


@recipe(2, only=("torch", "jax"))
def signals(p, x):
    name = available(p, "cosine_transform", "fold", "hypot", "recurrent")
    if name == "recurrent":
        return x.recurrent(p.weights(x.shape[-1], 4, scale=0.3), p.weights(4, 4, scale=0.3))
    if name == "fold":
        return x.fold(stride=p.choose(1, 2, 3))
    return x.hypot(p.operand(x.shape[-1])) if name == "hypot" else x.cosine_transform()


@recipe(2, only=("torch", "jax"))
def whole_parts(p, x):
    if p.framework == "torch" and p.chance(0.4):
        return x.abs().log2().floor()
    divisor = p.input(*x.shape) if p.chance(0.7) else p.choose(2, -0.5, 3)
    return p.apply(p.choose("floor_divide", "remainder"), x, divisor)


@recipe(2, only=("onnx",))
def quantised(p, x):
    kind = p.choose("int8", "uint8", *(["int16", "uint16"] if p.opset >= 21 else []))
    limits = np.iinfo(kind)
    zero = np.array(p.rng.integers(limits.min, limits.max), kind)
    if p.chance(0.3):
        return x @ p.weights(x.shape[-1], 3).quantise(scale=0.02, zero=zero)
    return x.quantise(scale=p.choose(0.001, 0.02, 0.5), zero=zero)


@recipe(4, only=("torch",))
def writes_through_views(p, x):
    def write():
        return tuple(p.choose(*VIEWS) for _ in range(p.choose(1, 1, 2))), p.choose(*WRITES)

    writes = tuple(write() for _ in range(p.choose(1, 1, 2)))
    if p.chance(0.4):  # a lone write through what returns its operand itself, which is the easiest to miss
        writes = (
            ((p.choose("dropout", "dropout", "contiguous", "same type", "detach"),), p.choose(*WRITES)),
        )
    return x.write_through_views(p.input(), writes=writes, watcher=p.choose(*VIEWS))


@recipe(4)
def ordinary_steps(p, x):
    for _ in range(p.choose(1, 2, 3)):
        x = ordinary_step(p, x)
    return x


def ordinary_step(p, x):
    """A divisor is never a computed zero, whose sign no framework promises."""
    last, axis, rank = x.shape[-1], p.choose(0, -1), len(x.shape)
    unary = "neg abs sign floor ceil round trunc relu square exp expm1 log log1p sqrt"
    unary += " tanh sigmoid softplus elu erf"
    steps = [
        lambda: p.apply(available(p, *unary.split()), x),
        lambda: p.apply(available(p, *unary.split()), x),
        lambda: x.leaky_relu(slope=p.choose(0.125, 0, 2, -0.5)),
        lambda: x.abs().power(exponent=p.choose(2, 3, 0.5, -1, -0.5, 1.5)),
        lambda: p.apply(p.choose("add", "sub", "mul", "maximum", "minimum"), x, p.operand(*x.shape[axis:])),
        lambda: p.apply(p.choose("add", "mul", "mul", "div", "maximum"), x, p.choose(*FACTORS)),
        lambda: x / p.operand(last),
        lambda: p.apply(p.choose("less", "greater", "equal"), x, p.operand(last)).where(x, p.operand(last)),
        lambda: p.apply(p.choose("sum", "mean", "max", "min", "cumsum"), x, axis=axis),
        lambda: x.argmax(),
        lambda: guarded(p, x, 1),
        lambda: p.choose(
            lambda: x.transpose(order=tuple(range(rank))[::-1]),
            lambda: x.reshape(shape=(last, -1)),
            lambda: x.flip(axis=axis),
            lambda: x.slice(start=p.choose(0, -2, last // 2), step=p.choose(1, 2)),
            lambda: x.tril(diagonal=p.choose(-1, 0, 1)),
            lambda: x.concat(x.neg(), axis=axis),
        )(),
    ]
    return p.choose(*steps)()


def draw(rng):
    p = Program(rng, str(rng.choice(["torch", "jax", "onnx"], p=[0.3, 0.3, 0.4])))
    if p.chance(0.15):
        p.recipe = "integer_arithmetic"
        integer_arithmetic(p)
        return p
    names = [
        name for name, (_, weight, only) in RECIPES.items() if p.framework in only for _ in range(weight)
    ]
    p.recipe = p.choose(*names)
    x = p.operand(p.choose(1, 2, 3, 5), p.choose(2, 3, 4, 4, 7, 16, 33))
    if p.chance(0.25):
        x = ordinary_step(p, x)
    x = RECIPES[p.recipe][0](p, x)
    if p.chance(0.3):
        x = ordinary_step(p, x)
    if not p.inputs["ordinary"]:
        x = x + p.input(*x.shape)
    p.outputs.append(x.position)
    return p
