"""Conventions of the TFLite format that its reader and its writer must agree on."""

from ai_edge_litert.schema_py_generated import ActivationFunctionType

from edgegait.ir import Shape
from edgegait.ops.common import RELU, UNBOUNDED, Bounds, Pads, Window

FUSED_BOUNDS: dict[int, Bounds] = {
    ActivationFunctionType.NONE: UNBOUNDED,
    ActivationFunctionType.RELU: RELU,
    ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
    ActivationFunctionType.RELU6: (0.0, 6.0),
}


def same_pads(window: Window, extent: Shape) -> Pads:
    """SAME padding: one position for each stride, with any odd value at the end."""
    axes = zip(extent, window.spans, window.strides, strict=True)
    totals = [max((size - 1) // stride * stride + span - size, 0) for size, span, stride in axes]
    return tuple((total // 2, total - total // 2) for total in totals)
