"""Built-in models, with seeded weights."""

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilewright.errors import InputError
from tilewright.graph import Graph
from tilewright.workloads.models import gemm, siglip, siglip_mlp


class Workload(NamedTuple):
    build: Callable[..., Graph]
    precision: str  # its default

    def check_names(self, dims: Mapping[str, int]) -> None:
        known = inspect.signature(self.build).parameters
        if unknown := [name for name in dims if name not in known]:
            sizes = " ".join(f"{name}={parameter.default}" for name, parameter in known.items())
            raise InputError(f"this model has no size named {unknown[0]!r}; it has {sizes}")

    def graph(self, dims: Mapping[str, int]) -> Graph:
        self.check_names(dims)
        return self.build(**dims)


WORKLOADS = {
    "siglip-so400m": Workload(siglip, "fp8"),
    "siglip-mlp": Workload(siglip_mlp, "f16"),
    "gemm": Workload(gemm, "f16"),
}
