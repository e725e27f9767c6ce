"""Each instruction's meaning, against NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest
from one_worker import execute

from tilewright.assembly import Tile, assemble
from tilewright.assembly.forms import Op
from tilewright.assembly.table import FORMS

F16, F32, FP8 = np.float16, np.float32, ml_dtypes.float8_e4m3fnuz
CLEAR = "setzi $a7, 8; uput $FP_CLR, $a7"
DATA = 0x80000

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def mnemonics(*ops):
    return sorted({form.mnemonic for form in FORMS if form.op in ops})


def integers(columns=8):
    """Random words, among them small ones, extremes and equal neighbours."""
    rng = np.random.default_rng(0)
    words = rng.integers(0, 2**32, (200, columns), np.uint32)
    words[:60] = rng.integers(-3, 34, (60, columns)).astype(np.uint32)
    words[60:70] = rng.choice([0, 2**31 - 1, 2**31, 2**32 - 1], (10, columns))
    return words


def floats(dtype, spread=3):
    values = np.random.default_rng(0).normal(0, spread, (200, 32 // np.dtype(dtype).itemsize))
    values[:50] = values[:50].round()
    return values.astype(dtype)


def saturated(values, dtype=F16):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.where(np.isfinite(values), np.clip(values, -largest, largest), values).astype(dtype)


def signed(x):
    return x.astype(np.uint32).view(np.int32).astype(np.int64)


INTEGER = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "andc": lambda x, y: x & ~y,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xnor": lambda x, y: ~(x ^ y),
    "shl": lambda x, y: x << np.minimum(y, 32),
    "shr": lambda x, y: x >> np.minimum(y, 32),
    "shrs": lambda x, y: signed(x) >> np.minimum(y, 32),
    "min": lambda x, y: np.minimum(signed(x), signed(y)),
    "max": lambda x, y: np.maximum(signed(x), signed(y)),
    "cmpeq": np.equal,
    "cmpne": np.not_equal,
    "cmpult": np.less,
    "cmpslt": lambda x, y: signed(x) < signed(y),
    "setzi": lambda x: x,
    "atom": lambda x: x,
    "not": np.invert,
    "abs": lambda x: abs(signed(x)),
    "clz": lambda x: 32 - np.frexp(x)[1],
    "popc": np.bitwise_count,
}


@pytest.mark.parametrize(
    "form",
    [form for form in FORMS if form.op in (Op.INTEGER, Op.BITS)],
    ids=lambda x: f"{x.mnemonic}-{x.base:x}",
)
def test_integers_and_bits(form):
    words = integers()
    texts, values = [], []
    for position, field in enumerate(form.fields):
        kind, first = field.kind.value, 2 * position
        if constant := {"u": 17, "s": -3, "top": 0xABC00000}.get(kind):
            texts.append(str(constant))
            values.append(np.full((len(words), form.size), constant % 2**32))
        else:
            texts.append(f"${kind}{first}" if form.size == 1 else f"$a{first}:{first + 1}")
            values.append(words[:, first : first + form.size].astype(np.int64))
    a, m, _ = execute(f"{form.mnemonic} {', '.join(texts)}", words, words)
    result = (m if texts[0] == "$m0" else a).view(np.uint32)[:, : form.size]
    expected = INTEGER[form.mnemonic.removesuffix("64")](*values[1:])
    np.testing.assert_array_equal(result, expected.astype(np.uint32))


def test_movz_moves_unless_its_condition_is_zero():
    m = execute("movz $m0, $m1, $m2", m=np.uint32([[5, 0, 7], [5, 2, 7]]))[1]
    assert m.view(np.uint32)[:, 0].tolist() == [5, 7]


PERMUTATIONS = {  # of the lanes of x followed by those of y
    "sort4x16lo": (np.uint16, [0, 2]),
    "sort4x16hi": (np.uint16, [1, 3]),
    "roll16": (np.uint16, [1, 2]),
    "sort4x32lo": (np.uint32, [0, 2]),
    "sort4x32hi": (np.uint32, [1, 3]),
    "roll32": (np.uint32, [1, 2]),
    "sort8x8lo": (np.uint8, [0, 2, 4, 6]),
    "sort8x8hi": (np.uint8, [1, 3, 5, 7]),
    "shuf8x8lo": (np.uint8, [0, 4, 1, 5]),
    "shuf8x8hi": (np.uint8, [2, 6, 3, 7]),
    "roll8l": (np.uint8, [3, 4, 5, 6]),
    "roll8r": (np.uint8, [1, 2, 3, 4]),
    "sort8": (np.uint8, [0, 2, 1, 3]),
    "swap8": (np.uint8, [1, 0, 3, 2]),
}


@pytest.mark.parametrize(
    "form", [form for form in FORMS if form.op in (Op.PERMUTE, Op.AUX_PERMUTE)], ids=lambda x: f"{x.base:x}"
)
def test_permutations(form):
    words = integers()
    operands = {"m": ["$m0", "$m0", "$m1"], "a": ["$a0", "$a0", "$a1"], "a2": ["$a0:1", "$a0:1", "$a2:3"]}
    texts = operands[form.fields[0].kind.value][: len(form.fields)]
    a, m, _ = execute(f"{form.mnemonic} {', '.join(texts)}", words, words)
    dtype, lanes = PERMUTATIONS[form.mnemonic]
    result = (m if form.op is Op.PERMUTE else a).view(dtype)[:, : len(lanes)]
    np.testing.assert_array_equal(result, words.view(dtype)[:, lanes])


BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "absadd": lambda x, y: abs(x) + abs(y),
    "absmax": lambda x, y: np.maximum(abs(x), abs(y)),
    "cmpeq": np.equal,
    "cmpne": np.not_equal,
    "cmplt": np.less,
    "cmple": np.less_equal,
    "cmpgt": np.greater,
    "cmpge": np.greater_equal,
}


@pytest.mark.parametrize(
    "form", [form for form in FORMS if form.op in (Op.F16_BINARY, Op.F32_BINARY)], ids=lambda x: x.mnemonic
)
def test_arithmetic(form):
    bits, lanes, name = re.fullmatch(r"f(\d\d)(?:v(\d))?(\w+)", form.mnemonic).groups()
    dtype, lanes = np.dtype(f"float{bits}"), int(lanes or 1)
    values = floats(dtype)
    values[-20:-10] *= 3000
    values[-10:] = np.random.default_rng(1).choice([np.nan, np.inf, -np.inf, 1], values[-10:].shape)
    d, x, y = (
        f"$a{2 * i}:{2 * i + 1}" if "2" in x.kind.value else f"$a{2 * i}" for i, x in enumerate(form.fields)
    )
    pairs = values.reshape(len(values), 4, -1).astype(np.float64)
    for suffix in ("", *form.fields[1].broadcasts):
        a = execute(f"{form.mnemonic} {d}, {f'$a2:{suffix}' if suffix else x}, {y}", values)[0]
        first = pairs[:, 1, [int(suffix == "BU")]] if suffix else pairs[:, 1, :lanes]
        if name == "clamp":
            expected = np.clip(first, pairs[:, 2, :1], pairs[:, 2, 1:2])
        else:
            expected = BINARY[name](first, pairs[:, 2, :lanes])
        if name.startswith("cmp"):
            np.testing.assert_array_equal(a.view(f"int{bits}")[:, :lanes], -expected.astype(int))
        else:
            np.testing.assert_array_equal(a.view(dtype)[:, :lanes], saturated(expected, dtype.type))


UNARY = {
    "tanh": np.tanh,
    "exp": np.exp,
    "exp2": np.exp2,
    "ln": np.log,
    "log2": np.log2,
    "sigm": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "oox": np.reciprocal,
    "oorx": lambda x: x**-0.5,
}


@pytest.mark.parametrize("mnemonic", mnemonics(Op.F16_UNARY, Op.F32_UNARY))
def test_functions(mnemonic):
    dtype, lanes = (F16, 2) if mnemonic.startswith("f16") else (F32, 1)
    values = floats(dtype, spread=8)
    values[values == 0] = 0  # without its sign
    result = execute(f"{mnemonic} $a0, $a0", values)[0].view(dtype)[:, :lanes]
    expected = UNARY[re.sub("f16v2|f32", "", mnemonic)](values[:, :lanes].astype(np.float64))
    np.testing.assert_array_equal(result, saturated(expected, dtype))


def fp8(x):
    return saturated(x, FP8).view(np.uint8)


@pytest.mark.parametrize(
    ("instruction", "source", "meaning"),
    [
        ("f16tof32 $a0, $a0", F16, lambda x: x[:, :1].astype(F32)),
        ("f16v2tof32 $a0:1, $a0", F16, lambda x: x[:, :2].astype(F32)),
        ("f32tof16 $a0, $a0", F32, lambda x: saturated(x[:, [0, 0]])),
        ("f32v2tof16 $a0, $a0:1", F32, lambda x: saturated(x[:, :2])),
        ("f32v4tof16 $a0:1, $a0:3", F32, lambda x: saturated(x[:, :4])),
        ("f16v2tof8 $a0, $a0", F16, lambda x: fp8(x[:, :2].astype(F32) / 8)),
        ("f16v8tof8 $a0:1, $a0:3", F16, lambda x: fp8(x[:, :8].astype(F32) / 8)),
        ("f8v2tof16 $a0, $a0", F16, lambda x: (x.view(FP8)[:, :2].astype(F32) / 8).astype(F16)),
        ("f8v4tof16 $a0:1, $a0", F16, lambda x: (x.view(FP8)[:, :4].astype(F32) / 8).astype(F16)),
        ("f16v2sum $a0, $a0", F16, lambda x: x[:, :2].sum(1, F32, keepdims=True)),
        ("f16v4sum $a0:1, $a0:1", F16, lambda x: x[:, :4].reshape(-1, 2, 2).sum(2, F32)),
        ("f32int $a0, $a0, 0", F32, lambda x: np.rint(x[:, :1])),
        ("f32int $a0, $a0, 1", F32, lambda x: np.ceil(x[:, :1])),
        ("f32int $a0, $a0, 2", F32, lambda x: np.floor(x[:, :1])),
        ("f32int $a0, $a0, 3", F32, lambda x: np.trunc(x[:, :1])),
        ("f32int $a0, $a0, 4", F32, lambda x: np.sign(x[:, :1]) * np.floor(abs(x[:, :1]) + 0.5)),
        ("f32toi32 $a0, $a0", F32, lambda x: np.rint(x[:, :1]).astype(np.int32)),
        ("f32toui32 $a0, $a0", F32, lambda x: np.rint(x[:, :1]).clip(0).astype(np.uint32)),
        ("f32fromi32 $a0, $a0", F32, lambda x: x.view(np.int32)[:, :1].astype(F32)),
        ("f32fromui32 $a0, $a0", F32, lambda x: x.view(np.uint32)[:, :1].astype(F32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_conversions(instruction, source, meaning):
    values = floats(source)
    values[:25] += 0.5
    values[100:150] *= 1000 if source is F16 else 30000
    values[150:] /= 100
    setup = "setzi $a0, 2; uput $FP_NFMT, $a0; setzi $a0, -3 & 63; uput $FP_SCL, $a0"
    expected = meaning(values)
    result = execute(instruction, values, setup=setup)[0].view(expected.dtype)[:, : expected.shape[1]]
    np.testing.assert_array_equal(result, expected)


def test_overflows_saturate_and_are_counted():
    a, _, tile = execute("f16v4mul $a0:1, $a0:1, $a0:1", F16([[300, -300, np.inf, 255]]))
    assert a.view(F16)[0, :4].tolist() == [65504, 65504, np.inf, 65024]
    assert tile.overflows == 2


@pytest.mark.parametrize(
    ("instruction", "dtype", "meaning"),
    [
        ("f16v4acc $a0:1", F16, lambda x: x[:, :4]),
        ("f16v4absacc $a0:1", F16, lambda x: abs(x[:, :4])),
        ("f16v8acc $a0:3", F16, lambda x: x[:, :8]),
        ("f16v8absacc $a0:3", F16, lambda x: abs(x[:, :8])),
        ("f16v8sqacc $a0:3", F16, lambda x: x[:, :8] ** 2),
        ("f32v4acc $a0:3", F32, lambda x: x[:, :4]),
        ("f32v4absacc $a0:3", F32, lambda x: abs(x[:, :4])),
        ("f32v4sqacc $a0:3", F32, lambda x: x[:, :4] ** 2),
        ("f32mac $a0, $a1", F32, lambda x: x[:, :1] * x[:, 1:2]),
        ("f32v2mac $a0:1, $a2:3", F32, lambda x: x[:, :2] * x[:, 2:4]),
        ("f16v2cmac $a0, $a1", F16, lambda x: (x[:, :2] * x[:, 2:4]).sum(1, keepdims=True)),
        ("f16v4cmac $a0:1, $a2:3", F16, lambda x: (x[:, :4] * x[:, 4:8]).reshape(-1, 2, 2).sum(2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sums(instruction, dtype, meaning):
    """Reading all eight accumulators also leaves them zero for the next case."""
    values = floats(dtype)
    drain = "; ".join(f"f32v2gina $a{i}:{i + 1}, $azeros, 0" for i in range(0, 8, 2))
    sums = execute(f"{instruction}; {instruction}; {drain}", values, setup=CLEAR)[0].view(F32)
    expected = 2 * meaning(values.astype(F32))
    np.testing.assert_array_equal(sums, np.pad(expected, [(0, 0), (0, 8 - expected.shape[1])]))


def test_gina_shifts_values_through():
    values = floats(F16)
    result = execute("f16v2gina $a0, $a0, 0", values, setup=CLEAR)[0].view(F16)[:, :2]
    np.testing.assert_array_equal(result, np.concatenate([np.zeros((4, 2)), values[:-4, :2]]))


def test_mix_gives_the_previous_result():
    values = floats(F16)
    setup = f"{CLEAR}; ldconst $a0, 0x3a622891; uput $TAS, $a0"
    result = execute("f16v4mix $a0:1, $a0:1, $a2:3; f16v4gacc $a2:3", values, setup=setup)[0].view(F16)
    low, high = np.uint16([0x2891, 0x3A62]).view(F16).astype(F32)
    mixed = (low * values[:, :4].astype(F32) + high * values[:, 4:8].astype(F32)).astype(F16)
    np.testing.assert_array_equal(result[:, 4:8], mixed)
    np.testing.assert_array_equal(result[1:, :4], mixed[:-1])


def test_transposes():
    blocks = integers().view(np.uint16)  # any bits pass unchanged
    body = """
        f16v4istacc $azeros, $a0:1, $a2:3, TISTACC_P0
        f16v4istacc $azeros, $a4:5, $a6:7, TISTACC_P1
        f16v4stacc $a0:1, TSTACC_P0
        f16v4stacc $a2:3, TSTACC_P1
        f16v4istacc $a4:5, $azeros, $azeros, TISTACC_P0
        f16v4istacc $a6:7, $azeros, $azeros, TISTACC_P1
    """
    result = execute(body, blocks, setup=CLEAR)[0].view(np.uint16).reshape(-1, 4, 4)
    np.testing.assert_array_equal(result, blocks.reshape(-1, 4, 4).transpose(0, 2, 1))


def test_accumulators_are_garbage_until_cleared_and_between_uses():
    for setup in ("", f"{CLEAR}; f16v4stacc $a0:1, TSTACC_P0"):
        assert np.isnan(execute("f16v4gacc $a0:1", floats(F16), setup=setup)[0].view(F16)[:, :4]).all()


def matrix_unit(mnemonic, weights, x, y, formats=0, exponent=0, load="ld128putcs"):
    """What each of a run of the matrix unit's instructions gives. Every worker does the same."""
    step = 2 if load == "ld128putcs" else 1
    tile = Tile(
        assemble(rf"""
    entry:
        put $CCCSLOAD, $m2; put $FP_INFMT, $m3; put $FP_ISCL, $m4
        {"; ".join(f"{load} {index}" for index in range(0, 64, step))}
        setzi $m0, 1f; runall $m0, $mzero, 0; sync 2; br $m10
    1:  {CLEAR}
        setzi $m0, 0x90000; setzi $m1, 0xa0000; setzi $m2, 0xb0000
        .rept {len(x) // 4}
        .irp phase, 0, 1, 2, 3
        ld64step $a0:1, $m0+=, 1
        ld64step $a2:3, $m1+=, 1
        {mnemonic} $a4:5, $a0:1, $a2:3, TAMP_F16V4_E4_P\phase
        st64step $a4:5, $m2+=, 1
        .endr
        .endr
        exitz $mzero
    """)
    )
    for address, values in zip((DATA, 0x90000, 0xA0000), (weights, x, y), strict=True):
        tile.write(address, values)
    tile.call("entry", DATA, formats, exponent)
    return tile.read(0xB0000, F16, 4 * len(x)).reshape(-1, 4)


