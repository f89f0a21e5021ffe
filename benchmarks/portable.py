"""The portable C on the int8 reference models, built for the Cortex-M4 with its assembly turned off."""

from dataclasses import replace

import numpy as np

from benchmarks.common import SHARED, table, write_report
from benchmarks.kernels import MODELS
from edgegait import device, frontends, passes
from edgegait.backends import c
from edgegait.backends.c.goals import UNLIMITED

COMPILERS = {"GCC": "arm-none-eabi-gcc", "zig cc": None}


def measure(name):
    """Cycles per MAC by each compiler, and RAM: for the macro, and then for the option."""
    model = frontends.load(SHARED / "models" / f"{name}.tflite")
    model = replace(model, graph=passes.optimize(model.graph))
    usual = c.generate(model, "net")
    by_macro = replace(usual, source=f"#define EDGEGAIT_PORTABLE\n{usual.source}")
    by_option = c.generate(model, "net", room=replace(UNLIMITED, core=usual.core.portable))
    x, row = np.random.default_rng(0).normal(size=(1, *model.graph.input_shape)), [name, model.graph.macs]
    for program in (by_macro, by_option):
        costs = [device.measure(program, model.graph, x, cc) for cc in COMPILERS.values()]
        row += [*(f"{cost.cycles / model.graph.macs:.2f}" for cost in costs), costs[0].ram_bytes]
    return row


def main():
    columns = [f"{way}: {column}" for way in ("Macro", "Option") for column in (*COMPILERS, "RAM")]
    write_report(
        "portable",
        f"""# Cycles per MAC of the portable C

This is what a core without the DSP extension runs: the usual file built with the macro `-DEDGEGAIT_PORTABLE`, or the
file that the option `--portable` plans and writes. Each is built at `-Os` and emulated as a Cortex-M4, with no wait
states, and every layer is checked against the reference. The cycles are those of the whole `predict`, on one random
input. The MACs are those left after dead channels are removed.

{table(["Model", "MACs", *columns], map(measure, MODELS))}""",
    )


if __name__ == "__main__":
    main()
