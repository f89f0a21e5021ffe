"""A matrix of which a kernel adds one row at a time to some sums: a forest's leaves, or an SVM's weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgegait.backends.c.unit import Unit


def narrowed(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))


def unrolling(count: int) -> int:
    """How many passes of a loop to write out, so that none remain. At -Os, a compiler unrolls nothing."""
    return next(passes for passes in (5, 4, 3, 2, 1) if count % passes == 0)


@dataclass(frozen=True, eq=False)
class Rows:
    matrix: np.ndarray

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the values that are not zero. An empty row keeps its first zero."""
        kept = self.matrix != 0
        kept[:, 0] |= ~kept.any(1)
        rows, columns = np.nonzero(kept)
        return rows, columns

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The smallest form: if each row is a single 1, its column; the entries; or every value."""
        (rows, columns), values = self._entries, self.matrix[self._entries]
        if len(rows) == len(self.matrix) and (values == 1).all():
            return {"columns": narrowed(columns)}
        continues = np.append(rows[1:] == rows[:-1], False)
        sparse = {"values": values, "columns": narrowed(2 * columns + continues)}
        return (
            sparse if sum(table.nbytes for table in sparse.values()) < self.matrix.nbytes else {"values": self.matrix}
        )

    @property
    def places(self) -> np.ndarray:
        """What `add` takes to find each row."""
        numbers = np.arange(len(self.matrix))
        return self._entries[0].searchsorted(numbers) if "columns" in self.tables else numbers

    @property
    def flash_bytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())

    @property
    def values_per_row(self) -> float:
        return self.tables.get("values", self.matrix[:, 0]).size / len(self.matrix)

    def add(self, c: Unit, place: str, factor: str = "") -> str:
        """Statements that add a row, times a float factor, to `sums`, and move the variable `place` to the next row."""
        names = {purpose: c.table(purpose, table) for purpose, table in self.tables.items()}
        return c.render("rows.add", place=place, factor=factor, width=self.matrix.shape[1], names=names)
