"""What the stages of one compile share, and what they leave for its report."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edgegait.data.splits import Splits
from edgegait.errors import InputError
from edgegait.model import Model
from edgegait.pipeline.board import Board
from edgegait.pipeline.options import Options

if TYPE_CHECKING:
    from edgegait.compress.errors import LayerError
    from edgegait.fit.record import Fit
    from edgegait.fit.selection import Selection


@dataclass
class Job:
    name: str
    path: Path | None
    options: Options
    board: Board
    given: Model | None = None  # After the exact passes, and before any lossy stage.
    splits: Splits | None = None
    missing_data: InputError | None = None

    quantization: Literal["none", "ptq", "qat", "imported"] | None = None
    layer_errors: list[LayerError] = field(default_factory=list)
    selection: Selection | None = None
    fit: Fit | None = None
    notes: list[str] = field(default_factory=list)

    def require_data(self, purpose: str, alternative: str = "") -> Splits:
        if self.splits is None:
            remedy = "pass --data with a folder of recordings, or an .npz that holds x and, if you have labels, y"
            raise self.missing_data or InputError(f"{purpose} needs data: {remedy}{alternative}")
        return self.splits
