"""Every operator's reference against TFLite Micro, LiteRT and ONNX Runtime. Integers must match bit for bit."""

import math

import numpy as np
import pytest

from edgegait.backends import onnx, tflite
from edgegait.ir import Quant, constant
from edgegait.ops import activations as act
from edgegait.ops.arithmetic import Add, Divide, Maximum, Minimum, Multiply, Subtract
from edgegait.ops.common import RELU, UNBOUNDED, Window
from edgegait.ops.conversion import Dequantize, Requantize
from edgegait.ops.linear import Dense
from edgegait.ops.movement import Concat, Pad, Reshape, Select, Slice, Transpose
from edgegait.ops.normalization import LayerNorm, LogSoftmax, Softmax, UnitLength
from edgegait.ops.pooling import AveragePool, MaxPool, Reduce
from edgegait.ops.recurrent import Gru, Lstm
from edgegait.ops.variance import InverseRoot, SquaredDifference
from tests.graphs import Net

BOUNDS = [UNBOUNDED, RELU, (0.0, 6.0), (-1.0, 1.0), (-0.3, 0.8), (0.5, math.inf)]
POINTWISE = [
    *map(act.Clamp, BOUNDS[1:]),
    *map(act.LeakyRelu, (0.01, 0.3, -0.5)),
    *(act.Elu(), act.Elu(1.67, 1.05), act.Sigmoid(), act.Tanh(), act.HardSigmoid(), act.HardSwish()),
    *(act.Swish(), act.Gelu(approximate=True), act.Softplus(), act.Abs()),
]
both_precisions = pytest.mark.parametrize("int8", [True, False], ids=["int8", "float"])


@pytest.fixture(autouse=True)
def _micro(package):
    package("tflite_micro")


def agree(model, x, backends=(tflite, onnx)):
    for backend in backends:
        files = {"net.tflite": tflite.serialize(model)[0]} if backend is tflite else backend.write(model, "net")
        backend.check(files, model, x)


def every_byte(net):
    return net.x.q.dequantize(np.arange(-128, 128))[None]


def test_tables_at_every_input_and_many_scales():
    net, outputs = Net((256,)), []
    for scale in np.geomspace(1e-3, 0.5, 10):
        x = net.scaled(net.quant(scale))
        # At 4 / 3, a ratio of scales is on a rounding tie in float32 and beside it in float64.
        for output_scale in (x.q.scale, x.q.scale * 4 / 3, scale * net.rng.uniform(0.1, 3)):
            quant = Quant.of(output_scale, net.rng.integers(-128, 128))
            outputs += [net.add(op, x, quant=quant) for op in (*POINTWISE, Requantize(), act.Gelu(), act.Erf())]
    agree(net.model(*outputs), every_byte(net), [tflite])


def test_tables_in_onnx_and_at_extreme_ratios():
    net = Net((256,))
    fine, coarse = net.scaled(Quant.of(1e-5, 7)), net.scaled(Quant.of(9, -7))
    agree(net.model(*(net.add(op, x) for op in POINTWISE for x in (fine, coarse))), every_byte(net))


def test_inverse_root():
    net = Net((256,))
    inputs = [net.scaled(Quant.of(scale, -128)) for scale in np.geomspace(1e-4, 1, 40)]
    outputs = [net.add(InverseRoot(), x, quant=net.quant(x.q.scale**-0.5 / 400)) for x in inputs]
    agree(net.model(*outputs), every_byte(net))


def test_float_functions():
    net = Net((5, 7), int8=False)
    positive = net.add(act.Exp(), net.add(act.Tanh()))
    outputs = [*map(net.add, POINTWISE), net.add(act.Log(), positive), net.add(act.Sqrt(), positive)]
    outputs += [net.add(LogSoftmax()), net.add(UnitLength()), net.add(LayerNorm(), net.x, *map(net.constant, [7, 7]))]
    outputs += [net.add(op((-1.0, 2.0)), net.x, positive) for op in (Divide, Maximum, Minimum)]
    agree(net.model(*outputs), net.samples())
    agree(net.model(net.add(act.Gelu()), net.add(act.Erf())), net.samples(), [onnx])


@both_precisions
def test_arithmetic_with_broadcasting(int8):
    net = Net((5, 3, 7), int8=int8)
    column = net.add(Slice(((0, 5, 1), (1, 2, 1), (0, 1, 1))))
    others = [net.dense(net.x, 7), column, *map(net.constant, [(), (7,), (3, 1), (5, 3, 7)])]
    outputs = [
        net.add(op(BOUNDS[net.rng.integers(len(BOUNDS))]), *pair)
        for op in (Add, Subtract, Multiply, SquaredDifference)[: 4 if int8 else 3]
        for other in others
        for pair in ((net.x, other), (other, net.x))
    ]
    agree(net.model(*outputs), net.samples())


