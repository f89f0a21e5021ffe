import numpy as np
import pytest

from edgegait.compress import ptq
from edgegait.compress.calibration import as_range, calibrate
from edgegait.errors import InputError
from tests.compress.networks import Network, relative_error


@pytest.fixture
def net():
    net = Network((4,))
    net.graph = net.finish(net.dense(net.dense(net.input, 8, relu=True), 3))
    return net


def test_unrepresentative_first_samples(net):
    x = net.samples(20_000)
    x[:15_000] /= 1000
    assert relative_error(ptq.quantize(net.graph, calibrate(net.graph, x)), net.graph, x[-500:]) < 0.06


def test_a_rare_loud_class_is_covered(net):
    x, y = net.samples(50_000), np.zeros(50_000, int)
    x[777], y[777] = 60, 1
    assert calibrate(net.graph, x, y)["input"].high == pytest.approx((60,) * 4, rel=0.1)


@pytest.mark.parametrize("glitch", [1e7, np.inf, np.nan])
def test_one_wild_sample_takes_no_resolution(net, glitch):
    x = net.samples()
    x[5, 2] = glitch
    assert relative_error(ptq.quantize(net.graph, calibrate(net.graph, x)), net.graph, x[6:]) < 0.04


def test_a_recurrent_range_covers_every_step_although_only_the_last_is_kept():
    x = Network((9, 3)).samples()
    x[:, -5:] = 0
    ranges = []
    for last_only in False, True:
        net = Network((9, 3))
        ranges.append(calibrate(net.finish(net.recurrent(net.input, 4, last_only=last_only)), x))
    assert ranges[0] == ranges[1]


def test_no_samples(net):
    with pytest.raises(InputError, match="no samples"):
        calibrate(net.graph, net.samples(0))


def test_headroom_stops_at_the_largest_float():
    largest = float(np.finfo(np.float32).max)
    assert as_range(np.array([-1e39]), np.array([1e39]), np.zeros(1)).high == (largest,)
