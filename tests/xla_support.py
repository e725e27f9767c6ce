"""XLA as an outside truth: its CPU back end, and the public snapshots."""

import zipfile

import jax
import numpy as np
from jaxlib import _jax, xla_client
from support import shared


def run_on_cpu(module, inputs):
    """A serialised HloModuleProto."""
    device = jax.devices("cpu")[0]
    mlir = _jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(module))
    executable = device.client.compile_and_load(mlir, [device])
    return [np.asarray(x) for x in executable.execute([jax.device_put(x, device) for x in inputs])]


def snapshots():
    with zipfile.ZipFile(shared("data/stablehlo/snapshots.zip")) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name.endswith(".pb")}
