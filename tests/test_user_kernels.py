"""Users' own kernels: declaring, compiling, saving and checking them."""

import pickle
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.assembly import assemble
from tilewright.calibration.gradients import product_gradients
from tilewright.graph.builder import finish
from tilewright.kernels.user import Signature, UserKernel
from tilewright.program import file
from tilewright.program.regions import leaves
from tilewright.xla import export

PAGE = Path(__file__).parents[1] / "docs/user-kernels.md"

SQUARE = """
    ld64step $a0:1, $mzero, $m1+=, 1
    repeat $m5, 2
    { ld64step $a0:1, $mzero, $m1+=, 1;  f16v4mul $a2:3, $a0:1, $a0:1 }
    { st64step $a2:3, $mzero, $m0+=, 1;  fnop }
"""
DIFFERENCE = """
    add $m5, $m5, -1
again:
    ld64step $a0:1, $mzero, $m1+=, 1
    ld64step $a2:3, $mzero, $m2+=, 1
    setzi $m8, subtract
    br $m8
subtract:
    f32v2sub $a0:1, $a0:1, $a2:3
    st64 $a0:1, $m7, $mzero, 31
    ld64 $a2:3, $m7, $mzero, 31
    st64step $a2:3, $mzero, $m0+=, 1
    brnzdec $m5, again
"""
SCALED_BY_FIRST = """
    ldb16 $a6, $m1, $mzero, 0
    repeat $m5, 4
    { ld64step $a0:1, $mzero, $m1+=, 1;  fnop }
    { ld64step $a2:3, $mzero, $m2+=, 1;  f16v4mul $a0:1, $a6:BL, $a0:1 }
    { nop;                               f16v4add $a0:1, $a0:1, $a2:3 }
    { st64step $a0:1, $mzero, $m0+=, 1;  fnop }
"""


def scaled_by_first(x, bias):
    return x * x[:, :1] + bias


@pytest.fixture(scope="module")
def square():
    return tw.Kernel("square", SQUARE, np.square)


@pytest.fixture(scope="module")
def difference():
    return tw.Kernel("difference", DIFFERENCE, np.subtract, dtype="f32", operands=2)


@pytest.fixture(scope="module")
def scaled():
    return tw.Kernel("scaled", SCALED_BY_FIRST, scaled_by_first, kind="rows", operands=2, vectors=1)


