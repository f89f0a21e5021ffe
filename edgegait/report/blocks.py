"""What a report is made of, whatever it is rendered as. Every string is plain text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from edgegait.report.charts import Chart
from edgegait.report.record import Buffer, Layer, Memory

_SENTENCE_CHARACTERS, _PHONE_COLUMNS, _FEW_ROWS = 40, 4, 8


@dataclass(frozen=True)
class Cell:
    text: str
    share: float | None = None  # Drawn as a bar.
    tone: str = ""  # "good", "bad" or "quiet".
    swatch: str = ""  # The kind of memory that it stands for.

    def __str__(self) -> str:
        return self.text


Row = list[str | Cell]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    numeric: Collection[str] = ()  # The columns that align right.
    detail: Collection[str] = ()  # The columns that a terminal or a phone leaves out.
    not_on_phone: Collection[str] = ()  # And those that only a phone does.

    @property
    def is_wide(self) -> bool:
        """Whether a phone should show each row as a list: it is too wide, with no column to leave out."""
        has_sentence = any(len(str(cell)) > _SENTENCE_CHARACTERS for row in self.rows for cell in row)
        width = len(self.header) + has_sentence * (1 if self.numeric else 2)
        return not self.detail and width > _PHONE_COLUMNS and len(self.rows) <= _FEW_ROWS

    @property
    def cells(self) -> list[list[Cell]]:
        return [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Bar:
    """A memory against the board, with the table that is its legend."""

    title: str
    memory: Memory
    legend: Table

    @property
    def span_bytes(self) -> int:
        return self.memory.total_bytes - min(self.memory.left_bytes, 0)


@dataclass(frozen=True)
class ArenaMap:
    buffers: Sequence[Buffer]
    layers: Sequence[Layer]

    @property
    def size_bytes(self) -> int:
        return max(buffer.offset + buffer.size_bytes for buffer in self.buffers)


@dataclass(frozen=True)
class Confusion:
    labels: Sequence[str]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Details:
    """Folded away in HTML and Markdown, and left out of a terminal."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    title: str
    value: str
    remark: str
    basis: str  # "measured" or "estimated".


# Only HTML draws the last three.
Block = str | Table | Bullets | Bar | Details | Chart | ArenaMap | Confusion


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
