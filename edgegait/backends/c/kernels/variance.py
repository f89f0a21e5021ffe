"""The kernel for the squared difference of two int8 tensors."""

from collections.abc import Iterator

from edgegait.backends.c.kernel import Kernel, constant_bytes, kernels_for
from edgegait.backends.c.kernels import expressions
from edgegait.backends.c.kernels.arithmetic import _in_place, _loops
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.variance import SquaredDifference


@kernels_for(SquaredDifference)
def squared_difference(node: Node) -> Iterator[Kernel]:
    op = node.op
    assert isinstance(op, SquaredDifference)
    *of_inputs, of_output = op.rescales(node)

    def statements(c: Unit, target: str) -> str:
        widened = (
            f"{expressions.centred(v, t)} * {1 << op.HEADROOM_BITS}" for v, t in zip("ab", node.inputs, strict=True)
        )
        a, b = (expressions.rescaled(c, value, rescale) for value, rescale in zip(widened, of_inputs, strict=True))
        result = expressions.to_int8(c, expressions.rescaled(c, "gap * gap", of_output), node.output, op.bounds)
        return f"const int32_t gap = {a} - {b};\n{target} = {result};"

    code = _loops(node, "int32_t", statements)
    yield Kernel(
        "rescale, subtract and square", code, 50 * node.output.size, 200 + constant_bytes(node), overlap=_in_place(node)
    )
