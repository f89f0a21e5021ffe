"""What the name of a file says: whose recording it is, and which sensor it holds."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

from edgegait.data.sessions import DATE

_SESSION = re.compile(rf"(?P<separator>[-_ ])(?i:session[-_ ]?|s)?(?P<session>{DATE}(?:[-_ T][-\w.: ]*)?|\d{{1,17}})$")
# Words that are taken for the start of an activity, and never for a part of someone's name.
_ACTIVITY = re.compile(
    r"(?i)(walk|jog|run|sit|stand|lie|ly|lay|cycl|cycle|bike|bik|climb|jump|rest|sleep|stair|upstair|downstair|gait"
    r"|treadmill|ramp|slope|uphill|downhill|up|down|slow|fast|normal|brisk|level|idle|still)(s|[gnt]?ing)?\d*"
)
_SENSORS = {
    "acc": r"acc(?:l|el|elero|eleration|elerometer)?s?",
    "gyro": r"gyr(?:o|oscope)?s?|ang(?:ular)?[-_ ]?(?:vel|velocity|rate)|rot(?:ation)?[-_ ]?rate",
}
_OTHER_SENSORS = (
    r"mag|magn|magnet\w*|baro\w*|pressure|temp|temperature|gravity|orientation|quaternions?|euler|compass|ppg|ecg|hr"
    r"|gps|location|light|mic|microphone|audio|bone|metadata|annotations?"
)


@dataclass(frozen=True)
class Name:
    subject: str
    activity: str
    session: str  # Empty if it gives none.
    separator: str

    @property
    def unknown_start(self) -> str:
        """The words of the activity that come before any that is known to name one."""
        return " ".join(takewhile(lambda word: not _ACTIVITY.fullmatch(word), re.split(r"[-_ ]", self.activity)))

    @property
    def certainty(self) -> int:
        """How much it looks like a recording's name, and not like that of a device or a study."""
        return 2 * (not self.unknown_start) + bool(self.session)


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def slug(activity: str) -> str:
    return re.sub(r"[-_ ]+", "-", unicodedata.normalize("NFKC", activity).strip().rstrip(".").lower())


def parse_name(stem: str) -> Name | None:
    """SUBJECT-ACTIVITY-SESSION. The subject may hold other separators than the one between these fields."""
    stem = composed(stem)
    ending = _SESSION.search(stem)
    start = stem[: ending.start()] if ending else stem
    words = re.split(r"[-_ ]", start)
    if len(words) < 2 or re.match(DATE, start):
        return None
    if _ACTIVITY.fullmatch(words[1]):
        separator = start[len(words[0])]
    elif _ACTIVITY.fullmatch(words[0]):
        return None
    else:
        separator = next(each for each in (ending["separator"] if ending else "") + "-_ " if each in start)
    subject, _, activity = start.partition(separator)
    if not subject[:1].isalnum() or not re.fullmatch(r"[^\W\d_][-\w ]*", activity.strip()):
        return None
    return Name(subject.strip(), activity.strip(), ending["session"] if ending else "", separator)


def may_hide_a_person(names: list[Name]) -> Name | None:
    """A name such as Anne-Marie-walk beside Anne-Sophie-walk, whose activity may begin with the rest of the subject."""
    starts: dict[str, set[str]] = defaultdict(set)
    for name in names:
        starts[name.subject.lower()].add(name.unknown_start.lower())
    done_by_all = set.intersection(*starts.values()) if len(starts) > 1 else set()
    for name in names:
        is_ambiguous = len(starts[name.subject.lower()]) > 1 and name.unknown_start.lower() not in done_by_all
        if is_ambiguous and _could_go_on(name):
            return name
    return None


def _could_go_on(name: Name) -> bool:
    """Whether the start of the activity could be a surname."""
    start = name.unknown_start
    if not start or name.subject[-1].isdecimal() or (start.islower() and not name.subject.islower()):
        return False
    is_one_word = not re.search(r"[-_ ]", name.activity)
    return not is_one_word or name.separator == " " or (name.separator == "_" and not start.islower())


def sensor_in(stem: str) -> tuple[str, str] | None:
    """The one sensor that a name mentions, and the name without it."""
    found = {sensor: word for sensor, pattern in _SENSORS.items() if (word := _find_word(pattern, stem))}
    if len(found) != 1:
        return None
    ((sensor, word),) = found.items()
    before, after = stem[: word.start()], stem[word.end() :]
    return sensor, (before + after.lstrip("-_. ")).strip("-_. ")


def names_another_sensor(stem: str) -> bool:
    return bool(_find_word(_OTHER_SENSORS, stem))


def _find_word(pattern: str, stem: str) -> re.Match[str] | None:
    edge = r"(?<=[a-z])(?=[A-Z])"
    return re.search(rf"(?:(?<![^\W\d_])|{edge})(?i:{pattern})(?:(?![^\W\d_])|{edge})", stem)
