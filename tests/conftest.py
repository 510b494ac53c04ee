import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def exact_floats():
    """Training flushes denormals to zero for the whole thread, which Hypothesis refuses to work under."""
    yield
    torch.set_flush_denormal(False)
