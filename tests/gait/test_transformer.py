import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm

from edgegait import passes
from edgegait.compress import ptq
from edgegait.compress.calibration import calibrate
from edgegait.frontends import onnx, pytorch
from edgegait.gait.options import ABLATIONS
from edgegait.gait.transformer.layers import AutoCorrelation, BlockRecurrentLayer, GaussianRangeEncoding
from edgegait.gait.transformer.model import GaitFormer, SmallGaitFormer
from edgegait.ir import evaluate

WINDOWS = np.random.default_rng(0).normal(size=(32, 100, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def equation_2(queries, keys, values, count):
    """For one head, by direct sums."""
    length, depth = values.shape
    strength = [
        sum(queries[t, c] * keys[(t - delay) % length, c] for t in range(length) for c in range(depth)) / values.size
        for delay in range(length)
    ]
    delays = sorted(range(length), key=lambda delay: -strength[delay])[:count]
    weights = softmax([strength[delay] for delay in delays])
    return sum(weight * np.roll(values, -delay, axis=0) for weight, delay in zip(weights, delays, strict=True))


@pytest.mark.parametrize(("tokens", "width", "heads", "delays"), [(6, 8, 2, 2), (24, 6, 6, 3), (61, 9, 3, 4)])
def test_auto_correlation_is_equation_2(tokens, width, heads, delays):
    inputs = 3 * torch.randn(3, 2, tokens, width)
    actual = AutoCorrelation(width, heads, tokens)(*inputs)
    for sample, result in enumerate(actual):
        by_head = zip(*(np.split(x[sample].numpy(), heads, axis=1) for x in inputs), strict=True)
        np.testing.assert_allclose(result, np.hstack([equation_2(*head, delays) for head in by_head]), atol=1e-4)


def test_auto_correlation_undoes_the_delay_between_queries_and_keys():
    keys = 10 * torch.randn(1, 20, 4)
    delayed = keys.roll(7, 1)
    torch.testing.assert_close(AutoCorrelation(4, 1, 20)(delayed, keys, delayed), keys)


def test_range_encoding_is_equation_1():
    encoding, x = GaussianRangeEncoding(7, 3), torch.randn(2, 7, 3)
    with torch.no_grad():
        encoding.log_spreads += torch.randn(20) / 2
        densities = norm.pdf(np.linspace(0, 1, 7)[:, None], encoding.centres, encoding.log_spreads.exp())
        beta = densities / densities.sum(1, keepdims=True) @ encoding.vectors.reshape(20, 3).numpy()
        np.testing.assert_allclose(encoding(x), x.numpy() + beta, atol=1e-5)


def test_the_recurrent_state_carries_forwards_only_and_starts_afresh():
    layer, x = BlockRecurrentLayer(9, 8, 2, block=3).eval(), torch.randn(1, 9, 8)
    changed = x.clone()
    changed[:, 3:6] = torch.randn(3, 8)
    first = layer(x)
    assert (layer(changed) != first).any(2)[0].tolist() == [False] * 3 + [True] * 6
    assert torch.equal(layer(x), first)


def test_the_full_size_is_the_papers():
    network = GaitFormer(WINDOWS, 24)
    temporal, channel = network.branches.values()
    kinds = [type(getattr(layer, "mixer", layer)) for layer in temporal.layers]
    assert kinds == [AutoCorrelation] * 9 + [BlockRecurrentLayer] + [AutoCorrelation] * 2
    assert (temporal.layers[0].mixer.heads, [layer.mixer.heads for layer in channel.layers]) == (8, [6])
    assert network.classify.in_features == 1536
    assert sum(map(torch.numel, network.parameters())) > 1 << 20  # More than the chip's flash, even in int8.


@pytest.mark.parametrize("samples", [50, 100, 208])
@pytest.mark.parametrize("kind", [GaitFormer, SmallGaitFormer])
def test_every_weight_learns_at_any_rate(kind, samples):
    x = torch.randn(2, samples, 6)
    network = kind(x.numpy(), 3)
    network(x).square().sum().backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []


def test_each_ablation_leaves_out_its_part():
    def parts(ablation):
        network = SmallGaitFormer(WINDOWS, 3, ablation)
        assert network(torch.tensor(WINDOWS)).shape == (len(WINDOWS), 3)
        kinds = {type(module) for module in network.modules()}
        return list(network.branches), AutoCorrelation in kinds, BlockRecurrentLayer in kinds

    assert {ablation: parts(ablation) for ablation in (None, *ABLATIONS)} == {
        None: (["temporal", "channel"], True, True),
        "vanilla": (["temporal"], False, False),
        "no-recurrence": (["temporal"], True, False),
        "temporal": (["temporal"], True, True),
        "channel": (["channel"], True, False),
    }


def test_the_graph_has_int8_products_and_ranks_in_float():
    network = SmallGaitFormer(WINDOWS, 5).eval()
    graph = passes.optimize(onnx.to_graph(pytorch.export(network, WINDOWS.shape[1:])))
    np.testing.assert_allclose(evaluate(graph, WINDOWS), network.scores(WINDOWS), atol=1e-4)
    nodes = ptq.quantize(graph, calibrate(graph, WINDOWS)).nodes
    in_int8 = {node.op.title for node in nodes if node.is_quantized}
    assert in_int8 >= {"Attention", "CircularCorrelation", "MatMul", "Gather", "Dense", "Conv"}
    assert in_int8.isdisjoint({"TopK", "Softmax", "LayerNorm"})
    assert all(node.is_quantized for node in nodes if node.op.macs(node))
    assert max(node.output.size_bytes for node in nodes) <= math.prod((24, 48, 4))
