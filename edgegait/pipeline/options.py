"""Everything that a compile can be told, checked once for the command line, the Python API and settings files."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from edgegait.settings import ports
from edgegait.settings.quantities import Bytes, Milliseconds, Share
from edgegait.settings.validation import validate
from edgegait.spec import Optimize, OutputTask, Record, TimeAxis

Format = Literal["c", "tflite", "onnx", "m2cgen", "arduino", "zephyr"]
DEFAULT_FORMATS: tuple[Format, ...] = ("c", "tflite", "onnx")
MAX_NAME_CHARACTERS = 48  # Arduino allows a library 63.
MAX_RATE_HZ, MAX_HOP_SAMPLES = 1_000_000, 1_000_000
# NAME.h must not hide a header that the generated C includes.
_HEADERS = {"stddef", "stdint", "math", "string"}


def _words(value: Any) -> Any:
    """From "a,b" or ["a,b", "c"], without repeats."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set):
        return value
    return tuple(dict.fromkeys(word for item in items for word in str(item).lower().replace(",", " ").split()))


def _names(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


def _list(value: Any) -> Any:
    """From "a,b" or ["a", "b"]. Case and inner spaces count."""
    items = value.split(",") if isinstance(value, str) else value
    return tuple(str(item).strip() for item in items) if isinstance(items, list | tuple) else value


def _counted(value: Any) -> Any:
    return _list(str(value) if isinstance(value, int) else value)


def _tasks(value: Any) -> Any:
    return _list(_lower(value))


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class Options(Record):
    """The fields are named as the options of `edgegait compile`, which docs/compile.md describes."""

    target: Annotated[str, BeforeValidator(str)] = "nano33ble"
    include: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    reserve_flash: Bytes = 0
    reserve_ram: Bytes = 0
    firmware: Path | None = None

    trust: bool = False
    arch: str | None = None
    input_shape: ports.Shapes = ()
    state: ports.Pairs = ()
    keep_state: bool = False
    fix_input: ports.Values = ()
    data: Path | None = None
    task: Annotated[tuple[OutputTask, ...], BeforeValidator(_tasks)] = ()
    threshold: float | None = None
    labels: Annotated[tuple[str, ...], BeforeValidator(_list)] = ()

    rate: Annotated[float, Field(gt=0, le=MAX_RATE_HZ)] | None = None
    hop: Annotated[int, Field(gt=0, le=MAX_HOP_SAMPLES)] | None = None
    channels: Annotated[tuple[str, ...], BeforeValidator(_counted)] = ()
    front_end: Path | None = None
    frame_hop: Annotated[int, Field(gt=0, le=MAX_HOP_SAMPLES)] | None = None
    time_axis: Annotated[TimeAxis, BeforeValidator(_lower)] | None = None

    quant: Annotated[Literal["none", "ptq", "qat"], BeforeValidator(_lower)] = "ptq"
    precision: Annotated[Literal["auto", "int8", "int16"], BeforeValidator(_lower)] = "auto"
    keep_float: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    features: Literal["all", "auto"] | int = "all"
    selector: Annotated[Literal["stable", "mi"], BeforeValidator(_lower)] = "stable"
    optimize: Annotated[Optimize, BeforeValidator(_lower)] | None = None
    portable: bool = False
    fit: bool = False
    fit_seconds: PositiveFloat = 480
    seed: NonNegativeInt = 0

    max_flash: Bytes | None = None
    max_ram: Bytes | None = None
    max_latency: Milliseconds | None = None
    max_drift: Share | None = None
    max_far: Share | None = None
    max_frr: Share | None = None

    format: Annotated[tuple[Format, ...], BeforeValidator(_words)] = ()  # Empty: those defaults that can be written.
    name: str | None = None
    out: Path | None = None  # Without one, nothing is written.
    cc: Annotated[str, BeforeValidator(str)] | None = None

    @classmethod
    def of(cls, **values: Any) -> "Options":
        """Raises InputError. None stands for the default."""
        given = {key: value for key, value in values.items() if value is not None}
        return validate(cls, given, spell=lambda key: "--" + key.partition("[")[0].replace("_", "-"))

    @property
    def is_m2cgen_only(self) -> bool:
        """Then the report is of m2cgen's C, and not of edgegait's own."""
        return "m2cgen" in self.format and not {"c", "arduino", "zephyr"} & set(self.format)

    @field_validator("features", mode="before")
    @classmethod
    def _count_or_word(cls, value: Any) -> str | int:
        if not re.fullmatch(r"all|auto|[1-9][0-9]{0,8}", text := str(value).lower()):
            raise ValueError(f"{value!r} is not all, auto or a number of features")
        return int(text) if text.isdigit() else text

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if "" in labels or len(set(labels)) < len(labels):
            raise ValueError("each class needs a name of its own")
        return labels

    @field_validator("name")
    @classmethod
    def _identifier(cls, name: str | None) -> str | None:
        if name is not None and name != identifier(name):
            raise ValueError(f"{name!r} cannot name C functions and files; try {identifier(name)}")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.keep_float and self.quant == "none":
            raise ValueError("--keep-float needs --quant ptq or qat: with none, every layer is float")
        if self.frame_hop and not self.front_end:
            raise ValueError("--frame-hop is for the frames of --front-end")
        return self


def identifier(text: str) -> str:
    """A name for C symbols and files, as near to `text` as it can be."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text)) or "model"
    name = name if name[0].isalpha() and name.lower() not in _HEADERS else f"model_{name}"
    return name[:MAX_NAME_CHARACTERS].rstrip("_")


def default_name(source: Any) -> str:
    return identifier(Path(source).absolute().stem) if isinstance(source, str | os.PathLike) else "model"
