"""Products between activations, attention, and indices that are computed at run time."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from edgegait.errors import Refused
from edgegait.frontends.emitter import Value
from edgegait.frontends.onnx.registry import OnnxLayer, rule
from edgegait.ir import Shape, Tensor, constant
from edgegait.ops.arithmetic import Add, Multiply
from edgegait.ops.attention import MatMul
from edgegait.ops.movement import Select
from edgegait.ops.normalization import Softmax
from edgegait.ops.ranking import Gather, TopK


def _reshaped(layer: OnnxLayer, x: Value, shape: Shape) -> Any:
    return layer.reshape(x, shape) if isinstance(x, Tensor) else x.reshape(shape)


def _stacked(layer: OnnxLayer, x: Value, stack: Shape) -> Value:
    """The same matrices, repeated to fill these leading axes."""
    if not isinstance(x, Tensor):
        return np.broadcast_to(x, (*stack, *x.shape[-2:]))
    x = layer.reshape(x, (1,) * (len(stack) + 2 - len(x.shape)) + x.shape)
    for axis, size in enumerate(stack):
        x = layer.take(x, axis, np.arange(size) % x.shape[axis])
    return x


@rule("MatMul", activations=(0, 1))
def product(layer: OnnxLayer, a: Value, b: Value) -> Tensor:
    """NumPy's matmul."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, *a.shape[-2:-1], *b.shape[1:][-1:])
    if len(b.shape) > 1:
        b = layer.move_axis(b, -1, -2) if isinstance(b, Tensor) else b.swapaxes(-1, -2)
    rows = (_stacked(layer, x if len(x.shape) > 1 else _reshaped(layer, x, (1, -1)), stack) for x in (a, b))
    return layer.reshape(layer.add(MatMul(), *rows), shape or (1,))


@rule("Attention", activations=(0, 1, 2))
def attention(
    layer: OnnxLayer,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: np.ndarray | None = None,
    *past: Any,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> Tensor:
    """Written out step by step, as other exporters write it. `passes.attention` joins the steps."""
    if (
        softcap
        or any(given is not None for given in past)
        or not all(isinstance(x, Tensor) for x in (queries, keys, values))
    ):
        raise Refused("a cache, a soft cap and constant operands are not supported", "export for opset 22 or earlier")
    is_joined = len(queries.shape) == 3
    if is_joined:
        queries, keys, values = (
            layer.transpose(layer.reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))
            for x, heads in ((queries, q_num_heads), (keys, kv_num_heads), (values, kv_num_heads))
        )
    groups = np.arange(queries.shape[1]) * keys.shape[1] // queries.shape[1]
    keys, values = (layer.take(x, 1, groups) for x in (keys, values))
    scores = layer.binary(Multiply(), layer.add(MatMul(), queries, keys), scale or queries.shape[-1] ** -0.5)
    offsets = 0 if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    if is_causal:
        offsets = offsets + np.where(np.tri(scores.shape[-2], scores.shape[-1]), 0, -np.inf)
    if np.isneginf(np.atleast_1d(offsets)).all(-1).any():
        raise Refused("its mask leaves a query no key", "leave each query one")
    scores = layer.binary(Add(), scores, offsets) if np.any(offsets) else scores
    result = product(layer, layer.add(Softmax(), scores), values)
    return layer.reshape(layer.move_axis(result, 1, 2), (*result.shape[:3:2], -1)) if is_joined else result


@rule("TopK")
def top_k(layer: OnnxLayer, x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    rows = layer.move_axis(x, axis, -1)
    indices = layer.add(TopK(int(np.asarray(k).item())), rows if largest else layer.binary(Multiply(), rows, -1.0))
    values = layer.add(Gather(len(x.shape) - 1), rows, indices)
    return [layer.move_axis(result, -1, axis) for result in (values, indices)]


def _gathered(layer: OnnxLayer, x: Value, indices: Tensor, axis: int) -> Tensor:
    indices = indices if indices.dtype == "int32" else layer.cast(layer.cast(indices, "float32"), "int32")
    if not isinstance(x, Tensor):
        x = constant(f"{layer.name}.table", x.astype(np.float32 if x.dtype.kind == "f" else np.int32))
    return layer.add(Gather(axis), x, indices)


@rule("Gather", activations=(0, 1))
def gather(layer: OnnxLayer, x: Value, indices: Tensor, axis: int = 0) -> Tensor:
    axis = normalize_axis_index(axis, len(x.shape))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    blocks = _reshaped(layer, x, (math.prod(before), x.shape[axis], math.prod(after)))
    taken = _gathered(layer, blocks, layer.reshape(indices, (1, -1, 1)), 1)
    return layer.reshape(taken, (*before, *indices.shape, *after))


@rule("GatherND", activations=(0, 1))
def gather_nd(layer: OnnxLayer, x: Value, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """As PyTorch writes table[indices]."""
    if batch_dims or indices.shape[-1] > 1:
        raise Refused("only the first axis can be indexed", "use index_select or gather")
    return gather(layer, x, layer.reshape(indices, indices.shape[:-1] or (1,)))


@rule("GatherElements", activations=(0, 1))
def gather_elements(layer: OnnxLayer, x: Value, indices: Tensor, axis: int = 0) -> Tensor:
    axis = normalize_axis_index(axis, len(x.shape))
    for other, size in enumerate(indices.shape):
        if other != axis:
            x = layer.take(x, other, range(size)) if isinstance(x, Tensor) else x.take(range(size), other)
    # ONNX cannot broadcast indices, so exporters repeat them. Those copies would take four bytes for each value.
    while (node := layer.builder.producer.get(indices)) and isinstance(node.op, Select) and node.op.axis != axis:
        if node.inputs[0].shape[node.op.axis] > 1:
            break
        indices = node.inputs[0]
    return _gathered(layer, x, indices, axis)
