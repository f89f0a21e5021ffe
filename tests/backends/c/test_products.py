"""The int8 kernels that work on batches of tiles, and the arithmetic that they rest on."""

import re

import numpy as np
import pytest

from edgegait.backends.c.kernels import linear_sum, staircase, toom_cook
from edgegait.ir import Quant, constant
from edgegait.ir.fixedpoint import Rescale
from edgegait.ops.arithmetic import Add, Subtract
from edgegait.ops.common import RELU, UNBOUNDED
from edgegait.ops.conversion import Reinterpret
from edgegait.ops.movement import Slice
from edgegait.ops.recurrent import Gru, Lstm
from tests.backends.c.layers import Bench, each_of, methods, run_both
from tests.graphs import Net

BOUNDS = (UNBOUNDED, RELU, (0.0, 1.0))


@pytest.mark.parametrize("weight_limit", [7, 128])
def test_triple_tiles(monkeypatch, weight_limit):
    each_of(monkeypatch, "3 x 4 tiles")
    net = Bench(weight_limit=weight_limit)
    layers = [
        net.dense(net.fresh(rows, inputs), units, scale_count=(1, units)[rows % 2], bounds=BOUNDS[(units + rows) % 3])
        for rows in (3, 4, 5, 31)
        for units, inputs in zip((4, 5, 7, 9), (1, 131, 5, 40), strict=True)
    ]
    layers += [
        net.same(net.fresh(5, 4, 3), 6, (3, 2), strides=(2, 1), dilations=(1, 2)),
        net.same(net.fresh(9, 14, 5), 4, (3, 3), strides=(1, 2), bounds=RELU),
        net.conv(net.fresh(8, 12, 2), 5, (1, 1), strides=(2, 2), bounds=RELU),
        net.conv(net.fresh(6, 6, 3), 4, (2, 2), pads=((3, 3), (3, 3))),
        net.same(net.fresh(25, 1, 6), 4, (3, 1), bounds=RELU),
    ]
    assert methods(run_both(net.model(*layers), net.samples(3))).count("3 x 4 tiles") == len(layers)


WINOGRAD = [
    ("4 x 4, 3 x 3", (3, 3)),
    ("2 x 4, 3 x 3", (3, 3)),
    ("2 x 2, 3 x 3", (3, 3)),
    ("2 x 5, 5 x 2", (5, 2)),
    ("4, 3", (2, 3)),
    ("6, 3", (3,)),
    ("5, 3", (3,)),
    ("4, 5", (5,)),
    ("3, 4", (4,)),
    ("2, 7", (7,)),
]


@pytest.mark.parametrize(("shape", "size"), WINOGRAD)
def test_winograd_tiles(monkeypatch, shape, size):
    each_of(monkeypatch, re.escape(f"F({shape})"))
    net, rank = Bench(weight_limit=128), len(size)
    extents = [(12, 15), (11, 20), (16, 24), (8, 40)] if rank == 2 else [(23,), (24,), (49,), (120,)]
    layers = [
        net.same(net.fresh(*extent, channels), filters, size, bounds=BOUNDS[filters % 3], dilations=(dilation,) * rank)
        for extent, channels, filters, dilation in zip(extents, (8, 12, 4, 15), (2, 3, 4, 5), (1, 1, 2, 1), strict=True)
    ]
    layers += [net.conv(net.fresh(*(taps + 19 for taps in size), 4), 2, size)]
    assert methods(run_both(net.model(*layers), net.samples(2))).count(f"F({shape})") >= len(layers) - 1


@pytest.mark.parametrize(
    ("method", "channels", "bias"),
    [("F(4 x 4", 124, 14_950_000), ("F(2 x 2", 124, 0), ("F(6, 3", 124, 0), ("3 x 4 tiles", 3, 0)],
)
def test_sums_at_their_bounds(monkeypatch, method, channels, bias):
    """F(4 x 4) is full at 2**25, and the fields of two filters at 3 channels of nine taps of 127."""
    each_of(monkeypatch, re.escape(method))
    net = Bench()
    ones = np.ones((3, 3, channels))
    signs = np.stack([ones, ones, -ones, net.rng.choice([-1, 1], ones.shape)])
    x = net.add(Slice(((0, 6, 1), (0, 8 if "6" in method else 6, 1), (0, channels, 1))), net.fresh(6, 8, 125))
    ratios = np.linspace(90, 120, 4) / (9 * channels * 127 * 131 + bias)
    y = net.given(x, 127 * signs, [bias, -bias, 0, 0], ratios, bounds=RELU)
    patterns = np.zeros((6, 6, 8, 125), np.float32)
    for pattern, sign in zip(patterns, (*signs[1:], *-signs[1:]), strict=True):
        pattern[..., :channels] = 100 * np.tile(sign, (2, 3, 1))[:, :8]
    assert method in methods(run_both(net.model(y), patterns.reshape(6, -1)))


