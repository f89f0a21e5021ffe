"""The arena that TFLite Micro needs for a file."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgegait.runtimes import tflite as runtimes
from edgegait.runtimes.conventions import DTYPES, OPERATORS

# Bookkeeping, rounded up from what TFLite Micro takes on a 64-bit host.
_FIXED_BYTES = 2048
_TENSOR_BYTES = 32
_OPERATOR_BYTES = 256
_SCALE_BYTES = 8
_LSTM_BYTES = 2048


@lru_cache(maxsize=1)
def arena(content: bytes) -> tuple[int, bool]:
    """Its size in bytes, and whether that was measured: otherwise it is an estimate."""
    return (runtimes.micro_arena_bytes(content), True) if runtimes.has_micro() else (estimate(content), False)


def estimate(content: bytes) -> int:
    """Bookkeeping, and the most bytes that are alive at once with 30% more for gaps between them."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    first, last = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
    kept_bytes = _FIXED_BYTES + _TENSOR_BYTES * len(graph.tensors) + _OPERATOR_BYTES * len(graph.operators)
    alive_bytes = np.zeros(len(graph.operators), np.int64)
    for step, operator in enumerate(graph.operators):
        first |= dict.fromkeys(operator.outputs, step)
        last |= dict.fromkeys((*operator.inputs, *operator.outputs), step)
        result, kind = (
            graph.tensors[operator.outputs[0]],
            OPERATORS[model.operatorCodes[operator.opcodeIndex].builtinCode],
        )
        if kind.endswith("CONV_2D"):
            kept_bytes += _SCALE_BYTES * result.shape[-1]
        elif kind.endswith("LSTM"):  # The state, and four gates of scratch.
            kept_bytes += _LSTM_BYTES + 6 * _size_bytes(graph.tensors[operator.inputs[19]])
        elif kind in ("MEAN", "SUM"):
            alive_bytes[step] += 4 * math.prod(result.shape)
    for index, step in first.items():
        alive_bytes[step : last[index] + 1] += _size_bytes(graph.tensors[index])
    return int(kept_bytes + 1.3 * alive_bytes.max()) // 16 * 16 + 16


def _size_bytes(tensor: Any) -> int:
    return math.prod(tensor.shape.tolist()) * np.dtype(DTYPES[tensor.type]).itemsize
