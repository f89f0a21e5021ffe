"""Telling whether a stranger's model is a classifier, and of what."""

from dataclasses import replace

from edgegait.data.splits import Splits
from edgegait.ir import Op
from edgegait.model import Model
from edgegait.ops.activations import Sigmoid
from edgegait.ops.conversion import Conversion
from edgegait.ops.normalization import Softmax


def with_labels(model: Model, splits: Splits | None) -> Model:
    """A classifier gets the data's labels, or else numbers. One sigmoid output means class 1 from a half upwards."""
    spec, graph = model.spec, model.graph
    if spec.labels or spec.task in ("regress", "embed", "verify"):
        return model
    computing = (n.op for n in reversed(graph.nodes) if not n.op.aliases_input and not isinstance(n.op, Conversion))
    last, size = next(computing, Op()), graph.output.size
    y = splits.test.y if splits else None
    is_binary = size == 1 and isinstance(last, Sigmoid)
    if y is not None:
        classifies = y.dtype.kind != "f" and (size > 1 or is_binary)
    else:
        has_scores = size > 1 and size in graph.output.shape and size != graph.input.size  # Not an autoencoder.
        classifies = is_binary or has_scores or (isinstance(last, Softmax) and size in graph.output.shape)
    if not classifies:
        return model
    count, named = max(size, 2), splits.labels if splits else ()
    labels = (*named, *range(len(named), count))[:count]
    return replace(model, spec=spec.model_copy(update={"labels": labels} | ({"threshold": 0.5} if is_binary else {})))
