"""Enrolment on the device, for an embedding and for a Euclidean verifier."""

from edgegait.backends.c.program import Step
from edgegait.backends.c.unit import Unit
from edgegait.ir import Tensor
from edgegait.model import Model
from edgegait.ops.normalization import UnitLength


def write(
    unit: Unit, model: Model, steps: list[Step], statements: list[str], offsets: dict[Tensor, int]
) -> tuple[list[str], list[str]]:
    """Declarations for the header, and public functions. Both are empty for a model that cannot enrol."""
    ends = [index for index, step in enumerate(steps) if isinstance(step.nodes[-1].op, UnitLength)]
    if model.spec.enrolment is None or not ends:
        return [], []
    embedding, is_verifier = steps[ends[-1]].output, model.spec.threshold is not None
    context = {
        "name": unit.name,
        "needs": model.spec.enrolment,
        "size": embedding.size,
        # A verifier's own score follows its embedding, and would overwrite it.
        "statements": statements[: ends[-1] + 1] if is_verifier else [],
        "offset": offsets[embedding] if is_verifier else None,
    }
    declarations, *functions = (
        unit.render(f"enrolment.{block}", **context) for block in ("declarations", "embed", "enroll", "verify")
    )
    return [declarations], functions
