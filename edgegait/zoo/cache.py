"""Results of earlier compiles. Each is one zip that appears whole or not at all, so runs may share the folder."""

import io
import json
import logging
import re
import time
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from edgegait.errors import InputError
from edgegait.files import write_all
from edgegait.zoo import fingerprints
from edgegait.zoo.job import BatchJob, Outcome

_INDEX = ".index.json"
_UNUSED_SECONDS = 30 * 24 * 3600
_log = logging.getLogger(__name__)


class Cache:
    """For one run, during which each input is read only once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._opened_ns = folder, time.time_ns()
        self._digest = cache(fingerprints.of_path)
        self._is_writable = True
        for entry in folder.glob("*.zip"):
            with suppress(OSError):
                if re.fullmatch("[0-9a-f]{64}", entry.stem) and time.time() - entry.stat().st_mtime > _UNUSED_SECONDS:
                    entry.unlink()

    def _entry(self, job: BatchJob) -> Path:
        return self._folder / f"{fingerprints.of_job(job, self._digest)}.zip"

    def load(self, job: BatchJob) -> Outcome | None:
        """A damaged entry is no entry."""
        entry = self._entry(job)
        try:
            with zipfile.ZipFile(entry) as archive:
                names, read = json.loads(archive.read(_INDEX))  # A zip's own list has no checksum.
                if any(self._digest(Path(path)) != digest for path, digest in read.items()):
                    return None
                outcome = Outcome({name: archive.read(name) for name in names}, cached=True)
            if not outcome.report:
                return None
        except (OSError, KeyError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
            return None
        if any(Path(name).anchor or ".." in Path(name).parts for name in outcome.files):
            return None
        with suppress(OSError):
            entry.touch()
        return outcome

    def store(self, job: BatchJob, outcome: Outcome) -> None:
        """An error may pass, so it is not kept. Nor is a result whose inputs changed during this run."""
        if outcome.error or not outcome.is_repeatable or not self._is_writable:
            return
        if self._changed([*fingerprints.inputs(job), *outcome.read]):
            return
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            read = {str(path): self._digest(path) for path in outcome.read}
            archive.writestr(_INDEX, json.dumps([list(outcome.files), read]))
            for name, body in outcome.files.items():
                archive.writestr(name, body)
        # The folder may be one that the user has other files in.
        ignore = {} if self._folder.exists() else {self._folder / ".gitignore": "*\n"}
        try:
            write_all({**ignore, self._entry(job): content.getvalue()})
        except InputError as error:
            self._is_writable = False
            _log.warning("Results are not being cached: %s", error)

    def _changed(self, paths: Iterable[Path]) -> bool:
        try:
            states = [member.stat() for path in paths for member in fingerprints.members(path) if member.exists()]
        except OSError:
            return True
        times = (moment for state in states for moment in (state.st_mtime_ns, state.st_ctime_ns))
        return any(self._opened_ns < moment <= time.time_ns() for moment in times)
