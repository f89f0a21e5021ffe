"""Plans for the plain C alone."""

from dataclasses import replace

import numpy as np
import pytest

import edgegait
from edgegait import device
from edgegait.backends import c
from edgegait.backends.c.goals import UNLIMITED, Needs
from edgegait.cores import CORTEX_M4
from edgegait.ir import evaluate
from edgegait.ops.common import RELU, Window
from edgegait.ops.pooling import MaxPool
from edgegait.spec import Windowing
from tests.backends.c.layers import Bench, each_of, methods
from tests.graphs import Net
from tests.pipeline.models import classifier, samples

PORTABLE = replace(UNLIMITED, core=CORTEX_M4.portable)


@pytest.mark.parametrize("method", ["loops$", "loops, pooled$", "loops, from a copy", "pooled, from a copy"])
def test_every_plain_form_is_exact(monkeypatch, method):
    each_of(monkeypatch, method)
    net, layers = Bench(), []
    for channels, filters, groups, size in [(3, 5, 1, 3), (6, 6, 6, 3), (6, 6, 2, 2), (19, 4, 1, 1)]:
        y = net.same(net.fresh(7, 6, channels), filters, (size, size), groups=groups, bounds=RELU)
        pool = MaxPool(Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))))
        layers.append(net.add(pool, y) if "pooled" in method else y)
    model, x = net.model(*layers), net.samples(2)
    program = c.generate(model, "net", room=PORTABLE)
    assert method.removesuffix("$") in methods(program)
    np.testing.assert_array_equal(device.measure(program, model.graph, x).scores, evaluate(model.graph, x))


def test_its_own_plan_needs_less_ram_and_no_more_time_than_the_assemblys():
    net = Bench()
    model, x = net.model(net.same(net.same(net.fresh(12, 12, 16), 16, (3, 3)), 16, (3, 3))), net.samples(1)
    usual = c.generate(model, "net")
    borrowed = device.measure(replace(usual, source=f"#define EDGEGAIT_PORTABLE\n{usual.source}"), model.graph, x)
    program = c.generate(model, "net", room=PORTABLE)
    own = device.measure(program, model.graph, x)
    assert own.ram_bytes < borrowed.ram_bytes
    assert own.cycles <= 1.01 * borrowed.cycles
    assert sum(step.estimated_cycles for step in program.steps) == pytest.approx(own.cycles, rel=0.25)


def test_the_option_writes_and_reports_plain_c(tmp_path):
    model, options = classifier(tmp_path / "model.onnx"), {"format": "c", "data": samples(tmp_path / "data.npz")}
    tuned = edgegait.compile(model, **options)
    plain = edgegait.compile(model, **options, portable=True, name="net", out=tmp_path / "out")
    assert ".pushsection" not in (tmp_path / "out" / "c" / "net.c").read_text()
    assert plain.cycles > tuned.cycles


def test_strips_and_streams_hold_no_assembly_either():
    net = Net((64, 3), int8=True)
    y = net.x
    for filters in (24, 24, 2):
        y = net.conv(y, filters, (3,))
    windowing = Windowing(window_samples=64, hop_samples=8, rate_hz=50, channels=("a", "b", "c"))
    model = net.model(y).with_spec(windowing=windowing)
    program = c.generate(model, "net", "size", replace(PORTABLE, limits=Needs(ram_bytes=1200)))
    assert "strips" in methods(program)
    assert ".pushsection" not in program.with_hop(True).source
    assert "#define net_TUNED 1" not in program.source
