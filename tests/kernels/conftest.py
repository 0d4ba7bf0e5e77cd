import pytest
import torch

import tarry


@pytest.fixture
def everything_is_lowered():
    torch.manual_seed(0)
    tarry.reset_stats()
    yield
    assert tarry.stats()["aten_calls"] == {}
