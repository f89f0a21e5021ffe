"""The one record of a compile. Docstrings here become the descriptions in docs/report.schema.json."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from edgegait.fit.record import Fit, Repair
from edgegait.fit.selection import Selection
from edgegait.spec import Label, Optimize, OutputTask, Task, Windowing

Verdict = Literal["fits", "too_big", "unsupported", "over_budget", "inaccurate"]
PartKind = Literal["system", "application", "weights", "code", "arena", "state", "stack", "buffers"]


class Entry(BaseModel):
    """Unknown keys are ignored, so that a release may add some within one schema."""

    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        validate_by_name=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class PortInfo(Entry):
    name: str
    shape: tuple[int, ...]
    dtype: str | None
    """Of its integers, if the model has NAME_invoke."""


class ModelInfo(Entry):
    name: str
    """Of the files and C functions."""
    file: str | None = None
    origin: str | None = None
    task: Task | None = None
    quantization: Literal["none", "ptq", "qat", "imported"] | None = None
    optimize: Optimize | None = None
    entry: str | None = None
    """The C function whose costs are reported."""
    build: str | None = None
    """A hash of the C, which its self-test prints."""
    input_shape: tuple[int, ...] = ()
    """Of the first input, as `output_shape` is of the first output."""
    output_shape: tuple[int, ...] = ()
    inputs: tuple[PortInfo, ...] = ()
    outputs: tuple[PortInfo, ...] = ()
    macs: int = 0
    windowing: Windowing | None = None


class TargetInfo(Entry):
    name: str
    title: str
    clock_mhz: float
    flash_wait_states: float
    active_power_mw: float | None


class Part(Entry):
    name: str
    kind: PartKind
    size_bytes: int
    estimated: bool = False
    source: str = ""


class Memory(Entry):
    """One memory of the board, and all that takes from it."""

    total_bytes: int
    available_bytes: int
    """For the model, once the system and the application have theirs."""
    left_bytes: int
    """Negative if the model does not fit."""
    parts: tuple[Part, ...]


class Timing(Entry):
    flash_reads: int
    cache_misses: int | None = None
    """Of instructions. Reports from 0.1.0 do not have it."""
    energy_uj: float | None
    """Estimated, for one prediction, for the chip alone."""
    duty_cycle: float | None
    """The share of time spent predicting, at one window for each hop, plus `sampling_duty_cycle`."""
    sampling_duty_cycle: float | None = None
    """Estimated: the share of time spent reading the IMU. None if the target does not give its cost."""
    cycles_estimated: bool = False
    """The model was too slow to emulate, so cycles come from the compiler's cost model."""


class Streaming(Entry):
    """Of firmware that calls NAME_push, and not the report's `entry`."""

    latency_ms: float
    """Estimated, for one hop."""
    energy_uj: float | None
    flash_bytes: int
    ram_bytes: int
    """Arena, stream and stack."""
    stream_bytes: int
    kept_bytes: int
    """The part of the stream that holds layers' rows, or the model's state."""
    cheaper_hop: int | None
    """A nearby hop that would reuse more work."""


class Budget(Entry):
    name: Literal["flash", "ram", "latency", "drift", "far", "frr"]
    limit: float
    """In bytes, milliseconds, or a fraction."""
    used: float
    met: bool


WIDE = "int8 products, float32 result"  # A precision.


class Layer(Entry):
    """One function of the C, which may do the work of several layers of the source."""

    name: str
    operators: tuple[str, ...]
    method: str
    output_shape: tuple[int, ...]
    precision: str
    macs: int
    cycles: int
    flash_bytes: int
    ram_bytes: int
    """Of the arena, in use while it runs."""
    error: float | None = None
    """Root-mean-square error of its output against the float model's, as a fraction of that output's deviation."""
    error_cost: float | None = None
    """The same at the model's output, when only this layer is quantized."""
    clipped: float | None = None
    """The share of its values on validation data that lie beyond its integers."""


class Buffer(Entry):
    name: str
    offset: int
    size_bytes: int
    first_layer: int
    """An index into `layers`."""
    last_layer: int


class ClassChange(Entry):
    label: Label
    samples: int
    source: float
    """F1."""
    deployed: float


class Rates(Entry):
    """Of a model that accepts or rejects. FAR and FRR are at its threshold."""

    far: float | None
    frr: float | None
    eer: float
    stranger_far: float | None = None
    """Among people who were never in training."""
    det: tuple[tuple[float, float], ...]
    """Points of FAR and FRR."""


class Authentication(Entry):
    threshold: float | None
    genuine_attempts: int
    impostor_attempts: int
    source: Rates
    deployed: Rates


class ErrorRate(Entry):
    share: float
    interval: tuple[float, float]
    """95%, by resampling pairs of people for FAR, and recordings for FRR."""
    worst_owner: float