@pytest.mark.parametrize(("points", "taps"), [(n, taps) for n in toom_cook.POINT_COUNTS for taps in range(2, n)])
def test_transforms_give_a_multiple_of_the_correlation(points, taps):
    t, rng = toom_cook.transform(points, taps), np.random.default_rng(0)
    window, weights = rng.integers(-128, 128, points), rng.integers(-128, 128, taps)
    result = t.outputs @ ((t.weights @ weights) * (t.inputs @ window))
    np.testing.assert_array_equal(result, t.divisor * np.correlate(window, weights))


@pytest.mark.parametrize("seed", range(8))
def test_staircases_equal_the_rescale_on_every_sum(seed):
    rng, zero_point = np.random.default_rng(seed), (-128, -17)[seed % 2]
    ratios = 2.0 ** rng.integers(-9, -2, 6) if seed > 5 else 2 ** rng.uniform(-10, -5, 6)
    rescale, bias = Rescale.of(ratios), rng.integers(-5000, 5000, 6)
    extremes = np.stack([rng.integers(-40_000, 9000, 6), rng.integers(9000, 200_000, 6)])
    extremes[:, 0] = -900, -5
    found = staircase.find(extremes, rescale, zero_point, zero_point, np.full(6, seed << 18), bias)
    assert np.abs(found.bias - (seed << 18)).max() <= staircase.REACH
    sums = np.arange(-40_000, 200_000)[:, None].clip(*extremes)
    result = ((sums - bias + found.bias) * found.multiplier >> 32) + found.start >> found.shift
    np.testing.assert_array_equal(result.clip(zero_point, 127), (rescale(sums) + zero_point).clip(zero_point, 127))


@pytest.mark.parametrize("finds_line", [True, False])
def test_sums_of_two_tensors_on_every_pair_of_inputs(monkeypatch, finds_line):
    """The last has equal scales, which put half of its results on ties."""
    if not finds_line:
        monkeypatch.setattr(linear_sum, "find", lambda *_: None)
    net, values = Net((256, 1)), np.arange(-128, 128, dtype=np.int8)[None]
    layers = [
        net.add(op, net.x, constant("b", values, net.quant(1 / 40))) for op in (Add(), Add(RELU), Subtract((-1.0, 1.0)))
    ]
    layers += [net.add(Add(), net.x, constant("b", values, net.x.q), quant=Quant.of(2 * net.x.q.scale))]
    program = run_both(net.model(*layers), net.x.q.dequantize(values.T)[None])
    routines = re.findall(r"_run:(.*?)\.size", program.source, re.DOTALL)
    assert ["smmla" not in routine for routine in routines] == [finds_line] * 4


@pytest.mark.parametrize("method", ["in RAM.*from one table", "weights, .*looked up"])
def test_recurrent_layers_that_spend_memory(monkeypatch, method):
    each_of(monkeypatch, method)
    net = Bench()
    ops = [Lstm(), Lstm(-14, 2.0), Lstm(-9, 0.4), Gru()]
    # A loud input takes gates to both ends of their curves, and a quiet one lets them skip saturation.
    inputs = [Quant.of(scale, 7) for scale in (0.2, 0.002)]
    layers = [net.recurrent(op, net.add(Reinterpret(), net.fresh(24, 7), quant=q), 5) for op in ops for q in inputs]
    assert len(re.findall(method, methods(run_both(net.model(*layers), net.samples(5))))) == len(layers)


@pytest.mark.parametrize("seed", range(2))
def test_pointwise_layers_with_few_channels(monkeypatch, seed):
    each_of(monkeypatch, "a filter at a time", seed)
    net = Bench(seed, weight_limit=128)
    shapes = [(8, 1), (7, 3), (5, 9), (1, 131)]
    layers = [
        net.conv(net.fresh(*shapes[(channels + seed) % 4], channels), filters, (1, 1), bounds=BOUNDS[channels % 3])
        for channels in range(1, 11)
        for filters in (1, 3 + channels % 2 * 14)
    ]
    layers += [net.dense(net.fresh(30, 5), 4, scale_count=1, bounds=bounds) for bounds in BOUNDS]
    assert methods(run_both(net.model(*layers), net.samples(3))).count("a filter at a time") == len(layers)


@pytest.mark.parametrize(("method", "gain"), [("by packed SMLAL", 19), ("by a filter at a time", 1)])
def test_recurrent_inputs_as_a_dense_layer(monkeypatch, method, gain):
    each_of(monkeypatch, method)
    net = Bench()
    ops = [Lstm(), Lstm(-14, reverse=True), Gru(last_only=True), Gru(reverse=True)]
    shapes = [(8, 10 * gain), (53, 3 * gain), (25, 6 * gain), (49, gain)]
    layers = [net.recurrent(op, net.fresh(*shape), 5) for op, shape in zip(ops, shapes, strict=True)]
    assert methods(run_both(net.model(*layers), net.samples(3))).count(method) == len(layers)


@pytest.mark.parametrize("bounds", [RELU, UNBOUNDED])
def test_triple_tiles_whose_middle_fields_carry(monkeypatch, bounds):
    each_of(monkeypatch, "3 x 4 tiles")
    net = Bench()
    layers = [net.conv(net.fresh(7, 2, channels), 6, (1, 1), bounds=bounds) for channels in (70, 100, 200)]
    assert methods(run_both(net.model(*layers), net.samples(8))).count("3 x 4 tiles") == len(layers)
