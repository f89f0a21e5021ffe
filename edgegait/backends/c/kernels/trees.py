"""The kernel for forests, which walks trees stored as a stream of bytes.

A split is a few bit fields, and is followed by its first subtree, then its second. Its two lowest bits say which of
its children are leaves. Leaves take no record: their numbers lie in the split. Only a split without any needs a
distance, to its second subtree. A packed split of a forest that votes takes three or four bytes in all.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from edgegait.backends.c.kernel import Kernel, kernels_for
from edgegait.backends.c.kernels.rows import Rows, narrowed, unrolling
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.trees import Forest, Trees

_CYCLES_PER_SPLIT = {"int16": 14, "float32": 24}


class _Field(NamedTuple):
    offset: int
    bits: int

    def after(self, bits: int) -> "_Field":
        """The next field. It starts on a byte if one 32-bit read could not otherwise hold it."""
        offset = self.offset + self.bits
        return _Field(offset + (-offset % 8 if offset % 8 + bits > 32 else 0), bits)

    @property
    def end_byte(self) -> int:
        return -(-(self.offset + self.bits) // 8)

    def read(self, c: Unit, signed: bool = False) -> str:
        end = self.offset + self.bits
        byte = 0 if end <= 32 else self.offset // 8
        word, low = f"{c.use('trees.read_word')}(split + {byte})" if byte else "word", self.offset - 8 * byte
        if signed:
            return f"((int32_t)({word} << {32 - low - self.bits}) >> {32 - self.bits})"
        return f"({word} >> {low} & {(1 << self.bits) - 1:#x}u)"


@dataclass(frozen=True, eq=False)
class _Stream:
    trees: Trees

    @cached_property
    def leaves(self) -> Rows:
        return Rows(self.trees.leaves)

    @cached_property
    def leaf_children(self) -> np.ndarray:
        return (self.trees.children < 0).sum(1)

    @cached_property
    def first_subtree_splits(self) -> int:
        """The most splits that a distance has to pass over."""
        counts = self.subtree_sums(np.ones(len(self.leaf_children), int))
        return int(counts[self.trees.children[self.leaf_children == 0, 0]].max(initial=0))

    def subtree_sums(self, values: np.ndarray) -> np.ndarray:
        sums = np.append(values, 0)  # Leaves count as the last entry.
        for level in reversed(self.levels):
            sums[level] += sums[np.maximum(self.trees.children[level], -1)].sum(1)
        return sums

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The splits at each depth."""
        levels = [self.trees.roots]
        while (below := self.trees.children[levels[-1]].ravel()).max() >= 0:
            levels.append(below[below >= 0])
        return levels

    @cached_property
    def fields(self) -> dict[str, _Field]:
        trees, leaf_bits = self.trees, int(self.leaves.places[-1]).bit_length()
        is_float = trees.thresholds.dtype.kind == "f"
        threshold_bits = 32 if is_float else int(np.maximum(trees.thresholds, ~trees.thresholds).max()).bit_length() + 1
        fields = {"kind": _Field(0, 2)}
        fields["feature"] = fields["kind"].after(int(trees.features.max()).bit_length())
        fields["missing"] = fields["feature"].after(int(is_float))
        fields["threshold"] = fields["missing"].after(threshold_bits)
        fields["leaf"] = fields["threshold"].after(leaf_bits)
        fields["other_leaf"] = fields["leaf"].after(leaf_bits)
        widest_bytes = max(fields["other_leaf"].end_byte, fields["threshold"].end_byte + 1)
        while True:
            fields["distance"] = fields["threshold"].after(
                (widest_bytes * (self.first_subtree_splits + 1)).bit_length()
            )
            if fields["distance"].end_byte <= widest_bytes:
                return fields
            widest_bytes += 1

    @cached_property
    def split_bytes(self) -> np.ndarray:
        """For a split with no, one and two leaves."""
        return np.array([self.fields[last].end_byte for last in ("distance", "leaf", "other_leaf")])

    @property
    def fits_a_word(self) -> bool:
        """Whether one load gives all of a split that has no leaf."""
        return self.split_bytes[0] <= 4 and self.fields["feature"].bits > 0

    @property
    def size_bytes(self) -> int:
        return int(self.split_bytes[self.leaf_children].sum()) + 3  # A read may pass the last split's end.

    @cached_property
    def encoded(self) -> tuple[np.ndarray, np.ndarray]:
        """The bytes, and where each tree starts."""
        trees, own = self.trees, self.split_bytes[self.leaf_children]
        (first, second), sizes = trees.children.T, self.subtree_sums(own)
        distances, places = own + sizes[np.maximum(first, -1)], np.zeros(len(own) + 1, int)
        places[trees.roots] = sizes[trees.roots].cumsum() - sizes[trees.roots]
        for level in self.levels:
            places[np.maximum(first[level], -1)] = places[level] + own[level]
            places[np.maximum(second[level], -1)] = places[level] + distances[level]
        leaf = np.where(first < 0, first, second)
        values = {
            "kind": (first < 0) + 2 * (second < 0),
            "feature": trees.features,
            "missing": trees.missing,
            "threshold": trees.thresholds.view(f"u{trees.thresholds.itemsize}"),
            "leaf": self.leaves.places[np.maximum(np.invert(leaf), 0)],
            "other_leaf": self.leaves.places[np.where(self.leaf_children == 2, ~second, 0)],
            "distance": np.where(self.leaf_children == 0, distances, 0),
        }
        bits = np.zeros((len(own), 8 * self.split_bytes.max()), np.uint8)
        for name, (offset, width) in self.fields.items():
            bits[:, offset : offset + width] |= (values[name][:, None] >> np.arange(width) & 1).astype(np.uint8)
        order = places[:-1].argsort()
        records = np.packbits(bits[order], axis=1, bitorder="little")
        return np.pad(records[np.arange(records.shape[1]) < own[order, None]], (0, 3)), narrowed(places[trees.roots])


