"""Kernels that only move values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from edgegait.backends.c import text
from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernel import Kernel, Overlap, constant_bytes, kernels_for
from edgegait.backends.c.text import Nest, strides
from edgegait.backends.c.unit import Unit
from edgegait.ir import Array, Node, Shape, Tensor
from edgegait.ops.movement import Concat, Movement, Pad, Select, Slice, Transpose

_LOOP_CYCLES = 8
_SHORTEST_BLOCK_BYTES = 12  # Shorter runs are not worth a call.


@dataclass(frozen=True)
class Copy(Movement):
    """Brings the caller's input into the arena."""

    def shape(self, x: Tensor) -> Shape:
        return x.shape

    def forward(self, x: Array) -> Array:
        return x


def block_copy(c: Unit, size_bytes: int, calls: float = 1) -> str:
    """The name of a routine (source, target) that copies exactly this many bytes, in rising order."""

    def write(r: Routine) -> None:
        source, target = r.pointers("const void *source", "void *target")
        for _ in r.repeat(size_bytes // 4):
            r.store(r.load(source), target)
            source.skip(4)
            target.skip(4)
        for offset in range(size_bytes % 4):
            r.store(r.load(source, offset, "ldrb"), target, offset, "strb")

    return c.routine("copy", write, calls)


@cache
def copy_kernel(size_bytes: int) -> Kernel:
    return Kernel(
        "copy",
        lambda c: c.render("movement.bytes", size_bytes=size_bytes),
        cycles=size_bytes + 20,
        flash_bytes=60,
        tuned=lambda c: f"{block_copy(c, size_bytes)}(x0, y);",
        overlap=Overlap(),
        takes_unaligned=True,
    )


@kernels_for(Copy)
def copy(node: Node) -> Iterator[Kernel]:
    yield copy_kernel(node.output.size_bytes)


@dataclass(frozen=True)
class _Move:
    """A strided copy from one input. Offsets and strides count values."""

    operand: int
    shape: Sequence[int]
    source_strides: Sequence[int]
    target_strides: Sequence[int]
    source_offset: int = 0
    target_offset: int = 0

    @property
    def outer_rank(self) -> int:
        """How many leading axes remain outside the run that is contiguous on both sides."""
        rank, dense = len(self.shape), strides(self.shape)
        while rank and (
            self.shape[rank - 1] == 1
            or self.source_strides[rank - 1] == self.target_strides[rank - 1] == dense[rank - 1]
        ):
            rank -= 1
        return rank

    def code(self, c: Unit, node: Node, in_blocks: bool) -> str:
        run_bytes = math.prod(self.shape[self.outer_rank :]) * node.output.size_bytes // node.output.size
        rank = self.outer_rank if in_blocks and run_bytes >= _SHORTEST_BLOCK_BYTES else None
        nest = Nest(self.shape[:rank], self.source_strides[:rank], self.target_strides[:rank])
        source = f"{c.operand(node, self.operand)}[{self.source_offset} + {nest.index[0]}]".replace("[0 + ", "[")
        target = f"y[{self.target_offset} + {nest.index[1]}]".replace("[0 + ", "[")
        if rank is None:
            return f"{nest.open}\n{target} = {source};\n{nest.close}"
        routine = block_copy(c, run_bytes, math.prod(self.shape[:rank]))
        return f"{nest.open}\n{routine}(&{source}, &{target});\n{nest.close}"


def _moving(node: Node, moves: list[_Move], first: str = "", overlap: Overlap | None = None) -> Kernel:
    def code(c: Unit, in_blocks: bool) -> str:
        return "\n".join([first, *(move.code(c, node, in_blocks) for move in moves)])

    runs = sum(math.prod(move.shape[: move.outer_rank]) for move in moves)
    return Kernel(
        "strided copy",
        lambda c: code(c, False),
        cycles=min(node.output.size * _LOOP_CYCLES, runs * 16 + node.output.size_bytes)
        + bool(first) * node.output.size,
        flash_bytes=50 * len(moves) + constant_bytes(node),
        tuned=lambda c: code(c, True),
        overlap=overlap,
    )


@kernels_for(Transpose)
def transpose(node: Node) -> Iterator[Kernel]:
    assert isinstance(node.op, Transpose)
    source, shape = strides(node.inputs[0].shape), node.output.shape
    yield _moving(node, [_Move(0, shape, [source[axis] for axis in node.op.order], strides(shape))])


@kernels_for(Slice)
def slice_(node: Node) -> Iterator[Kernel]:
    assert isinstance(node.op, Slice)
    axes, shape = list(zip(node.op.ranges, strides(node.inputs[0].shape), strict=True)), node.output.shape
    start = sum(kept.start * stride for kept, stride in axes)
    move = _Move(0, shape, [kept.step * stride for kept, stride in axes], strides(shape), start)
    yield _moving(node, [move], overlap=Overlap() if all(kept.step > 0 for kept, _ in axes) else None)


@kernels_for(Concat)
def concat(node: Node) -> Iterator[Kernel]:
    assert isinstance(node.op, Concat)
    target, moves, offset = strides(node.output.shape), [], 0
    for index, part in enumerate(node.inputs):
        moves.append(_Move(index, part.shape, strides(part.shape), target, target_offset=offset))
        offset += part.shape[node.op.axis] * target[node.op.axis]
    yield _moving(node, moves)


@kernels_for(Pad)
def pad(node: Node) -> Iterator[Kernel]:
    assert isinstance(node.op, Pad)
    shape, target = node.inputs[0].shape, strides(node.output.shape)
    offset = sum(before * stride for (before, _), stride in zip(node.op.pads, target, strict=True))
    value = int(node.output.q.quantize(node.op.value)) if node.is_quantized else float(node.op.value)
    fill = f"for (int i = 0; i < {node.output.size}; i++) y[i] = {text.literal(value)};"
    yield _moving(node, [_Move(0, shape, strides(shape), target, target_offset=offset)], fill)


@kernels_for(Select)
def select(node: Node) -> Iterator[Kernel]:
    op, shape = node.op, node.inputs[0].shape
    assert isinstance(op, Select)
    dtype = "uint8" if shape[op.axis] <= 256 else "uint16" if shape[op.axis] <= 65536 else "int32"
    sizes = {"outer": math.prod(shape[: op.axis]), "extent": shape[op.axis], "inner": math.prod(shape[op.axis + 1 :])}
    yield Kernel(
        "indexed copy",
        lambda c: c.render(
            "movement.select", indices=c.table("indices", op.indices, dtype), count=len(op.indices), **sizes
        ),
        cycles=node.output.size * (_LOOP_CYCLES + 2),
        flash_bytes=50 + 2 * len(op.indices),
    )
