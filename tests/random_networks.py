"""Seeded float networks with awkward shapes."""

import math

import numpy as np

from edgegait.ir import ShapeError
from edgegait.ops import activations as act
from edgegait.ops.arithmetic import Add, Multiply, Subtract
from edgegait.ops.common import RELU, UNBOUNDED, Window
from edgegait.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from edgegait.ops.normalization import LayerNorm, Softmax
from edgegait.ops.pooling import AveragePool, MaxPool, Reduce
from edgegait.ops.recurrent import Gru, Lstm
from tests.graphs import Net

WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 17)  # At and beside the kernels' tile sizes.
ACTIVATIONS = (act.Clamp(), act.LeakyRelu(0.1), act.Elu(), act.Sigmoid(), act.Tanh(), act.HardSwish(), act.Swish())


class RandomNet(Net):
    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def picks(self, x, *choices):
        """One choice for each sliding axis."""
        return tuple(self.pick(*choices) for _ in x.shape[:-1])

    def bounds(self):
        return self.pick(UNBOUNDED, RELU, RELU, (0.0, 6.0))

    def window(self, x, *dilations):
        size = self.picks(x, 1, 2, 3, 3, 5)
        pads = tuple((self.pick(0, n // 2), self.pick(0, (n - 1) // 2)) for n in size)
        return Window(size, self.picks(x, 1, 1, 2, 3), self.picks(x, *dilations), pads)

    def convolution(self, x):
        channels, w = x.shape[-1], self.window(x, 1, 1, 2)
        groups = self.pick(1, 1, 1, channels, math.gcd(channels, 6))
        filters = self.pick(*WIDTHS) if groups == 1 else groups * self.pick(1, 1, 2)
        return self.conv(x, filters, w.size, w.strides, w.dilations, w.pads, groups, bounds=self.bounds())

    def pool(self, x):
        return self.add(self.pick(MaxPool, AveragePool)(self.window(x, 1)), x)

    def activation(self, x):
        return self.add(self.pick(*ACTIVATIONS), x)

    def residual(self, x):
        dilations = self.picks(x, 1, 2)
        pads = tuple((dilation, dilation) for dilation in dilations)
        branch = self.conv(x, x.shape[-1], self.picks(x, 3), None, dilations, pads)
        return self.add(self.pick(Add, Subtract)(self.bounds()), x, branch)

    def gate(self, x):
        squeezed = self.dense(self.add(Reduce("mean", tuple(range(len(x.shape) - 1))), x), x.shape[-1])
        gains = self.add(Reshape((*self.picks(x, 1), x.shape[-1])), self.add(act.Sigmoid(), squeezed))
        return self.add(Multiply(), x, gains)

    def join(self, x):
        return self.add(Concat(len(x.shape) - 1), self.dense(x, self.pick(*WIDTHS), bounds=self.bounds()), x)

    def move(self, x):
        spans = tuple(self.pick((0, n, 1), (1, n, 1), (0, n, 2), (n - 1, -1, -1)) for n in x.shape)
        pads = tuple((self.pick(0, 1), self.pick(0, 2)) for _ in x.shape)
        return self.add(
            self.pick(Slice(spans), Pad(pads), Transpose(tuple(self.rng.permutation(len(x.shape)).tolist()))), x
        )

    def normalise(self, x):
        if x.shape[-1] < 4:
            return x
        return self.add(LayerNorm(), x, self.constant(x.shape[-1:]), self.constant(x.shape[-1:]))

    def sequence(self, x):
        return self.recurrent(self.pick(Lstm, Lstm, Gru)(reverse=self.pick(False, True)), x, self.pick(*WIDTHS))

    def head(self, x):
        axes = tuple(range(len(x.shape) - 1))
        x = self.add(self.pick(Reshape((x.size,)), Reduce("mean", axes), Reduce("max", axes)), x)
        y = self.dense(x, self.pick(*WIDTHS[1:]))
        return self.pick(y, y, self.add(Softmax(), y))


def random_network(seed):
    """A model and samples for it. Even seeds give sequences, and odd ones images."""
    rng = np.random.default_rng(seed)
    extent = rng.integers(5, 16, 2) if seed % 2 else rng.integers(9, 40, 1)
    net = RandomNet((*extent.tolist(), int(rng.choice(WIDTHS[:8]))), seed, int8=False)
    layers = [net.convolution] * 4 + [net.pool] * 2 + [net.activation, net.residual, net.gate, net.join, net.move]
    layers += [net.normalise] + [net.sequence] * 2 * (len(extent) == 1)
    x = net.x
    for _ in range(net.pick(3, 4, 6)):
        try:
            x = net.pick(*layers)(x)
        except ShapeError:
            continue
    return net.model(net.head(x)), rng.normal(size=(48, *net.x.shape)).astype(np.float32)
