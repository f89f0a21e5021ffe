"""The scripts behind reports/ take too long to run here, but they must keep up with the names that they import."""

from importlib import import_module

import numpy as np
import pytest

from benchmarks import common
from benchmarks.__main__ import scripts


@pytest.mark.parametrize("name", scripts())
def test_a_script_imports(name):
    with np.errstate():  # Importing emlearn would make underflow an error in every later test.
        assert import_module(f"benchmarks.{name}").write_report is common.write_report
