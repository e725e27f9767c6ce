import pytest
from hypothesis import HealthCheck, settings
from support import small_network

import tilewright as tw

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def small_program():
    return tw.compile(small_network(), precision="fp8", tiles=12)
