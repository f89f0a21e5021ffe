"""The process in which TFLite files run."""

import numpy as np
import psutil
import pytest

from edgegait.backends import tflite
from edgegait.errors import CheckError
from edgegait.frontends.tflite.file import parse
from edgegait.runtimes import tflite as runtimes
from tests.graphs import Net


@pytest.fixture
def job():
    net = Net((9, 4))
    content = tflite.serialize(net.model(net.conv(net.x, 3, (2,))))[0]
    return content, parse(content).zeros()


def test_runs_share_a_child_until_one_fails_and_leave_none(job):
    def children():
        return set(psutil.Process().children()) - others

    others, (alone,) = set(psutil.Process().children()), runtimes.litert(*job)
    with runtimes.sharing_a_child():
        runtimes.litert(*job)
        first = children()
        runtimes.litert(*job)
        assert len(first) == 1 and children() == first
        with pytest.raises(CheckError, match="LiteRT cannot run the file: ValueError"):
            runtimes.litert(job[0], [np.zeros((1, 5), np.int8)])
        np.testing.assert_array_equal(runtimes.litert(*job)[0], alone)
    assert not children()


def test_a_run_has_a_time_limit(job, monkeypatch):
    monkeypatch.setattr(runtimes, "_START_LIMIT_S", 0)
    monkeypatch.setattr(runtimes, "_SAMPLE_LIMIT_S", 0.001)
    with pytest.raises(CheckError, match="did not finish"):
        runtimes.litert(*job)