@pytest.mark.parametrize("scale_count", [1, 4000], ids=["per tensor", "per row"])
@pytest.mark.parametrize("ratio", [0.5, 0.125, 3 / 1024, 1.234567e-6, 1.7])
def test_accumulators_on_and_beside_rounding_ties(ratio, scale_count):
    net = Net((1,))
    ties = np.round((np.arange(-100, 100) + 0.5) / ratio)
    bias = constant("b", (ties[:, None] + np.arange(-10, 10)).ravel().astype(np.int32))
    weights = constant("w", np.ones((4000, 1), np.int8), Quant.of([0.37 if ratio < 1e-3 else 0.25] * scale_count))
    x = net.scaled(Quant.of(0.013 if ratio < 1e-3 else 0.5, net.x.q.zero_point))
    quant = Quant.of(x.q.scale * weights.q.scales[0] / ratio, 5)
    agree(net.model(net.add(Dense(), x, weights, bias, quant=quant)), np.zeros((1, 1), np.float32))


def random_window(rng, extent, dilated):
    while True:
        size, strides, dilations = (
            tuple(rng.integers(1, top, len(extent)).tolist()) for top in (5, 4, 2 + 2 * dilated)
        )
        pads = tuple((int(rng.integers(n // 2 + 1)), int(rng.integers(n // 2 + 1))) for n in size)
        window = Window(size, strides, dilations, pads)
        if all(span <= length for span, length in zip(window.spans, extent, strict=True)):
            return window


@both_precisions
@pytest.mark.parametrize("shape", [(17, 6), (7, 9, 6), (1, 8, 6)])
def test_convolutions_and_pools(shape, int8):
    net, outputs = Net(shape, int8=int8), []
    for bounds in BOUNDS * 2:
        for filters, groups in ((5, 1), (6, 6), (12, 6), (4, 2)):
            w = random_window(net.rng, shape[:-1], dilated=True)
            outputs.append(net.conv(net.x, filters, w.size, w.strides, w.dilations, w.pads, groups, bounds=bounds))
        outputs += [net.dense(net.x, 3, scale_count, bounds=bounds) for scale_count in (1, 3)]
        pools = [net.add(op(random_window(net.rng, shape[:-1], dilated=False))) for op in (MaxPool, AveragePool)]
        outputs += [pool for pool in pools if not tflite.refusals(net.model(pool).graph)]
    agree(net.model(*outputs), net.samples(4))


@both_precisions
def test_pools_that_only_onnx_has(int8):
    net = Net((11, 3), int8=int8)
    windows = [
        Window((2,), (1,), (3,), ((2, 2),)),
        Window((3,), (2,), (2,), ((0, 1),)),
        Window((4,), (1,), (1,), ((3, 3),)),
    ]
    agree(net.model(*(net.add(op(w)) for w in windows for op in (MaxPool, AveragePool))), net.samples(), [onnx])


@both_precisions
def test_reductions_and_softmax(int8):
    net = Net((5, 19, 3), int8=int8)
    every_axes = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    outputs = [net.add(Reduce(kind, axes)) for kind in ("mean", "sum", "max", "min") for axes in every_axes]
    outputs += [net.add(Reduce("mean", axes), quant=net.x.quant) for axes in every_axes]
    for scale in np.geomspace(1e-3, 2, 8):
        x = net.scaled(net.quant(scale))
        outputs += [net.add(Softmax(beta), net.add(Reshape(rows), x)) for beta, rows in ((1.0, (95, 3)), (0.6, (285,)))]
    agree(net.model(*outputs), net.samples())


@both_precisions
def test_movement(int8):
    net = Net((4, 5, 3), int8=int8)
    stored = net.constant((4, 2, 3))
    outputs = [
        net.add(Transpose((2, 0, 1))),
        net.add(Transpose((3, 1, 0, 2)), net.add(Reshape((2, 2, 5, 3)))),
        net.add(Slice(((3, -1, -1), (1, 5, 2), (2, 0, -1)))),
        net.add(Slice(((3, -3, -3), (4, 5, 1), (0, 4, 2)))),
        net.add(Select(1, (4, 0, 0, 2))),
        *(net.add(Pad(((1, 0), (0, 2), (1, 1)), value)) for value in (0.0, -1.3)),
        net.add(Concat(1), constant("c", stored.values, net.x.quant), net.x),
        net.add(Concat(2), *[net.x] * 23),
    ]
    agree(net.model(*outputs), net.samples())


@both_precisions
def test_recurrent_layers(int8):
    net = Net((23, 5), int8=int8)
    ways = [{"reverse": reverse, "last_only": last_only} for reverse in (False, True) for last_only in (False, True)]
    cells = [(-9, 0.0), (-11, 10.0), (-12, 0.4), (-15, 0.0)]
    lstms = [net.recurrent(Lstm(*cell, **way), net.x, 7) for cell, way in zip(cells, ways, strict=True)]
    agree(net.model(*lstms), net.samples())
    agree(net.model(*(net.recurrent(Gru(**way), net.x, 6) for way in ways)), net.samples(), [onnx])


def test_quantize_rounds_halves_away_from_zero():
    net = Net((600,))
    x = np.arange(-300, 300, dtype=np.float32)[None] / 64
    with_float_edge = net.builder.add(act.Abs(), net.builder.add(Dequantize(), net.x))
    agree(net.model(with_float_edge), x)
