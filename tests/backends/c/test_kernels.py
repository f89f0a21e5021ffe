"""Each kernel against the NumPy reference and its portable twin, just below, at and above its tile sizes."""

import os
import re

import numpy as np
import pytest

from edgegait.backends.c.kernel import Kernel, candidates, kernels_for
from edgegait.ir import Quant, ShapeError
from edgegait.ops import activations as act
from edgegait.ops.arithmetic import Add, Divide, Maximum, Minimum, Multiply, Subtract
from edgegait.ops.common import RELU, UNBOUNDED, Window
from edgegait.ops.movement import Concat, Pad, Select, Slice, Transpose
from edgegait.ops.normalization import LayerNorm, LogSoftmax, Softmax, UnitLength
from edgegait.ops.pooling import AveragePool, MaxPool, Reduce
from edgegait.ops.recurrent import Gru, Lstm
from tests.backends.c.layers import Bench, methods, prefer, run_both, with_goal

BOUNDS = (UNBOUNDED, RELU, (-1.0, 1.0))
TILES = [(4, 2), (3, 2), (2, 3), (2, 2), (4, 1), (1, 6), (1, 5), (1, 4), (1, 2), (1, 1)]


def around(size):
    return [count for count in (size - 1, size, size + 1, 2 * size + 1) if count]


@pytest.mark.parametrize(
    ("pixels", "filters", "coding"),
    [(*tile, "folded") for tile in TILES] + [(*tile, c) for tile in ((3, 2), (1, 5)) for c in ("plain", "nibbles")],
)
def test_matrix_tiles(monkeypatch, pixels, filters, coding):
    prefer(monkeypatch, f"{pixels} x {filters} tiles")
    net = Bench(weight_limit={"folded": 127, "plain": 128, "nibbles": 7}[coding])
    layers = [
        net.dense(net.fresh(rows, inputs), units, scale_count=(1, units)[rows % 2], bounds=BOUNDS[units % 3])
        for rows in around(pixels)
        for units, inputs in zip(around(filters), (3, 4, 5, 130), strict=False)
    ]
    layers += [net.same(net.fresh(5, 4, 3), filters + 1, (3, 2), strides=(2, 1), dilations=(1, 2))]
    layers += [net.dense(net.fresh(pixels, 200), filters)]
    assert f"{pixels} x {filters} tiles, {coding}" in methods(run_both(net.model(*layers), net.samples(3)))


@pytest.mark.parametrize(("width", "weight_limit"), [(1, 127), (2, 7), (3, 128), (4, 127)])
def test_sliding_tiles(monkeypatch, width, weight_limit):
    prefer(monkeypatch, f"{width} accumulator")
    net = Bench(weight_limit=weight_limit)
    layers = [
        net.conv(net.fresh(outputs + taps - 1, channels), 3, (taps,), bounds=BOUNDS[taps % 3])
        for outputs in range(max(1, 2 * width - 2), 2 * width + 3)
        for taps, channels in ((2, 1), (5, 37))
    ]
    layers += [
        net.same(net.fresh(6, 5, 4), 4, (3, 3), groups=4),
        net.same(net.fresh(7, 8, 3), 6, (3, 4), groups=3, strides=(2, 2)),
        net.same(net.fresh(21, 4), 2, (3,), dilations=(3,), groups=2),
        net.add(MaxPool(Window((2, 3), (2, 3), (1, 1), ((0, 0),) * 2)), net.same(net.fresh(7, 7, 2), 3, (3, 3))),
    ]
    assert "pooled before" in methods(run_both(net.model(*layers), net.samples(3)))


def test_rolling_sums(monkeypatch):
    prefer(monkeypatch, "rolling")
    net = Bench(weight_limit=128)
    cases = [((3, 3), (1, 1)), ((3, 3), (2, 2)), ((2, 4), (1, 3)), ((1, 5), (1, 1)), ((3, 1), (1, 2)), ((1, 7), (2, 2))]
    layers = [
        net.same(net.fresh(rows, columns, 3), 3 * rows, size, strides=strides, groups=3, bounds=BOUNDS[columns % 3])
        for size, strides in cases
        for rows, columns in ((1, 2), (2, 1), (5, 9), (1, 40))
    ]
    layers += [net.conv(net.fresh(9, 8, 1), 2, (3, 3), dilations=(2, 1))]
    assert methods(run_both(net.model(*layers), net.samples(3))).count("rolling") == len(layers)


