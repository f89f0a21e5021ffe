"""The gates of a project, from edgegait.toml or the [tool.edgegait] table of pyproject.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, ConfigDict, PlainSerializer, PlainValidator, model_validator

from edgegait.device.quantities import Share, parse_bytes, parse_share
from edgegait.device.target import load_target, target_file
from edgegait.device.validation import read_toml, validate
from edgegait.errors import InputError
from edgegait.pipeline.options import Options
from edgegait.report.words import plain
from edgegait.spec import Record
from edgegait.zoo.discovery import find_models
from edgegait.zoo.job import Job

DEFAULT_BASELINE = "edgegait-baseline.json"


class Growth(NamedTuple):
    """What a cost may grow by. One of the two is zero."""

    share: float = 0
    size_bytes: int = 0

    def allows(self, before: int, after: int) -> bool:
        return after - before <= round(before * self.share, 6) + self.size_bytes

    def __str__(self) -> str:
        return f"{self.size_bytes:,} B" if self.size_bytes else f"{self.share * 100:g}%"


def _share(value: object) -> Growth:
    try:
        return Growth(share=parse_share(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a share below 100%, such as 0.02 or '2%'") from None


def _share_or_size(value: object) -> Growth:
    if isinstance(value, str) and value.strip().lower().endswith(("b", "bytes")):
        return Growth(size_bytes=parse_bytes(value))
    try:
        return _share(value)
    except ValueError as error:
        raise ValueError(f"{error}, or a size with its unit, such as '256B'") from None


class Tolerance(Record):
    flash: Annotated[Growth, PlainValidator(_share_or_size), PlainSerializer(str)] = Growth(0.01)
    ram: Annotated[Growth, PlainValidator(_share_or_size), PlainSerializer(str)] = Growth(0.01)
    cycles: Annotated[Growth, PlainValidator(_share), PlainSerializer(str)] = Growth(0.01)
    accuracy: Share | None = None  # What it may fall by. Off unless given, as it needs the data.


def _tolerances(value: Any) -> Any:
    """One share stands for all three costs."""
    if isinstance(value, dict):
        return value
    _share(value)
    return dict.fromkeys(("flash", "ram", "cycles"), value)


class _Settings(Options):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    tolerance: Annotated[Tolerance, BeforeValidator(_tolerances)] = Tolerance()

    @model_validator(mode="before")
    @classmethod
    def _dashes(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        dashed = {key.replace("_", "-"): value for key, value in values.items()}
        if len(dashed) < len(values):
            raise ValueError("a setting is given twice, with a dash and with an underscore")
        if "out" in dashed:
            raise ValueError("out is not a setting; to keep the reports, pass --out")
        return dashed

    def given(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set & _Settings.model_fields.keys()}


class _Model(_Settings):
    path: str
    label: str = ""  # Tells apart two gates of one model, target and quantization.


def _tables(value: Any) -> Any:
    if not isinstance(value, list) or not value:
        raise ValueError("needs a [[models]] table, with a path, for each model or glob")
    return [{"path": item} if isinstance(item, str) else item for item in value]


class _File(_Settings):
    format_version: Literal[1] = 1
    baseline: Path | None = None
    models: Annotated[tuple[_Model, ...], BeforeValidator(_tables)]


@dataclass(frozen=True)
class Gate:
    key: str  # Names it in messages and in the baseline.
    job: Job
    tolerance: Tolerance


@dataclass(frozen=True)
class Config:
    gates: tuple[Gate, ...]
    baseline: Path
    needs_baseline: bool  # Whether it names one, or a tolerance.


def read_config(path: Path | None, out: Path | None = None) -> Config:
    """Paths in the file are relative to its folder. Models that an earlier run wrote to `out` are passed over."""
    path = path or _find()
    values = read_toml(path)
    if path.name == "pyproject.toml" or "tool" in values:
        values = _table(values)
        if values is None:
            raise InputError(f"{path} has no [tool.edgegait] table")
    file, folder = validate(_File, values, str(path)), path.absolute().parent

    merged: dict[str, tuple[Path, dict[str, Any]]] = {}
    for entry in file.models:
        try:
            if not (models := find_models(entry.path, folder, out)):
                raise InputError(f"there is no model in {entry.path}")
            settings = _over(file.given(), entry.given())
            target = load_target(folder / target_file(settings.get("target", entry.target))).name
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        for model in models:
            quant = settings.get("quant")
            details = filter(None, (target, None if quant == "ptq" else quant, entry.label))
            key = plain(f"{model.as_posix()} ({', '.join(details)})")
            if key in merged and (clash := _clash(merged[key][1], entry.given())):
                raise InputError(f"{path}: {key} is listed twice, with another {clash}; give one of them a label")
            merged[key] = model, _over(merged[key][1], entry.given()) if key in merged else settings

    gates = []
    for key, (model, settings) in merged.items():
        tolerance = settings.pop("tolerance", Tolerance())
        options = Options.of(**{"format": "c", **settings})
        gates.append(Gate(key, Job(folder, model, options), tolerance))
    asks = file.baseline or any("tolerance" in each.model_fields_set for each in (file, *file.models))
    return Config(tuple(gates), path.parent / (file.baseline or DEFAULT_BASELINE), bool(asks))


def _over(general: dict[str, Any], particular: dict[str, Any]) -> dict[str, Any]:
    """Settings, where the particular ones win. A table of tolerances is merged too."""
    settings = general | particular
    if "tolerance" in general and (own := particular.get("tolerance")):
        settings["tolerance"] = general["tolerance"].model_copy(
            update={k: getattr(own, k) for k in own.model_fields_set}
        )
    return settings


def _clash(earlier: dict[str, Any], later: dict[str, Any]) -> str | None:
    """A later table may refine a glob's. It may not silently replace a different build of the model."""
    builds = sorted(key for key in later.keys() & earlier.keys() if not key.startswith(("max_", "tolerance")))
    return next((key.replace("_", "-") for key in builds if earlier[key] != later[key]), None)


def _table(values: dict[str, Any]) -> Any:
    return values["tool"].get("edgegait") if isinstance(values.get("tool"), dict) else None


def _find() -> Path:
    own, project = Path("edgegait.toml"), Path("pyproject.toml")
    in_project = project.exists() and _table(read_toml(project)) is not None
    if own.exists() == in_project:
        raise InputError(
            f"both {own} and {project} have gates; keep one, or pass --config"
            if in_project
            else f"this folder has no {own}, and no {project} with [tool.edgegait]; write one, or pass --config"
        )
    return project if in_project else own
