from dataclasses import replace

import pytest

from edgegait import device
from edgegait.backends import c
from edgegait.backends.c import memory, memory_check
from edgegait.backends.c.goals import GOALS
from edgegait.backends.c.selection import Selector
from edgegait.backends.c.storage import Storage
from edgegait.cores import CORTEX_M4
from edgegait.device.target import load_target
from edgegait.errors import CheckError
from edgegait.ops.arithmetic import Add
from edgegait.ops.common import RELU
from edgegait.ops.conversion import Quantize
from edgegait.ops.movement import Transpose
from edgegait.ops.recurrent import Gru, Lstm
from tests.backends.c.layers import methods, run_both
from tests.graphs import Net


def residual_block(net):
    x = net.conv(net.x, 16, (1, 1))
    branch = x
    for _ in range(2):
        branch = net.conv(branch, 16, (3, 3), pads=((1, 1), (1, 1)), bounds=RELU)
    return net.model(net.add(Add(), x, branch))


def test_a_residual_block_needs_little_more_than_one_tensor():
    net = Net((40, 24, 2))
    program = run_both(residual_block(net), net.samples(1), "size")
    assert "strips" in methods(program)
    assert program.arena_bytes < 1.35 * 40 * 24 * 16


def test_a_shortcut_that_shrinks_its_input_runs_before_the_main_branch_ends():
    net = Net((16, 16, 8))
    x = net.conv(net.x, 8, (1, 1), name="stem")
    branch = net.conv(net.conv(x, 16, (2, 2), (2, 2), name="first"), 16, (1, 1), name="second")
    model = net.model(net.add(Add(), branch, net.conv(x, 16, (1, 1), (2, 2), name="shortcut"), name="sum"))
    names = [node.name for step in run_both(model, net.samples(1)).steps for node in step.nodes]
    assert names[1:-1] == ["stem", "first", "shortcut", "second", "sum"]


def test_a_channels_first_input_is_not_copied():
    net = Net((3, 40, 50))
    net.x = net.add(Quantize(), net.builder.add(Transpose((1, 2, 0)), net.builder.input))
    program = run_both(net.model(net.conv(net.x, 2, (2, 2), strides=(2, 2))), net.samples(1))
    assert program.arena_bytes < 2 * net.x.size  # The floats would take four times its size.


def test_the_checker_catches_every_buffer_laid_over_a_live_one():
    graph = residual_block(Net((8, 8, 2))).graph
    storage = Storage(graph)
    steps = Selector(graph, storage, 2, CORTEX_M4).select(1 << 20, 5)
    layout = memory.plan(steps, storage)
    memory_check.check(steps, layout)
    skip = steps[1].output  # It is read again by the sum.
    moved = [key for step in steps[2:4] for key in (step, step.output) if key in layout.offsets]
    assert len(moved) == 4
    for key in moved:
        wrong = replace(layout, offsets=layout.offsets | {key: layout.offsets[skip] + 4}, arena_bytes=1 << 20)
        with pytest.raises(CheckError, match="memory plan is wrong"):
            memory_check.check(steps, wrong)


@pytest.mark.parametrize("op", [Lstm(), Gru()])
def test_flash_does_not_grow_with_the_sequence(op):
    sizes = []
    for steps in (10, 100):
        net = Net((steps, 6))
        model = net.model(net.recurrent(op, net.x, 32))
        sizes.append(device.measure(c.generate(model, "net"), model.graph, net.samples(1)).flash_bytes)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)  # Loops that run more often are unrolled further.


@pytest.mark.parametrize("optimize", GOALS)
def test_the_cost_model_is_close_to_the_measurement(optimize):
    net = Net((16, 12, 3))
    model = residual_block(net)
    measured = device.measure(c.generate(model, "net", optimize), model.graph, net.samples(1))
    cycles, flash_bytes, ram_bytes = c.estimate(model.graph, optimize)
    assert (cycles, ram_bytes) == pytest.approx(
        (load_target("nano33ble").board_cycles(measured), measured.ram_bytes), rel=0.12
    )
    assert flash_bytes == pytest.approx(measured.flash_bytes, rel=0.35)  # Unrolling is decided only when writing.
