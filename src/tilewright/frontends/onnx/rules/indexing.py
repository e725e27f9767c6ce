"""Reading and writing at positions that tensors give."""

from tilewright.arrays import Array
from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.rules.registry import Call, integers, rule
from tilewright.graph import Value, composites
from tilewright.graph.composites import scattering

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}


@rule("Gather")
def _gather(n: Call, x: Value, indices: Value, axis: int = 0) -> Value:
    return composites.take(n.g, x, indices, axis)


@rule("GatherElements")
def _gather_elements(n: Call, x: Value, indices: Value, axis: int = 0) -> Value:
    return composites.take_along_axis(n.g, x, indices, axis)


def _components(n: Call, indices: Value) -> list[Value]:
    return [
        n.g.reshape(n.g.slice(indices, -1, i, i + 1), indices.shape[:-1]) for i in range(indices.shape[-1])
    ]


@rule("GatherND")
def _gather_items(n: Call, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    own = [composites.iota(n.g, indices.shape[:-1], axis) for axis in range(batch_dims)]
    return composites.index(n.g, x, own + _components(n, indices))


def _reduced(n: Call, reduction: str, rows: scattering.Rows) -> Value:
    if reduction not in _REDUCTIONS:
        raise UnsupportedError(f"the reduction {reduction!r}")
    return scattering.reduce_rows(n.g, _REDUCTIONS[reduction], rows)


@rule("ScatterElements")
def _scatter_elements(
    n: Call, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    if reduction != "none":
        return _reduced(n, reduction, scattering.rows_along(n.g, x, indices, updates, axis, wraps=True))
    return composites.put(n.g, x, composites.along_axis(n.g, indices, axis), updates)


@rule("ScatterND")
def _scatter_items(n: Call, x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    if reduction != "none":
        return _reduced(n, reduction, scattering.rows_at(n.g, x, _components(n, indices), updates))
    return composites.put(n.g, x, _components(n, indices), updates)


@rule("TensorScatter")
def _write_to_cache(
    n: Call, cache: Value, update: Value, starts: Value | None = None, axis: int = -2, mode: str = "linear"
) -> Value:
    """Each batch item from a position of its own."""
    g, (cache, update) = n.g, (composites.move_axis(n.g, x, axis, 1) for x in (cache, update))
    places = update.shape[:2]
    positions = g.map("add", composites.iota(g, places, 1), g.reshape(starts, (-1, 1)) if starts else 0)
    positions = g.map("rem", positions, cache.shape[1]) if mode == "circular" else positions
    return composites.move_axis(
        g, composites.put(g, cache, [composites.iota(g, places, 0), positions], update), 1, axis
    )


@rule("OneHot", static=[1])
def _one_hot(n: Call, indices: Value, depth: Array, values: Value, axis: int = -1) -> Value:
    g, (size,), n.result_type = n.g, integers(depth), n.types[2]
    positions = g.reshape(composites.from_the_end(g, g.cast(indices, "i32"), size), (*indices.shape, 1))
    hot = g.map("eq", positions, composites.iota(g, [size], 0))
    return composites.move_axis(
        g, g.map("select", hot, g.slice(values, 0, 1), g.slice(values, 0, 0, 1)), -1, axis
    )
