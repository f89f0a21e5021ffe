"""The same forests through edgegait, emlearn and m2cgen: one compiler, one emulator, one set of inputs."""

import contextlib
import copy
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import emlearn
import m2cgen
import numpy as np
import xgboost
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from benchmarks.common import motionsense_splits, table, write_report
from edgegait import passes
from edgegait.backends import c
from edgegait.compress.classical.packing import pack
from edgegait.device import host, measurement, toolchain
from edgegait.device.emulator import Emulator
from edgegait.features import GaitFeatures, catalogue
from edgegait.frontends.sklearn import load

FEATURES = [name for name in catalogue.NAMES if "histogram" not in name]  # emlearn's tables take at most 127.
FORESTS = {  # The settings, the number of features, and whether m2cgen's code is built.
    "5 trees": ({"n_estimators": 5}, len(FEATURES), True),
    "50 trees": ({"n_estimators": 50}, len(FEATURES), False),
    "50 trees, 20 features": ({"n_estimators": 50}, 20, False),
    "20 trees of depth 8": ({"n_estimators": 20, "max_depth": 8}, len(FEATURES), False),
}
OTHERS = {  # The forest, and what it tells apart.
    "50 trees of depth 5": (RandomForestClassifier(50, max_depth=5), "people"),
    "20 trees of depth 12": (RandomForestClassifier(20, max_depth=12), "people"),
    "20 trees of depth 16": (RandomForestClassifier(20, max_depth=16), "people"),
    "20 trees, 5 samples a leaf": (RandomForestClassifier(20, min_samples_leaf=5), "people"),
    "10 extra trees": (ExtraTreesClassifier(10), "people"),
    "50 trees, one owner": (RandomForestClassifier(50), "owner"),
    "50 trees of depth 5, one owner": (RandomForestClassifier(50, max_depth=5), "owner"),
    "20 trees, four activities": (RandomForestClassifier(20), "activities"),
    "10 trees of depth 5, four activities": (RandomForestClassifier(10, max_depth=5), "activities"),
}
PEER_LEVELS = ("-Os", "-O2")
EMULATED = 40
# The bundled compiler has no C library. These declare what the peers' code names.
HEADERS = {
    "math.h": "#define NAN __builtin_nanf(0)\ndouble exp(double);\n",
    "stdio.h": "typedef void FILE;\nextern FILE *stdout, *stderr;\nint fprintf(FILE *, const char *, ...);\n",
    "stdlib.h": "",
    "string.h": "#define memcpy __builtin_memcpy\n",
}
EMLEARN_CALLERS = {
    "from floats": """
static const float middle[] = {{ {middle} }}, gain[] = {{ {gain} }};
int predict(const float *x) {{
    int16_t scaled[{count}];
    for (int i = 0; i < {count}; i++) scaled[i] = __builtin_arm_ssat((int)((x[i] - middle[i]) * gain[i]), 16);
    return net_predict(scaled, {count});
}}
""",
    "from int16": "int predict(const int16_t *x) {{ return net_predict(x, {count}); }}",
}
M2CGEN_CALLER = """
int predict(double *x) {{
    double scores[{classes}];
    int best = 0;
    score(x, scores);
    for (int i = 1; i < {classes}; i++) best = scores[i] > scores[best] ? i : best;
    return best;
}}
"""


class Result(NamedTuple):
    tool: str
    flash_bytes: int
    cycles: int
    agreement: float


