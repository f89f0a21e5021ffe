"""The failures that users are told about, each with its exit status."""

from dataclasses import dataclass


class EdgegaitError(Exception):
    """A failure whose message is written for the user."""

    exit_status = 2


class InputError(EdgegaitError):
    """Bad usage, unreadable input, or a budget that cannot be evaluated."""


class CheckError(EdgegaitError):
    """Two stages of the compiler disagree, so none of its output can be trusted."""

    exit_status = 3


@dataclass(frozen=True)
class Refusal:
    """Why one layer cannot be imported or written, and what the user can do about it."""

    layer: str
    operator: str
    reason: str
    remedy: str = ""

    @property
    def explanation(self) -> str:
        return f"{self.reason}; {self.remedy}" if self.remedy else self.reason

    def __str__(self) -> str:
        return f"{self.layer} ({self.operator}): {self.explanation}"


class Refused(Exception):
    """Raised for one layer, by a rule that does not know the layer's name, with the reason and perhaps a remedy."""

    def of(self, layer: str, operator: str, usual_remedy: str = "") -> Refusal:
        reason, remedy = (*self.args, usual_remedy)[:2]
        return Refusal(layer, operator, reason, remedy)


class UnsupportedError(EdgegaitError):
    """A valid model that cannot be compiled. It carries every problem, not only the first."""

    exit_status = 1

    def __init__(self, *refusals: Refusal) -> None:
        super().__init__(*refusals)
        self.refusals = refusals

    def __str__(self) -> str:
        return "\n".join(map(str, self.refusals))
