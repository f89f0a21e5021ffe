"""Where a model's float inputs become integers, with a gain and an offset for each channel."""

from collections.abc import Collection

import numpy as np

from edgegait.compress.calibration import Ranges
from edgegait.compress.precision import INT8, float_nodes, is_affine, outer_moves
from edgegait.ir import Builder, Graph, Node, Tensor, constant
from edgegait.ops.conversion import Cast, Encode
from edgegait.ops.movement import Reshape, Transpose
from edgegait.spec import Precision


def with_encode(graph: Graph, ranges: Ranges, precision: Precision = INT8) -> tuple[Graph, Ranges]:
    """Put an Encode in front of the integer layers that read the input, in place of the model's own scaling."""
    moves = (node for node in outer_moves(graph) if node.output.name not in precision.floats)
    floats = float_nodes(graph, precision).difference(() if precision.scales_inputs else moves)
    made = (node for node in graph.nodes if node in floats and (precision.scales_inputs or isinstance(node.op, Cast)))
    sources = [*graph.inputs, *(node.output for node in made)]
    scalings: dict[Tensor, tuple[Tensor, list[Node], np.ndarray, np.ndarray]] = {}
    # Where a float layer only scales, the Encode can do that for its integer readers.
    absorbed = {node.output.name for node in graph.nodes if precision.scales_inputs and is_affine(node)}
    for source in (tensor for tensor in sources if tensor.dtype == "float32"):
        chain, gain, offset = _scaling(graph, source, precision.floats - absorbed)
        scalings.setdefault(chain[-1].output if chain else source, (source, chain, gain, offset))
    builder, ranges = Builder.on_sources_of(graph), dict(ranges)
    copies, encoded = {tensor: tensor for tensor in graph.sources}, dict[Tensor, Tensor]()

    def encode(entry: Tensor) -> Tensor:
        source, chain, gain, offset = scalings[entry]
        moved = copies[source]
        for node in (node for node in chain if isinstance(node.op, Reshape | Transpose)):
            moved = copies[node.output] if moved is copies[node.inputs[0]] else builder.like(node, moved)
            ranges[moved.name] = ranges[node.output.name]
        coefficients = constant("encode.gain", gain), constant("encode.offset", offset)
        result = builder.add(Encode(), moved, *coefficients, output_name=f"{entry.name}:encoded")
        ranges[result.name] = ranges[entry.name]
        return result

    for node in graph.nodes:
        entries = [] if node in floats else [tensor for tensor in node.activations if tensor in scalings]
        encoded |= {entry: encode(entry) for entry in dict.fromkeys(entries) if entry not in encoded}
        inputs = (encoded[t] if t in entries else copies.get(t, t) for t in node.inputs)
        copies[node.output] = builder.like(node, *inputs)
    return builder.finish_as(graph, copies), ranges


def _scaling(graph: Graph, tensor: Tensor, floats: Collection[str]) -> tuple[list[Node], np.ndarray, np.ndarray]:
    """The longest run of nodes from this tensor that amounts to moves and x * gain + offset for each channel."""
    chain: list[Node] = []
    longest = chain, np.ones(tensor.width), np.zeros(tensor.width)
    probes = np.stack([np.zeros(tensor.shape), np.ones(tensor.shape)])
    while len(readers := graph.consumers[tensor]) == 1 and tensor not in graph.results:
        (node,) = readers
        if node.output.name in floats or not is_affine(node):
            break
        probes = node.op.forward(*(probes if t is tensor else t.values for t in node.inputs))
        chain, tensor = [*chain, node], node.output
        at_zero, at_one = probes.reshape(2, -1, tensor.width)
        if (at_zero == at_zero[0]).all() and (at_one == at_one[0]).all():
            longest = chain, at_one[0] - at_zero[0], at_zero[0]
    return longest
