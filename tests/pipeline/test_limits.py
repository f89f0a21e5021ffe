"""The planner keeps the board's and the user's limits wherever some plan can."""

import pytest

import edgegait
from edgegait.backends import c
from edgegait.backends.c.goals import GOALS, Needs, Room
from edgegait.backends.c.planning import Planner
from edgegait.cores import CORTEX_M4
from edgegait.frontends import native
from edgegait.ops.common import RELU
from tests.graphs import Net


@pytest.fixture(scope="module")
def model():
    net = Net((16, 12, 3))
    x = net.x
    for filters in (16, 24, 4):
        x = net.conv(x, filters, (3, 3), pads=((1, 1), (1, 1)), bounds=RELU)
    return net.model(x)


@pytest.fixture(scope="module")
def compile_(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("limits") / "net.egm"
    path.write_bytes(native.dump(model, path.parent))
    return lambda **options: edgegait.compile(path, format="c", **options)


@pytest.fixture(scope="module")
def reports(compile_):
    return {optimize: compile_(optimize=optimize) for optimize in ("size", "speed", "fastest")}


def test_each_mode_wins_at_what_it_favours(reports):
    size, speed, fastest = reports.values()
    assert size.latency_ms > speed.latency_ms > fastest.latency_ms
    assert size.flash_bytes < speed.flash_bytes < fastest.flash_bytes
    assert size.ram_bytes < speed.ram_bytes <= fastest.ram_bytes


@pytest.mark.parametrize(
    ("optimize", "option", "other", "figure"),
    [
        ("fastest", "max_ram", "size", "ram_bytes"),
        ("speed", "max_flash", "size", "flash_bytes"),
        ("size", "max_latency", "fastest", "latency_ms"),
    ],
)
def test_a_budget_that_another_mode_just_meets_is_met(compile_, reports, optimize, option, other, figure):
    assert (
        compile_(
            optimize=optimize, **{option: getattr(reports[other], figure) + 1e-4 * (figure == "latency_ms")}
        ).verdict
        == "fits"
    )


def test_a_budget_that_is_met_changes_nothing(compile_, reports):
    usual = reports["speed"]
    assert compile_(max_flash=usual.flash_bytes, max_latency=usual.latency_ms + 1e-4).cycles == usual.cycles


def test_more_ram_never_costs_time_unless_it_saves_flash_at_the_goals_rate(model):
    least, most = (c.estimate(model.graph, optimize).ram_bytes for optimize in ("size", "fastest"))
    limits = range(least, most, (most - least) // 5)
    needs = [c.estimate(model.graph, "fastest", Room(Needs(ram_bytes=limit))) for limit in limits]
    assert all(each.ram_bytes <= limit for each, limit in zip(needs, limits, strict=True))
    cycles_per_byte = Planner(model.graph, GOALS["fastest"], 2, CORTEX_M4).with_ample_ram().cycles_per_byte
    prices = [each.cycles + cycles_per_byte * each.flash_bytes for each in needs]
    assert prices == sorted(prices, reverse=True)


def test_a_hopeless_limit_is_ignored(model):
    assert c.estimate(model.graph, room=Room(Needs(1, 1, 1))) == c.estimate(model.graph)
