"""The kernel for forests, which walks trees stored as a stream of bytes.

A split is one record, three bytes for a packed forest that votes, and is followed by its first subtree, then its
second. Leaves take no record. Each split names the first leaf of its second subtree, so a walk ends at the leaf that
was named where it last went second. A small first subtree is passed by counting its splits. A large one needs a
distance: that "far" split has zeros for its kind and leaf, and a jump after it holds its leaf and the distance. A jump
also heads each tree.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from edgegait.backends.c.kernel import Kernel, kernels_for
from edgegait.backends.c.kernels.bitfields import WORD_BYTES, Record
from edgegait.backends.c.kernels.leaves import Leaves
from edgegait.backends.c.kernels.levels import coefficients, level_function
from edgegait.backends.c.kernels.sparse_rows import unrolling
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.movement import Select
from edgegait.ops.svm_knn import Levels
from edgegait.ops.trees import Forest, Trees

_CYCLES_PER_SPLIT = {"int16": 16, "float32": 24}
_CYCLES_TO_SCALE = 10
_MOST_COUNTED = 8  # Splits. More would save little flash, and fewer would save few cycles.
_LEAD_BYTES = WORD_BYTES - 1  # A read may start before the first record.


@dataclass(frozen=True, eq=False)
class _Stream:
    trees: Trees

    @cached_property
    def leaves(self) -> Leaves:
        return Leaves(self.trees)

    @cached_property
    def subtree_splits(self) -> np.ndarray:
        return self.trees.subtree_sums(np.ones(len(self.trees.features), int))

    @cached_property
    def is_far(self) -> np.ndarray:
        first, second = self.trees.children.T
        return (self.subtree_splits[np.maximum(first, -1)] > _MOST_COUNTED) & (second >= 0)

    @cached_property
    def split(self) -> Record:
        """Bit 0 of the kind says that the first child is a split, and bit 1 the second."""
        thresholds, is_float = self.trees.thresholds, self.trees.thresholds.dtype.kind == "f"
        return Record(
            kind=2,
            leaf=int(self.leaves.numbers.max()).bit_length(),
            feature=int(self.trees.features.max() | 1).bit_length(),
            missing=int(is_float),
            threshold=32 if is_float else int(np.maximum(thresholds, ~thresholds).max()).bit_length() + 1,
        ).filled()

    @cached_property
    def jump(self) -> Record:
        """Its distance runs from the start of its split, or of itself if it heads a tree."""
        roots = self.trees.roots
        splits, jumps = self.subtree_splits[roots], self.trees.subtree_sums(self.is_far.astype(int))[roots]
        longest_bytes = int((splits * self.split.size_bytes + (jumps + 1) * 2 * WORD_BYTES).max())
        return Record(leaf=self.split.fields["leaf"].bits, distance=longest_bytes.bit_length()).filled()

    @property
    def tag_bits(self) -> int:
        """Of the kind and the leaf together."""
        return self.split.fields["feature"].offset

    @property
    def can_be_tuned(self) -> bool:
        """The assembly takes all but the threshold from a split's first word, and a jump in one load."""
        fields = self.split.fields
        return not fields["missing"].bits and fields["threshold"].offset <= 32 and self.jump.size_bytes <= WORD_BYTES

    @property
    def size_bytes(self) -> int:
        jumps = int(self.is_far.sum()) + len(self.trees.roots)
        return _LEAD_BYTES + len(self.is_far) * self.split.size_bytes + jumps * self.jump.size_bytes

    def first_leaves(self, references: np.ndarray) -> np.ndarray:
        """The number of the leaf that each reference leads to by always going first."""
        references = references.copy()
        while (inner := np.flatnonzero(references >= 0)).size:
            references[inner] = self.trees.children[references[inner], 0]
        return self.leaves.numbers[~references]

    @cached_property
    def encoded(self) -> np.ndarray:
        trees, far, (first, second) = self.trees, self.is_far, self.trees.children.T
        own = self.split.size_bytes + far * self.jump.size_bytes
        sizes = self.trees.subtree_sums(own)
        distances, tree_bytes = own + sizes[np.maximum(first, -1)], self.jump.size_bytes + sizes[trees.roots]
        heads, places = _LEAD_BYTES + tree_bytes.cumsum() - tree_bytes, np.zeros(len(own) + 1, int)
        places[trees.roots] = heads + self.jump.size_bytes
        for level in trees.levels:
            places[np.maximum(first[level], -1)] = places[level] + own[level]
            places[np.maximum(second[level], -1)] = places[level] + distances[level]
        stream, places, named = np.zeros(self.size_bytes, np.uint8), places[:-1], self.first_leaves(second)

        def write(record: Record, starts: np.ndarray, **values: np.ndarray) -> None:
            encoded = np.packbits(record.encode(**values), axis=1, bitorder="little")
            stream[starts[:, None] + np.arange(record.size_bytes)] = encoded

        tags = {"kind": ~far * ((first >= 0) + 2 * (second >= 0)), "leaf": ~far * named}
        thresholds = trees.thresholds.view(f"i{trees.thresholds.itemsize}")
        write(self.split, places, **tags, feature=trees.features, missing=trees.missing, threshold=thresholds)
        write(self.jump, places[far] + self.split.size_bytes, leaf=named[far], distance=distances[far])
        write(self.jump, heads, leaf=self.first_leaves(trees.roots), distance=tree_bytes)
        return stream


