import os

import pytest
from hypothesis import HealthCheck, settings
from support import small_network, stateful_nested_loops

import tilewright as tw

os.environ["TILEWRIGHT_CACHE"] = "off"  # tests of the cache give it a folder of their own

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def small_program(tmp_path_factory):
    """Its weights rest compact, so that their sends advance with the loop."""
    plan = tmp_path_factory.mktemp("plan") / "plan.toml"
    choices = ['[matmul.matmul1]\nweights = "compact"', '[softmax_terms.softmax1]\nprecision = "f16"']
    plan.write_text("\n".join([*choices, "[elementwise.add1]\nfused = false"]))
    return tw.compile(small_network(), precision="fp8", tiles=12, plan=plan)


@pytest.fixture(scope="session", params=["published", "assembly"])
def nested_program(request):
    return tw.compile(stateful_nested_loops(), precision="fp8", tiles=4, effort=0, kernels=request.param)
