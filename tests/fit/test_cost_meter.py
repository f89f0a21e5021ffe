"""Which code a search measures."""

from edgegait.fit.budget import CostMeter
from edgegait.fit.record import Footprint
from tests.graphs import Net


def test_small_code_is_measured_where_fast_code_is_far_larger_than_expected():
    def measure(model):
        return Footprint(flash_bytes={"speed": 90_000, "size": 21_000}[model.spec.optimize], ram_bytes=1, latency_ms=1)

    net = Net((8,))
    model, limits = net.model(net.dense(net.x, 4)), Footprint(flash_bytes=20_000, ram_bytes=10_000, latency_ms=None)
    assert CostMeter(limits, measure, None).measure(model).flash_bytes == 21_000
    assert CostMeter(limits, measure, "speed").measure(model).flash_bytes == 90_000
