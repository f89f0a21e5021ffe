"""The unit of each sensor's values: from the user, the header or gravity."""

from pathlib import Path

import numpy as np

from edgegait.data.columns import UNITS
from edgegait.errors import InputError

_POSTURE_S = 4  # Movement averages to almost nothing over this long, and gravity stays.
_MOVING_G = 0.08
# Rotation over acceleration, as spreads within a second. People walking, jogging and on stairs give 37 to 285, in a
# pocket (MotionSense) or on the head (ClassyGlass), and radians for degrees are a factor of 57.
_PLAUSIBLE_DPS_PER_G = (12, 1500)


def acc_unit(
    path: Path, values: np.ndarray, rate_hz: float, stated: str | None, is_final: bool, notes: list[str]
) -> str:
    """Gravity settles the unit, even against a `stated` one, unless that is the user's final word."""
    gravity, lasting = (_mean_size(values, rate_hz * seconds) for seconds in (1, _POSTURE_S))
    fitting = (unit for unit, in_g in UNITS["acc"].items() if 0.7 < gravity * in_g < 1.6)
    measured = next(fitting, None) if lasting > 0.6 * gravity else None
    if stated and is_final:
        if measured not in (None, stated):
            notes.append(f"read in {stated}, as --acc-unit says, though gravity suggests {measured}")
        return stated
    if measured and stated not in (None, measured):
        notes.append(f"accelerometer unit corrected from {stated} to {measured}, as gravity shows")
    elif stated and not measured:
        notes.append(f"gravity does not confirm the accelerometer's unit, {stated}; --acc-unit corrects a wrong one")
    if unit := measured or stated:
        return unit
    raise InputError(
        f"{path} does not give the accelerometer's unit, and gravity reads {lasting:.3g}, which settles none; "
        "pass --acc-unit if gravity was removed, --acc-scale too for raw counts, or --columns if others hold gravity"
    )


def gyro_faults(stretches: list[np.ndarray], rate_hz: float, unit: str) -> list[str]:
    """What is plainly wrong with the rotation in stretches of [time, 6], in g and deg/s."""
    length = round(rate_hz)
    seconds = [samples[: len(samples) // length * length].reshape(-1, length, 6) for samples in stretches]
    spreads = np.concatenate([np.empty((0, length, 6)), *seconds]).std(1)
    acc, gyro = np.linalg.norm(spreads[:, :3], axis=1), np.linalg.norm(spreads[:, 3:], axis=1)
    moving = acc > _MOVING_G
    if not moving.any():
        return []
    # Resampling leaves a small ripple on a constant.
    ripple = 1e-3 * np.abs(np.concatenate(seconds)[..., 3:].mean((0, 1)))
    dead = [axis for axis, flat in zip("xyz", np.median(spreads[moving, 3:], 0) <= ripple, strict=True) if flat]
    if dead:
        return [f"the gyroscope is dead: {', '.join(dead)} stayed constant while the accelerometer moved"]
    ratio = np.median(gyro[moving] / acc[moving])
    least, most = _PLAUSIBLE_DPS_PER_G
    if least <= ratio <= most:
        return []
    size = "little" if ratio < least else "much"
    return [f"the gyroscope turns far too {size} to be in {unit}; --gyro-unit or --gyro-scale corrects it"]


def _mean_size(values: np.ndarray, stretch_samples: float) -> float:
    edges = np.linspace(0, len(values), 1 + max(1, int(len(values) / stretch_samples))).astype(int)
    means = np.add.reduceat(values, edges[:-1]) / np.diff(edges)[:, None]
    return float(np.median(np.linalg.norm(means, axis=1)))