@lru_cache(maxsize=4)
def _stream(node: Node) -> _Stream:
    trees = Trees(*(tensor.values for tensor in node.inputs[1:]))
    # A tree that is only a leaf gets a split with that leaf on both sides.
    bare = trees.roots[trees.roots < 0]
    splits = {name: np.pad(getattr(trees, name), (0, len(bare))) for name in ("features", "thresholds", "missing")}
    roots = np.where(trees.roots < 0, len(trees.features) + (trees.roots < 0).cumsum() - 1, trees.roots)
    children = np.concatenate([trees.children, np.stack([bare, bare], 1)])
    return _Stream(trees._replace(**splits, children=children, roots=roots))


@kernels_for(Forest)
def forest(node: Node) -> Iterator[Kernel]:
    stream = _stream(node)
    trees, leaves = stream.trees, stream.leaves

    def code(c: Unit, tuned: bool = False) -> str:
        splits, roots = stream.encoded
        return c.render(
            "trees.forest",
            op=node.op,
            tuned=tuned,
            unrolling=unrolling,
            stream=stream,
            splits=c.table("splits", splits),
            roots=c.table("roots", roots),
            leaves=leaves,
            bias=trees.bias.any() and c.table("bias", trees.bias),
        )

    depth = np.average(
        np.arange(len(stream.levels)) + 1, weights=[stream.leaf_children[s].sum() for s in stream.levels]
    )
    cycles = len(trees.roots) * (depth * _CYCLES_PER_SPLIT[node.inputs[0].dtype] + 20 + 10 * leaves.values_per_row)
    yield Kernel(
        f"{len(trees.roots)} trees, {stream.size_bytes / len(trees.features):.1f} bytes a split",
        code,
        cycles + 15 * trees.bias.size,
        flash_bytes=stream.size_bytes + leaves.flash_bytes + 4 * len(trees.roots) + trees.bias.nbytes + 220,
        tuned=partial(code, tuned=True) if stream.fits_a_word else None,
        scratch_bytes=trees.bias.nbytes,
        flash_reads=len(trees.roots) * depth,
    )
