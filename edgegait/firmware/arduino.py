"""An Arduino library with example sketches, as a folder and as the zip that the IDE installs."""

import io
import re
import zipfile
from collections.abc import Callable
from functools import partial

import numpy as np

from edgegait.backends.c.program import Program
from edgegait.data.columns import UNITS
from edgegait.data.timeline import LONG_GAP_S
from edgegait.device.measurement import Measurement
from edgegait.device.target import Imu, Microphone, Target
from edgegait.domains import audio, channels
from edgegait.errors import InputError
from edgegait.firmware import self_test
from edgegait.firmware.sources import Files, library, render
from edgegait.model import Model
from edgegait.signature import Signature
from edgegait.spec import Windowing

_RATE_MARGIN = 1.25  # A sensor runs on its own oscillator.
_LONGEST_QUEUE_S = 2
_SPARE_AUDIO_SAMPLES, _MOST_AUDIO_SAMPLES = 1024, 16384  # In the queue.
_SMOOTHED_S, _MOST_SMOOTHED_HOPS = 0.5, 5
# Arduino's own sensor libraries share one interface, and give g and deg/s. sensors.h adapts Seeed's.
_READABLE_LIBRARY = re.compile(r"Arduino_\w+|Seeed Arduino LSM6DS3", re.ASCII)
# What the sketches need. The builder would take the model's library for one of these.
_NEEDED_LIBRARIES = ("Arduino", "mbed", "rtos", "Wire", "SPI", "Adafruit_TinyUSB", "LSM6DS3", "PDM")


def write(
    model: Model, program: Program, target: Target, measurement: Measurement, probes: np.ndarray, invokes: bool
) -> tuple[Files, str]:
    """The files, and what the report says of them. `invokes` says whether NAME_invoke is what was measured."""
    name = program.name
    windowing = program.signature.windowing
    imus = [imu for imu in target.imu if _READABLE_LIBRARY.fullmatch(imu.library or "")]
    if windowing and not set(windowing.channels) <= set(channels.CHANNELS):
        imus = []
    libraries = list(dict.fromkeys(imu.library for imu in imus if imu.library))
    if name.lower() in map(str.lower, (*_NEEDED_LIBRARIES, *libraries)):
        raise InputError(f"the sketches need Arduino's own {name} library; choose another --name")
    fill = partial(
        render,
        model=model,
        program=program,
        target=target,
        imus=imus,
        libraries=libraries,
        sensors=channels.sensors(windowing.channels if windowing else channels.CHANNELS),
        smoothed_hops=_smoothed_hops(program.signature),
        has_threshold=program.signature.outputs[0].has_threshold,
    )
    sketches = {"SelfTest": fill("arduino/SelfTest.ino", pause_ms=self_test.PAUSE_MS)}
    busy_s = min(2 * _longest_share(program) * target.latency_ms(measurement) / 1000, _LONGEST_QUEUE_S)
    sources = _sensor_files(model, program, target, imus, busy_s, fill)
    if windowing and imus:
        can_enroll, conversions = "embed" in program.signature.entries, _conversions(windowing)
        sketches["Recognise"] = fill("arduino/Recognise.ino", conversions=conversions, can_enroll=can_enroll)
    elif windowing and (microphone := _microphone(windowing, target)):
        sketches["Recognise"] = fill(
            "arduino/Listen.ino",
            microphone_hz=microphone.rate_hz,
            count_scale=audio.FULL_SCALE[windowing.units[0]] / audio.FULL_SCALE["int16"],
            decides=program.signature.outputs[0].decides and program.signature.outputs[0].task != "multilabel",
        )
    else:
        sketches["Predict"] = fill("arduino/Predict.ino")
    if imus:
        sketches["Record"] = fill("arduino/Record.ino")

    sources |= self_test.files(model, program, target, measurement, probes, invokes)
    files = {"library.properties": fill("arduino/library.properties")}
    files["library.json"] = fill("arduino/library.json")
    files |= {f"src/{path}": content for path, content in sources.items()}
    files |= {f"examples/{sketch}/{sketch}.ino": content for sketch, content in sketches.items()}
    files = {f"{name}/{path}": content for path, content in files.items()}
    remark = f"A library with the same C. Its examples: {', '.join(sorted(sketches))}."
    if not imus and "Recognise" not in sketches:
        remark += f" None reads a sensor, as {_why_no_sensor(windowing)}."
    return {f"arduino/{path}": content for path, content in (files | {f"{name}.zip": _zip(files)}).items()}, remark


