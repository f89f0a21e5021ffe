"""The options of `compile`, which `batch` shares. Their values are checked by `pipeline.options.Options`."""

from collections.abc import Callable, Collection
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Name, placeholder (None for a flag), help.
_OPTIONS = (
    ("target", "NAME|FILE", "A board from `edgegait targets`, or your own .toml file.  [default: nano33ble]"),
    ("quant", "none|ptq|qat", "Quantization. A quantized model keeps its scales.  [default: ptq]"),
    ("data", "DIR|FILE.npz", "Samples for calibration and accuracy. A trained file finds its own."),
    ("task", "LIST", "What each output is: classify, multilabel, regress, anomaly or embed."),
    ("threshold", "X", "The score from which the first output means yes, or an alarm."),
    ("labels", "A,B,C", "The names of the classes, in the order of the model's scores."),
    ("rate", "HZ", "Samples a second. With it, the model gets a call that takes one sample at a time."),
    ("hop", "SAMPLES", "From one result of that call to the next.  [default: half a window]"),
    ("channels", "LIST", "What each sample holds: acc_x, gyro_z, audio or other names, or a count."),
    ("time-axis", "first|last", "Where time runs in the input, if its shape does not show."),
    ("front-end", "FILE", "A model that turns samples into this model's features. Both are compiled as one."),
    ("frame-hop", "SAMPLES", "From one of the front end's frames to the next."),
    ("format", "LIST", "Of c, tflite, onnx, m2cgen, arduino, zephyr.  [default: the first three, where possible]"),
    ("name", "NAME", "Of the files and C functions.  [default: the model's file name]"),
    ("optimize", "speed|size|fastest", "What the C favours.  [default: speed]"),
    ("portable", None, "Write plain C only, and plan and measure that."),
    ("precision", "auto|int8|int16", "Of activations. auto raises layers that int8 would damage.  [default: auto]"),
    ("keep-float", "LAYER", "Leave this layer at full precision. May be repeated."),
    ("features", "all|auto|N", "How many features a scikit-learn model keeps.  [default: all]"),
    ("selector", "stable|mi", "How features are chosen.  [default: stable]"),
    ("max-flash", "SIZE", "Budget, such as 64KiB. A size with no unit is bytes."),
    ("max-ram", "SIZE", "Budget for arena and stack."),
    ("max-latency", "TIME", "Budget, such as 20ms."),
    ("max-drift", "SHARE", "Accuracy that may be lost, such as 0.01 or 1%."),
    ("max-far", "SHARE", "Strangers' attempts that NAME_decide may accept."),
    ("max-frr", "SHARE", "Owners' attempts that NAME_decide may reject."),
    ("fit", None, "Shrink the model until it meets the budgets and the board."),
    ("fit-seconds", "N", "Time that --fit may search for.  [default: 480]"),
    ("seed", "N", "For QAT, --features and --fit.  [default: 0]"),
    ("include", "PART", "Count an optional part of the target, such as radio. May be repeated."),
    ("reserve-flash", "SIZE", "Flash to leave for your application."),
    ("reserve-ram", "SIZE", "RAM to leave for your application."),
    ("firmware", "FILE.elf", "Your application, built without the model, to count its memory."),
    ("cc", "PROGRAM", "Measure with this GCC and Arduino's flags.  [default: the bundled zig]"),
    ("arch", "FILE.py:CLASS", "The architecture of a PyTorch state dict."),
    ("input-shape", "[NAME=]N,N", "Of one sample, where the file does not say. May be repeated."),
    ("state", "INPUT=OUTPUT", "Feed an output back into an input, by name or position. May be repeated."),
    ("keep-state", None, "Recurrent layers go on from where the last call ended."),
    ("fix-input", "INPUT=VALUE", "Make an input constant, or give state its first value. May be repeated."),
    ("trust", None, "Allow a model file to run its own code, as pickles do."),
)
_REPEATED = {"input-shape", "state", "fix-input", "format", "keep-float", "include"}


def compile_options(without: Collection[str] = ()) -> Decorator:
    """Add the options to a command, except those that it defines itself. One that is not given is None or empty."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for name, metavar, text in reversed(_OPTIONS):
            if name not in without:
                kind: dict[str, Any] = {"metavar": metavar, "multiple": name in _REPEATED}
                command = click.option(f"--{name}", help=text, **(kind if metavar else {"is_flag": True}))(command)
        return command

    return add