def graph_of(build, *shapes, dtype="f32"):
    g = tw.Graph()
    g.output(build(g, *(g.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes))))
    return g


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def test_the_manual_leads_from_the_opportunity_report_to_a_faster_program(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = PAGE.read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(compile(code, PAGE.name, "exec"), names)
    quoted = re.search(r"One line is `(.*?)`, in the operation `(.*?)`", text)
    assert re.search(rf"{re.escape(quoted[1])} \d+ \['{quoted[2]}'\]", capsys.readouterr().out)
    assert names["after"].cycles < names["before"].cycles

    # Another process has neither the kernel nor PyTorch's operator.
    np.save("x.npy", names["x"].numpy())
    script = (
        "import numpy as np, tilewright as tw\n"
        "np.save('y', tw.load('layer.twp').run(np.load('x.npy')).outputs[0])"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    np.testing.assert_array_equal(np.load("y.npy"), names["after"](names["x"]).numpy())


@pytest.mark.parametrize("shape", [(), (3,), (7, 9), (64, 16), (220_001,)])
def test_an_elementwise_kernel_takes_any_shape(square, shape):
    x = normal(*shape)
    program = tw.compile(
        graph_of(lambda g, x: g.call(square, x), shape), tiles=16 if x.size < 9999 else 4, precision="f16"
    )
    np.testing.assert_array_equal(program.run(x).outputs[0], np.square(x.astype(np.float16)))


def test_a_call_may_have_more_words_than_the_workers_can_count_at_once(square):
    assert square.profile(normal(110_000)).lines[-1].executions == 110_000 // 4


def test_a_kernel_keeps_its_own_type_at_any_precision(difference):
    g = graph_of(
        lambda g, x: g.map("mul", g.call(difference, x, g.constant(np.float32(1 + 2**-12))), 4096), (5,)
    )
    outputs = tw.compile(g, tiles=2, precision="f16").run(np.ones(5, np.float32)).outputs
    np.testing.assert_array_equal(outputs[0], -np.ones(5))


@pytest.mark.parametrize("shape", [(1,), (5, 3), (2, 40, 8), (3, 301)])
def test_a_kernel_of_rows_takes_any_length(scaled, shape):
    x, bias = normal(*shape), normal(shape[-1])
    g = graph_of(lambda g, x: g.call(scaled, x, g.constant(bias)), shape)
    np.testing.assert_allclose(g.evaluate(x)[0], x * x[..., :1] + bias, rtol=1e-6)
    np.testing.assert_allclose(tw.compile(g, tiles=3).run(x).outputs[0], g.evaluate(x)[0], atol=0.02)


@pytest.mark.parametrize("precision", ["model", "f16", "fp8"])
def test_kernels_go_through_loops_calibration_reports_and_files(
    square, scaled, difference, precision, tmp_path
):
    def layers(g, x):
        for i in range(3):
            weights = g.constant(normal(i + 1, 30, 30)[0] / 12)
            y = g.call(scaled, g.call(square, g.matmul(x, weights)), g.constant(normal(i + 1, 30)[0]))
            x = g.map("tanh", g.call(difference, y, x))
        return x

    x, g = normal(21, 30), graph_of(layers, (21, 30))
    samples = {"calibration": [(x,)]} if precision == "fp8" else {}
    program = tw.compile(g, tiles=4, precision=precision, **samples)
    assert program._executable.numbering.loops
    (output,) = program.run(x).outputs
    np.testing.assert_allclose(output, g.evaluate(x)[0], atol=0.5 if samples else 0.02)
    assert "square" in str(program.report("accuracy", x))
    assert program.report("opportunities")["real_cycles"] > 0
    hlo = export.hlo_proto(program._compiled, "layers", None)
    assert hlo.SerializeToString().count(b"tilewright.scaled") == 1
    program.save(tmp_path / "p.twp")
    loaded = tw.load(tmp_path / "p.twp")
    assert loaded.cycles == program.cycles
    np.testing.assert_array_equal(loaded.run(x).outputs[0], output)
    with zipfile.ZipFile(tmp_path / "p.twp") as archive:
        assert b"ld64step" not in archive.read("manifest.json")


def test_a_value_too_large_for_the_chip_goes_through_a_kernel_in_slices(square):
    weights = normal(16, 2048) / 8

    def wide(g, x):
        return g.reduce("sum", g.call(square, g.matmul(x, g.constant(weights))), -1)

    x, g = normal(512, 16), graph_of(wide, (512, 16))
    (output,) = tw.compile(g, tiles=2, precision="f16").run(x).outputs
    np.testing.assert_allclose(output, g.evaluate(x)[0], rtol=0.01)


def test_the_gradient_through_a_kernel_has_the_length_of_the_true_one(square, scaled):
    def length(apply):
        g = graph_of(lambda g, x: apply(g, g.matmul(x, g.constant(normal(16, 16)))), (400, 16))
        ((_, gradient),) = product_gradients(finish(g)[0], [normal(400, 16)], 0)
        return np.linalg.norm(gradient)

    assert length(lambda g, y: g.call(square, y)) == pytest.approx(
        length(lambda g, y: g.map("mul", y, y)), 0.01
    )
    true = length(lambda g, y: g.map("mul", y, g.slice(y, 1, 0, 1)))
    assert length(lambda g, y: g.call(scaled, y, g.constant(np.zeros(16, np.float32)))) == pytest.approx(
        true, 0.2
    )


def test_a_whole_program_with_saved_kernels_runs_as_machine_code(scaled, difference, tmp_path):
    g = graph_of(lambda g, x: g.call(difference, g.call(scaled, x, g.constant(normal(13))), x), (20, 13))
    tw.compile(g, tiles=2, kernels="assembly").save(tmp_path / "p.twp")
    program = tw.load(tmp_path / "p.twp")
    result = program.run(normal(20, 13), emulate=True)
    assert result.emulated_max_abs_difference == 0
    assert result.emulated_cycles == pytest.approx(program.cycles, rel=0.01)


def test_a_program_with_kernels_in_assembly_can_be_pickled(square):
    g = graph_of(lambda g, x: g.map("relu", g.call(square, x)), (8,))
    program = pickle.loads(pickle.dumps(tw.compile(g, tiles=1, kernels="assembly")))
    np.testing.assert_array_equal(program.run(np.full(8, 3, np.float32)).outputs[0], 9)


def test_overflow_in_a_kernel_warns(square):
    program = tw.compile(graph_of(lambda g, x: g.call(square, x), (8,)), tiles=1)
    with pytest.warns(tw.SaturationWarning, match="square1.*8 values"):
        program.run(np.full(8, 300, np.float32))


def test_saved_code_moves_to_any_origin(difference):
    kernel = difference._code
    for origin in (0x5C000, 0x61238):
        np.testing.assert_array_equal(assemble(kernel.source(), origin).words, kernel.code(origin).words)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("f16v4mul", "f16v4mull"), r"line 4 of bad.s: there is no instruction.*f16v4mull"),
        (("f16v4mul", "f16v4add"), r"the code gives \S+ and the meaning gives \S+ for \S+, at element 0"),
        (("$mzero, $m0+=", "$m5, $m0+="), r"line 5 of bad.s: misaligned"),
        (("$m0+=, 1", "$m1+=, 0"), r"stores outside its result, at byte \d+ of operand 1"),
        (("st64step $a2:3, $mzero, $m0+=, 1", "nop"), r"never stores byte 0 of the result"),
        (
            ("    repeat", "    ld64 $a4:5, $m1, $mzero, 5\n    repeat"),
            r"loads byte 48 of operand 1.* 32 bytes past",
        ),
        (
            ("    repeat", "    ld128 $a4:7, $m0, $mzero, 0\n    repeat"),
            r"line 3 of bad.s: (a 128-bit|misaligned)",
        ),
        (("    repeat", "    add $m8, $m7, -800\n st64 $azeros, $m8, $mzero, 0\n repeat"), r"on the stack"),
        (("    repeat", "1:  bri 1b\n    repeat"), r"line 3 of bad.s: the call has not returned"),
        (("    repeat", ".data\n.word 1\n.text\n    repeat"), r"it has \.data"),
        (
            ("    repeat", "1:  setzi $m8, 0xfffff - 1b\n    repeat"),
            r"line 3 of bad.s: the code may be placed",
        ),
        (
            ("    repeat", "atom $m8, $a0\n add $m8, $m8, 1\n brz $m8, 1f\n nop\n1: repeat"),
            r"time depends on",
        ),
    ],
)
def test_a_mistake_in_the_code_is_explained(change, message):
    with pytest.raises(tw.InputError, match=rf"(?s)^the kernel bad: .*{message}"):
        tw.Kernel("bad", SQUARE.replace(*change), np.square)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "my kernel"}, "name is a letter"),
        ({"assembly": Path("x.s")}, "must be text"),
        ({"meaning": None}, "must be a function"),
        ({"meaning": lambda x, y: x}, r"meaning failed on operands of \[4\]: TypeError"),
        ({"meaning": np.sum}, "must keep the shape"),
        ({"kind": "rows", "meaning": lambda x: x.sum(axis=1)}, "keepdims"),
        ({"kind": "columns"}, "kind is"),
        ({"dtype": np.float16}, "dtype is"),
        ({"operands": 5}, "from 1 to 4 operands"),
        ({"operands": 2, "vectors": 1}, "has vectors"),
        ({"kind": "rows", "vectors": 1}, "one less than operands"),
        ({"multiple": 4}, "has a multiple"),
        ({"domain": (1, 1e6)}, "domain must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"operator": len}, "must be a torch.library operator"),
        ({"operator": "aten::relu"}, "PyTorch's own"),
    ],
)
def test_a_bad_declaration_is_refused(arguments, message):
    with pytest.raises(tw.InputError, match=message):
        tw.Kernel(**{"name": "square", "assembly": SQUARE, "meaning": np.square} | arguments)


