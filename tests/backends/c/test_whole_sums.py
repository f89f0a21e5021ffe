"""Kernels that can leave their sums unscaled, which shows an error of one that an int8 output would hide."""

import numpy as np
import pytest

from edgegait.backends.c.kernels import few_channels
from edgegait.backends.c.kernels.filters import DoubledSums, Products
from edgegait.backends.c.kernels.smlal import gemm
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node, Quant, Tensor, constant
from edgegait.ops.linear import Dense
from tests.backends.c.layers import emulator_of


def check(provider, weights, x):
    bias = np.arange(len(weights)) * 1001 - 3000
    source, output = (Tensor("t", (len(x), size), "int8", Quant.of(1)) for size in weights.shape[::-1])
    node = Node("dense", Dense(), (source, constant("w", np.int8(weights), Quant.of(1)), constant("b", bias)), output)
    kernel, unit = next(provider(node, DoubledSums.of(Products(weights, bias)))), Unit("net", 5)
    machine = emulator_of(unit, "const int8_t *x0, int8_t *y, int8_t *scratch", kernel.tuned(unit))
    sizes = {"x": x.size + 3, "y": 4 * output.size, "scratch": kernel.scratch_bytes}
    addresses = [machine.allocate(*each) for each in sizes.items()]
    machine.write(addresses[0], np.int8(x).tobytes())
    machine.call("run", *addresses)
    sums = np.frombuffer(machine.read(addresses[1], sizes["y"]), "<i4").reshape(output.shape)
    np.testing.assert_array_equal(sums, 2 * (x @ weights.T + bias))


@pytest.mark.parametrize("channels", [31, 32, 62, 63, 124, 125])
def test_packed_fields_at_their_limits(channels):
    """With weights of 127, a middle field is full at 31 channels, and one that may carry at 62."""
    rng = np.random.default_rng(channels)
    signs = np.concatenate(
        [np.outer([1, 1, 1, -1, -1, -1], np.ones(channels, int)), rng.choice([-1, 1], (3, channels))]
    )
    extremes = np.where(np.concatenate([signs, -signs]) > 0, 127, -128)
    x = np.concatenate([extremes, rng.integers(-128, 128, (4, channels))])
    check(gemm.kernels, 127 * signs, x[rng.integers(len(x), size=200)])


@pytest.mark.parametrize("channels", [1, 2, 3, 6, 7, 10])
def test_few_channels(channels):
    rng = np.random.default_rng(channels)
    check(few_channels.kernels, rng.integers(-128, 128, (7, channels)), rng.integers(-128, 128, (41, channels)))
