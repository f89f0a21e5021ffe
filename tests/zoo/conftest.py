import pytest

from edgegait.zoo.worker import attempt
from edgegait.zoo.workers import Workers


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("EDGEGAIT_CACHE", raising=False)
    return tmp_path


@pytest.fixture
def compiled(monkeypatch):
    """The names of the files that were really compiled. That happens in this process, which is quicker."""
    names = []

    def run(_, job):
        names.append(job.model.name)
        return attempt(job)

    monkeypatch.setattr(Workers, "run", run)
    return names
