"""How the time to import and optimize a model grows with its depth."""

import numpy as np

from benchmarks.common import cpu_seconds, table, write_report
from edgegait.frontends.onnx import to_graph
from edgegait.passes import optimize
from tests.frontends.support import handmade, node

REPORT = """
# Import time

Processor seconds on one thread to read an ONNX model, and to run every exact pass on it, once the libraries are loaded.
The model is synthetic: a chain of channels-first residual blocks, each a convolution, a batch norm, an add and a ReLU.

{}
"""


def residual_chain(blocks):
    rng, nodes, weights, x = np.random.default_rng(0), [], {}, "x"
    for i in range(blocks):
        weights |= {f"w{i}": rng.normal(size=(8, 8, 3)), f"s{i}": rng.uniform(1, 2, 8)}
        nodes.append(node("Conv", f"{x} w{i}", f"conv{i}", pads=[1, 1]))
        nodes.append(node("BatchNormalization", f"conv{i} s{i} s{i} s{i} s{i}", f"norm{i}"))
        nodes.append(node("Add", f"norm{i} {x}", f"sum{i}"))
        nodes.append(node("Relu", f"sum{i}", x := f"relu{i}"))
    return handmade([1, 8, 32], nodes, **weights).SerializeToString()


def measure(blocks):
    content = residual_chain(blocks)
    start, graph = cpu_seconds(), to_graph(content)
    imported, optimized = cpu_seconds(), optimize(graph)
    return 4 * blocks, len(optimized.nodes), f"{imported - start:.2f}", f"{cpu_seconds() - imported:.2f}"


if __name__ == "__main__":
    measure(1)
    rows = map(measure, (25, 250, 2500))
    write_report("importing", REPORT.format(table(["ONNX nodes", "Nodes left", "Import (s)", "Passes (s)"], rows)))
