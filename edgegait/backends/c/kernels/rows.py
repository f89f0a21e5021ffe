"""A matrix of which a kernel adds one row at a time to some sums: a forest's leaves, or an SVM's weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgegait.backends.c.unit import Unit


def narrowed(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))


@dataclass(frozen=True, eq=False)
class Rows:
    matrix: np.ndarray

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The smallest form: every value; those that are not zero; or, if each row is a single 1, its column."""
        rows, columns = np.nonzero(self.matrix)
        values, starts = self.matrix[rows, columns], rows.searchsorted(np.arange(len(self.matrix) + 1))
        if (np.diff(starts) == 1).all() and (values == 1).all():
            return {"columns": narrowed(columns)}
        sparse = {"values": values, "columns": narrowed(columns), "starts": narrowed(starts)}
        is_smaller = values.size > 0 and sum(table.nbytes for table in sparse.values()) < self.matrix.nbytes
        return sparse if is_smaller else {"values": self.matrix}

    @property
    def flash_bytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())

    @property
    def values_per_row(self) -> float:
        return self.tables.get("values", self.matrix[:, 0]).size / len(self.matrix)

    def add(self, c: Unit, row: str, factor: str = "") -> str:
        """Statements that add a row, times a float factor, to the array `sums`."""
        names = {purpose: c.table(purpose, table) for purpose, table in self.tables.items()}
        return c.render("rows.add", row=row, factor=factor, width=self.matrix.shape[1], names=names)
