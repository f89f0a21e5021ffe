"""Why an operator is not read, and what to do about it."""

from edgegait.frontends.messages import BUILD_IT

_SOURCE = "compile the file as it was before"
LEFT_OUT = {
    "CUSTOM ethos-u": ("it is a command stream for an Arm Ethos-U processor", f"{_SOURCE} Vela converted it"),
    "CUSTOM TFLM_DECODE": ("it unpacks weights in TFLite Micro's own compression", f"{_SOURCE} it was compressed"),
    "CUSTOM CIRCULAR_BUFFER": (
        "it ends some calls early, and no converter writes it",
        "keep the history in a tf.Variable",
    ),
    "CUSTOM SignalDelay": ("edgegait has no rule for it", "keep the past samples in a tf.Variable"),
    **dict.fromkeys(
        ("CUSTOM SignalIrfft", "CUSTOM SignalOverlapAdd"),
        ("edgegait has no operators that turn spectra back into sound", "end the model at its spectrum"),
    ),
}


def why_unread(kind: str) -> tuple[str, str]:
    """The reason and the remedy."""
    if kind.startswith("CUSTOM FlexTensorList"):
        return "it is part of a loop over a batch of open size", "convert the model with a batch size of 1"
    return LEFT_OUT.get(kind, ("edgegait has no such operator", BUILD_IT))
