"""Small float graphs with seeded weights, and data for them."""

import numpy as np

from edgegait.ir import Builder, constant, evaluate
from edgegait.ops.activations import LeakyRelu, Sigmoid, Tanh
from edgegait.ops.arithmetic import Add, Multiply
from edgegait.ops.common import RELU, UNBOUNDED, Window
from edgegait.ops.linear import Conv, Dense
from edgegait.ops.movement import Concat, Pad, Reshape
from edgegait.ops.pooling import MaxPool, Reduce
from edgegait.ops.recurrent import Gru, Lstm


class Network(Builder):
    DENSE = Dense()

    def __init__(self, shape, seed=0):
        super().__init__(shape)
        self.rng = np.random.default_rng(seed)

    def weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def layer(self, op, x, *arrays, name=""):
        return self.add(op, x, *(constant(f"{name}.{i}", array) for i, array in enumerate(arrays)), name=name)

    def dense(self, x, units, name="dense", relu=False, rows=1.0, columns=1.0, bias=0.0):
        weights = (self.weights(units, x.shape[-1]).T * rows).T * columns
        op = Dense(bounds=RELU if relu else UNBOUNDED)
        return self.layer(op, x, weights, self.rng.normal(size=units) / 10 * rows + bias, name=name)

    def conv(self, x, filters, name="conv", relu=True, rows=1.0, columns=1.0, bias=0.0, pad=1, groups=1):
        weights = (self.weights(filters, 3, x.shape[-1] // groups).T * rows).T * columns
        op = Conv((1,), (1,), ((pad, pad),), groups, bounds=RELU if relu else UNBOUNDED)
        return self.layer(op, x, weights, self.rng.normal(size=filters) / 10 * rows + bias, name=name)

    def recurrent(self, x, units, kind=Lstm, name="recurrent", columns=1.0, **attributes):
        op = kind(**attributes)
        rows = op.gates * units
        biases = self.rng.normal(size=(2 if kind is Gru else 1, rows)) / 4
        return self.layer(
            op, x, self.weights(rows, x.shape[-1]) * columns, self.weights(rows, units), *biases, name=name
        )

    def samples(self, count=300):
        return self.rng.normal(size=(count, *self.input.shape)).astype(np.float32)


def random_network(seed):
    """A graph of three random blocks, and samples for it."""
    rng = np.random.default_rng(seed)
    net = Network((int(rng.integers(7, 12)), int(rng.integers(2, 6))), seed)
    blocks = [
        lambda x, n: net.conv(x, n, pad=int(rng.integers(2))),
        lambda x, n: net.conv(net.conv(x, n), n, groups=n, relu=False),
        lambda x, n: net.add(Add(RELU), hidden := net.conv(x, n), net.conv(hidden, n, relu=False)),
        lambda x, n: net.add(Concat(1), net.conv(x, n), net.recurrent(x, 3, reverse=True)),
        lambda x, n: net.recurrent(x, n, Gru),
        lambda x, n: net.add(MaxPool(Window((2,), (1,), (1,), ((0, 0),))), net.conv(x, n)),
        lambda x, n: net.add(Multiply(), net.add(Sigmoid(), net.dense(x, n)), net.dense(x, n)),
        lambda x, n: net.layer(Add(), net.add(Tanh(), net.dense(x, n)), rng.normal(size=n) / 4),
        lambda x, n: net.add(Pad(((1, 0), (0, 0))), net.add(LeakyRelu(0.1), net.dense(x, n))),
    ]
    x = net.input
    for block in rng.integers(len(blocks), size=3):
        x = blocks[block](x, int(rng.integers(4, 10)))
    x = net.add(Reshape((x.size,)), x) if rng.integers(2) else net.add(Reduce("mean", (0,)), x)
    return net.finish(net.dense(x, 5, "head")), net.samples(200)


def relative_error(graph, reference, x):
    """RMS difference, against the spread of the reference's outputs."""
    expected = evaluate(reference, x)
    return np.sqrt(np.mean((evaluate(graph, x) - expected) ** 2) / np.mean(expected.var(0)))