@pytest.mark.parametrize(("int8", "batch"), [(True, 1), (True, 3), (True, 4), (False, 1), (False, 3)])
@pytest.mark.parametrize("steps", [9, 14])
def test_recurrent_layers(monkeypatch, int8, batch, steps):
    steps = steps if int8 else steps // batch * batch
    prefer(monkeypatch, f"inputs {batch} at a time")
    net = Bench(int8=int8)
    ops = [Lstm(), Lstm(-14, reverse=True), Lstm(-9, 0.4, last_only=True), Gru(), Gru(reverse=True, last_only=True)]
    layers = [
        net.recurrent(op, net.fresh(steps, channels), units)
        for op, channels, units in zip(ops, (3, 4, 5, 9, 1), (7, 1, 2, 3, 13), strict=True)
    ]
    program = run_both(net.model(*layers), net.samples(6))
    assert methods(program).count(f"inputs {batch} at a time") == len(ops)


@pytest.mark.parametrize("int8", [True, False])
def test_pools_and_reductions(int8):
    net = Bench(int8=int8)
    windows = [
        Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))),
        Window((3, 3), (1, 2), (1, 1), ((1, 1), (0, 1))),
        Window((2, 2), (1, 1), (2, 1), ((0, 0), (1, 0))),
    ]
    layers = [
        net.add(kind(windows[channels % 3]), net.fresh(5, 6, channels))
        for kind in (MaxPool, AveragePool)
        for channels in (3, 4, 5, 7, 9, 15, 16, 19)
    ]
    layers += [
        net.add(Reduce(kind, axes), net.fresh(3, 4, 9))
        for kind in ("mean", "sum", "max", "min")
        for axes in ((0, 1), (1,), (2,), (0, 2))
    ]
    layers += [net.add(Reduce("mean", (0,)), net.fresh(count, 4)) for count in (256, 257)]
    x = np.concatenate([net.samples(2), np.full((1, *net.x.shape), -50, np.float32)])
    run_both(net.model(*layers), x)


@pytest.mark.parametrize("int8", [True, False])
def test_arithmetic_and_movement(int8):
    net = Bench(int8=int8)
    layers = []
    for kind in (Add, Subtract, Multiply) + (Maximum, Minimum) * (not int8):
        for bounds, shape in zip(BOUNDS, ((3, 4, 5), (1, 1, 5), (3, 1, 1)), strict=True):
            other = net.add(act.Abs(), net.fresh(*shape)) if int8 else net.fresh(*shape)
            layers += [net.add(kind(bounds), net.fresh(3, 4, 5), other), net.add(kind(), other, net.fresh(3, 4, 5))]
        layers.append(net.add(kind(), net.constant((4, 1)), net.fresh(3, 4, 5)))
    moves = (Transpose((1, 0, 2)), Slice(((2, -1, -1), (1, 4, 2), (0, 13, 1))), Select(1, (3, 0)), Softmax(0.7))
    layers += [net.add(op, net.fresh(3, 4, 13)) for op in (*moves, Pad(((1, 0), (0, 2), (0, 0)), 0.5))]
    layers += [net.add(Concat(1), net.fresh(3, 14), net.fresh(3, 1))]
    run_both(net.model(*layers), net.samples(3))


def test_float_functions():
    net = Bench(int8=False)
    ops = [act.Clamp((0.0, 6.0)), act.LeakyRelu(0.1), act.Elu(1.6, 1.05), act.Sigmoid(), act.Tanh(), act.HardSigmoid()]
    ops += [act.HardSwish(), act.Swish(), act.Gelu(), act.Gelu(True), act.Softplus(), act.Erf(), act.Exp()]
    layers = [net.add(op, net.fresh(4, 50)) for op in (*ops, LogSoftmax(), UnitLength())]
    layers += [net.add(op, net.add(act.Exp(), net.fresh(400))) for op in (act.Log(), act.Sqrt())]
    layers += [net.add(Divide(), net.fresh(9), net.add(act.Abs(), net.fresh(9)))]
    layers += [net.add(LayerNorm(), net.fresh(3, 7), net.constant((7,)), net.constant((7,)))]
    layers += [net.same(net.fresh(5, 4, 6), filters, (3, 2), groups=3, bounds=RELU) for filters in (3, 27, 51)]
    run_both(net.model(*layers), net.samples(4))


@pytest.mark.parametrize(
    ("method", "channels"),
    [
        ("4 accumulators", 7),
        ("4 accumulators", 8),
        ("3 x 4", 7),
        ("3 x 4", 8),
        ("folded", 55),
        ("plain weights", 57),
        ("1 x 4 tiles, long", 57),
    ],
)
def test_worst_case_inputs(monkeypatch, method, channels):
    """With nine taps of 127, a packed field is full at 7 channels, and a folded sum at 55."""
    prefer(monkeypatch, method)
    net = Bench()
    signs = np.stack(
        [np.ones((3, 3, channels)), -np.ones((3, 3, channels)), *net.rng.choice([-1, 1], (2, 3, 3, channels))]
    )
    x = net.add(Slice(((0, 3, 1), (0, 11, 1), (0, channels, 1))), net.fresh(3, 20, 100))
    y = net.given(x, 127 * signs, np.zeros(4), 120 / (9 * channels * 127 * 131))
    patterns = [np.zeros((3, 20, 100), np.float32) for _ in range(8)]
    for pattern, sign in zip(patterns, (*signs, *-signs), strict=True):
        pattern[:, :18, :channels] = 100 * np.tile(sign, (1, 6, 1))
    assert method in methods(run_both(net.model(y), np.reshape(patterns, (8, -1))))


