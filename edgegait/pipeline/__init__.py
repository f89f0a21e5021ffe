"""From a model to checked files and their report."""

from typing import TYPE_CHECKING, Any

from edgegait.pipeline.options import Options

if TYPE_CHECKING:
    from edgegait.report.record import Report

__all__ = ["Options", "compile"]


def compile(model: Any, **options: Any) -> "Report":
    """Compile a model file, or a live PyTorch module, Keras model or scikit-learn estimator.

    Options are those of `edgegait compile`, as in `max_flash="64KiB"`. Files are written only if `out` is given.
    A model that is too big, unsupported or over budget is a verdict in the report; bad input raises InputError.
    """
    checked = Options.of(**options)
    from edgegait.pipeline.stages import run  # Options alone should load quickly.

    return run(model, checked)
