"""What a CSV header means: which column holds the time or a sensor's axis, and in what unit."""

import math
import re
from dataclasses import dataclass

STANDARD_GRAVITY = 9.80665
SENSORS = {"acc": "accelerometer", "gyro": "gyroscope"}

# Each unit in g, deg/s and seconds.
UNITS = {
    "acc": {"g": 1.0, "m/s2": 1 / STANDARD_GRAVITY, "mg": 1e-3},
    "gyro": {"deg/s": 1.0, "rad/s": 180 / math.pi, "mdeg/s": 1e-3},
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
}

# A Windows code page's degree, square and micro signs arrive as U+FFFD.
_UNIT_SPELLINGS = {
    "g": r"gs?",
    "m/s2": r"m(ps|/?s|/sec)(2|\ufffd|/?s)",
    "mg": r"mg",
    "deg/s": r"(deg|degrees?|°|o|\ufffd)(/|per)?s(ec|econd)?|dps",
    "rad/s": r"(rad|radians?)(/|per)?s(ec|econd)?",
    "mdeg/s": r"mdps|mdeg/s",
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msec|millis|milliseconds?",
    "us": r"[uμ\ufffd]s|micros|microseconds?",
    "ns": r"ns|nanos|nanoseconds?",
}
_SENSOR_NAMES = {
    "acc": r"a|acc|accl|accel|acceleration|accelerometer|accelerometeracceleration",
    "gyro": r"g|w|gyr|gyro|gyroscope|gyrorotation|rotationrate|angularvelocity|angularrate",
}
_CHANNEL = r"(?:sensor|imu|raw)?(?:(?:{0})(?P<after>[xyz])|(?P<before>[xyz])(?:{0}))(?:axis)?"
_TIME = r"(?:(?:unix|epoch|elapsed|sensor|date)?(?:timestamp|time|ts)|t|epoch|elapsed|(?=millis|micros|seconds))"


@dataclass(frozen=True)
class Column:
    channel: str  # "time", or a name such as "acc_x".
    unit: str | None

    @property
    def quantity(self) -> str:
        return self.channel.split("_")[0]


def recognise(title: str, sensor: str | None = None) -> Column | None:
    """The meaning of a column's title. In a file that holds one `sensor`, an axis alone is enough."""
    name, *bracketed = re.split(r"[(\[]", title.lower(), maxsplit=1)
    name, stated = _squeeze(name), _squeeze("".join(bracketed))
    patterns = {"time": _TIME} | {
        quantity: _CHANNEL.format(names + "|" * (quantity == sensor))
        for quantity, names in _SENSOR_NAMES.items()
        if sensor in (None, quantity)
    }
    for quantity, pattern in patterns.items():
        suffixes = "|".join(_UNIT_SPELLINGS[unit] for unit in UNITS[quantity])
        if found := re.fullmatch(f"{pattern}(?P<unit>{suffixes}|)", name):
            channel = "time" if quantity == "time" else f"{quantity}_{found['after'] or found['before']}"
            return Column(channel, _unit(quantity, stated) or _unit(quantity, found["unit"]))
    return None


def _squeeze(text: str) -> str:
    return re.sub(r"""[\s_.\-−^*·#"')\]]""", "", text)


def _unit(quantity: str, spelling: str) -> str | None:
    return next((unit for unit in UNITS[quantity] if re.fullmatch(_UNIT_SPELLINGS[unit], spelling)), None)
