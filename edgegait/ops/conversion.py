"""Operators between float and int8."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgegait.ir import Array, Graph, Node, Op, Scaling, Shape, Tensor
from edgegait.ir.fixedpoint import Rescale
from edgegait.ops.activations import INT8_VALUES, Activation, every_step, scale_ratio
from edgegait.ops.common import require, to_int8
from edgegait.ops.movement import Reshape, Transpose


@dataclass(frozen=True)
class Conversion(Op):
    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE

    def shape(self, x: Tensor) -> Shape:
        return x.shape

    def forward(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Quantize(Conversion):
    """Float to int8 as TFLite does it: divide by the scale, and round halves away from zero."""

    def integer(self, node: Node, x: np.ndarray) -> np.ndarray:
        return node.output.q.quantize(x)


@dataclass(frozen=True)
class Dequantize(Conversion):
    def integer(self, node: Node, x: np.ndarray) -> np.ndarray:
        return node.inputs[0].q.dequantize(x)


@dataclass(frozen=True)
class Requantize(Activation):
    """From one int8 scale to another."""

    def forward(self, x: Array) -> Array:
        return x

    def table(self, node: Node) -> np.ndarray:
        return to_int8(Rescale.of(scale_ratio(node))(every_step(node)), node.output)


@dataclass(frozen=True)
class Reinterpret(Activation):
    """The same bytes under another scale and zero point, as where a TFLite kernel copies and does not rescale."""

    aliases_input: ClassVar[bool] = True

    def forward(self, x: Array) -> Array:
        return x

    def table(self, node: Node) -> np.ndarray:
        return INT8_VALUES


@dataclass(frozen=True)
class Encode(Op):
    """Float to int8, through x * gain + offset for each channel, so that channels of any range keep their detail.

    Inputs are (x, gain, offset); the last two are float constants.
    """

    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE

    def shape(self, x: Tensor, gain: Tensor, offset: Tensor) -> Shape:
        require(gain.shape == offset.shape == x.shape[-1:], "gain and offset need one value per channel")
        return x.shape

    def forward(self, x: Array, gain: Array, offset: Array) -> Array:
        return x * gain + offset

    def coefficients(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """(a, b), in float32, such that the int8 value is x * a + b, rounded to even and saturated."""
        _, gain, offset = node.inputs
        quant = node.output.q
        return gain.values / np.float32(quant.scale), offset.values / np.float32(quant.scale) + quant.zero_point

    def integer(self, node: Node, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        a, b = self.coefficients(node)
        return np.clip(np.nan_to_num(np.rint(x * a + b)), -128, 127)  # NaN gives 0, as on the FPU.


def int8_core(graph: Graph) -> tuple[Tensor, Tensor] | None:
    """The int8 input and output of NAME_invoke and of the TFLite file, if both edges of the graph are quantized.

    Outside them lie only a conversion, and the reshapes and transposes that lead to the source model's order.
    """
    nodes = [node for node in graph.nodes if node.is_quantized or not isinstance(node.op, Reshape | Transpose)]
    if not nodes or not isinstance(nodes[0].op, Encode | Quantize) or not isinstance(nodes[-1].op, Dequantize):
        return None
    first, last = graph.nodes.index(nodes[0]), graph.nodes.index(nodes[-1])
    outside = {graph.input, *(node.output for node in graph.nodes[:first])}
    if any(outside.intersection(node.inputs) for node in graph.nodes[first + 1 : last + 1]):
        return None
    return nodes[0].output, nodes[-1].inputs[0]