class Attempts(Entry):
    """Of NAME_decide, on the scores of the generated C. An attempt starts at each test window."""

    far: ErrorRate
    """Among the strangers, if there are any."""
    frr: ErrorRate
    eer: float
    """For one window."""
    owners: int
    strangers: int
    """Impostors who were never in training."""
    mean_windows: float
    """That an owner's attempt takes."""
    stated_far: float | None
    """What the threshold was set for."""
    more_people: int
    """Who would be needed outside training, to vouch for that rate."""
    basis: str


class ValueChange(Entry):
    """One value of an output that makes no decision, against `y` or else against the source."""

    index: int
    source: float
    """R²."""
    deployed: float
    rmse: float
    largest_error: float
    error_against_source: float
    """Root-mean-square, as a fraction of the source's standard deviation."""


class Alarms(Entry):
    """Counts of samples whose anomaly score reaches the threshold."""

    threshold: float
    source: int
    deployed: int
    missed: int
    added: int


class Accuracy(Entry):
    """Of one output: the one that fares worst."""

    output: str = ""
    task: OutputTask | None = None
    """Null if its meaning is unknown."""
    metric: str
    source: float
    """The model as given, before any change."""
    deployed: float
    """From the generated C."""
    agreement: float
    """The share of samples with the same decision; for a model that makes none, R² against the source's outputs."""
    drift: float
    """What was lost. Negative for a gain."""
    drift_interval: tuple[float, float]
    """95%, by bootstrap."""
    samples: int
    data: str
    synthetic: bool
    classes: tuple[ClassChange, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """Of the deployed model: a row for each true class, in the order of `labels`."""
    authentication: Authentication | None = None
    attempts: Attempts | None = None
    values: tuple[ValueChange, ...] = ()
    alarms: Alarms | None = None
    damage: str | None = None
    """What is clearly worse than it may be."""
    doubt: str | None = None
    """Why the figures prove nothing, so that they cannot pass a gate."""
    earlier_drift: float | None = None
    """The part of `drift` that was lost when this .egm was fitted."""
    outputs: tuple["Accuracy", ...] = ()
    """Of each output, if there are several."""


class Support(Entry):
    layer: str
    operator: str
    refusals: dict[str, str | None]
    """By format: why not and what to do, or null where it is supported."""


class Output(Entry):
    format: str
    written: bool
    files: tuple[str, ...] = ()
    remark: str = ""
    """What was checked, or why it was not written."""
    flash_bytes: int | None = None
    ram_bytes: int | None = None
    """For TFLite, the arena that TFLite Micro needs."""
    cycles: int | None = None
    estimated: bool = False


class Edges(Entry):
    """How NAME_input and NAME_output relate to real values: int8 = real / scale + offset, for each channel."""

    input_scales: tuple[float, ...]
    input_offsets: tuple[float, ...]
    output_scale: float
    output_zero_point: int


class SelfTestRun(Entry):
    """What `edgegait measure` read."""

    runner: Literal["board", "emulator", "host"]
    passed: bool
    cycles: int | None = None
    """With wait states, for the slowest test input. Null where there is no cycle counter."""
    layer_cycles: tuple[int, ...] = ()
    """In the order of `layers`. Each includes reading the counter."""
    stack_bytes: int | None = None
    flash_wait_states: float | None = None
    """Those with which the estimate equals `cycles`."""


class Advice(Entry):
    action: str
    effect: str
    gain: float | None = None
    """The estimated share saved of the resource that is shortest."""


class Report(Entry):
    """What `edgegait compile` found. Costs are null for a model that could not be compiled."""

    schema_version: Literal[1] = Field(1, alias="schema")
    verdict: Verdict
    reason: str
    model: ModelInfo
    target: TargetInfo
    flash_bytes: int | None = None
    """Code and constants, read from the linked binary."""
    ram_bytes: int | None = None
    """Arena, state and stack."""
    state_bytes: int | None = None
    """What the model keeps between calls, or else the rows that NAME_push keeps. Only the first is in `ram_bytes`."""
    sizing_only: bool = False
    """There was no data to quantize by, so the costs hold but no model files were written."""
    cycles: int | None = None
    """For the slowest input tried, with no wait states."""
    hop_cycles: int | None = None
    """For one hop through NAME_push, in the steady state."""
    latency_ms: float | None = None
    """Estimated: the cycles, and the target's wait states for each flash read."""
    labels: tuple[Label, ...] = ()
    accuracy: Accuracy | None = None
    """Null without data."""
    flash: Memory | None = None
    ram: Memory | None = None
    timing: Timing | None = None
    streaming: Streaming | None = None
    self_test: SelfTestRun | None = None
    budgets: tuple[Budget, ...] = ()
    advice: tuple[Advice, ...] = ()
    layers: tuple[Layer, ...] = ()
    arena: tuple[Buffer, ...] = ()
    edges: Edges | None = None
    repairs: tuple[Repair, ...] = ()
    """What `--precision auto` changed, in order."""
    selection: Selection | None = None
    fit: Fit | None = None
    support: tuple[Support, ...] = ()
    outputs: tuple[Output, ...] = ()
    notes: tuple[str, ...] = ()
    tools: dict[str, str] = {}

    @property
    def exit_status(self) -> int:
        return int(self.verdict != "fits")

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"
