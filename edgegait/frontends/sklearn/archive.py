"""scikit-learn's files."""

import copy
import zipfile
from typing import Any

import skops.io

from edgegait.spec import Spec

SPEC_ATTRIBUTE = "edgegait_spec"


def bundle(pipeline: Any, spec: Spec) -> bytes:
    """A .skops file that holds a pipeline and says how it was trained. `skops.io.load` gives the pipeline."""
    pipeline = copy.copy(pipeline)
    setattr(pipeline, SPEC_ATTRIBUTE, spec.model_dump_json())
    return skops.io.dumps(pipeline, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
