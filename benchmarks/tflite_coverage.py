"""Which TFLite files edgegait compiles, beside those that TFLite Micro runs.

`python -m benchmarks.tflite_coverage [CLONES]`. That folder, or else $EDGEGAIT_CLONES, holds each of REPOSITORIES as
OWNER/NAME. The report says of any that is absent that it was not measured.
"""

import hashlib
import os
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, table, write_report
from edgegait import frontends, passes
from edgegait.backends import c
from edgegait.device import host
from edgegait.errors import CheckError, EdgegaitError, UnsupportedError
from edgegait.frontends.tflite.file import parse
from edgegait.ir import split_ports
from edgegait.pipeline.probes import probes
from edgegait.runtimes import tflite as runtimes
from tests.frontends.tflite_files import FAMILIES, made

FLOAT_SHARE = 1e-4  # Of an output's range.
REPOSITORIES = (
    "breizhn/DTLN",
    "esphome/micro-wake-word-models",
    "mit-han-lab/tinyengine",
    "mlcommons/tiny",
    "tensorflow/tflite-micro",
)


def runs_in_micro(file):
    try:
        runtimes.micro(file.content, file.zeros())
    except CheckError:
        return False
    return True


def difference(file, graph, x, found):
    """Between the C and TFLite Micro, on the file exactly as it is."""
    reals = zip(file.inputs, split_ports(graph.inputs, x).values(), strict=True)
    inputs = [slot.quant.quantize(real) if slot.quant else real.astype(slot.dtype) for slot, real in reals]
    try:
        results = runtimes.micro(file.content, inputs, steps=x.shape[1] if graph.has_state else 1)
    except CheckError:
        return "it stops at these inputs"
    outputs = zip(file.outputs, results, strict=True)
    expected = np.hstack([slot.dequantize(each).reshape(len(each), -1) for slot, each in outputs])
    share = np.abs(found.reshape(expected.shape) - expected).max() / (np.ptp(expected) or 1)
    return "equal" if share == 0 else "close" if share < FLOAT_SHARE else f"{share:.2%} of the range"


def judged(path):
    """Whether TFLite Micro runs it, whether it compiles, and how their results compare or why it does not."""
    file = parse(path.read_bytes())
    in_micro = runs_in_micro(file)
    try:
        model = frontends.load(path)
        model = replace(model, graph=passes.optimize(model.graph))
        found = host.run(c.generate(model, "net"), x := probes(model, None))[0]
    except EdgegaitError as error:
        return in_micro, False, error.refusals[0].operator if isinstance(error, UnsupportedError) else "an error"
    return in_micro, True, difference(file, model.graph, x, found) if in_micro else ""


def summary(title, results):
    if not results:
        return title, "not measured", *[""] * 5
    in_micro, compiles, remarks = zip(*results.values(), strict=True)
    missed = sum(theirs and not ours for theirs, ours in zip(in_micro, compiles, strict=True))
    return title, len(results), sum(in_micro), sum(compiles), missed, remarks.count("equal"), remarks.count("close")


def main(clones):
    sets, seen = {}, set()
    with tempfile.TemporaryDirectory() as synthetic:
        for name in FAMILIES:
            Path(synthetic, f"{name}.tflite").write_bytes(made(name))
        titled = {"Synthetic, from the tests": Path(synthetic), "`../shared/models`": SHARED / "models"}
        for title, folder in (titled | {name: clones / name for name in REPOSITORIES}).items():
            sets[title] = {}
            for path in sorted(folder.rglob("*.tflite")):
                if (digest := hashlib.sha256(path.read_bytes()).digest()) not in seen:
                    seen.add(digest)
                    with runtimes.sharing_a_child():
                        sets[title][path] = result = judged(path)
                    print(path.name, *result, flush=True)
            if not sets[title]:
                print(f"Not measured: {title}, as {folder} has no new .tflite files", file=sys.stderr)
    header = ["Files from", "Files", "TFLite Micro runs", "edgegait compiles", "Only TFLite Micro", "Equal", "Close"]
    others = [
        (path.name, "yes" if theirs else "no", "yes" if ours else "no", remark)
        for results in sets.values()
        for path, (theirs, ours, remark) in results.items()
        if remark not in ("equal", "close")
    ]
    write_report(
        "tflite_coverage",
        f"""
# TFLite files, beside TFLite Micro

Each distinct file was run in `tflite-micro` {version("tflite-micro")}, and compiled to C, whatever its size.
The C then ran on the host, on synthetic inputs, in one sequence if it has state. *Equal* means that every output has
TFLite Micro's bits. *Close* means within {FLOAT_SHARE:.2%} of the outputs' range, as float layers are.
A file counts in the first row that has it. Rows named after a repository on GitHub are for all its `.tflite` files,
and are measured only if the command at the end is given a folder that holds a clone as `OWNER/NAME`.

{table(header, [summary(*each) for each in sets.items()])}

## The other files

[formats.md](../docs/formats.md#where-tflite-micro-is-wrong) lists where edgegait follows the model instead.

{table(["File", "TFLite Micro runs it", "edgegait compiles it", "Difference, or the operator refused"], others)}
""",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else os.environ.get("EDGEGAIT_CLONES", SHARED / "clones")))
