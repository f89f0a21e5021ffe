"""Deciding the type that each layer computes in."""

from collections.abc import Callable, Collection

import numpy as np

from edgegait.errors import InputError
from edgegait.ir import Graph, Node, Scaling
from edgegait.ops.arithmetic import Add, Divide, Multiply, Subtract
from edgegait.ops.attention import MASKING, MatMul
from edgegait.ops.audio import Stft
from edgegait.ops.common import UNBOUNDED
from edgegait.ops.conversion import Encode
from edgegait.ops.movement import Reshape, Select, Slice, Transpose
from edgegait.ops.normalization import Softmax
from edgegait.spec import Precision

DECODE = "decode"  # The name of the float layers that give each output its own scale and offset.
INT8 = Precision()


def keeping_float(graph: Graph, layers: Collection[str]) -> frozenset[str]:
    """The outputs of the layers that a user has named."""
    names = dict.fromkeys(node.name for node in graph.nodes)
    if unknown := [name for name in layers if name not in names]:
        raise InputError(f"--keep-float: there is no layer {unknown[0]!r}; the layers are {', '.join(names)}")
    return frozenset(node.output.name for node in graph.nodes if node.name in layers)


def node_types(graph: Graph, precision: Precision = INT8) -> dict[Node, str]:
    """For each node of a prepared graph: "int8", "int16" or "float32".

    Nodes that only move or encode values need not be named. They are int16 beside an int16 layer, unless all that they
    read, or all that reads them, is int8.
    """
    floats = float_nodes(graph, precision)
    types = {
        node: "float32" if node in floats else "int16" if node.output.name in precision.int16 else "int8"
        for node in graph.nodes
    }
    for run in _joined(graph, [node for node in graph.nodes if types[node] == "int8" and _follows(node)]):
        sides = _neighbours(graph, run, types)
        if "int16" in set.union(*sides) and {"int8"} not in sides:
            types |= dict.fromkeys(run, "int16")
    return types


def value_bytes(graph: Graph, precision: Precision) -> dict[Node, int]:
    return {node: np.dtype(dtype).itemsize for node, dtype in node_types(graph, precision).items()}


def _follows(node: Node) -> bool:
    return (node.op.scaling is Scaling.SAME or isinstance(node.op, Encode)) and node.op.has_int16_form(node)


def _writers(graph: Graph, node: Node) -> list[Node | None]:
    """Of what a node reads, in this call or the last. None stands for an input."""
    earlier = {each.tensor: each.next for each in graph.feedback}
    return [graph.producer.get(earlier.get(t, t)) for t in node.activations if t.dtype == "float32"]


def _joined(graph: Graph, nodes: list[Node]) -> set[frozenset[Node]]:
    """The sets of these nodes that feed each other."""
    runs = {node: frozenset([node]) for node in nodes}
    for node in nodes:
        run = runs[node].union(*(runs[writer] for writer in _writers(graph, node) if writer in runs))
        runs |= dict.fromkeys(run, run)
    return set(runs.values())


def _neighbours(graph: Graph, run: frozenset[Node], types: dict[Node, str]) -> tuple[set[str], set[str]]:
    """The types of what a run reads, and of what reads it."""
    writers = {writer for node in run for writer in _writers(graph, node)} - run
    written = {node.output for node in run}
    written |= {each.tensor for each in graph.feedback if each.next in written}
    readers = {reader for tensor in written for reader in graph.consumers[tensor]} - run
    outside = {"float32"} if written.intersection(graph.outputs) else set()
    return {types[w] if w else "float32" for w in writers}, {types[reader] for reader in readers} | outside


def float_nodes(graph: Graph, precision: Precision = INT8) -> set[Node]:
    """The nodes that lack their integer form or were asked for, and cheap ones where a conversion would not pay."""
    floats = {node for node in graph.nodes if node.op.scaling is Scaling.FLOAT or node.output.name in precision.floats}
    floats |= {n for n in graph.nodes if n.output.name in precision.int16 and not n.op.has_int16_form(n)}
    floats |= {node for node in graph.nodes if precision.scales_outputs and node.name == DECODE}
    floats |= _next_to_inputs(graph, _only_arranges) if precision.scales_inputs else set()
    floats |= {node for node in graph.nodes if _is_mask(node) or _is_attention(graph, node)}
    floats |= graph.needed_for(node.output for node in graph.nodes if isinstance(node.op, Stft))  # For quiet sounds.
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
    after_float, after_input = {node.output for node in floats}, set(graph.inputs)
    for node in cheap:
        for reached in after_float, after_input:
            if reached.intersection(node.inputs):
                reached.add(node.output)
    floats |= {node for node in before_float | before_output if node.output in after_float}
    floats |= {node for node in before_float if node.output in after_input}
    return {node for node in floats | outer_moves(graph) | _encoded_moves(graph) if not isinstance(node.op, Encode)}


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


def _only_arranges(node: Node) -> bool:
    return isinstance(node.op, Slice | Select) or is_affine(node)


def _next_to_inputs(graph: Graph, passes: Callable[[Node], bool]) -> set[Node]:
    """The nodes of one kind that an input reaches through no others."""
    reached, nodes = set(graph.inputs), set()
    for node in graph.nodes:
        if passes(node) and reached.issuperset(node.activations):
            reached.add(node.output)
            nodes.add(node)
    return nodes


def outer_moves(graph: Graph) -> set[Node]:
    """The reshapes and transposes between the source model's order and ours."""
    moves = _next_to_inputs(graph, lambda node: isinstance(node.op, Reshape | Transpose))
    for tensor in graph.outputs:
        while (last := graph.producer.get(tensor)) and isinstance(last.op, Reshape | Transpose):
            if set(graph.consumers[tensor]) - moves or any(each.next is tensor for each in graph.feedback):
                break
            moves.add(last)
            tensor = last.inputs[0]
    return moves


def _encoded_moves(graph: Graph) -> set[Node]:
    """The reshapes and transposes that lead into an Encode. In integers they would round its values a second time."""
    moves: set[Node] = set()
    for node in reversed(graph.nodes):
        readers = graph.consumers[node.output]
        if isinstance(node.op, Reshape | Transpose) and any(isinstance(r.op, Encode) or r in moves for r in readers):
            moves.add(node)
    return moves


def is_affine(node: Node) -> bool:
    if not isinstance(node.op, Add | Subtract | Multiply | Divide):
        return isinstance(node.op, Reshape | Transpose)
    x, *others = node.activations
    linear = not others and (x is node.inputs[0] or not isinstance(node.op, Divide))
    return linear and node.op.bounds == UNBOUNDED and x.shape == node.output.shape
