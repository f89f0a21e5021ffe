"""Deciding which layers stay in float, and where the input becomes int8."""

from collections.abc import Collection

import numpy as np

from edgegait.compress.calibration import Ranges
from edgegait.errors import InputError
from edgegait.ir import Builder, Graph, Node, Scaling, constant
from edgegait.ops.arithmetic import Add, Divide, Multiply, Subtract
from edgegait.ops.attention import MASKING, MatMul
from edgegait.ops.common import UNBOUNDED
from edgegait.ops.conversion import Encode
from edgegait.ops.movement import Reshape, Transpose
from edgegait.ops.normalization import Softmax
from edgegait.passes.channels import width


def float_nodes(graph: Graph, keep_float: Collection[str] = ()) -> set[Node]:
    """The nodes that have no int8 form or were asked for, and the cheap ones for which a conversion would not pay."""
    names = dict.fromkeys(node.name for node in graph.nodes)
    if unknown := [name for name in keep_float if name not in names]:
        raise InputError(f"--keep-float: there is no layer {unknown[0]!r}; the layers are {', '.join(names)}")
    floats = {node for node in graph.nodes if node.op.scaling is Scaling.FLOAT or node.name in keep_float}
    floats |= {node for node in graph.nodes if _is_mask(node) or _is_attention(graph, node)}
    cheap = [node for node in graph.nodes if node not in floats and not node.op.macs(node)]
    before_float: set[Node] = set()
    before_output: set[Node] = set()
    for node in reversed(cheap):
        readers = set(graph.consumers[node.output])
        # Rounding just before a division or a logarithm could turn a small value into zero.
        if readers and readers <= floats and node.op.scaling is not Scaling.SAME:
            floats.add(node)
        if readers & (floats | before_float):
            before_float.add(node)
        if not readers or readers & before_output:
            before_output.add(node)
    after_float, after_input = {node.output for node in floats}, {graph.input}
    for node in cheap:
        for reached in after_float, after_input:
            if reached.intersection(node.inputs):
                reached.add(node.output)
    floats |= {node for node in before_float | before_output if node.output in after_float}
    floats |= {node for node in before_float if node.output in after_input}
    return floats | _outer_moves(graph)


def _is_mask(node: Node) -> bool:
    """Beside a value that hides a score, int8 could tell no others apart."""
    offsets = (tensor.values for tensor in node.inputs if tensor.is_constant and isinstance(node.op, Add))
    return any(values.min() <= MASKING < values.max() for values in offsets)


def _is_attention(graph: Graph, node: Node) -> bool:
    """In int8, a softmax would round each of the weights of a product to a 256th."""
    return isinstance(node.op, Softmax) and _is_multiplied(graph, node)


def _is_multiplied(graph: Graph, node: Node) -> bool:
    return any(
        isinstance(reader.op, MatMul) or (isinstance(reader.op, Reshape | Transpose) and _is_multiplied(graph, reader))
        for reader in graph.consumers[node.output]
    )


def _outer_moves(graph: Graph) -> set[Node]:
    """The reshapes and transposes between the source model's order and ours."""
    moves = set()
    for node in graph.nodes:
        if not isinstance(node.op, Reshape | Transpose):
            break
        moves.add(node)
    tensor = graph.output
    while (last := graph.producer.get(tensor)) and isinstance(last.op, Reshape | Transpose):
        moves.add(last)
        tensor = last.inputs[0]
    return moves


def with_encode(graph: Graph, ranges: Ranges, keep_float: Collection[str] = ()) -> tuple[Graph, Ranges]:
    """Put an Encode at the input, in place of the model's own per-channel scaling, unless float layers come first."""
    chain, gain, offset = _input_scaling(graph, keep_float)
    entry = chain[-1].output if chain else graph.input
    if (float_nodes(graph, keep_float) - _outer_moves(graph)).intersection(graph.consumers[entry]):
        return graph, ranges
    builder = Builder(graph.input.shape, graph.input.name)
    moved = builder.input
    for node in chain:
        if isinstance(node.op, Reshape | Transpose):
            moved = builder.like(node, moved)
    coefficients = constant("encode.gain", gain), constant("encode.offset", offset)
    encoded = builder.add(Encode(), moved, *coefficients, output_name=f"{entry.name}:encoded")
    copies = builder.extend(graph.nodes[len(chain) :], {entry: encoded})
    return builder.finish(copies[graph.output]), ranges | {encoded.name: ranges[entry.name]}


def _input_scaling(graph: Graph, keep_float: Collection[str]) -> tuple[tuple[Node, ...], np.ndarray, np.ndarray]:
    """The longest run of first nodes that amounts to moves and x * gain + offset for each channel."""
    tensor, ones = graph.input, np.ones(width(graph.input))
    longest: tuple[tuple[Node, ...], np.ndarray, np.ndarray] = (), ones, 0 * ones
    probes = np.stack([np.zeros(tensor.shape), np.ones(tensor.shape)])
    for index, node in enumerate(graph.nodes):
        if graph.consumers[tensor] != [node] or node.name in keep_float or not _is_affine(node):
            break
        probes = node.op.forward(*(probes if t is tensor else t.values for t in node.inputs))
        tensor = node.output
        at_zero, at_one = probes.reshape(2, -1, width(tensor))
        if (at_zero == at_zero[0]).all() and (at_one == at_one[0]).all():
            longest = graph.nodes[: index + 1], at_one[0] - at_zero[0], at_zero[0]
    return longest


def _is_affine(node: Node) -> bool:
    if not isinstance(node.op, Add | Subtract | Multiply | Divide):
        return isinstance(node.op, Reshape | Transpose)
    x, *others = node.activations
    linear = not others and (x is node.inputs[0] or not isinstance(node.op, Divide))
    return linear and node.op.bounds == UNBOUNDED and x.shape == node.output.shape
