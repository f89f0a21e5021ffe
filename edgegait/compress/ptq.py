"""Post-training quantization, from stored ranges alone."""

from dataclasses import dataclass

import numpy as np

from edgegait.compress import rounding, weights
from edgegait.compress.calibration import Ranges
from edgegait.compress.encoding import with_encode
from edgegait.compress.equalize import equalize, has_weights
from edgegait.compress.precision import INT8, node_types
from edgegait.errors import InputError
from edgegait.ir import Builder, Graph, Node, Quant, Scaling, Tensor, constant, trace, verify
from edgegait.ops.activations import Clamp, Sigmoid, Tanh
from edgegait.ops.common import UNBOUNDED, Bounds
from edgegait.ops.conversion import Dequantize, Encode, Quantize, Requantize
from edgegait.ops.linear import Linear
from edgegait.ops.normalization import Softmax
from edgegait.ops.pooling import Pool
from edgegait.ops.recurrent import Recurrent
from edgegait.passes.channels import calibrated_widths
from edgegait.spec import Precision

# Beside the error of int8 weights, two of int16's bits are not missed, and values beyond calibration then do not clip.
_INT16_HEADROOM = 4
_SIGMOID_REACHES = {"int8": 7, "int16": 11}  # Beyond these inputs, it no longer changes by a step.


def quantize(graph: Graph, ranges: Ranges, precision: Precision = INT8, x: np.ndarray | None = None) -> Graph:
    """The integer form of a float graph. Given samples, its weights are rounded to suit them."""
    return lower(*prepare(graph, ranges, precision), precision, x)


def prepare(graph: Graph, ranges: Ranges, precision: Precision = INT8) -> tuple[Graph, Ranges]:
    """The equivalent float graph whose activations the integer graph approximates, name by name, and its ranges."""
    for name, count in calibrated_widths(graph).items():
        if name not in ranges or {len(values) for _, values in ranges[name]} != {count}:
            raise InputError(f"the model's stored calibration does not cover {name!r}; pass --data to calibrate again")
    return equalize(*with_encode(graph, ranges, precision), precision.scales_outputs)


def lower(graph: Graph, ranges: Ranges, precision: Precision = INT8, x: np.ndarray | None = None) -> Graph:
    """Round a prepared graph."""
    types = node_types(graph, precision)
    builder = Builder.on_sources_of(graph)
    covariances = {} if x is None else rounding.covariances(graph, trace(graph, x))
    quants = {
        dtype: _activation_quants(graph, ranges, types, dtype) for dtype in {"int8", *types.values()} - {"float32"}
    }
    lowering = _Lowering(builder, ranges, precision, covariances, quants, {tensor: tensor for tensor in graph.sources})
    for each in graph.feedback:
        # State stays in integers between calls, unless floats write it, or it only hands an input on to floats.
        writer = graph.producer.get(each.next)
        deciders = {types[node] for node in ([writer] if writer else graph.consumers[each.tensor])}
        if each.tensor.dtype == "float32" and deciders != {"float32"}:
            quant = quants["int16" if "int16" in deciders else "int8"][each.tensor]
            lowering.copies[each.tensor] = builder.requantized_feedback(each.tensor, quant)
    for node in graph.nodes:
        if types[node] == "float32":
            lowering.copies[node.output] = builder.like(node, *map(lowering.as_float, node.inputs))
        else:
            lowering.copies[node.output] = lowering.integer(node, types[node])
    states = {lowering.copies[each.tensor]: each.next for each in graph.feedback}
    updates = {state: lowering.converted(tensor, state.quant) for state, tensor in states.items()}
    return verify(builder.finish(*map(lowering.as_float, graph.outputs), names=graph.output_names, updates=updates))


def covering(low: float, high: float, dtype: str = "int8") -> Quant:
    """The scale and zero point that span a range and hold zero exactly. In int16, TFLite wants a zero point of 0."""
    low, high = min(low, 0), max(high, 0)
    if dtype == "int16":
        scale = max(-low, high) / 32767
        return Quant.of(scale if scale > 1e-17 else 1 / 32767, 0, dtype)
    scale = (high - low) / 255
    scale = scale if scale > 1e-15 else 1 / 255  # Products of scales must stay within float32.
    return Quant.of(scale, np.clip(round(-128 - low / scale), -128, 127))


def _activation_quants(graph: Graph, ranges: Ranges, types: dict[Node, str], dtype: str) -> dict[Tensor, Quant]:
    """One quantization for each set of activations that operators such as pools and Concat tie together."""
    tensors = [tensor for tensor in graph.activations if tensor.dtype == "float32"]
    extents = {tensor: _useful_extent(graph, tensor, ranges, types, dtype) for tensor in tensors}
    tied = {tensor: {tensor} for tensor in tensors}
    movers = (node for node in graph.nodes if node.op.scaling is Scaling.SAME and types[node] == dtype)
    ties = [
        *((*node.activations, node.output) for node in movers),
        *((each.tensor, each.next) for each in graph.feedback),
    ]
    for members in ties:
        group = set().union(*(tied.get(tensor, ()) for tensor in members))
        tied |= dict.fromkeys(group, group)
    quants = {}
    for tensor in tensors:
        lows, highs = zip(*(extents[other] for other in tied[tensor]), strict=True)
        own, shared = covering(*extents[tensor], dtype), covering(min(lows), max(highs), dtype)
        # A state that is fed back would gather the error of a neighbour's coarse scale at every step.
        fed_back = tensor in graph.producer and isinstance(graph.producer[tensor].op, Recurrent)
        quants[tensor] = own if fed_back and shared.scale > 1.5 * own.scale else shared
    return quants


