"""Kernels of a gait embedding. In a quantized model, neither stores a series in float."""

from collections.abc import Iterator

from edgegait.backends.c.kernel import Kernel, kernels_for
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.conversion import Dequantize, Encode
from edgegait.ops.gait import EPSILON, GravityFrame, Rms

_MOST_ROWS = 1 << 15  # Of squares up to 255², in a sum of 32 bits.


@kernels_for(GravityFrame)
@kernels_for(GravityFrame, Encode)
def gravity_frame(frame: Node, encode: Node | None = None) -> Iterator[Kernel]:
    (rows, axes), channels = frame.inputs[0].shape, frame.output.width
    coefficients = encode.op.coefficients(encode) if encode and isinstance(encode.op, Encode) else None
    context = {"rows": rows, "axes": axes, "channels": channels, "coefficients": coefficients, "epsilon": EPSILON}
    yield Kernel(
        "one pass on the FPU, straight to int8" if encode else "one pass on the FPU",
        lambda c: c.render("gait.gravity_frame", **context),
        cycles=rows * (15 + channels * (36 if encode else 30)),
        flash_bytes=100 + 90 * channels,
        takes_unaligned=True,
    )


@kernels_for(Rms)
def rms(node: Node) -> Iterator[Kernel]:
    rows, channels = node.inputs[0].shape
    yield Kernel(
        "float",
        lambda c: c.render("gait.rms", rows=rows, channels=channels),
        cycles=channels * (9 * rows + 25),
        flash_bytes=70,
    )


@kernels_for(Dequantize, Rms)
def integer_rms(dequantize: Node, _: Node) -> Iterator[Kernel]:
    (x,) = dequantize.inputs
    rows, channels = x.shape

    def code(c: Unit) -> str:
        return c.render("gait.integer_rms", rows=rows, channels=channels, quant=x.q)

    if channels % 4 == 0 and rows <= _MOST_ROWS:
        yield Kernel("integer sums, four channels to a word", code, channels * (3 * rows + 35), 90)
