"""Kernels for support vector machines and nearest neighbours. Both measure distances to a few vectors at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from edgegait.backends.c import text
from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernel import Kernel, kernels_for
from edgegait.backends.c.kernels.sparse_rows import Rows, narrowed
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops import svm_knn

_LANES = 4  # Vectors that share each load of the input.
_BATCH = 32  # Distances that are kept at a time.


@dataclass(frozen=True, eq=False)
class _Distances:
    """Scratch memory holds a batch of distances, the input as the tuned routine wants it, then the caller's part."""

    vectors: np.ndarray
    kind: Literal["squares", "magnitudes", "products"] = "squares"  # What is summed over the features.

    @property
    def manhattan(self) -> bool:
        return self.kind == "magnitudes"

    @property
    def is_bytes(self) -> bool:
        return self.vectors.dtype == np.int8

    @property
    def stride(self) -> int:
        """Rows of bytes are padded to whole words."""
        return self.vectors.shape[1] + -self.vectors.shape[1] % 4 * self.is_bytes

    @property
    def scratch_bytes(self) -> int:
        return 4 * _BATCH + 2 * self.stride * self.is_bytes

    def table(self, c: Unit) -> str:
        rows = np.pad(self.vectors, ((0, -len(self.vectors) % _LANES), (0, self.stride - self.vectors.shape[1])))
        if not self.is_bytes:
            return c.table("vectors", rows)
        values = text.initializer(rows.view(np.uint8) ^ 0x80)
        return c.define(self, f"{c.layer}_vectors", lambda name: c.render("svm_knn.bytes", name=name, values=values))

    def routine(self, r: Routine) -> None:
        """Each word of a vector is four features: one USADA8, or two pairs of halves and two SMLADs."""
        query, vectors, distances = r.pointers("const void *query", "const void *vectors", "void *distances")
        query_bytes = 4 if self.manhattan else 8
        for _ in r.repeat(r.argument("int blocks")):
            sums = [r.constant(0) for _ in range(_LANES)]
            for _ in r.walk(self.stride // 4, (query, query_bytes), (vectors, 4)):
                given = [r.load(query, offset) for offset in range(0, query_bytes, 4)]
                for total, word in zip(sums, [r.load(vectors, n * self.stride) for n in range(_LANES)], strict=True):
                    if self.manhattan:
                        r.op("usada8", given[0], word, total, into=total)
                        continue
                    for halves, rotation in zip(given, ([], ["ror #8"]), strict=True):
                        if self.kind == "products":
                            r.op("smlad", r.op("uxtb16", word, *rotation), halves, total, into=total)
                        else:
                            differences = r.op("uxtab16", halves, word, *rotation)
                            r.op("smlad", differences, differences, total, into=total)
            for lane, total in enumerate(sums):
                r.store(total, distances, 4 * lane)
            vectors.skip(_LANES * self.stride)
            distances.skip(4 * _LANES)

    def kernel(self, block: str, cycles_each: float, flash_bytes: int, scratch_bytes: int, **context: Any) -> Kernel:
        """A kernel whose block calls `prepare` once, and `measure` for each batch. The costs are the block's own."""
        count = len(self.vectors)

        def code(c: Unit, tuned: bool) -> str:
            routine = tuned and c.routine("distances", self.routine, calls=count / _LANES)
            known = {"d": self, "count": count, "batch": _BATCH, "lanes": _LANES, "svm_knn": svm_knn}
            parts = {
                part: c.render(f"svm_knn.{part}", routine=routine, vectors=self.table(c), **known)
                for part in ("prepare", "measure")
            }
            return c.render(f"svm_knn.{block}", **parts, **known, **context)

        tuned_cycles = 0.65 if self.manhattan else 1.5
        instruction = "USADA8" if self.manhattan else "SMLAD"
        return Kernel(
            instruction if self.is_bytes else f"{self.vectors.dtype} vectors",
            partial(code, tuned=False),
            cycles=count * (self.stride * (tuned_cycles if self.is_bytes else 6.5) + cycles_each),
            flash_bytes=count * self.stride * self.vectors.itemsize + flash_bytes + 1000 * self.is_bytes,
            tuned=partial(code, tuned=True) if self.is_bytes else None,
            scratch_bytes=self.scratch_bytes + scratch_bytes,
            flash_reads=self.vectors.nbytes / 4,
        )


@kernels_for(svm_knn.Machine)
def machine(node: Node) -> Iterator[Kernel]:
    op, (vectors, weights, bias) = node.op, (tensor.values for tensor in node.inputs[1:])
    assert isinstance(op, svm_knn.Machine)
    rows, targets = Rows(weights), narrowed(op.targets(weights.shape[1]))
    tables = {"ends": narrowed(np.cumsum(op.groups)), "targets": targets, "bias": bias}
    flash_bytes = rows.flash_bytes + sum(table.nbytes for table in tables.values()) + 600
    cycles_each = 75 + 14 * rows.values_per_row + 18 * targets.size / len(vectors)
    distances = _Distances(vectors, "squares" if isinstance(op, svm_knn.Rbf) else "products")
    yield distances.kernel("machine", cycles_each, flash_bytes, 4 * weights.shape[1], op=op, rows=rows, **tables)


@kernels_for(svm_knn.Neighbours)
def neighbours(node: Node) -> Iterator[Kernel]:
    op, (vectors, targets) = node.op, (tensor.values for tensor in node.inputs[1:])
    assert isinstance(op, svm_knn.Neighbours)
    targets = narrowed(targets) if op.classes else targets
    context = {"op": op, "targets": targets, "outputs": node.output.size}
    distances = _Distances(vectors, "magnitudes" if op.manhattan else "squares")
    yield distances.kernel("neighbours", 17, targets.nbytes + 450, 8 * op.count, **context)


@kernels_for(svm_knn.Vote)
def vote(node: Node) -> Iterator[Kernel]:
    code = partial(Unit.render, node=node, classes=node.output.size, svm_knn=svm_knn)
    cycles = 24 * node.inputs[0].size + 60 * node.output.size
    yield Kernel("one against one", lambda c: code(c, "svm_knn.vote"), cycles, 300, None, node.output.size_bytes)


@kernels_for(svm_knn.Coupling)
def coupling(node: Node) -> Iterator[Kernel]:
    classes = node.output.size
    cycles = 70 * classes**2 + 4 * 32 * classes**2  # About four sweeps.
    yield Kernel(
        "pairwise coupling",
        lambda c: c.render("svm_knn.coupling", op=node.op, classes=classes),
        cycles,
        flash_bytes=750,
        scratch_bytes=4 * classes * (classes + 1),
    )