def test_a_bad_use_is_refused(square, scaled):
    g = tw.Graph()
    x, whole = g.input("x", (3, 6)), g.input("whole", (3, 6), "i32")
    in_fours = tw.Kernel("in_fours", SQUARE, np.square, kind="rows", multiple=4)
    for kernel, operands, message in [
        (square, [x, x], "takes 1 operands, not 2"),
        (square, [], "takes 1 operands, not 0"),
        (square, [whole], "floating-point"),
        (scaled, [x, x], "which are one row"),
        (in_fours, [x], "a multiple of 4"),
        ("square", [x], "takes a tw.Kernel"),
    ]:
        with pytest.raises(tw.InputError, match=message):
            g.call(kernel, *operands)


def test_a_kernel_of_rows_is_checked_again_at_the_length_that_it_is_used_on():
    short = tw.Kernel("short", "min $m5, $m5, 100\n" + SQUARE, np.square, kind="rows")
    with pytest.raises(tw.InputError, match="rows of 500: it never stores byte 800"):
        graph_of(lambda g, x: g.call(short, x), (2, 500))


def test_two_kernels_cannot_share_a_name(square):
    double = tw.Kernel("square", SQUARE.replace("mul", "add"), lambda x: 2 * x)
    with pytest.raises(tw.InputError, match="both named square"):
        tw.compile(graph_of(lambda g, x: g.call(double, g.call(square, x)), (8,)), tiles=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [(("$m0+=, 1", "$m0+=, 2"), "stores outside"), (("    repeat", "nop\nrepeat"), "price")],
)
def test_the_checker_holds_saved_code_to_its_bytes_and_its_price(square, change, message, tmp_path):
    program = tw.compile(graph_of(lambda g, x: g.call(square, x), (64,), dtype="f16"), tiles=1)
    other = UserKernel.from_source(Signature("square", "elementwise", "f16", 1, 0), SQUARE.replace(*change))
    entry = program._executable.entry
    body = tuple(
        replace(step, batches=tuple(replace(x, kernel=other) for x in step.batches))
        for step in leaves(entry.body)
    )
    changed = replace(program._executable, entries=(replace(entry, body=body),))
    file.save(changed, [program._provenance], tmp_path / "p.twp")
    with pytest.raises(tw.Error, match=message):
        tw.load(tmp_path / "p.twp")


def test_an_operator_must_give_its_kernels_meaning():
    torch = pytest.importorskip("torch")

    @torch.library.custom_op("tests::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    class Model(torch.nn.Module):
        def forward(self, x):
            return cube(x)

    cube.register_fake(torch.empty_like)
    for operator in (cube, torch.ops.tests.cube, torch.ops.tests.cube.default, "tests::cube"):
        tw.Kernel("cube", SQUARE, np.square, operator=operator)
    with pytest.raises(tw.UnsupportedError, match=r"the operator gives .* and the meaning gives"):
        tw.compile(Model(), (torch.ones(8),), tiles=1)
