"""Which formats can express each layer of a model. The answers come from the writers themselves."""

from dataclasses import dataclass

from edgegait.backends import c, onnx, tflite
from edgegait.ir import Graph

FORMATS = {"c": c, "tflite": tflite, "onnx": onnx}


@dataclass(frozen=True)
class Row:
    layer: str
    operator: str
    refusals: dict[str, str | None]  # By format: why not and what to do, or None where it is supported.


def table(graph: Graph) -> list[Row]:
    """One row for each operator of each source layer, in running order."""
    layers = dict.fromkeys((node.name, node.op.title) for node in graph.nodes if not node.op.aliases_input)
    rows = {layer: Row(*layer, dict.fromkeys(FORMATS)) for layer in layers}
    for name, backend in FORMATS.items():
        for refusal in backend.refusals(graph):
            rows[refusal.layer, refusal.operator].refusals[name] = refusal.explanation
    return list(rows.values())
