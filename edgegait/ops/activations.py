"""Functions of one value. In int8 each is a table of 256 entries."""

import math
from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from edgegait.ir import Array, Node, Op, Quant, Scaling, Shape, Tensor
from edgegait.ops.common import RELU, Bounds, clamp

INT8_VALUES = np.arange(-128, 128)


def sigmoid(x: Array) -> Array:
    return 0.5 * array_namespace(x).tanh(0.5 * x) + 0.5


def _erf(x: Array) -> Array:
    if isinstance(x, np.ndarray):
        from scipy.special import erf

        return erf(x)
    return x.erf()


@dataclass(frozen=True)
class Pointwise(Op):
    """Float only, unless a subclass says how its output is scaled."""

    def shape(self, x: Tensor) -> Shape:
        return x.shape

    def table(self, node: Node) -> np.ndarray:
        """The output for each input from -128 to 127."""
        return node.output.q.quantize(self.forward(node.inputs[0].q.dequantize(INT8_VALUES)))

    def integer(self, node: Node, x: np.ndarray) -> np.ndarray:
        return self.table(node)[x.astype(np.int64) + 128]


@dataclass(frozen=True)
class Activation(Pointwise):
    @property
    def scaling(self) -> Scaling:
        return Scaling.FREE


@dataclass(frozen=True)
class Clamp(Activation):
    """ReLU and its bounded forms, where no earlier layer can absorb them."""

    bounds: Bounds = RELU

    def forward(self, x: Array) -> Array:
        return clamp(x, self.bounds)


@dataclass(frozen=True)
class LeakyRelu(Activation):
    slope: float

    def forward(self, x: Array) -> Array:
        return array_namespace(x).where(x < 0, self.slope * x, x)


@dataclass(frozen=True)
class Elu(Activation):
    alpha: float = 1.0
    gain: float = 1.0  # SELU has one.

    def forward(self, x: Array) -> Array:
        xp = array_namespace(x)
        return self.gain * xp.where(x < 0, self.alpha * xp.expm1(x.clip(None, 0)), x)


@dataclass(frozen=True)
class Sigmoid(Pointwise):
    @property
    def scaling(self) -> Scaling:
        return Scaling.FIXED

    @property
    def fixed_quant(self) -> Quant:
        return Quant.of(1 / 256, -128)

    def forward(self, x: Array) -> Array:
        return sigmoid(x)


@dataclass(frozen=True)
class Tanh(Pointwise):
    @property
    def scaling(self) -> Scaling:
        return Scaling.FIXED

    @property
    def fixed_quant(self) -> Quant:
        return Quant.of(1 / 128)

    def forward(self, x: Array) -> Array:
        return array_namespace(x).tanh(x)


@dataclass(frozen=True)
class HardSigmoid(Activation):
    slope: float = 1 / 6
    offset: float = 0.5

    def forward(self, x: Array) -> Array:
        return (self.slope * x + self.offset).clip(0, 1)


@dataclass(frozen=True)
class HardSwish(Activation):
    def forward(self, x: Array) -> Array:
        return x * (x / 6 + 0.5).clip(0, 1)


@dataclass(frozen=True)
class Swish(Activation):
    def forward(self, x: Array) -> Array:
        return x * sigmoid(x)


@dataclass(frozen=True)
class Gelu(Activation):
    approximate: bool = False  # The tanh form.

    def forward(self, x: Array) -> Array:
        if self.approximate:
            return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
        return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))


@dataclass(frozen=True)
class Softplus(Activation):
    def forward(self, x: Array) -> Array:
        xp = array_namespace(x)
        return xp.logaddexp(x, xp.zeros_like(x))


@dataclass(frozen=True)
class Abs(Activation):
    def forward(self, x: Array) -> Array:
        return abs(x)


@dataclass(frozen=True)
class Erf(Activation):
    def forward(self, x: Array) -> Array:
        return _erf(x)


@dataclass(frozen=True)
class Exp(Pointwise):
    def forward(self, x: Array) -> Array:
        return array_namespace(x).exp(x)


@dataclass(frozen=True)
class Log(Pointwise):
    def forward(self, x: Array) -> Array:
        return array_namespace(x).log(x)


@dataclass(frozen=True)
class Sqrt(Pointwise):
    def forward(self, x: Array) -> Array:
        return array_namespace(x).sqrt(x)
