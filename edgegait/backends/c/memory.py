"""The static memory plan: an offset in the arena for every buffer."""

import math
import random
from dataclasses import dataclass, field

from edgegait.backends.c.calls import Schedule, Span
from edgegait.backends.c.kernel import Overlap
from edgegait.backends.c.program import Buffer
from edgegait.backends.c.storage import Storage
from edgegait.ir import Tensor

_ALIGNMENT = 4
_OVERREAD_BYTES = 4  # Kernels read whole words.
_PLACEMENTS = 6000  # In all, over the orders that are tried.


@dataclass(eq=False)
class _Block:
    name: str
    size_bytes: int
    first_step: int
    last_step: int
    neighbours: list["_Block"] = field(default_factory=list)  # In use at the same time.
    may_overwrite: dict["_Block", Overlap] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    storage: Storage
    arena_bytes: int
    buffers: tuple[Buffer, ...]
    offsets: dict[Tensor | Schedule, int]  # Of each owner's buffer, and of each step's scratch memory.

    def place(self, span: Span) -> tuple[str, int]:
        """The pointer that a span is reached from, and its distance in bytes."""
        owner = self.storage.owner[span.tensor]
        return self.storage.callers.get(owner, "memory"), self.offsets.get(owner, 0) + span.position


def _blocks(steps: list[Schedule], storage: Storage) -> dict[Tensor | Schedule, _Block]:
    blocks: dict[Tensor | Schedule, _Block] = {}
    for index, step in enumerate(steps):
        for tensor in step.inputs:
            if block := blocks.get(storage.owner[tensor]):
                block.last_step = index
        for tensor, size_bytes in {step.output: storage.size_bytes(step.output), **step.row_buffers}.items():
            if size_bytes:
                blocks[tensor] = _Block(tensor.name, size_bytes, index, index)
        if step.scratch_bytes:
            blocks[step] = _Block("scratch", step.scratch_bytes, index, index)
        if step.output in blocks:
            blocks[step.output].may_overwrite = {blocks[t]: overlap for t, overlap in storage.overlaps(step).items()}
    live: list[_Block] = []
    for block in blocks.values():
        block.size_bytes = math.ceil(block.size_bytes / _ALIGNMENT) * _ALIGNMENT
        live = [other for other in live if other.last_step >= block.first_step]
        for other in live:
            other.neighbours.append(block)
            block.neighbours.append(other)
        live.append(block)
    return blocks


def _next_allowed(block: _Block, offset: int, other: _Block, other_offset: int) -> int:
    """The least offset, from this one on, that `other` does not rule out."""
    clear = other_offset + other.size_bytes
    if offset + block.size_bytes <= other_offset or offset >= clear:
        return offset
    overlap = block.may_overwrite.get(other) or other.may_overwrite.get(block)
    if overlap is None:
        return clear
    if block in other.may_overwrite:
        offset = max(offset, other_offset + overlap.lead_bytes)
    offset += (other_offset - offset) % math.lcm(overlap.period_bytes, _ALIGNMENT)
    is_late = other in block.may_overwrite and offset + overlap.lead_bytes > other_offset
    return clear if is_late else min(offset, clear)


def _first_fit(order: list[_Block]) -> dict[_Block, int]:
    offsets: dict[_Block, int] = {}
    for block in order:
        offset, tried = 0, None
        while offset != tried:
            tried = offset
            for other in block.neighbours:
                if other in offsets:
                    offset = _next_allowed(block, offset, other, offsets[other])
        offsets[block] = offset
    return offsets


def _extent(offsets: dict[_Block, int]) -> int:
    return max((offset + block.size_bytes for block, offset in offsets.items()), default=0)


def plan(steps: list[Schedule], storage: Storage) -> Layout:
    """First fit in a few natural orders, then in seeded variations of the best, until the lower bound is met."""
    blocks = _blocks(steps, storage)
    by_time = list(blocks.values())
    by_size = sorted(by_time, key=lambda block: -block.size_bytes)
    tensors_backwards = sorted(by_time, key=lambda block: (block.first_step == block.last_step, -block.first_step))
    best = min(map(_first_fit, (by_size, tensors_backwards, by_time[::-1], by_time)), key=_extent)
    bound, generator = max(map(storage.peak_bytes, steps)) + 4 * _ALIGNMENT, random.Random(0)
    for _ in range(_PLACEMENTS // max(len(by_time), 10)):
        if _extent(best) <= bound:
            break
        order = list(best)
        highest = max(order, key=lambda block: best[block] + block.size_bytes)
        for moved in generator.sample([highest, *highest.neighbours, generator.choice(order)], 2):
            order.remove(moved)
            order.insert(generator.choice((0, generator.randrange(len(order) + 1))), moved)
        best = min(_first_fit(order), best, key=_extent)
    buffers = tuple(Buffer(b.name, best[b], b.size_bytes, b.first_step, b.last_step) for b in by_time)
    return Layout(storage, _extent(best) + _OVERREAD_BYTES, buffers, {key: best[b] for key, b in blocks.items()})
