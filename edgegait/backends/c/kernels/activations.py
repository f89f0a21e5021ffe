"""Kernels for functions of one value."""

from collections.abc import Iterator

from edgegait.backends.c.assembly import Routine, pieces
from edgegait.backends.c.kernel import Kernel, Overlap, kernels_for
from edgegait.backends.c.unit import TEMPLATES, Unit
from edgegait.ir import Node
from edgegait.ops.activations import Pointwise


@kernels_for(Pointwise)
def through_table(node: Node) -> Iterator[Kernel]:
    op, count = node.op, node.output.size
    assert isinstance(op, Pointwise)

    def write(r: Routine) -> None:
        x, y, table = r.pointers("const int8_t *x", "int8_t *y", "const int8_t *table_centre")
        for lanes, passes in pieces(count, 4):
            for _ in r.repeat(passes):
                indices = [r.load(x, lane, "ldrsb") for lane in range(lanes)]
                values = [r.look_up(table.register, index, "ldrb") for index in indices]
                for lane, value in enumerate(values):
                    r.store(value, y, lane, "strb")
                x.skip(lanes)
                y.skip(lanes)

    def table(c: Unit) -> str:
        return c.table("table", op.table(node), "int8")

    if node.is_quantized:
        yield Kernel(
            "table of 256 values",
            lambda c: f"for (int i = 0; i < {count}; i++) y[i] = {table(c)}[x0[i] + 128];",
            cycles=4.5 * count,
            flash_bytes=350,
            tuned=lambda c: f"{c.routine('look_up', write)}(x0, y, {table(c)} + 128);",
            overlap=Overlap(),
            flash_reads=count,
        )


@kernels_for(Pointwise)
def in_float(node: Node) -> Iterator[Kernel]:
    formula = type(node.op).__name__

    def code(c: Unit) -> str:
        value = c.render(f"activations.{formula}", op=node.op).strip()
        return f"for (int i = 0; i < {node.output.size}; i++) {{\nconst float x = x0[i];\ny[i] = {value};\n}}"

    if not node.is_quantized and formula in TEMPLATES.get_template("activations.c.j2").blocks:
        yield Kernel("float", code, 50 * node.output.size, 200, overlap=Overlap())
