"""What can be trained, and how. This module is light, so that the command line can show its choices."""

from dataclasses import dataclass

ESTIMATORS = ("rf", "svm", "knn", "mlp")
NETWORKS = {
    "lstm": "edgegait.gait.thesis:LstmOnly",
    "cnn-fixlstm": "edgegait.gait.thesis:CnnFixLstm",
    "gaitnet": "edgegait.gait.gaitnet:GaitNet",
}
TASKS = ("identify", "authenticate")
SPLITS = ("session", "time", "random")


@dataclass(frozen=True)
class Options:
    model: str
    task: str = "identify"
    split: str = "session"
    subject: str | None = None  # Whom an authenticator accepts.
    seed: int = 0
    epochs: int | None = None  # Of a network. By default its own schedule, fitted to the amount of data.
    tune: bool = False  # Whether to search an estimator's grid.

    @property
    def suffix(self) -> str:
        return ".skops" if self.model in ESTIMATORS else ".pt"
