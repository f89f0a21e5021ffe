"""TFLite files: float, int8 with any edges, and hybrid."""

from functools import partial
from pathlib import Path

import numpy as np

from edgegait.errors import InputError, Refusal, UnsupportedError
from edgegait.frontends.tflite import arithmetic, layers, movement  # noqa: F401  They fill the table of rules.
from edgegait.frontends.tflite.file import File, parse
from edgegait.frontends.tflite.reader import Reader, without_batch
from edgegait.ir import verify
from edgegait.model import Model
from edgegait.runtimes import tflite as runtimes


def load(path: Path) -> Model:
    try:
        file = parse(path.read_bytes())
        _require_one_of_each(file)
        reader = Reader(file)
        graph = verify(reader.read())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Model(graph, partial(_run, file, graph.is_quantized), "TFLite", path=path, notes=tuple(reader.notes))


def _require_one_of_each(file: File) -> None:
    if len(file.inputs) != 1 or len(file.outputs) != 1:
        reason = f"it has {len(file.inputs)} inputs and {len(file.outputs)} outputs"
        raise UnsupportedError(Refusal("model", "TFLite", reason, "convert it with one of each"))


def _run(file: File, is_quantized: bool, x: np.ndarray) -> np.ndarray:
    (source,), (result,) = file.inputs, file.outputs
    x = source.quant.quantize(x, source.dtype) if source.quant else np.asarray(x, np.float32)
    (scores,) = (runtimes.micro if is_quantized and runtimes.has_micro() else runtimes.litert)(file.content, x)
    return result.dequantize(scores).reshape(len(x), *without_batch(result.shape))
