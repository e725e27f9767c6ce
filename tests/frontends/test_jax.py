import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax_models import TorchViT, jax_vit, vit_weights
from support import assert_close, kernels_of, loop_counts, normal

import tilewright as tw

WEIGHTS, PATCHES = vit_weights(layers=3, width=64, hidden=128, patch=48), normal(2, 17, 48)


def compiled(function, *arguments, precision="model", **options):
    program = tw.compile(function, arguments, precision, **{"tiles": 8, "effort": 0} | options)
    got, wanted = program(*arguments), function(*arguments)
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert x.dtype == y.dtype
        assert_close(x, y, precision)
    return program


@pytest.fixture(scope="module")
def from_pytorch():
    return tw.compile(TorchViT(WEIGHTS, 2), (torch.tensor(PATCHES),), "f16", tiles=16)


@pytest.mark.parametrize("scanned", [False, True])
def test_a_vit_costs_what_it_does_from_pytorch(from_pytorch, scanned):
    program = compiled(
        jax_vit(2, scanned), WEIGHTS, PATCHES, precision="f16", weights=[0], tiles=16, effort=1
    )
    assert program.cycles <= 1.1 * from_pytorch.cycles
    assert loop_counts(program) == [3]
    assert_close(program(PATCHES), from_pytorch(torch.tensor(PATCHES)), "f16")  # weights may be left out


@pytest.mark.parametrize("scanned", [False, True])
def test_a_vit_from_xlas_optimised_dump(tmp_path, scanned):
    vit = jax.jit(jax_vit(2, scanned))
    options = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True}
    vit.lower(WEIGHTS, PATCHES).compile(options)
    (dump,) = tmp_path.glob("*after_optimizations.hlo.pb")
    program = tw.compile(dump, tiles=8, effort=0)
    assert_close(program(*jax.tree.leaves((WEIGHTS, PATCHES))), vit(WEIGHTS, PATCHES))


def test_stablehlo_as_text_and_as_bytecode(tmp_path):
    exported = jax.export.export(jax.jit(lambda x: jnp.tanh(x) @ x.T))(x := normal(3, 5))
    (tmp_path / "text.mlir").write_text(exported.mlir_module())
    (tmp_path / "code.mlir").write_bytes(exported.mlir_module_serialized)
    for name in ("text.mlir", "code.mlir"):
        assert_close(tw.compile(tmp_path / name, tiles=2)(x), np.tanh(x) @ x.T)


def test_pytrees_go_in_and_out_and_weights_cannot_change():
    def function(weights, pair):
        return {"sum": pair[0] @ weights["w"] + pair[1], "rest": [jnp.argmax(pair[0], -1), None]}

    weights, pair = {"w": normal(5, 4)}, (normal(3, 5), normal(3, 4))
    program = compiled(function, weights, pair, weights=[0])
    assert [x.name for x in program._executable.inputs] == ["pair.0", "pair.1"]
    with pytest.raises(tw.InputError, match=r"weights\.w is resident on the chip"):
        program({"w": normal(5, 4, seed=1)}, pair)
    weights["w"] *= 2
    with pytest.raises(tw.InputError, match="resident on the chip"):
        program(weights, pair)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.at[:, i].set(7),
        lambda x, i: x.at[2].add(x[i]),
        lambda x, i: jax.lax.dynamic_slice_in_dim(x, i + 9, 3, 1),
        lambda x, i: jax.lax.cond(i > 2, jnp.sin, jnp.negative, x),
        lambda x, i: jax.lax.switch(i, [jnp.exp, jnp.abs, jnp.cos], x),
        lambda x, i: jnp.cumsum(x, 1),
        lambda x, i: jax.lax.scan(lambda c, row: (c + row, c * row), x[0], x, reverse=True),
        lambda x, i: jax.lax.fori_loop(0, 4, lambda k, y: y * 0.5 + k, x),
        lambda x, i: jax.lax.conv(x[None, None], x[None, None, :3, :2], (2, 1), "SAME"),
        lambda x, i: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2, 3), (2, 2), "SAME"),
        lambda x, i: (jnp.pad(x[:0], ((1, 1), (0, 0)), constant_values=3), x[:3, :0] @ x[:0, :4]),
    ],
)
def test_operations_match_jax(function):
    compiled(function, jnp.asarray(normal(6, 7)), jnp.int32(3))


@pytest.mark.parametrize("width", [1, 7, 17, 1473])
def test_padding_takes_no_part_in_rows_that_are_all_negative(width):
    compiled(
        lambda x: (jax.nn.softmax(x), x.max(-1), x.mean(-1)), -5 - np.abs(normal(3, width)), precision="f16"
    )


@pytest.mark.parametrize("precision", ["f16", "fp8"])
@pytest.mark.parametrize("fill", [-1e9, float(np.finfo(np.float32).min), -65504.0, -np.inf])
def test_masked_attention_is_finite_and_right(fill, precision):
    def attend(x, allowed):
        return jax.nn.softmax(jnp.where(allowed, x @ x.T / 4, fill)) @ x

    compiled(attend, normal(12, 16), np.tri(12, dtype=bool), precision=precision)


def test_a_scans_code_does_not_grow_with_its_length():
    def scan(stack, x):
        return jax.lax.scan(lambda y, w: (jnp.tanh(y @ w) / 2 + x, None), x, stack)[0]

    short, long = (
        compiled(scan, normal(steps, 16, 16, scale=0.2), normal(8, 16), weights=[0]) for steps in (2, 200)
    )
    assert len(kernels_of(long)) <= len(kernels_of(short)) + 2
    assert len(list(long._compiled.graph.walk())) == len(list(short._compiled.graph.walk()))


def test_everything_unsupported_is_listed_at_once_with_its_line():
    def function(x):
        halved = jax.lax.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, x)
        return (
            jnp.lexsort((x, -x)),
            jnp.tanh(x + 1j).real,
            halved,
            jnp.linalg.cholesky(jnp.diag(x)),
        )

    with pytest.raises(tw.UnsupportedError) as caught:
        tw.compile(function, (normal(8),))
    for what in (
        "sort by anything but",
        "tanh of complex numbers",
        "length that is not known",
        "custom-call to",
    ):
        assert any(what in line and "test_jax.py:" in line for line in str(caught.value).splitlines()), what
