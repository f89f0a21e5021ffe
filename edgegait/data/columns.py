"""What a column's title means: the time or a sensor's axis, and in what unit."""

import csv
import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache

from edgegait.errors import InputError

STANDARD_GRAVITY = 9.80665
SENSORS = {"acc": "accelerometer", "gyro": "gyroscope"}

# Each unit in g, deg/s and seconds.
UNITS = {
    "acc": {"g": 1.0, "m/s2": 1 / STANDARD_GRAVITY, "mg": 1e-3},
    "gyro": {"deg/s": 1.0, "rad/s": 180 / math.pi, "mdeg/s": 1e-3},
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": 86400.0, "min": 60.0},
}

# A Windows code page's degree, square and micro signs arrive as U+FFFD.
_UNIT_SPELLINGS = {
    "g": r"gs?",
    "m/s2": r"m(ps|/?s|/sec)(2|\ufffd|/?s)",
    "mg": r"mg|millig",
    "deg/s": r"(deg|degrees?|°|o|\ufffd)(/|per)?s(ec|econd|1)?|dps",
    "rad/s": r"(rad|radians?)(/|per)?s(ec|econd|1)?",
    "mdeg/s": r"mdps|mdeg/s",
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msec|millis|milliseconds?",
    "us": r"[uμ\ufffd]s|micros|microseconds?",
    "ns": r"ns|nanos|nanoseconds?",
    "days": r"days",
    "min": r"min|minutes",
}
_SENSOR_NAMES = {
    "acc": r"a|acc|accl|accel|acceleration|accelerometer|accelerometeracceleration",
    "gyro": r"g|w|gyr|gyro|gyroscope|gyrorotation|rotationrate|angularvelocity|angularrate",
}
_CHANNEL = r"(?:sensor|imu|raw)?(?:(?:{0})(?P<after>[xyz])|(?P<before>[xyz])(?:{0}))(?:axis)?"
_TIME = r"(?:(?:unix|epoch|elapsed|sensor|date)?(?:timestamp|time|ts)|t|epoch|elapsed|(?=millis|micros|seconds))"

# A device's titles hold these among words of its own. They are searched for in `_words`.
_SENSOR_WORDS = {
    "gyro": r"gyr(?:o|os|oscope)?|rot(?:ation)? ?rate|ang(?:ular)? ?(?:vel|velocity|rate|speed)|omega"
    r"|\b(?:gy|g|w|as)(?= ?[xyz]\b)|^w(?= .*\b[xyz]\b)",
    "acc": r"acc(?:l|el|elero|eleration|elerometer)?|\b(?:ac|a|g ?f)(?= ?[xyz]\b)|^a(?= .*\b[xyz]\b)",
}
_BODY_AXES = (
    r"pa|ap|ml|lm|si|is|v|vt|cc|vert(?:ical)?|lat(?:eral)?|forward|fwd|side(?:ways)?|up|longitudinal"
    r"|antero ?posterior|medio ?lateral|frontal|sagittal|transverse"
)
_NUMBERED_AXES = {"roll": "0", "pitch": "1", "yaw": "2"}
_OTHER_QUANTITY = re.compile(
    r"\b(mag\w*|grav\w*|bias|drift|offset|std|var|variance|covariance|mean|err|error|angle|temp\w*"
    r"|ang(ular)? ?acc\w*)\b"
)
_SECOND_CHOICE = re.compile(r"\b(raw|uncal\w*|lin|linear|user|free|earth|world|global|filt\w*)")
_CLOCK = re.compile(r"time(stamps?)?\b|\b(ts|clock|epoch|elapsed|utc|stamp|millis|micros|nanos|seconds|ms|us|zeit)\b")
_NOT_A_CLOCK = re.compile(
    r"\b(delta|diff|interval|period|duration|zone|ticks?|raw|step|stride|(?<!since )start|end|gps)\b"
)
_HOST_CLOCK = re.compile(r"\b(host|phone|pc|system|local|logging|rece\w+|arrival)")


@dataclass(frozen=True)
class Column:
    quantity: str  # "time", "acc" or "gyro".
    axis: str  # Of a clock: the sensor that it belongs to, if it names one.
    unit: str | None
    doubt: int = 0  # 0 if the whole title is understood. Of several columns for one thing, the lowest is read.

    @property
    def channel(self) -> str:
        return "time" if self.quantity == "time" else f"{self.quantity}_{self.axis}"


@lru_cache(maxsize=4096)
def recognise(title: str, sensor: str | None = None) -> Column | None:
    """The meaning of a column's title. In a file that holds one `sensor`, an axis alone is enough."""
    column, by_unit = _whole_title(title, sensor) or _within_title(title, sensor), _by_unit_alone(title)
    names_its_quantity = _whole_title(title, None) or _within_title(title, None)
    if not by_unit or names_its_quantity or (column and column.quantity == by_unit.quantity):
        return column
    return by_unit if sensor is None or by_unit.quantity == "time" else None