def _longest_share(program: Program) -> float:
    """Of a window's work, in one call of NAME_push. A stream that holds its window may have to compute it all."""
    if not program.stream or program.stream.has_window:
        return 1
    hop, whole = (sum(step.estimated_cycles for step in steps) for steps in (program.stream.steps, program.steps))
    return hop / whole


def _sensor_files(
    model: Model, program: Program, target: Target, imus: list[Imu], busy_s: float, fill: Callable[..., str]
) -> dict[str, str]:
    """The library, with what reads the model's sensor. Readings are queued for `busy_s`."""
    name = program.name
    if imus:
        fastest_hz = _RATE_MARGIN * max(imu.rate_hz for imu in imus)
        queue_readings = round(fastest_hz * (busy_s + LONG_GAP_S))
        sampler = fill("arduino/sampler.h", long_gap_us=LONG_GAP_S * 1e6, queue_readings=queue_readings)
        own = {f"{name}_sensors.h": fill("arduino/sensors.h"), f"{name}_sampler.h": sampler}
        return library(model, program, fastest_hz) | own
    if microphone := _microphone(program.signature.windowing, target):
        needed = round(busy_s * microphone.rate_hz) + _SPARE_AUDIO_SAMPLES
        queue_samples = min(1 << (needed - 1).bit_length(), _MOST_AUDIO_SAMPLES)
        header = fill("arduino/microphone.h", microphone_hz=microphone.rate_hz, queue_samples=queue_samples)
        return library(model, program, microphone.rate_hz) | {f"{name}_microphone.h": header}
    return library(model, program)


def _microphone(windowing: Windowing | None, target: Target) -> Microphone | None:
    """If the model listens, and to no higher sounds than the microphone gives."""
    listens = windowing and windowing.channels == (audio.CHANNEL,)
    is_enough = windowing and target.microphone and windowing.rate_hz <= target.microphone.rate_hz
    return target.microphone if listens and is_enough else None


def _why_no_sensor(windowing: Windowing | None) -> str:
    if windowing and windowing.channels == (audio.CHANNEL,):
        return f"the target names no microphone of {windowing.rate_hz:g} Hz or more"
    if windowing and not set(windowing.channels) <= set(channels.CHANNELS):
        return "--channels names neither the IMU's axes nor audio"
    return "the target names no IMU whose library the sketches can use"


def _smoothed_hops(signature: Signature) -> int:
    """0 where averaging scores would change their meaning, or would pass over the guard."""
    windowing = signature.windowing
    if not (windowing and signature.outputs[0].decides) or signature.is_guarded:
        return 0
    return int(np.clip(round(_SMOOTHED_S * windowing.rate_hz / windowing.hop_samples), 1, _MOST_SMOOTHED_HOPS))


def _conversions(windowing: Windowing) -> list[tuple[int, float]]:
    """For each of the model's channels, the IMU's that gives it and a gain."""
    return [
        (channels.CHANNELS.index(channel), 1 / UNITS[channels.sensor_of(channel)][unit])
        for channel, unit in zip(windowing.channels, windowing.units, strict=True)
    ]


def _zip(files: dict[str, str]) -> bytes:
    """The same bytes on any day and any system."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = b"Generated by edgegait"
        for path, body in sorted(files.items()):
            entry = zipfile.ZipInfo(path)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # A plain Unix file.
            archive.writestr(entry, body, zipfile.ZIP_DEFLATED)
    return content.getvalue()
