import numpy as np
import pytest

from edgegait.compress.pruning import Pruner, sample
from edgegait.ir import constant, evaluate, rewrite
from edgegait.ops.arithmetic import Add
from edgegait.ops.movement import Concat
from edgegait.ops.pooling import Reduce
from edgegait.ops.recurrent import Recurrent
from tests.compress.networks import Network, random_network, relative_error


@pytest.mark.parametrize("seed", range(25))
def test_removing_channels_equals_zeroing_the_weights_that_read_them(seed):
    graph, x = random_network(seed)
    pruner, rng = Pruner(graph), np.random.default_rng(seed)
    removed = np.concatenate([rng.permutation(group)[: rng.integers(1, len(group))] for group in pruner.groups])

    def deafen(builder, node, original):
        if original not in pruner.readers:
            return None
        inputs = list(node.inputs)
        for index, read in enumerate([original.inputs[0], original.output][: 1 + isinstance(node.op, Recurrent)], 1):
            inputs[index] = constant("", inputs[index].values * ~np.isin(pruner.channels.numbers[read], removed))
        return builder.like(node, *inputs)

    pruned = pruner.without(removed)
    assert pruned.macs < graph.macs
    np.testing.assert_allclose(evaluate(pruned, x), evaluate(rewrite(graph, deafen), x), atol=1e-5)


def test_readers_make_up_for_a_channel_that_repeats_another():
    net = Network((6,))
    weights = net.weights(4, 6)
    weights[3] = 3 * weights[0]
    graph = net.finish(net.dense(net.layer(net.DENSE, net.input, weights, np.arange(4.0)), 3))
    pruner, x = Pruner(graph), net.samples()
    (group,) = pruner.groups
    assert relative_error(pruner.without(group[3:], sample(graph, x)), graph, x) < 0.03
    assert relative_error(pruner.without(group[3:]), graph, x) > 0.3


def test_each_branch_can_go():
    net = Network((8, 3))
    first = net.conv(net.input, 4, "first")
    pooled = net.add(Reduce("mean", (0,)), net.add(Add(), first, net.conv(first, 4, "residual")))
    state = net.recurrent(net.recurrent(net.input, 4, name="lower"), 4, name="upper", last_only=True)
    graph = net.finish(net.dense(net.add(Concat(0), pooled, state), 2, "head"))
    layers = {"first", "residual", "lower", "upper"}
    options = Pruner(graph).without_a_branch(sample(graph, net.samples()))
    lost = [layers - {node.name for node in smaller.nodes} for smaller in options]
    assert lost == [{"residual"}, {"first", "residual"}, {"lower", "upper"}]
