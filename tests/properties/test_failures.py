"""A sample of the random programs with failing ops. `make fuzz` runs more."""

import pytest

from tests import DEVICE
from tests.properties.failures import check


@pytest.mark.parametrize("seed", range(60))
def test_what_survives_a_failure_does_not_depend_on_cuts(seed):
    check(seed, DEVICE)
