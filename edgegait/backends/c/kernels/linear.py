"""Convolutions and dense layers as plain loops: the portable version of every tuned integer kernel."""

from collections.abc import Iterator
from dataclasses import replace

from edgegait.backends.c.kernel import Code, Kernel, Overlap, constant_bytes, kernels_for
from edgegait.backends.c.kernels import expressions, portable
from edgegait.backends.c.kernels.filters import prepare
from edgegait.backends.c.kernels.geometry import Geometry
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.linear import Conv, Linear
from edgegait.ops.pooling import MaxPool


def _is_usual(node: Node, geometry: Geometry) -> bool:
    return node.inputs[0].dtype == "int8" and geometry.sees_input_everywhere and prepare(node) is not None


def twin(node: Node, geometry: Geometry, *, staged: bool = False, pool: tuple[int, int] = (1, 1)) -> Code:
    """With `staged`, each group's input is first copied to scratch memory, so that the output may overwrite it."""
    op, (x, weights, bias) = node.op, node.inputs
    assert isinstance(op, Linear)

    def code(c: Unit) -> str:
        if _is_usual(node, geometry) and (filters := prepare(node)):
            return portable.layer(c, geometry, filters, x.q.zero_point, staged=staged, pool=pool)
        steps = expressions.rescaled(c, "best", op.rescale(node), "filter")
        return c.render(
            "linear.integer",
            g=geometry,
            staged=staged,
            pool=pool,
            weights=c.table("weights", weights.values),
            biases=c.table("biases", bias.values),
            value_type=x.dtype,
            sum_type=bias.dtype,
            value=expressions.centred("pixel[k]", x),
            result=expressions.to_integers(c, steps, node.output, op.bounds),
        )

    return code


def with_pool(node: Node, pool: Node | None) -> tuple[Geometry, tuple[int, int]] | None:
    """The outputs that a following max pool reads, and its size, if its windows are small and lie side by side."""
    g = Geometry.of(node)
    if not pool:
        return g, (1, 1)
    windows = Geometry.of(pool)
    down, across = windows.rows, windows.columns
    overlaps = any(axis.stride != axis.taps and axis.positions > 1 for axis in (down, across))
    if windows.taps > 16 or overlaps or any(axis.is_padded or axis.dilation > 1 for axis in (down, across)):
        return None
    rows = replace(g.rows, positions=down.positions * down.taps)
    columns = replace(g.columns, positions=across.positions * across.taps)
    return replace(g, rows=rows, columns=columns), (down.taps, across.taps)


def _plain(node: Node, g: Geometry, pool: tuple[int, int]) -> Iterator[Kernel]:
    x, method = node.inputs[0], "plain loops" + ", pooled" * (pool != (1, 1))
    macs = g.pixels * node.inputs[1].size
    cycles = portable.cycles(g) if _is_usual(node, g) else 12 * macs + (50 + 12 * g.taps) * node.output.size
    flash_bytes = constant_bytes(node) + 8 * g.filters + 600
    direct = Kernel(method, twin(node, g, pool=pool), cycles, flash_bytes, flash_reads=macs, is_fallback=True)
    yield replace(direct, overlap=Overlap(g.lead()) if g.groups == 1 and pool == (1, 1) and not node.is_int16 else None)
    if not node.is_int16 and (g.groups == 1 or g.channels == g.filters):
        # Groups that are taken one by one share no loops.
        yield replace(
            direct,
            method=f"{method}, from a copy of the input",
            portable=twin(node, g, staged=True, pool=pool),
            cycles=cycles + 8 * x.size + 70 * g.pixels * (g.groups - 1),
            scratch_bytes=x.size // g.groups,
            overlap=Overlap(-x.size, g.channels if g.groups > 1 else 1),
        )


@kernels_for(Linear, dtypes=("int8", "int16"))
def plain(node: Node) -> Iterator[Kernel]:
    """For a core without DSP instructions, and the rare layer whose scales or biases no tuned kernel can take."""
    if node.is_quantized:
        yield from _plain(node, Geometry.of(node), (1, 1))


@kernels_for(Conv, MaxPool)
def plain_pooled(node: Node, following: Node) -> Iterator[Kernel]:
    if node.is_quantized and (pooled := with_pool(node, following)):
        yield from _plain(node, *pooled)