def unit_of(quantity: str, text: str) -> str | None:
    spelling = _squeeze(text.lower())
    return next((unit for unit in UNITS[quantity] if re.fullmatch(_UNIT_SPELLINGS[unit], spelling)), None)


def parse_columns(option: str) -> list[tuple[Column, str]]:
    """`--columns`, as each channel and the title or number of its column."""
    chosen: list[tuple[Column, str]] = []
    for number, item in enumerate(next(csv.reader([option], skipinitialspace=True)), start=1):
        name, _, title = (part.strip() for part in item.partition("="))
        if name in ("", "-", "_") and not title:
            continue
        column = _whole_title(name, None)
        if column is None:
            raise InputError(
                f"--columns: {name!r} is no channel; write CHANNEL=TITLE, such as time=Clock,acc_x=Surge, "
                "with the channels time, acc_x, acc_y, acc_z, gyro_x, gyro_y and gyro_z"
            )
        title = title or str(number)
        if any(column.channel == other.channel or title == taken for other, taken in chosen):
            raise InputError(f"--columns: {item!r} repeats a channel or a column")
        chosen.append((replace(column, doubt=-1), title))
    return chosen


def _whole_title(title: str, sensor: str | None) -> Column | None:
    name, *bracketed = re.split(r"[(\[]", title.lower(), maxsplit=1)
    patterns = {"time": _TIME} | {
        quantity: _CHANNEL.format(names + "|" * (quantity == sensor))
        for quantity, names in _SENSOR_NAMES.items()
        if sensor in (None, quantity)
    }
    for quantity, pattern in patterns.items():
        suffixes = "|".join(_UNIT_SPELLINGS[unit] for unit in UNITS[quantity])
        if found := re.fullmatch(f"{pattern}(?P<unit>{suffixes}|)", _squeeze(name)):
            axis = "" if quantity == "time" else found["after"] or found["before"]
            return Column(quantity, axis, unit_of(quantity, "".join(bracketed)) or unit_of(quantity, found["unit"]))
    return None


def _within_title(title: str, sensor: str | None) -> Column | None:
    """A title such as `Shimmer_A1B2_Accel_LN_X_CAL`, `gyr_ml` or `DeviceTime [us]`."""
    words = _words(title)
    if _OTHER_QUANTITY.search(words):
        return None
    named, rest = "", words
    for quantity, pattern in _SENSOR_WORDS.items():
        rest, count = re.subn(rf"(?:{pattern})(?=[xyz]?\b)", " ", words)
        if count:
            named = quantity
            break
    if named and sensor not in (None, named):
        return None
    quantity, axis = named or sensor or "", _axis(rest, numbered=bool(named))
    if _CLOCK.search(words) and not (quantity and axis.isalpha()):
        unit = "us" if words == "sample time fine" else _unit_within("time", title)
        doubt = 1 + (unit is None) + 2 * bool(_HOST_CLOCK.search(words))
        return None if _NOT_A_CLOCK.search(words) else Column("time", named, unit, doubt)
    if quantity and axis:
        doubt = 1 + (axis not in "xyz") + 2 * bool(_SECOND_CHOICE.search(words)) + 4 * (not named)
        return Column(quantity, axis, _unit_within(quantity, title), doubt)
    return None


def _by_unit_alone(title: str) -> Column | None:
    """A title such as `x (deg/s)`, `X[s]`, or one in another language. A capital G may be gauss."""
    name, _, unit = re.sub(r"[(\[]", "(", title).partition("(")
    quantity, axis = next((each for each in UNITS if unit_of(each, unit)), None), _axis(_words(name), numbered=False)
    if not quantity or axis not in ("x", "y", "z") or "G" in unit or _OTHER_QUANTITY.search(_words(name)):
        return None
    return Column(quantity, "" if quantity == "time" else axis, unit_of(quantity, unit), doubt=8)


def _axis(words: str, numbered: bool) -> str:
    words = re.sub(r"\b(m s|ms|mps) 2\b", "", words)
    for pattern in "[xyz]", _BODY_AXES, *["roll|pitch|yaw", "[0-3]"] * numbered:
        if found := re.findall(rf"\b(?:{pattern})\b", words):
            return _NUMBERED_AXES.get(found[-1], found[-1])
    return ""


def _unit_within(quantity: str, title: str) -> str | None:
    """In brackets, or at the end of the title."""
    bracketed = re.findall(r"[(\[]([^)\]]*)", title)
    # No ending starts after "/", or "per": a rate is not in seconds.
    starts = re.finditer(r"(?<!per)[ _.(\[]+|(?<=[a-z])(?=[A-Z])", title)
    endings = [title[found.end() :] for found in starts]
    return next(filter(None, (unit_of(quantity, text) for text in (*bracketed, *endings))), None)


def _words(title: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", title)).lower()


def _squeeze(text: str) -> str:
    return re.sub(r"""[\s_.\-−^*·#"'()\[\]]""", "", text)
