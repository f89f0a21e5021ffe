"""The Cortex-M33: its timings, its cache, and code that is scheduled for it."""

from dataclasses import replace

import numpy as np
import pytest

import edgegait
from edgegait import device, passes
from edgegait.backends import c
from edgegait.backends.c import assembly
from edgegait.backends.c.goals import UNLIMITED
from edgegait.backends.c.interleaving import interleave
from edgegait.compress import ptq
from edgegait.compress.calibration import calibrate
from edgegait.cores import CORTEX_M4, CORTEX_M33
from edgegait.device import host
from edgegait.device.emulator import Emulator
from edgegait.device.target import Cache
from edgegait.device.toolchain import link
from tests.backends.c.builds import WARNINGS, run_on_qemu, write_check
from tests.backends.c.layers import Bench
from tests.pipeline.models import classifier
from tests.random_networks import random_network

# Cycles are summed by hand from the table in docs/measurement.md.
TIMED = {
    "loads": ("ldr r1, [r0]; ldr r2, [r0, #4]; ldrb r3, [r0, #8]", 3),
    "load_and_use": ("ldr r1, [r0]; adds r1, #1", 3),
    "load_and_store": ("ldr r1, [r0]; str r1, [r0, #4]", 2),
    "chained_sums": ("smlad r2, r1, r1, r2; smlad r2, r1, r1, r2; smlal r2, r3, r1, r1; smlal r2, r3, r1, r1", 4),
    "product_as_factor": ("mul r2, r1, r3; mla r3, r2, r1, r3", 3),
    "shifted_operand": ("add r2, r1, r1, lsl #2; ssat r2, #8, r2", 3),
    "multiples": ("ldm r0, {r1, r2, r3}; strd r1, r2, [r0]", 5),
    "loop": ("movs r1, #10; 1: subs r1, #1; bne 1b", 1 + 9 * 3 + 1),
    "early_flags": ("movs r1, #10; 1: subs r1, #1; add r2, r3; bne 1b", 1 + 9 * 3 + 2),
    "floats": ("vmul.f32 s0, s1, s1; vmul.f32 s2, s1, s1; vadd.f32 s3, s3, s0; vadd.f32 s3, s3, s2", 5),
    "fused": ("vfma.f32 s0, s1, s1; adds r1, #1; vfma.f32 s0, s1, s1", 4),
}
SUM = """
const unsigned table[4096] = {1};
int sum(int words, int passes) {
    int s = 0;
    while (passes--) for (int i = 0; i < words; i++) s += ((const volatile unsigned *)table)[i];
    return s;
}
"""


@pytest.fixture(scope="module")
def elf():
    listings = {name: listing for name, (listing, _) in TIMED.items()} | {"nothing": ""}
    functions = (
        f'__attribute__((naked, aligned(4))) void {n}(void) {{ __asm__("{s}; bx lr"); }}' for n, s in listings.items()
    )
    return link({"a.c": SUM + "\n".join(functions)}, [*listings, "sum"], core=CORTEX_M33)


@pytest.mark.parametrize("name", TIMED)
def test_cycles_follow_the_timing_table(elf, name):
    machine = Emulator(elf, CORTEX_M33)
    assert machine.call(name, machine.allocate("buffer", 64)).cycles - machine.call("nothing").cycles == TIMED[name][1]


def test_constants_are_read_again_only_if_they_outgrow_the_cache(elf):
    machine = Emulator(elf, CORTEX_M33, Cache(size=8192, line_bytes=16, ways=2, holds_data=True))
    assert machine.call("sum", 1024, 3).flash_reads == pytest.approx(1024 / 4, abs=4)
    assert machine.call("sum", 4096, 3).flash_reads == pytest.approx(3 * 4096 / 4, abs=4)


def test_a_load_moves_up_but_never_past_a_store_or_a_flag():
    first, use, second = "ldr r1, [r0, #0]", "add r2, r2, r1", "ldr r3, [r0, #4]"
    assert interleave([first, use, second]) == [first, second, use]
    for barrier in "str r2, [r4, #0]", "cmp r2, r5", "1:":
        assert interleave([first, use, barrier, second]) == [first, use, barrier, second]


def generated(seed, core=CORTEX_M33):
    model, x = random_network(seed)
    graph = passes.optimize(model.graph)
    graph = ptq.quantize(graph, calibrate(graph, x))
    return c.generate(replace(model, graph=graph), "net", room=replace(UNLIMITED, core=core)), graph, x[:2]


@pytest.mark.parametrize("seed", range(12))
def test_scheduling_keeps_every_layer_exact_and_is_no_slower(monkeypatch, seed):
    scheduled = device.measure(*generated(seed))
    monkeypatch.setattr(assembly, "interleave", lambda lines: lines)
    plain = device.measure(*generated(seed))
    np.testing.assert_array_equal(scheduled.scores, plain.scores)
    assert scheduled.cycles <= 1.002 * plain.cycles


def test_a_core_without_dsp_gets_no_assembly_and_the_same_results():
    (tuned, graph, x), (plain, *_) = generated(1), generated(1, CORTEX_M33.portable)
    assert ("__asm__(\n" in tuned.source, "__asm__(\n" in plain.source) == (True, False)
    np.testing.assert_array_equal(host.run(plain, x)[0], device.measure(tuned, graph, x).scores.reshape(len(x), -1))


@pytest.mark.parametrize("flags", [["-Os"], ["-Ofast", "-ffp-contract=fast"]])
@pytest.mark.parametrize(("compiler", "seed"), [("arm-none-eabi-gcc", 2), ("clang", 3), ("clang", 4)])
def test_it_runs_on_qemu(compiler, seed, flags, tool, tmp_path):
    program, _, x = generated(seed)
    write_check(tmp_path, program, x, *host.run(program, x))
    run_on_qemu(tmp_path, tool, compiler, "hard", *flags, *WARNINGS, core=CORTEX_M33)


@pytest.mark.parametrize("target", ["nrf5340", "nrf54l15", "openearable2"])
def test_a_target_selects_its_core(target, tmp_path):
    report = edgegait.compile(classifier(tmp_path / "m.onnx"), target=target, quant="none", format="c,zephyr,arduino")
    assert report.verdict == "fits" and "cortex_m33" in " ".join(report.tools.values())


def test_the_cost_model_follows_the_core():
    net = Bench()
    model = net.model(net.dense(net.fresh(4, 256), 64))
    programs = [c.generate(model, "net", room=replace(UNLIMITED, core=core)) for core in (CORTEX_M4, CORTEX_M33)]
    measured = [device.measure(program, model.graph, net.samples(1)).cycles for program in programs]
    estimated = [sum(step.estimated_cycles for step in program.steps) for program in programs]
    assert estimated[1] < 0.97 * estimated[0]
    assert estimated[1] / estimated[0] == pytest.approx(measured[1] / measured[0], abs=0.05)
