"""Whether another run of a whole graph gave the reference's outputs. Every error has a bound.

A last bit can take a sample across a tree's threshold or to the next integer, and later layers may magnify that.
So where outputs differ, the reference runs again with its rounding disturbed, and shows how far they can move.
"""

import numpy as np

from edgegait.errors import CheckError
from edgegait.evaluation.tolerances import differences
from edgegait.ir import Graph, Node, Scaling, State, evaluate, split_ports
from edgegait.ops.conversion import Cast, Conversion, Encode, Quantize

_FLOAT_DISTURBANCE = 2e-5  # Of a value: well above what summing in another order leaves.
_DRAWS = 8
_MARGIN = 2
_MOST_AT_EDGES = 1 / 8  # Of the inputs of a float graph. More cannot lie on a threshold by chance.


def _has_float_arithmetic(graph: Graph) -> bool:
    inner = [node for node in graph.nodes if not isinstance(node.op, Conversion | Encode) and not node.op.aliases_input]
    return any(not node.is_quantized or node.op.scaling is Scaling.WIDE for node in inner)


@np.errstate(invalid="ignore", over="ignore")
def require_agreement(
    graph: Graph, x: np.ndarray, outputs: np.ndarray, problem: str, rounds_alike: bool = True
) -> None:
    """Raises CheckError, which starts with `problem`. `rounds_alike`: the other run's integer arithmetic is ours."""
    expected = evaluate(graph, x).reshape(-1, graph.output_size)
    actual = np.asarray(outputs, np.float32).reshape(len(expected), -1)
    if actual.shape != expected.shape:
        raise CheckError(f"{problem}: it has {actual.shape[1]} outputs for {expected.shape[1]}")
    noise = max((node.op.noise(node) for node in graph.nodes), default=0.0)
    wrong = _differences(graph, actual, expected, noise)
    if graph.is_quantized:
        is_excusable = _has_float_arithmetic(graph) or not rounds_alike
    else:
        is_excusable = wrong.mean() <= _MOST_AT_EDGES
    if wrong.any() and is_excusable:
        bounds = _MARGIN * _sensitivity(graph, x, expected, rounds_alike)
        wrong = _differences(graph, actual, expected, noise + bounds)
    if wrong.any():
        error = np.nan_to_num(np.abs(actual - expected)[wrong]).max()
        raise CheckError(f"{problem} on {wrong.sum()} of {len(wrong)} inputs, by up to {error:.3g}")


def _differences(graph: Graph, actual: np.ndarray, expected: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """For each sample. Each output is measured against its own size."""
    arrays = actual, expected, np.broadcast_to(noise, expected.shape)
    ports = zip(*(split_ports(graph.outputs, each).values() for each in arrays), strict=True)
    return np.any([differences(a, e, noise=n).reshape(len(a), -1).any(1) for a, e, n in ports], axis=0)


def _sensitivity(graph: Graph, x: np.ndarray, expected: np.ndarray, rounds_alike: bool) -> np.ndarray:
    """How far rounding can move each output of each sample."""
    draws = [_disturbed(graph, x, rounds_alike, seed, sign) for seed in range(_DRAWS // 2) for sign in (1, -1)]
    moved, bounds = np.nan_to_num(np.abs(np.reshape(draws, (_DRAWS, *expected.shape)) - expected)).max(0), []
    for tensor, values in split_ports(graph.outputs, moved).items():
        largest = values.reshape(len(values), -1).max(1, keepdims=True)
        if graph.is_quantized:  # One changed integer changes later ones at random, so any sample speaks for all.
            largest[:] = largest.max()
        bounds.append(largest.repeat(tensor.size, axis=1))
    return np.concatenate(bounds, axis=1)


def _disturbed(graph: Graph, x: np.ndarray, rounds_alike: bool, seed: int, sign: int) -> np.ndarray:
    random = np.random.default_rng(seed)

    def scaled(values: np.ndarray) -> np.ndarray:
        return (values * (1 + sign * _FLOAT_DISTURBANCE * random.choice((-1, 1), values.shape))).astype(np.float32)

    def step(node: Node, state: State, *activations: np.ndarray) -> tuple[np.ndarray, State]:
        if not node.op.keeps_values and not isinstance(node.op, Cast):
            activations = tuple(scaled(each) if each.dtype == np.float32 else each for each in activations)
        values, state = node.step(state, *activations)
        if node.output.quant and not node.op.aliases_input and (not rounds_alike or isinstance(node.op, Quantize)):
            steps = sign * random.integers(-1, 2, values.shape)
            values = np.clip(values + steps, *node.output.q.limits).astype(values.dtype)
        return values, state

    return evaluate(graph, x, step)