@pytest.mark.parametrize("method", ["4 x 2 tiles", "1 x 4 tiles", "4 accumulators", "3 x 4", "Winograd"])
def test_rounding_ties_of_both_signs(monkeypatch, method):
    """With small sums and ratios that are powers of two, ties are common and an error of one shows."""
    prefer(monkeypatch, method)
    net = Bench()
    weights = 8 * (net.rng.random((4, 3, 3, 4)) < 0.08) + net.rng.integers(-1, 2, (4, 3, 3, 4))
    layers = [
        net.given(net.fresh(10, 10, 4), weights, [-3, 0, 1, 6], ratio, zero_point, bounds=bounds)
        for ratio in (0.25, [0.25, 0.125, 0.375, 0.0625])
        for zero_point, bounds in ((5, UNBOUNDED), (-128, RELU))
    ]
    assert methods(run_both(net.model(*layers), net.samples(4) / 3)).count(method) == len(layers)


def test_extreme_scales_and_biases():
    net = Bench()
    weights = net.rng.integers(-127, 128, (3, 2, 4))
    dead = net.given(net.fresh(9, 4), weights, [1 << 30, -(1 << 30), 5], [1e-8, 1e-12, 1e-3])
    loud = net.given(net.fresh(9, 4), np.sign(weights), [0, 1, 2], [0.5, 3.0, 1e-3])
    steps = [step for step in run_both(net.model(dead, loud), net.samples(3)).steps if step.nodes[0].op.title == "Conv"]
    assert [step.method == "plain loops" for step in steps] == [False, True]


def test_fixed_point_softmax_over_scales():
    net = Bench()
    layers = []
    for scale, width in ((1e-3, 5), (0.05, 1), (0.3, 40), (4.0, 300)):
        layers.append(net.add(Softmax(), net.add(act.Abs(), net.fresh(4, width), quant=Quant.of(scale, -100))))
    run_both(net.model(*layers), net.samples(4))


@pytest.mark.parametrize("seed", range(int(os.environ.get("EDGEGAIT_NETWORKS", "6"))))
def test_random_stacks_in_little_memory(monkeypatch, seed):
    """A tight budget brings strips, row buffers and outputs that overwrite their inputs."""
    net = Bench(seed, int8=seed % 6 != 5)
    pick = lambda *choices: choices[net.rng.integers(len(choices))]  # noqa: E731
    prefer(monkeypatch, ("SMLAD", "accumulator", "Winograd|rolling", "3 x 4|rolling", "")[seed % 5])
    with_goal(monkeypatch, ram_weight=pick(50, 2, 0.5), base_ram_bytes=1, flash_weight=pick(0.01, 5))
    x = net.fresh(*pick((23, 19, 13), (40, 9, 16), (400, 15), (31, 32, 6)))
    for _ in range(5):
        each = lambda *choices, x=x: tuple(pick(*choices) for _ in x.shape[:-1])  # noqa: E731
        channels, kind = x.shape[-1], pick("conv", "conv", "depthwise", "residual", "pool")
        try:
            if kind == "residual":
                x = net.add(Add(RELU), x, net.same(net.same(x, pick(5, channels), each(3)), channels, each(1, 3)))
            elif kind == "pool":
                x = net.add(pick(MaxPool, AveragePool)(Window(each(2), each(1, 2), each(1), each((0, 0), (0, 1)))), x)
            else:
                filters, groups = (channels, channels) if kind == "depthwise" else (pick(3, 8, 17), 1)
                fields = {"strides": each(1, 1, 2), "dilations": each(1, 1, 1, 2), "bounds": pick(*BOUNDS)}
                x = pick(net.same, net.conv)(x, filters, each(1, 2, 3, 3, 4), groups=groups, **fields)
        except ShapeError:
            continue
    program = run_both(net.model(x), net.samples(3)[1:2])
    assert re.search("SMLA|Winograd|float", methods(program))


def test_a_kernel_may_be_registered_after_the_first_compile():
    """As m2cgen's is."""

    class Late(act.Pointwise):
        pass

    net = Bench(int8=False)
    node = net.builder.producer[net.add(Late())]
    assert not candidates((node,))
    late = Kernel("late", lambda c: "", 0, 0)
    kernels_for(Late)(lambda node: [late])
    assert candidates((node,)) == [late]
