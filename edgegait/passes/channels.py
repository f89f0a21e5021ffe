"""Following each channel from the weights that write it to the weights that read it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgegait.ir import Graph, Node, Tensor
from edgegait.ops.linear import Conv
from edgegait.ops.recurrent import Lstm

Test = Callable[[Node], bool]


@dataclass(frozen=True)
class Channels:
    """Channels that must change together, such as the two sides of a residual sum, have one number."""

    numbers: dict[Tensor, np.ndarray]  # For each index of an activation's last axis.
    free: np.ndarray  # By number: whether everything that writes or reads the channel can follow a change to it.


def follow(graph: Graph, *, carries: Test, reads: Test, writes: Test, frees_outputs: bool = False) -> Channels:
    """Number the channels, for one kind of change.

    A change passes through a node that `carries` it. A node that `reads` absorbs a change to its input in its
    weights, and one that `writes` can make a change to its output. Any other node pins its channels.
    """
    numbers, count = {}, 0
    for source in graph.sources:
        numbers[source] = count + np.arange(source.width)
        count += source.width
    pinned, ties = list(numbers.values()), []
    for node in graph.nodes:
        inputs = [numbers[tensor] for tensor in node.activations]
        if carries(node) and (carried := node.op.channel_sources(node, inputs)):
            numbers[node.output] = carried[0]
            ties += [np.stack([carried[0], other]) for other in carried[1:]]
            continue
        numbers[node.output] = count + np.arange(node.output.width)
        count += node.output.width
        pinned += [] if reads(node) else inputs
        pinned += [] if writes(node) else [numbers[node.output]]
    groups, group = _joined(np.concatenate(ties, axis=1), count) if ties else (count, np.arange(count))
    pinned += [numbers[each.next] for each in graph.feedback]
    pinned += [] if frees_outputs else [numbers[tensor] for tensor in graph.outputs]
    free = ~np.isin(np.arange(groups), group[np.concatenate(pinned)])
    return Channels({tensor: group[old] for tensor, old in numbers.items()}, free)


def _joined(pairs: np.ndarray, count: int) -> tuple[int, np.ndarray]:
    from scipy.sparse import coo_array, csgraph  # It is slow to load.

    return csgraph.connected_components(coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count)))


def cell_name(node: Node) -> str:
    """The key of an LSTM's cell among the ranges."""
    return f"{node.output.name}:cell"


def calibrated_widths(graph: Graph) -> dict[str, int]:
    """The channels of all that calibration measures, by name: LSTMs' cells, and then the float activations."""
    widths = {cell_name(node): node.output.width for node in graph.nodes if isinstance(node.op, Lstm)}
    return widths | {tensor.name: tensor.width for tensor in graph.activations if tensor.dtype == "float32"}


def along_weights(node: Node, per_channel: np.ndarray) -> np.ndarray:
    """For each of a layer's input weights, the value that belongs to the channel which it reads."""
    shape = node.inputs[1].shape
    groups = node.op.groups if isinstance(node.op, Conv) else 1
    rows = per_channel.reshape(groups, -1).repeat(shape[0] // groups, axis=0)
    return np.broadcast_to(rows.reshape(shape[0], *(1,) * (len(shape) - 2), -1), shape)


def by_row(weights: np.ndarray) -> np.ndarray:
    return weights.reshape(len(weights), -1)