class _Scaling(NamedTuple):
    """For a walk that finds the level of each feature as it tests it."""

    op: Levels
    pairs: np.ndarray  # Each feature's origin and gain.


@lru_cache(maxsize=4)
def _stream(node: Node, columns: tuple[int, ...] | None = None) -> _Stream:
    """`columns` gives each feature's place in what the walk reads."""
    trees = Trees(*(tensor.values for tensor in node.inputs[1:]))
    trees = trees._replace(features=np.array(columns)[trees.features]) if columns else trees
    # A tree that is only a leaf gets a split with that leaf on both sides.
    bare = trees.roots[trees.roots < 0]
    splits = {name: np.pad(getattr(trees, name), (0, len(bare))) for name in ("features", "thresholds", "missing")}
    roots = np.where(trees.roots < 0, len(trees.features) + (trees.roots < 0).cumsum() - 1, trees.roots)
    children = np.concatenate([trees.children, np.stack([bare, bare], 1)])
    return _Stream(trees._replace(**splits, children=children, roots=roots))


@kernels_for(Forest)
def forest(node: Node) -> Iterator[Kernel]:
    yield _kernel(node, _stream(node))


@kernels_for(Select, Forest)
def reading_in_place(select: Node, node: Node) -> Iterator[Kernel]:
    """Splits name the columns themselves, so nothing is gathered."""
    assert isinstance(select.op, Select)
    yield _kernel(node, _stream(node, select.op.indices))


@kernels_for(Levels, Forest)
def scaling_as_it_walks(levels: Node, node: Node, select: Node | None = None) -> Iterator[Kernel]:
    """A few trees make fewer tests than there are features."""
    assert isinstance(levels.op, Levels)
    pairs, columns = coefficients(levels), select.op.indices if select and isinstance(select.op, Select) else None
    if columns:
        pairs = np.zeros((max(columns) + 1, 2), np.float32)
        pairs[list(columns)] = coefficients(levels)
    stream, lowest = _stream(node, columns), levels.op.lowest
    if lowest <= stream.trees.thresholds.min() and stream.trees.thresholds.max() < ~lowest:  # Saturation changes none.
        yield _kernel(node, stream, _Scaling(levels.op, pairs))


@kernels_for(Select, Levels, Forest)
def scaling_in_place(select: Node, levels: Node, node: Node) -> Iterator[Kernel]:
    assert isinstance(select.op, Select)
    if len(set(select.op.indices)) == len(select.op.indices):
        yield from scaling_as_it_walks(levels, node, select)


def _kernel(node: Node, stream: _Stream, scaling: _Scaling | None = None) -> Kernel:
    trees, rows = stream.trees, stream.leaves.rows

    def code(c: Unit, tuned: bool = False) -> str:
        splits = c.table("splits", stream.encoded)
        return c.render(
            "trees.forest",
            op=node.op,
            unrolling=unrolling,
            stream=stream,
            start=f"{splits} + {_LEAD_BYTES}",
            walk=c.render(
                "trees.tuned_walk" if tuned else "trees.walk", stream=stream, scaling=scaling, level=level_function
            ),
            bias=trees.bias.any() and c.table("bias", trees.bias),
        )

    visits, leaf_cycles = len(trees.roots) * trees.mean_depth, 14 * rows.values_per_row if rows else 6
    split_cycles = _CYCLES_PER_SPLIT[node.inputs[0].dtype] + (_CYCLES_TO_SCALE if scaling else 0)
    scaling_bytes = scaling.pairs.nbytes + 100 if scaling else 0
    return Kernel(
        f"{len(trees.roots)} trees, {stream.size_bytes / len(trees.features):.1f} bytes a split",
        code,
        visits * split_cycles + len(trees.roots) * (24 + leaf_cycles) + 15 * trees.bias.size,
        flash_bytes=stream.size_bytes + (rows.flash_bytes if rows else 0) + trees.bias.nbytes + scaling_bytes + 240,
        tuned=partial(code, tuned=True) if stream.can_be_tuned else None,
        scratch_bytes=trees.bias.nbytes,
        flash_reads=visits * (2 if scaling else 1),
        takes_unaligned=bool(scaling) or node.inputs[0].dtype == "float32",
        needs_fpu=bool(scaling),
    )
