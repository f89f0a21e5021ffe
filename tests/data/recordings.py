"""Small recordings for tests, with values that are known exactly."""

import numpy as np

TITLES = ["time", "acc_x[g]", "acc_y[g]", "acc_z[g]", "gyro_x[deg/s]", "gyro_y[deg/s]", "gyro_z[deg/s]"]


def signal(time_s, pace=1.0):
    """[time, 6] in g and deg/s: a slow wave in each channel, and gravity along y."""
    waves = np.sin(2 * np.pi * pace * np.outer(time_s, [1.1, 2.1, 3.1, 1.3, 2.3, 2.9]) + np.arange(6))
    return waves * [0.3, 0.3, 0.3, 90, 90, 90] + [0, 1, 0, 0, 0, 0]


def rows(seconds=6.0, rate_hz=50, pace=1.0):
    """Milliseconds, and then the signal."""
    time_s = np.arange(round(seconds * rate_hz)) / rate_hz
    return np.column_stack([1000 * time_s, signal(time_s, pace)]).round(5)


def text(table, titles=TITLES, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [titles, *np.asarray(table, object).tolist()])


def write(path, table=None, titles=TITLES):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text(rows() if table is None else table, titles), encoding="utf-8")
    return path


def windows_of(table):
    return np.array([table[start : start + 100, 1:] for start in range(0, len(table) - 99, 50)])


def write_folder(folder, subjects=("P1", "P2", "P3"), sessions=(1, 2, 3), seconds=30):
    for number, subject in enumerate(subjects):
        for session in sessions:
            write(folder / f"{subject}-walk-{session}.csv", rows(seconds, pace=1 + 0.2137 * number + 0.0071 * session))
    return folder
