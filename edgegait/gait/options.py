"""What can be trained, and how. This module is light, so that the command line can show its choices."""

from dataclasses import dataclass
from typing import Literal

ESTIMATORS = ("rf", "svm", "knn", "mlp")
NETWORKS = {
    "lstm": "edgegait.gait.thesis:LstmOnly",
    "cnn-fixlstm": "edgegait.gait.thesis:CnnFixLstm",
    "gaitnet": "edgegait.gait.gaitnet:GaitNet",
    "gaitformer": "edgegait.gait.transformer.model:GaitFormer",
    "gaitformer-small": "edgegait.gait.transformer.model:SmallGaitFormer",
}
TASKS = ("identify", "authenticate", "verify", "activity")
SCORERS = ("templates", "euclidean", "ocsvm", "bsvm")
ABLATIONS = ("vanilla", "no-recurrence", "temporal", "channel")  # Rows of M-GaitFormer's Table 1.
FOLDS = 4
SPLITS = ("session", "time", "random", "people")


@dataclass(frozen=True)
class Options:
    model: str
    task: Literal["identify", "authenticate", "verify", "activity"] = "identify"
    split: str | None = None  # By default people for activities, and otherwise sessions.
    subject: str | None = None  # Whom an authenticator accepts.
    seed: int = 0
    epochs: int | None = None  # Of a network. By default its own schedule, fitted to the amount of data.
    tune: bool = False  # Whether to search an estimator's grid.
    ablation: str | None = None  # Of a transformer.
    triplet: bool = False  # Whether gaitnet's embedding follows M-GaitFormer's recipe, as the others' do.
    far: float = 0.01  # The false-accept rate that thresholds are set for.
    fold: int = 0  # Which people an embedding or an activity model is tested on.

    @property
    def test_split(self) -> str:
        return self.split or ("people" if self.task == "activity" else "session")

    @property
    def has_angular_margin(self) -> bool:
        """Whether an embedding is trained by gaitnet's own method."""
        return self.model == "gaitnet" and not self.triplet

    @property
    def suffix(self) -> str:
        return ".skops" if self.model in ESTIMATORS else ".pt"
