"""Whether computed values are the reference's: exactly for integer arithmetic, closely for float."""

import numpy as np

from edgegait.errors import CheckError
from edgegait.ir import Graph, Node, Op, State, Tensor
from edgegait.ops.attention import MatMul
from edgegait.ops.conversion import Cast
from edgegait.ops.elementary import CumulativeSum
from edgegait.ops.linear import Linear
from edgegait.ops.pooling import AveragePool, Reduce

# Sums in another order differ by a share of their terms, which may be much larger than the result.
_SHARE_OF_VALUE, _SHARE_OF_LARGEST, _SHARE_OF_TERMS = 1e-3, 2e-4, 1e-5


def _uses_floats(node: Node) -> bool:
    return not isinstance(node.op, Cast) and any(
        tensor.dtype == "float32" for tensor in (*node.activations, node.output)
    )


def noise_of(node: Node, inputs: list[np.ndarray]) -> float | np.ndarray:
    """What float32 rounding may leave where large terms cancel, even in a layer with a single output."""
    if isinstance(node.op, Linear) and not node.is_quantized and len(inputs) == 1:
        return _SHARE_OF_TERMS * node.op.products(np.abs(np.nan_to_num(inputs[0])), np.abs(node.inputs[1].values))
    if _only_sums(node.op) and not node.is_quantized:
        return _SHARE_OF_TERMS * node.run(*(np.abs(np.nan_to_num(each)) for each in inputs))
    return node.op.noise(node)


def _only_sums(op: Op) -> bool:
    is_total = isinstance(op, Reduce) and op.kind in ("sum", "mean")
    return is_total or isinstance(op, AveragePool | CumulativeSum | MatMul)


def differences(
    actual: np.ndarray, expected: np.ndarray, *, exact: bool = False, noise: float | np.ndarray = 0
) -> np.ndarray:
    """Where a batch of values is wrong. Float arithmetic may move an integer result by one."""
    if expected.dtype.kind != "f":
        return np.abs(actual.astype(np.int64) - expected) > (0 if exact else 1)
    magnitudes = np.nan_to_num(np.abs(expected), posinf=0)
    largest = magnitudes.max(tuple(range(1, expected.ndim)), keepdims=True)
    allowed = _SHARE_OF_LARGEST * largest + noise + 1e-6
    return ~np.isclose(actual, expected, _SHARE_OF_VALUE, allowed, equal_nan=True)


def compare_layers(graph: Graph, seen: dict[Tensor, np.ndarray], states: dict[Node, State]) -> None:
    """Check each tensor that the device showed against the reference, computed from the device's own earlier values.

    `seen` has the graph's sources too. `states` holds what nodes keep, and is updated for the next call.
    """
    values = dict(seen)
    rounded: set[Tensor] = set()  # Not shown by the device, and downstream of float arithmetic.
    for node in graph.nodes:
        output = node.output
        inputs = [values[tensor] for tensor in node.activations]
        expected, states[node] = node.step(states.get(node), *inputs)
        values[output] = expected
        exact = not _uses_floats(node) and rounded.isdisjoint(node.activations)
        if output not in seen:
            rounded.update([] if exact else [output])
            continue
        values[output] = actual = seen[output]
        if (wrong := differences(actual, expected, exact=exact, noise=noise_of(node, inputs))).any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise CheckError(
                f"the emulated C first differs from the reference at layer {node.name} ({node.op.title}): "
                f"{wrong.sum()} of {wrong.size} values, such as {actual[first]} for {expected[first]} "
                f"at {list(first[1:])}"
            )
