import numpy as np
import pytest

from edgegait import frontends
from edgegait.ir import Quant, constant, evaluate, trace
from edgegait.ops.common import RELU, Window
from edgegait.ops.linear import Conv
from edgegait.ops.pooling import MaxPool, Reduce
from edgegait.passes.dead_channels import remove_dead_channels
from tests.graphs import Net


class Sparse(Net):
    def weights(self, x, shape, scale_count=1):
        """About a third of the filters are zero, and so are the weights that read about a fifth of the channels."""
        weights, bias = super().weights(x, shape, scale_count)
        rows = self.rng.random((shape[0],) + (1,) * (len(shape) - 1)) > 0.3
        columns = (self.rng.random(shape[-1]) > 0.2) | (shape[-1] == 1)
        return constant("w", weights.values * rows * columns, weights.quant), bias


@pytest.mark.parametrize("seed", range(8))
def test_results_do_not_change(seed):
    net = Sparse((9, 8, 3), seed)
    pads = ((seed % 2, seed % 2),) * 2
    x = net.conv(net.x, 12, (3, 3), bounds=RELU)
    x = net.conv(net.conv(x, 12, (3, 3), pads=pads, groups=12, bounds=RELU), 16, (2, 2), pads=pads)
    pooled = net.add(MaxPool(Window((2, 2), (2, 2), (1, 1), ((0, 0),) * 2)), x)
    outputs = [net.dense(net.add(Reduce("mean", (0, 1)), pooled), 7), *[net.dense(x, 3)] * (seed > 5)]
    graph, samples = net.model(*outputs).graph, net.samples()
    smaller = remove_dead_channels(graph)
    assert smaller.macs < 0.8 * graph.macs
    np.testing.assert_array_equal(evaluate(smaller, samples), evaluate(graph, samples))


def test_a_constant_channel_stays_where_padding_makes_it_vary():
    net = Net((5, 1))
    weights, bias = constant("w", np.int8([[[0]], [[90]]]), Quant.of(0.01)), constant("b", np.int32([9000, 0]))
    x = net.add(Conv((1,), (1,), ((0, 0),)), net.x, weights, bias)
    for pads, channels in (((0, 0), 1), ((1, 1), 2)):
        smaller = remove_dead_channels(net.model(net.conv(x, 2, (3,), pads=(pads,))).graph)
        assert smaller.nodes[1].output.shape == (5, channels)


def test_visual_wake_words_loses_half_its_work(shared):
    graph = frontends.load(shared / "models" / "vww_int8.tflite").graph
    smaller = remove_dead_channels(graph)
    x = np.random.default_rng(0).random((2, 12, 12, 3), np.float32).repeat(8, 1).repeat(8, 2)
    logits = [trace(each, x)[each.nodes[-2].inputs[0]] for each in (graph, smaller)]
    np.testing.assert_array_equal(*logits)
    assert smaller.macs <= 3_740_000
