import pytest
import torch

from tests.runtime.conftest import quiet_engine  # noqa: F401


@pytest.fixture(autouse=True)
def fresh_dynamo():
    yield
    torch._dynamo.reset()
