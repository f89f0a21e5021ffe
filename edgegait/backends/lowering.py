"""What the TFLite and ONNX writers share: a table of lowerings, and the check of a written file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgegait.discovery import import_all
from edgegait.errors import CheckError, Refused
from edgegait.evaluation.tolerances import noise_of
from edgegait.ir import Graph, Node, Op, Tensor
from edgegait.ops.activations import Sigmoid, Tanh
from edgegait.ops.common import centred
from edgegait.ops.recurrent import Recurrent, gate_rescale

Lowering = Callable[..., Any]
USE_C = "use the C back end"
_FLOAT_TOLERANCE = 1e-3  # Of a layer's largest value: runtimes sum in another order, and approximate functions.
_FEEDBACK_GAIN = 4  # A recurrent layer carries each step's difference into the next.


class Lowerings:
    """A decorator that files a function under operator classes. Every module of the package may use it."""

    def __init__(self, package: str, format_title: str) -> None:
        self._package, self._format_title = package, format_title
        self._table: dict[type, Lowering] = {}

    def __call__(self, *ops: type[Op]) -> Callable[[Lowering], Lowering]:
        def register(function: Lowering) -> Lowering:
            self._table.update(dict.fromkeys(ops, function))
            return function

        return register

    def find(self, op: Op) -> Lowering:
        import_all(self._package)
        for kind in type(op).__mro__:
            if kind in self._table:
                return self._table[kind]
        raise Refused(f"{self._format_title} has no such operator")


def _interpolation_steps(node: Node) -> float:
    """How far LiteRT's int16 table can be from a curve that rises and bends no more than tanh.

    Its knots are 128 inputs apart, and may be misplaced by one input and one output.
    """
    step = node.inputs[0].q.scale
    return 1 + (step + 0.77 * (128 * step) ** 2 / 8) / node.output.q.scale


def _computed(node: Node, inputs: list[np.ndarray]) -> np.ndarray:
    if not node.op.keeps_state:
        return node.run(*inputs)
    state, results = None, []
    for sample in zip(*inputs, strict=True):
        result, state = node.step(state, *(each[None] for each in sample))
        results.append(result)
    return np.concatenate(results)


def _after_saturation(node: Node, inputs: list[np.ndarray]) -> np.ndarray:
    """The samples in which an LSTM's recurrent product has passed int16. TFLite Micro cuts it there, and LiteRT not."""
    assert isinstance(node.op, Recurrent)
    states, recurrent = _computed(replace(node, op=replace(node.op, last_only=False)), inputs), node.inputs[2]
    products = gate_rescale(node.output.q, recurrent)(centred(states, node.output) @ recurrent.values.T)
    passes = (np.abs(products) >= 1 << 15).any((1, 2))
    if not node.op.keeps_state:
        return passes
    return np.cumsum(passes) > (passes if states.shape[1] == 1 else 0)  # A state acts on the step after its own.


def check_layers(graph: Graph, found: Mapping[Tensor, np.ndarray], runtime: str, steps: int = 0) -> None:
    """Compare each activation that a runtime computed with the reference, run on that runtime's own inputs.

    So an error does not spread, and the first layer at fault is named. Integers must be equal, or for a runtime
    that rounds in its own way, each within `steps`, and within half of that on average. The samples of a graph with
    state are the steps of one sequence.
    """
    values = {tensor: value.reshape(-1, *tensor.shape) for tensor, value in found.items()}
    for node in graph.nodes:
        if not all(tensor in values for tensor in node.activations):
            continue
        inputs = [values[tensor] for tensor in node.activations]
        expected = _computed(node, inputs)
        actual = values.setdefault(node.output, expected)
        if expected.dtype.kind == "f":
            peak = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
            tolerance = _FLOAT_TOLERANCE * peak + noise_of(node, inputs)
            agrees = np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
        else:
            errors = np.abs(actual.astype(np.int64) - expected)
            if steps and isinstance(node.op, Sigmoid | Tanh):  # At coarse scales the reference saturates early.
                true = node.op.forward(node.inputs[0].q.dequantize(values[node.inputs[0]]))
                errors = np.minimum(errors, np.abs(actual.astype(np.int64) - node.output.q.quantize(true)))
            if steps and isinstance(node.op, Recurrent):
                errors[_after_saturation(node, inputs)] = 0
            most_steps = steps * _FEEDBACK_GAIN if isinstance(node.op, Recurrent) else steps
            if steps and node.is_int16 and isinstance(node.op, Sigmoid | Tanh):
                errors = np.maximum(errors - _interpolation_steps(node), 0)
            agrees = errors.max() <= most_steps and errors.mean() <= steps / 2
        if not agrees:
            error = np.abs(actual.astype(np.float64) - expected).max()
            raise CheckError(f"{runtime} differs from the reference at {node.name} ({node.op.title}), by {error:.3g}")
    for each in (each for each in graph.feedback if each.tensor in values and each.next in values):
        handed_on = [each.initial, *values[each.next][:-1]]
        rounding = 1e-6 * (each.tensor.dtype == "float32" and each.initial.any())  # ONNX passes it as an offset.
        if not np.allclose(values[each.tensor], handed_on, rounding, rounding * np.abs(each.initial).max(), True):
            raise CheckError(f"{runtime} does not carry {each.tensor.name} from one call to the next")
