import numpy as np
import pytest

from tests.helpers.frameworks import mx


@pytest.mark.parametrize("make_check", ["check_in_place", "check_on_devices"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_bad_value_among_many_large_gradients_is_found(make_check, bad):
    gradients = [mx.nd.full(size, 1e30, mx.cpu(size % 2)) for size in range(1, 450)]
    from trainer.backends.mxnet import finiteness

    check = getattr(finiteness, make_check)(gradients)
    assert check()
    gradients[-1][-1] = bad
    assert not check()
