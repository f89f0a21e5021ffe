"""The kernel that scales features to the levels which packed forests and machines read."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.assembly import Pointer, Routine, pieces
from edgegait.backends.c.kernel import Kernel, constant_bytes, kernels_for
from edgegait.backends.c.kernels.sparse_rows import narrowed
from edgegait.backends.c.scheduler import Register
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.movement import Select
from edgegait.ops.svm_knn import Levels

_LANES = 2  # They hide each other's latency, and share a store.
_CYCLES_EACH, _CYCLES_TO_CHOOSE, _CODE_BYTES = 12, 2, 130


def level_function(c: Unit, op: Levels) -> str:
    """In portable C, from a scaled feature to its level."""
    return c.define(op, "level", lambda name: text.indent(c.render("levels.level", name=name, op=op)))


def coefficients(node: Node) -> np.ndarray:
    """A row for each feature: its origin and its gain."""
    return np.stack([tensor.values for tensor in node.inputs[1:]], 1)


def _features(r: Routine, x: Pointer, columns: Pointer | None, column_bytes: int, lanes: int) -> list[Register]:
    """As words, since the FPU's own load would fault where the caller's floats are not aligned."""
    if columns is None:
        words = [r.load(x, 4 * lane) for lane in range(lanes)]
        x.skip(4 * lanes)
        return words
    mnemonic = {1: "ldrb", 2: "ldrh", 4: "ldr"}[column_bytes]
    places = [r.load(columns, column_bytes * lane, mnemonic) for lane in range(lanes)]
    columns.skip(column_bytes * lanes)
    return [r.look_up(x.register, place) for place in places]


def _write(op: Levels, count: int, columns: np.ndarray | None, r: Routine) -> None:
    x, pairs, y = r.pointers("const float *x", "const float *pairs", "int16_t *y")
    column = None if columns is None else r.pointer(r.argument(f"const {text.c_type(columns.dtype)} *columns"))
    offsets = r.constant(-op.lowest * 0x10001)
    for lanes, passes in pieces(count, _LANES):
        for _ in r.repeat(passes):
            words = _features(r, x, column, 0 if columns is None else columns.itemsize, lanes)
            loaded = [r.load(pairs, 4 * at, "vldr") for at in range(2 * lanes)]
            steps = [r.op("vmov", word) for word in words]
            for mnemonic, operands in ("vsub.f32", loaded[::2]), ("vmul.f32", loaded[1::2]):
                steps = [r.op(mnemonic, each, operand) for each, operand in zip(steps, operands, strict=True)]
            steps = [r.op("vcvtr.s32.f32", each) for each in steps]
            halves = [r.op("usat", op.bits, r.op("vmov", each, into=Register())) for each in steps]
            joined = r.op("pkhbt", *halves, "lsl #16") if lanes == 2 else halves[0]
            r.store(r.op("usub16", joined, offsets), y, 0, "str" if lanes == 2 else "strh")
            pairs.skip(8 * lanes)
            y.skip(2 * lanes)


@kernels_for(Levels)
def levels(node: Node, columns: np.ndarray | None = None) -> Iterator[Kernel]:
    op, count = node.op, node.output.size
    assert isinstance(op, Levels)

    def code(c: Unit, tuned: bool) -> str:
        pairs = c.table("coefficients", coefficients(node))
        chosen = None if columns is None else c.table("columns", columns)
        if tuned:
            routine = c.routine("scale", partial(_write, op, count, columns))
            return f"{routine}({', '.join(filter(None, ['x0', pairs, 'y', chosen]))});"
        return c.render("levels.levels", level=level_function(c, op), count=count, pairs=pairs, columns=chosen)

    table_bytes, choosing_cycles = (0, 0) if columns is None else (columns.nbytes, _CYCLES_TO_CHOOSE)
    yield Kernel(
        "scale each feature",
        partial(code, tuned=False),
        (_CYCLES_EACH + choosing_cycles) * count,
        _CODE_BYTES + constant_bytes(node) + table_bytes,
        tuned=partial(code, tuned=True),
        takes_unaligned=True,
        needs_fpu=True,
    )


@kernels_for(Select, Levels)
def chosen_levels(select: Node, node: Node) -> Iterator[Kernel]:
    assert isinstance(select.op, Select)
    yield from levels(node, narrowed(np.array(select.op.indices)))
