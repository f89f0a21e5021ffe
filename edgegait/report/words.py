"""Numbers and users' text, as reports print them."""

from collections.abc import Iterable


def size(size_bytes: float) -> str:
    for unit, scale in ("MiB", 1 << 20), ("KiB", 1 << 10):
        if abs(size_bytes) >= scale:
            return f"{size_bytes / scale:,.{2 if unit == 'MiB' else 1}f} {unit}"
    return f"{size_bytes:,.0f} B"


def figure(value: float) -> str:
    """Three significant digits, with no exponent for ordinary values."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def count(value: float) -> str:
    for suffix, scale in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if abs(value) >= scale:
            return f"{figure(value / scale)}{suffix}"
    return figure(value)


def milliseconds(value: float) -> str:
    if value < 0.1:
        return f"{figure(value * 1000)} µs"
    return f"{figure(value / 1000)} s" if value >= 10_000 else f"{figure(value)} ms"


def microjoules(value: float) -> str:
    return f"{figure(value / 1000)} mJ" if value >= 1000 else f"{figure(value)} µJ"


def percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:,.{digits}%}"


def points(share: float) -> str:
    """A difference of two shares."""
    return f"{round(share * 100, 2) + 0:.2f} points"


def shape(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes)) or "1"


def series(items: Iterable[str], most: int = 100) -> str:
    listed = list(items)
    *others, last = listed if len(listed) <= most + 1 else [*listed[:most], f"{len(listed) - most} more"]
    return f"{', '.join(others)} and {last}" if others else last


def plain(text: object) -> str:
    """One line that cannot steer a terminal or reorder what follows it."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in str(text))