def test_the_matrix_units_known_answer():
    weights = F16([(u, p, 0, 0) for u in range(16) for p in range(4)])
    x, y = np.zeros((2, 12, 4), F16)
    y[:4] = [[100], [200], [300], [400]]
    x[4:8, :2] = [[1, 0], [0, 1], [2, 0], [0, 10]]
    result = matrix_unit("f16v4hihov4amp", weights, x, y, load="ld64putcs")
    assert not result[:8].any()
    assert result[8:].tolist() == [
        [131, 134, 155, 158],
        [237, 240, 261, 264],
        [343, 346, 367, 370],
        [449, 452, 473, 476],
    ]


@pytest.mark.parametrize(
    ("mnemonic", "dtype", "formats", "exponent"),
    [("f16v4hihov4amp", F16, 0, 0), ("f8v8hihov4amp", FP8, 3, -2)],
)
def test_products(mnemonic, dtype, formats, exponent):
    rng, inner = np.random.default_rng(3), 32 // np.dtype(dtype).itemsize
    left, right = (rng.integers(-8, 8, (rows, inner)).astype(dtype) for rows in (5, 16))
    partials = rng.normal(size=(5, 16)).astype(F16)
    weights = np.empty_like(right)
    weights[[2 * (c // 4) + c % 2 + 8 * (c // 2 % 2) for c in range(16)]] = right
    x, y = np.pad(left.view(np.uint64), [(1, 1), (0, 0)]), np.pad(partials, [(0, 2), (0, 0)])
    result = matrix_unit(mnemonic, weights, x.reshape(-1, 1), y, formats, exponent).reshape(-1, 16)[2:]
    expected = left.astype(F32) @ right.astype(F32).T * 2.0**exponent + partials
    np.testing.assert_array_equal(result, expected.astype(F16))


@pytest.mark.parametrize(
    "form",
    [form for form in FORMS if form.op in (Op.LOAD, Op.LOAD_STEP, Op.STORE, Op.STORE_STEP)],
    ids=lambda x: f"{x.mnemonic}-{x.base:x}",
)
def test_loads_and_stores(form):
    memory = np.random.default_rng(4).integers(128, 256, 512, np.uint8)
    size, steps = int(re.search(r"\d+", form.mnemonic)[0]) // 8, form.mnemonic.endswith("step")
    offset, base, delta = -3 if steps else 3, DATA + 64, 32
    data = {"m": "$m0", "a": "$a0", "a2": "$a0:1", "a4": "$a0:3"}[form.fields[0].kind.value]
    operands = [
        data,
        "$m1",
        "$m2+=" if steps else "$m2",
        "$m3" if form.fields[-1].kind.value == "m" else str(offset),
    ]
    if form.mnemonic.startswith("stm"):
        del operands[1 if steps else 2]
        base, delta = (0, base) if steps else (base, 0)
    a, m = np.uint32([[11, 12, 13, 14]]), np.int32([[11, base, delta, offset]])
    a, m, tile = execute(
        f"{form.mnemonic} {', '.join(operands)}", a, m, tile_hook=lambda x: x.write(DATA, memory)
    )
    start = base + delta + (0 if steps else offset * size) - DATA
    register = (m if data == "$m0" else a)[0, : max(size, 4)]
    assert m.view(np.int32)[0, 2] == delta + (offset * size if steps else 0)
    if form.mnemonic.startswith("st"):
        memory[start : start + size] = np.uint32([11, 12]).view(np.uint8)[:size]
        np.testing.assert_array_equal(tile.read(DATA, np.uint8, 512), memory)
    else:
        loaded = memory[start : start + size].tolist()
        filler = {"b": loaded * 4, "s": [255] * 4}.get(form.mnemonic[2], [0] * 4)
        assert register.tolist() == (loaded + filler)[: len(register)]


@pytest.mark.parametrize(
    ("instruction", "used"),
    [
        ("ld2x64pace $a0:1, $a2:3", [0, 1]),
        ("ldst64pace $a0:1, $a0:1", [0, 2]),
        ("ld2xst64pace $a0:3, $a0:1", [0, 1, 2]),
        ("st64pace $a0:1", [2]),
    ],
)
def test_paced_instructions(instruction, used):
    addresses, strides = np.array([0x70010, 0x80020, 0x9FFF8]), [1, 5, -2, 511]
    packed = sum(stride % 1024 << 10 * i for i, stride in enumerate(strides[1:]))

    def fill(tile):
        for address in addresses:
            tile.write(address, np.uint64([address]))

    for select in range(0, 4 ** len(used), 1 if len(used) < 3 else 7):
        body = f"tapack $m4:5, $m0, $m1, $m2; {instruction}, $m4:5+=, $m3, {select}"
        a, m, tile = execute(body, np.uint64([[77]]), np.uint32([[*addresses, packed]]), tile_hook=fill)
        loaded = [addresses[i] for i in used if i < 2]
        assert a.view(np.uint64)[0, : len(loaded)].tolist() == loaded
        assert tile.read(addresses[2], np.uint64, 1) == (77 if 2 in used else addresses[2])
        after = addresses.copy()
        after[used] += [8 * strides[select >> 2 * i & 3] for i in range(len(used))]
        p0, p1, p2 = after
        assert m.view(np.uint32)[0, 4:6].tolist() == [p0 + 2**21 * (p2 % 2**11), p1 + 2**21 * (p2 // 2**11)]


@pytest.mark.parametrize(
    ("mnemonic", "taken"),
    [
        ("brz", [0, 1, 0]),
        ("brnz", [1, 0, 1]),
        ("brneg", [1, 0, 0]),
        ("brpos", [0, 1, 1]),
        ("brnzdec", [1, 0, 1]),
    ],
)
def test_branches(mnemonic, taken):
    m = execute(f"{mnemonic} $m0, 1f; zero $m1; 1:", m=np.int32([[-5, 1], [0, 1], [5, 1]]))[1].view(np.int32)
    assert m[:, 1].tolist() == taken
    assert m[:, 0].tolist() == ([-6, -1, 4] if mnemonic == "brnzdec" else [-5, 0, 5])


def test_a_call_returns_through_its_link():
    body = "call $m1, 1f; add $m0, $m0, 1; bri 2f; 1: mul $m0, $m0, 10; br $m1; 2:"
    assert execute(body, m=np.int32([[4]]))[1].view(np.int32)[0, 0] == 41


def test_rpt_runs_its_body_count_times():
    body = ".align 8; { rpt $m0, 1; fnop }; { add $m1, $m1, 1; fnop }; { add $m2, $m2, $m1; fnop }"
    m = execute(body, m=np.int32([[0], [1], [4095]]))[1].view(np.int32)
    assert m[:, 1:3].tolist() == [[0, 0], [1, 1], [4095, 4095 * 2048]]


def test_both_halves_of_a_bundle_read_before_either_writes():
    body = "{ st32 $a0, $m0, 0; mov $a0, $a1 }; { ld32 $a1, $m0, 0; mov $a2, $a1 }"
    assert execute(body, np.int32([[1, 2]]), np.int32([[DATA]]))[0].view(np.int32)[0, :3].tolist() == [
        2,
        1,
        2,
    ]


def test_zero_registers_drop_writes():
    body = "setzi $m15, 1; ld128 $a12:15, $m0, 0; mov $m0, $mzero; mov $a0:1, $azeros"
    a, m, _ = execute(body, np.int32([[1, 2]]), np.int32([[DATA]]))
    assert not a.any()
    assert not m.any()