def emulate(elf, inputs, call):
    """The flash, the mean cycles, and the classes that `call(machine, address of the input)` returns."""
    machine, runs = Emulator(elf), []
    address = machine.allocate("input", inputs[0].nbytes)
    for sample in inputs[:: len(inputs) // EMULATED]:
        machine.write(address, sample.tobytes())
        runs.append(call(machine, address))
    return elf.flash_bytes, round(np.mean([run.cycles for run in runs])), np.array([run.value for run in runs])


def ours(forest, x, quant):
    model = load(forest)
    graph = passes.optimize(model.graph)
    program = c.generate(replace(model, graph=pack(graph)[0] if quant == "ptq" else graph), "net")

    def call(machine, address):
        arena, scores = (
            machine.allocate("arena", program.arena_bytes),
            machine.allocate("scores", 4 * forest.n_classes_),
        )
        return machine.call("net_predict", arena, address, scores)

    flash_bytes, cycles, classes = emulate(toolchain.link(measurement.sources(program), ["net_predict"]), x, call)
    predicted = host.run(program, x)[1]
    assert (classes == predicted[:: len(x) // EMULATED]).all()
    return Result(f"edgegait, {quant}", flash_bytes, cycles, np.mean(predicted == forest.predict(x)))


def best_of_levels(sources, inputs, predicted, levels=PEER_LEVELS):
    """A peer's least flash and fewest cycles, even if they come from different builds."""
    costs = []
    for level in levels:
        elf = toolchain.link(HEADERS | sources, ["predict"], flags=[level, "-w"], libraries=True)
        *cost, classes = emulate(elf, inputs, lambda machine, address: machine.call("predict", address))
        assert np.mean(classes == predicted[:: len(inputs) // EMULATED]) > 0.9, "the peer's code was built wrongly"
        costs.append(cost)
    return np.min(costs, 0).tolist()


def emlearn_tables(forest, train, x):
    """Its smallest leaves that agree on 99% of windows. We scale each feature to int16 for it."""
    middle, gain = (train.min(0) + train.max(0)) / 2, 60_000 / np.ptp(train, axis=0)
    inputs, scaled = np.clip(np.rint((x - middle) * gain), -32768, 32767).astype(np.int16), copy.deepcopy(forest)
    for tree in (member.tree_ for member in scaled.estimators_):
        at = tree.feature[splits := tree.children_left >= 0]
        tree.threshold[splits] = np.floor((tree.threshold[splits] - middle[at]) * gain[at]) + 1
    for leaf_bits in 0, 4, 5, 6, 7, 8:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # It builds in the working folder.
            converted = emlearn.convert(scaled, method="loadable", dtype="int16_t", leaf_bits=leaf_bits)
            predicted = converted.predict(inputs)
        if (agreement := np.mean(predicted == forest.predict(x))) >= 0.99:
            break
    sources = {path.name: path.read_text() for path in Path(emlearn.includedir).glob("eml_*.h")}
    numbers = {"count": x.shape[1], "middle": ",".join(map(str, middle)), "gain": ",".join(map(str, gain))}
    for given, (kind, caller) in zip((x, inputs), EMLEARN_CALLERS.items(), strict=True):
        sources["net.c"] = converted.save(name="net", include_proba=False) + caller.format(**numbers)
        yield Result(f"emlearn, leaf_bits={leaf_bits}, {kind}", *best_of_levels(sources, given, predicted), agreement)


def m2cgen_code(forest, x):
    # It leaves out the header that its softmax needs.
    sources = {
        "net.c": "#include <math.h>\n" + m2cgen.export_to_c(forest) + M2CGEN_CALLER.format(classes=forest.n_classes_)
    }
    return Result("m2cgen", *best_of_levels(sources, x.astype(float), forest.predict(x), PEER_LEVELS[:1]), np.nan)


def rows(name, settings, count, builds_in_m2cgen, splits):
    features = GaitFeatures(50, 100, FEATURES[:: len(FEATURES) // count][:count])
    train, x = (features.transform(part.x) for part in (splits.development, splits.test))
    forest = RandomForestClassifier(**settings, random_state=0).fit(train, splits.development.y)
    results = [ours(forest, x, "ptq"), ours(forest, x, "none"), *emlearn_tables(forest, train, x)]
    results += [m2cgen_code(forest, x)] if builds_in_m2cgen else []
    for tool, flash_bytes, cycles, agreement in results:
        shares = f"{results[0].flash_bytes / flash_bytes:.3f}", f"{results[0].cycles / cycles:.2f}"
        yield name, tool, flash_bytes, cycles, "not measured" if np.isnan(agreement) else f"{agreement:.2%}", *shares


def other_row(name, forest, task, splits):
    known, features = splits.development, GaitFeatures(50, 100, FEATURES)
    y = {"people": known.y, "owner": 1 * (known.y == 0), "activities": np.unique_inverse(known.activity)[1]}[task]
    train, x = features.transform(known.x), features.transform(splits.test.x)
    own = ours(forest.set_params(random_state=0).fit(train, y), x, "ptq")
    tables = next(emlearn_tables(forest, train, x))
    shares = f"{own.flash_bytes / tables.flash_bytes:.3f}", f"{own.cycles / tables.cycles:.2f}"
    return name, own.flash_bytes, own.cycles, f"{own.agreement:.2%}", f"{tables.agreement:.2%}", *shares


def boosting_sets(splits):
    """The name, x and y to fit on, and x to try."""
    known, features = splits.development, GaitFeatures(50, 100, FEATURES)
    train, x = features.transform(known.x), features.transform(splits.test.x)
    yield "MotionSense, four activities", train, np.unique_inverse(known.activity)[1], x
    yield "MotionSense, one owner", train, 1 * (known.y == 0), x
    for name, load_set in ("Digits", load_digits), ("Breast cancer", load_breast_cancer):
        x, y = load_set(return_X_y=True)
        yield name, x[::2].astype(np.float32), y[::2], x[1::2].astype(np.float32)


def boosting_row(name, train, y, x):
    # m2cgen reads the last two from the settings, and fails where XGBoost chooses them.
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=6, base_score=0.5, num_parallel_tree=1).fit(train, y)
    own, peer = ours(model, x, "ptq"), m2cgen_code(model, x)
    splits = sum(tree.count("yes=") for tree in model.get_booster().get_dump())
    shares = f"{peer.flash_bytes / own.flash_bytes:.1f}", f"{peer.cycles / own.cycles:.1f}"
    return name, splits, own.flash_bytes, own.cycles, f"{own.agreement:.2%}", peer.flash_bytes, peer.cycles, *shares


def shown(rows):
    for row in rows:
        print(*row, flush=True)
        yield row


def main():
    np.seterr(all="warn", under="ignore")  # Importing emlearn makes each of these an error.
    sys.setrecursionlimit(10_000)  # m2cgen recurses once for each tree.
    splits = motionsense_splits()
    header = ["Forest", "Tool", "Flash (B)", "Cycles", "Agreement", "Our flash ÷ this", "Our cycles ÷ this"]
    results = table(header, shown(row for name, case in FORESTS.items() for row in rows(name, *case, splits)))
    others = table(
        ["Forest", *header[2:5], "emlearn's agreement", "Flash ÷ emlearn", "Cycles ÷ emlearn"],
        shown(other_row(name, *case, splits) for name, case in OTHERS.items()),
    )
    boosted = table(
        ["Data", "Splits", *header[2:5], "m2cgen's flash", "m2cgen's cycles", "Flash ×", "Cycles ×"],
        shown(boosting_row(*case) for case in boosting_sets(splits)),
    )
    write_report(
        "forests",
        f"""
# Forests: edgegait, emlearn and m2cgen

"Our" means `--quant ptq`, the default.

{results}

Each forest tells MotionSense's 24 people apart. It is fitted on sessions 1 and 2, on the {len(FEATURES)} features that
are not histogram bins unless the table says otherwise. Agreement is with scikit-learn's classes on the
{len(splits.test):,} windows of session 3. Cycles are the mean over about {EMULATED} of those windows, from a feature
vector to a class, with no wait states.

Everything is built by {toolchain.describe(None)[0]} and runs in the same emulator.
edgegait and m2cgen are built at -Os; at -O2, one of m2cgen's files takes minutes to compile.
emlearn is built at {" and ".join(PEER_LEVELS)}, and credited with the better flash and the better cycles.

- emlearn {emlearn.__version__} uses its tables, with the smallest leaves that reach 99%. It needs each feature scaled
  to int16: "from floats" includes that scaling, as edgegait's figures do, and "from int16" leaves it out.
- m2cgen {m2cgen.__version__} is handed doubles. It is left out where its code would take half of the chip's flash.
- Unaligned loads are charged. edgegait makes about one for each split of a large tree, and emlearn none.

## Other forests

The same method, with emlearn from floats. Small forests cannot spread the flash
that our code and feature scaling take.

{others}

## XGBoost

100 rounds of depth 6, by the same method. The last two columns are m2cgen's figure over ours. scikit-learn's two sets
are fitted on every other sample, and tried on the rest. The last model is so small that code is much of our flash.

{boosted}
""",
    )


if __name__ == "__main__":
    main()
