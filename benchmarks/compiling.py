"""The time to compile and check large models, beside PyTorch running SigLIP's 27 layers."""

import tilewright as tw
from benchmarks.measure import line, timed
from benchmarks.siglip import pytorch_baseline, warm_up
from tilewright.frontends import import_model
from tilewright.workloads import WORKLOADS

RESNET = "hf:microsoft/resnet-50"


def run():
    warm_up()
    siglip = WORKLOADS["siglip-so400m"]
    graph = siglip.graph({})
    baseline = pytorch_baseline(graph)

    def measure(name, model, precision):
        before = baseline()
        seconds = timed(lambda: tw.compile(model, precision=precision))[1]
        theirs = (before + baseline()) / 2
        line(name, f"{seconds:.1f} s", f"{seconds / theirs:.1f} × PyTorch eager F32 ({theirs:.1f} s)")

    measure("SigLIP", graph, "fp8")
    measure("SigLIP at batch 4", siglip.graph({"batch": 4}), "fp8")
    try:
        resnet, importing = timed(lambda: import_model(RESNET))
    except tw.InputError:
        return line("ResNet-50", "not at hand")
    measure("ResNet-50", resnet, "f16")
    return line("loading and tracing it before that", f"{importing:.1f} s")
