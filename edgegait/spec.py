"""What a trained file says about itself, so that compiling it needs no other argument."""

from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    field_validator,
    model_validator,
)

Label = str | int | float | bool
Task = Literal["identify", "authenticate", "verify", "activity", "regress", "embed"]
TimeAxis = Literal["first", "last"]
OutputTask = Literal["classify", "multilabel", "regress", "anomaly", "embed"]

Optimize = Literal["speed", "size", "fastest"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Windowing(Record):
    """How a stream of samples becomes the model's input."""

    rate_hz: PositiveFloat
    window_samples: PositiveInt
    hop_samples: PositiveInt
    channels: tuple[str, ...] = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
    units: tuple[str, ...] = ("g", "g", "g", "deg/s", "deg/s", "deg/s")
    time_axis: TimeAxis = "first"  # Of the input: [time][channel], or [channel][time].

    def as_inputs(self, windows: Any) -> Any:
        """From an array of [window, time, channel], with the values of each in the input's order."""
        return (windows if self.time_axis == "first" else windows.swapaxes(1, 2)).reshape(len(windows), -1)

    def as_samples(self, inputs: Any) -> Any:
        """The reverse."""
        if self.time_axis == "first":
            return inputs.reshape(-1, self.window_samples, len(self.channels))
        return inputs.reshape(-1, len(self.channels), self.window_samples).swapaxes(1, 2)


class Reading(Record):
    """What recordings cannot say about themselves, and what is done to them before they are cut into windows."""

    rate_hz: PositiveFloat | None = None  # Of files with no time column.
    acc_unit: str | None = None
    gyro_unit: str | None = None
    acc_scale: PositiveFloat = 1.0
    gyro_scale: PositiveFloat = 1.0
    trim: bool = False
    columns: str | None = None  # As given to --columns.
    units_are_final: bool = True  # If not, a file's header and gravity overrule the two units.


class DataSource(Record):
    """Enough to find the training data again, to notice that it changed, and to split it the same way."""

    path: str  # Relative to the folder of the trained file.
    fingerprint: str
    split: str = "session"
    seed: int = 0
    synthetic: bool = False
    reading: Reading = Reading()
    activity: str | None = None
    owner: str | None = None  # The subject whom an authenticator accepts.
    fold: int | None = None  # Which people were kept out of training.
    validation: Literal["session", "slice"] = "session"  # The model was fitted on the session, but never on the slice.

    @field_validator("reading", mode="before")
    @classmethod
    def _read_as_in_training(cls, reading: object) -> object:
        """Files of 0.1.0 lack the field, and were trained on windows whose stated units could be overruled."""
        return {"units_are_final": False} | reading if isinstance(reading, dict) else reading


class Range(Record):
    """What calibration saw in each channel of one activation."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    mean: tuple[float, ...] = ()


class Precision(Record):
    """How a graph departs from plain int8. Layers are known by the names of their outputs."""

    floats: frozenset[str] = frozenset()
    int16: frozenset[str] = frozenset()  # Of their activations. Float comes first, where a layer is in both.
    four_bit: frozenset[str] = frozenset()  # Of the weights of Conv and Dense.
    scales_inputs: bool = False  # Inputs are cut up in float, and all floats become integers channel by channel.
    scales_outputs: bool = False  # Each output value has a scale and an offset of its own.
    wide_cells: bool = False  # An LSTM's cell may pass what LiteRT computes correctly.

    @field_serializer("floats", "int16", "four_bit")
    def _in_order(self, names: frozenset[str]) -> list[str]:
        return sorted(names)


class Calibration(Record):
    """What quantizing one graph needs, in place of data."""

    ranges: dict[str, Range]  # By the name of the activation.
    precision: Precision = Precision()


class Original(Record):
    """Of the model that --fit started from, on the test set."""

    metric: str
    score: float
    drift: float  # What fitting lost.
    drift_interval: tuple[float, float]


class Decision(Record):
    """Where a score accepts: for one window, and for NAME_decide's several."""

    window_threshold: float
    threshold: float
    scale: PositiveFloat  # A score that far from the threshold is the most evidence that one window gives.
    far: float | None = None  # The false-accept rate that the thresholds were set for.
    people: int = 0  # Outside training, on whom they were set.
    more_people: int = 0  # Who would be needed to vouch for that rate.

    @property
    def basis(self) -> str:
        if self.far is None:
            return "The threshold was set for no stated false-accept rate."
        text = f"The threshold is for a FAR of {100 * self.far:g}%, set on people outside training ({self.people})."
        caution = f" Vouching for that takes {self.more_people} more people there, so a stricter one was chosen."
        return text + caution * bool(self.more_people)


class Enrolment(Record):
    """What an embedding asks of the recordings that enrol a person, and where each scorer then accepts."""

    thresholds: dict[str, float]  # By scorer, for one window.
    scorer: Literal["euclidean", "templates"] = "euclidean"  # The device's, and with it the layout of a template.
    far: float | None = None
    decisions: dict[str, tuple[Decision, ...]] = {}  # By scorer, for that false-accept rate and others.
    least_windows: PositiveInt
    still_g: PositiveFloat | None = Field(default=None, exclude=True)  # Stored by 0.1.0. The walking test replaces it.
    lowest_rate_hz: PositiveFloat
    step_rates_hz: tuple[float, float]

    def decision(self, scorer: str, far: float | None = None) -> Decision | None:
        """The most lenient that holds the rate."""
        most = far or self.far or 0
        holding = (each for each in self.decisions.get(scorer, ()) if each.far and each.far <= most)
        return max(holding, key=lambda each: each.far or 0, default=None)


class Spec(Record):
    """A third party's model has the defaults."""

    format_version: Literal[2] = 2
    model: str = ""  # The name given to `edgegait train --model`.
    task: Task | None = None
    domain: Literal["gait"] | None = None
    outputs: tuple[OutputTask | None, ...] = ()  # What each means. None, or nothing at all, where that is unknown.
    labels: tuple[Label, ...] = ()  # These two are the first output's.
    threshold: float | None = None  # With one, the class is 1 if the last score reaches it, and otherwise 0.
    decision: Decision | None = None
    enrolment: Enrolment | None = None
    windowing: Windowing | None = None
    data: DataSource | None = None
    optimize: Optimize | None = None  # What --fit chose, and so the default for this model.
    original: Original | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, fields: Any) -> Any:
        """It recorded neither domain nor meaning. Its calibration migrates with the file that holds it."""
        if not isinstance(fields, dict) or fields.get("format_version") != 1:
            return fields
        unlabelled = {"regress": "regress", "embed": "embed", "verify": "embed"}.get(str(fields.get("task")))
        return {key: value for key, value in fields.items() if key != "calibration"} | {
            "format_version": 2,
            "domain": "gait" if fields.get("windowing") else None,
            "outputs": ["classify" if fields.get("labels") else unlabelled],
        }
