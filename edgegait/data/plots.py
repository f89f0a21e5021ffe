"""Drawing a recording, and turning any figure into a file."""

import io
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from edgegait.data.dataset import Dataset


def plot_recording(dataset: Dataset) -> Figure:
    """The data set's first recording as it is cut into windows: converted, resampled, and blank in long gaps."""
    recording = dataset.recordings[0]
    figure = Figure((12, 6), layout="constrained")
    figure.suptitle(recording.entry.name + " (SYNTHETIC)" * dataset.synthetic, parse_math=False)
    panels = figure.subplots(2, sharex=True)
    for first, samples in recording.segments:
        time_s = (first + np.arange(len(samples))) / dataset.windowing.rate_hz
        for channel, values in enumerate(samples.T):
            panels[channel // 3].plot(time_s, values, color=f"C{channel % 3}", linewidth=0.7)
    panels[0].set(ylabel="Acceleration (g)")
    panels[1].set(ylabel="Rotation (deg/s)", xlabel="Time (s)")
    panels[0].legend(list("xyz"), ncols=3, loc="upper right")
    return figure


def picture(figure: Figure, path: Path) -> bytes:
    """The bytes of the .png, .svg or .pdf file that `path` names."""
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "edgegait"}):
        figure.savefig(file, format=path.suffix[1:].lower())
    return file.getvalue()
