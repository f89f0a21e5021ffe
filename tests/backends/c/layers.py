"""Graphs of many independent layers, and ways to make the back end pick a given kernel for them."""

import math
import re
from dataclasses import replace

import numpy as np

from edgegait import device
from edgegait.backends import c
from edgegait.backends.c import selection, strips
from edgegait.backends.c.goals import GOALS
from edgegait.backends.c.kernel import candidates
from edgegait.device import host, toolchain
from edgegait.device.emulator import Emulator
from edgegait.ir import Quant, constant, evaluate
from edgegait.ops.linear import Conv
from edgegait.ops.movement import Reshape, Slice
from tests.graphs import Net

POOL_VALUES = 6000


class Bench(Net):
    """Each layer gets an input of its own, which it may overwrite."""

    def __init__(self, seed=0, int8=True, weight_limit=127):
        super().__init__((POOL_VALUES,), seed, int8)
        self.weight_limit = weight_limit

    def fresh(self, *shape):
        start = int(self.rng.integers(POOL_VALUES - math.prod(shape) + 1))
        return self.add(Reshape(shape), self.add(Slice(((start, start + math.prod(shape), 1),))))

    def weights(self, x, shape, scale_count=1):
        weights, bias = super().weights(x, shape, scale_count)
        if self.weight_limit == 127:
            return weights, bias
        gain = 127 / min(self.weight_limit, 127)
        values = self.rng.integers(-self.weight_limit, min(self.weight_limit, 127) + 1, shape, np.int8)
        quant = Quant.of(gain * np.array(weights.q.scales))
        return constant("w", values, quant), constant("b", (bias.values / gain).astype(np.int32))

    def same(self, x, filters, size, **fields):
        """A convolution padded as TensorFlow's SAME."""
        dilations = fields.get("dilations") or (1,) * len(size)
        pads = tuple(((n - 1) * d // 2, (n - 1) * d - (n - 1) * d // 2) for n, d in zip(size, dilations, strict=True))
        return self.conv(x, filters, size, pads=pads, **fields)

    def given(self, x, weights, bias, ratio, zero_point=0, **fields):
        """An unpadded convolution with these integers, whose sums are multiplied by `ratio`."""
        rank = weights.ndim - 2
        weights = constant("w", weights.astype(np.int8), Quant.of(np.asarray(ratio) / x.q.scale))
        op = Conv((1,) * rank, (1,) * rank, ((0, 0),) * rank, **fields)
        return self.add(op, x, weights, constant("b", np.int32(bias)), quant=Quant.of(1, zero_point))


def prefer(monkeypatch, method):
    """Hide other kernels wherever one matches this pattern."""

    def preferred(nodes, core):
        offered = candidates(nodes, core)
        return [kernel for kernel in offered if re.search(method, kernel.method)] or offered

    for module in (selection, strips):
        monkeypatch.setattr(module, "candidates", preferred)


def each_of(monkeypatch, method, seed=0):
    """Like `prefer`, and leave each layer just one of the kernels that match, at random."""
    rng = np.random.default_rng(seed)

    def one(nodes, core):
        offered = candidates(nodes, core)
        matching = [kernel for kernel in offered if re.search(method, kernel.method)]
        return [matching[rng.integers(len(matching))]] if matching else offered

    monkeypatch.setattr(selection, "candidates", one)
    monkeypatch.setattr(selection, "can_be_cut", lambda node: False)
    with_goal(monkeypatch, base_ram_bytes=1 << 30)


def with_goal(monkeypatch, **fields):
    monkeypatch.setitem(GOALS, "speed", replace(GOALS["speed"], **fields))


def run_both(model, x, optimize="speed"):
    """Check every step of the tuned code, and the twin's result, against the reference. Returns the program."""
    program = c.generate(model, "net", optimize)
    emulated = device.measure(program, model.graph, x).scores
    np.testing.assert_array_equal(host.run(program, x)[0], emulated.reshape(len(x), -1))
    tolerance = 0 if model.graph.is_quantized else 2e-5
    np.testing.assert_allclose(emulated, evaluate(model.graph, x), rtol=tolerance, atol=10 * tolerance)
    return program


def methods(program):
    return "\n".join(step.method for step in program.steps)


def emulator_of(unit, parameters, body):
    """Holds a unit's definitions, and `run` with this body."""
    source = f"#include <stdint.h>\n#define net_EXTERN\n{unit.source()}\nvoid run({parameters}) {{\n{body}\n}}"
    return Emulator(toolchain.link({"net.c": source}, ["run"]), metered=False)
