"""Arithmetic, value by value and over axes."""

from functools import partial, reduce
from typing import Any

import numpy as np

from edgegait.errors import Refused
from edgegait.frontends.emitter import Value
from edgegait.frontends.onnx.registry import ANY_INPUT, OnnxLayer, rule
from edgegait.ir import Tensor
from edgegait.ops.activations import Abs, Exp, Log, Sqrt
from edgegait.ops.arithmetic import Add, Divide, Maximum, Minimum, Multiply, Subtract
from edgegait.ops.elementary import CumulativeSum

_BINARY = {
    "Add": Add(),
    "Sum": Add(),
    "Mean": Add(),
    "Sub": Subtract(),
    "Mul": Multiply(),
    "Div": Divide(),
    "Max": Maximum(),
    "Min": Minimum(),
}
_HUGE = 1e30  # Stands for the infinity that masks a maximum or a softmax.
_LARGEST_EXPONENT = 16
_REDUCTIONS = {
    "ReduceMean": "mean",
    "ReduceSum": "sum",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceL1": "sum",
    "ReduceL2": "sum",
    "ReduceSumSquare": "sum",
    "ReduceLogSum": "sum",
    "ReduceLogSumExp": "sum",
}


@rule(*_BINARY, activations=ANY_INPUT)
def combine(layer: OnnxLayer, *operands: Value) -> Value:
    if len(operands) > 2:  # These commute, and a node needs an activation.
        operands = tuple(sorted(operands, key=lambda operand: not isinstance(operand, Tensor)))
    result = reduce(partial(layer.binary, _BINARY[layer.node.op_type]), operands)
    return layer.binary(Divide(), result, len(operands)) if layer.node.op_type == "Mean" else result


@rule("Where", activations=(1, 2))
def masked(layer: OnnxLayer, mask: np.ndarray, chosen: Value, otherwise: Value) -> Tensor:
    def kept(x: Value, where: np.ndarray) -> Value:
        if isinstance(x, Tensor):
            return layer.binary(Multiply(), x, where)
        return np.where(where, x.clip(-_HUGE, _HUGE), 0)

    return layer.binary(Add(), kept(chosen, mask), kept(otherwise, ~mask))


@rule("Neg")
def negate(layer: OnnxLayer, x: Tensor) -> Tensor:
    return layer.binary(Multiply(), x, -1.0)


@rule("Reciprocal")
def reciprocal(layer: OnnxLayer, x: Tensor) -> Tensor:
    return layer.binary(Divide(), 1.0, x)


@rule("Pow")
def power(layer: OnnxLayer, x: Tensor, exponent: np.ndarray) -> Tensor:
    x, size = layer.reshape(x, np.broadcast_shapes(x.shape, (1,) * exponent.ndim)), abs(exponent.flat[0])
    if np.all(exponent % 1) and (size != 0.5 or exponent.size > 1):  # Then no base below zero has a power.
        return layer.add(Exp(), layer.binary(Multiply(), layer.add(Log(), x), exponent))
    if exponent.size > 1 or not 0 < size <= _LARGEST_EXPONENT:
        raise Refused(f"a whole exponent must be one number, of 1 to {_LARGEST_EXPONENT} in size", "use products")
    result = layer.add(Sqrt(), x) if size == 0.5 else reduce(partial(layer.binary, Multiply()), [x] * int(size))
    return result if exponent.item() > 0 else reciprocal(layer, result)


@rule("Pow", activations=(1,))
def power_of_constant(layer: OnnxLayer, base: np.ndarray, x: Tensor) -> Tensor:
    if base.min() <= 0:
        raise Refused("its base is not positive")
    return layer.add(Exp(), layer.binary(Multiply(), x, np.log(base.astype(np.float64))))


@rule("CumSum")
def running_sum(layer: OnnxLayer, x: Tensor, axis: np.ndarray, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return layer.add(CumulativeSum(range(len(x.shape))[axis.item()], bool(exclusive), bool(reverse)), x)


@rule(*_REDUCTIONS)
def reduction(
    layer: OnnxLayer, x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    operator = layer.node.op_type
    if axes is None or not len(axes):
        axes = () if noop_with_empty_axes else range(len(x.shape))
    if operator == "ReduceL1":
        x = layer.add(Abs(), x)
    elif operator in ("ReduceL2", "ReduceSumSquare"):
        x = layer.binary(Multiply(), x, x)
    elif operator == "ReduceLogSumExp":  # Below the peak, no power overflows.
        peak = layer.reduce("max", x, tuple(axes))
        total = layer.reduce("sum", layer.add(Exp(), layer.binary(Subtract(), x, peak)), tuple(axes), bool(keepdims))
        return layer.binary(Add(), layer.add(Log(), total), layer.reshape(peak, total.shape))
    result = layer.reduce(_REDUCTIONS[operator], x, tuple(axes), bool(keepdims))
    last = {"ReduceL2": Sqrt(), "ReduceLogSum": Log()}.get(operator)
    return layer.add(last, result) if last else result
