"""Rules for conversions, activations, arithmetic and reductions."""

from edgegait.frontends.tflite.layers import fused_bounds
from edgegait.frontends.tflite.reader import Layer, Refused, int8_quant, rule
from edgegait.ir import Op, Scaling, Tensor, constant
from edgegait.ops import activations, arithmetic
from edgegait.ops.conversion import Dequantize, Quantize, Requantize
from edgegait.ops.normalization import LogSoftmax, Softmax, UnitLength
from edgegait.ops.pooling import Reduce

_POINTWISE: dict[str, Op] = {
    "RELU": activations.Clamp(),
    "RELU6": activations.Clamp((0.0, 6.0)),
    "RELU_N1_TO_1": activations.Clamp((-1.0, 1.0)),
    "RELU_0_TO_1": activations.Clamp((0.0, 1.0)),
    "ELU": activations.Elu(),
    "LOGISTIC": activations.Sigmoid(),
    "TANH": activations.Tanh(),
    "HARD_SWISH": activations.HardSwish(),
    "ABS": activations.Abs(),
    "EXP": activations.Exp(),
    "LOG": activations.Log(),
    "SQRT": activations.Sqrt(),
}
_BINARY: dict[str, type[arithmetic.Binary]] = {
    "ADD": arithmetic.Add,
    "SUB": arithmetic.Subtract,
    "MUL": arithmetic.Multiply,
    "DIV": arithmetic.Divide,
}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}


def _any_shape(layer: Layer) -> Tensor:
    return layer.operand(0, layer.reader.values[layer.slot()].shape)


def _operands(layer: Layer) -> list[Tensor]:
    """Both inputs at one rank, without the axes along which neither has more than one value."""
    full = layer.output.shape
    kept = [axis for axis, size in enumerate(full) if size > 1] or [-1]
    shapes = [(1,) * (max(len(full), 1) - len(slot.shape)) + slot.shape for slot in (layer.slot(0), layer.slot(1))]
    operands = [layer.operand(position, tuple(shape[axis] for axis in kept)) for position, shape in enumerate(shapes)]
    return [_shortest(operand) if operand.is_constant else operand for operand in operands]


def _shortest(operand: Tensor) -> Tensor:
    values = operand.values
    while values.ndim > 1 and len(values) == 1:
        values = values[0]
    return constant(operand.name, values, operand.quant)


def _apply(layer: Layer, op: Op, *inputs: Tensor) -> Tensor:
    if op.scaling is Scaling.FLOAT and layer.output.quant:
        raise Refused("it has no int8 form that equals TFLite Micro's")
    return layer.add(op, *inputs)


@rule("QUANTIZE")
def _quantize(layer: Layer) -> Tensor:
    x, quant = _any_shape(layer), int8_quant(layer.output)
    return x if x.quant == quant else layer.add(Requantize() if x.quant else Quantize(), x, quant=quant)


@rule("DEQUANTIZE")
def _dequantize(layer: Layer) -> Tensor:
    return layer.add(Dequantize(), _any_shape(layer))


@rule(*_POINTWISE)
def _pointwise(layer: Layer) -> Tensor:
    return _apply(layer, _POINTWISE[layer.operator.kind], _any_shape(layer))


@rule("LEAKY_RELU")
def _leaky_relu(layer: Layer) -> Tensor:
    return layer.add(activations.LeakyRelu(float(layer.options.alpha)), _any_shape(layer))


@rule("GELU")
def _gelu(layer: Layer) -> Tensor:
    return layer.add(activations.Gelu(bool(layer.options and layer.options.approximate)), _any_shape(layer))


@rule(*_BINARY)
def _binary(layer: Layer) -> Tensor:
    return _apply(layer, _BINARY[layer.operator.kind](fused_bounds(layer)), *_operands(layer))


@rule("SOFTMAX")
def _softmax(layer: Layer) -> Tensor:
    return layer.add(Softmax(float(layer.options.beta)), layer.rows())


@rule("LOG_SOFTMAX")
def _log_softmax(layer: Layer) -> Tensor:
    return _apply(layer, LogSoftmax(), layer.rows())


@rule("L2_NORMALIZATION")
def _unit_length(layer: Layer) -> Tensor:
    return _apply(layer, UnitLength(1e-6), layer.rows())


@rule(*_REDUCTIONS)
def _reduction(layer: Layer) -> Tensor:
    full = layer.slot().shape
    reduced = {range(len(full))[axis] for axis in layer.integers(1)}
    kept = [axis for axis, size in enumerate(full) if size > 1]
    shape, axes = tuple(full[axis] for axis in kept), tuple(i for i, axis in enumerate(kept) if axis in reduced)
    if not axes:  # Nothing is summed, but an int8 result is still rescaled.
        shape, axes = (1, *shape), (0,)
    if len(axes) == len(shape):
        shape += (1,)
    return layer.add(Reduce(_REDUCTIONS[layer.operator.kind], axes), layer.operand(0, shape))  # type: ignore[arg-type]