def _useful_extent(graph: Graph, tensor: Tensor, ranges: Ranges, types: dict[Node, str], dtype: str) -> Bounds:
    """An activation's range, without the parts that none of its readers can tell apart."""
    seen = ranges[tensor.name]

    def noticed(reader: Node) -> Bounds:
        reach = _SIGMOID_REACHES.get(types[reader])
        match reader.op:
            case Sigmoid() if reach:
                return -reach, reach
            case Tanh() if reach:
                return -reach / 2, reach / 2
            case Clamp(bounds=bounds):
                return bounds
            case Softmax(beta=beta) if beta > 0 and types[reader] != "float32":
                lowest_peak = max(seen.low) if dtype == "int8" else _INT16_HEADROOM * min(max(seen.low), 0)
                return lowest_peak - 12 / beta, np.inf
        return UNBOUNDED

    readers = [] if tensor in graph.results else graph.consumers[tensor]
    lows, highs = zip(*[*map(noticed, readers)] or [UNBOUNDED], strict=True)
    extent = np.array([min(seen.low), max(seen.high)])
    if dtype == "int16":
        extent = np.clip(_INT16_HEADROOM * extent, *_possible(graph, tensor))
    low, high = np.clip(extent, min(lows), max(highs))
    return low, high


def _possible(graph: Graph, tensor: Tensor) -> Bounds:
    op = graph.producer[tensor].op if tensor in graph.producer else None
    if isinstance(op, Recurrent | Sigmoid | Tanh | Softmax):
        return -1, 1
    if isinstance(op, Pool):
        return _possible(graph, graph.producer[tensor].inputs[0])
    return getattr(op, "bounds", UNBOUNDED)


@dataclass
class _Lowering:
    builder: Builder
    ranges: Ranges
    precision: Precision
    covariances: rounding.Covariances
    quants: dict[str, dict[Tensor, Quant]]  # By type.
    copies: dict[Tensor, Tensor]

    def __post_init__(self) -> None:
        self._converted: dict[tuple[Tensor, Quant | None], Tensor] = {}

    def as_float(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_constant else self.converted(tensor, None)

    def as_integers(self, tensor: Tensor, dtype: str, quant: Quant | None = None) -> Tensor:
        if tensor.dtype != "float32":
            return self.copies.get(tensor, tensor)
        if tensor.is_constant:
            quant = quant or covering(tensor.values.min(), tensor.values.max(), dtype)
            return constant(tensor.name, quant.quantize(tensor.values), quant)
        return self.converted(tensor, quant or self.lossless(tensor, dtype) or self.quants[dtype][tensor])

    def lossless(self, tensor: Tensor, dtype: str) -> Quant | None:
        """A quantization of this type that holds an activation's integers exactly, if there is one."""
        quant = self.copies[tensor].quant if tensor in self.copies else None
        if quant and (quant.dtype, dtype) == ("int8", "int16"):
            return Quant.of(quant.scale / 128, 0, dtype)
        return quant if quant and quant.dtype == dtype else None

    def converted(self, tensor: Tensor, quant: Quant | None) -> Tensor:
        copy = self.copies[tensor]
        if copy.quant == quant:
            return copy
        if (copy, quant) not in self._converted:
            op = Dequantize() if quant is None else Requantize() if copy.quant else Quantize()
            name = op.title.lower()
            self._converted[copy, quant] = self.builder.add(op, copy, output_name=f"{copy.name}:{name}", quant=quant)
        return self._converted[copy, quant]

    def integer(self, node: Node, dtype: str) -> Tensor:
        op, quant = node.op, self.quants[dtype].get(node.output)
        inputs: list[Tensor]
        if isinstance(op, Encode):
            inputs = [self.as_float(tensor) for tensor in node.inputs]
        elif has_weights(node) and quant:
            x = self.as_integers(node.inputs[0], dtype)
            if isinstance(op, Linear):
                bits = 4 if node.output.name in self.precision.four_bit else 8
                *constants, finest_scale = weights.linear(node, x.q, quant, self.ranges, bits, self.covariances)
                if finest_scale > quant.scale:
                    quant = Quant.of(finest_scale, quant.zero_point, dtype)
            else:
                op, constants = weights.recurrent(
                    node, x.q, quant, self.ranges, self.precision.wide_cells, self.covariances
                )
            inputs = [x, *constants]
        elif op.scaling is Scaling.SAME:
            given = {self.lossless(tensor, dtype) for tensor in node.inputs if tensor.dtype == "float32"}
            quant = (given.pop() if len(given) == 1 else None) or quant
            inputs = [self.as_integers(tensor, dtype, quant) for tensor in node.inputs]
        else:
            if op.scaling is not Scaling.FREE:
                quant = op.fixed_quants(dtype)[0] if op.scaling is Scaling.FIXED else None
            inputs = [self.as_integers(tensor, dtype) for tensor in node.inputs]
        return self.builder.add(op, *inputs, name=node.name, output_name=node.output.name, quant=quant)
