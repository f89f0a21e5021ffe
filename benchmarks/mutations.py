"""Seeded damage to every kind of file that is read: `python -m benchmarks.mutations [COUNT]`."""

import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import as_completed
from pathlib import Path

from benchmarks.common import ONE_THREAD, table, write_report


def main(count):
    os.environ.update(ONE_THREAD)
    from tests.mutations import COMMANDS, SECONDS, outcomes, workers
    from tests.whole_files import write_whole

    counts = {}
    with tempfile.TemporaryDirectory() as folder, workers(os.cpu_count(), max_tasks_per_child=1) as pool:
        (whole := Path(folder, "whole")).mkdir()
        write_whole(whole)
        tasks = {}
        for number, file in reversed(list(enumerate(COMMANDS))):  # The slowest are listed last.
            seeds = range(len(range(number, count, len(COMMANDS))))
            tasks[pool.submit(outcomes, whole, Path(folder, str(number)), file, seeds)] = file
        for task in as_completed(tasks):
            file, found = tasks[task], task.result()
            counts[file] = Counter(each if isinstance(each, int) else "fault" for each in found)
            faults = [f"  seed {seed}: {each}" for seed, each in enumerate(found) if not isinstance(each, int)]
            print(f"{file}: {dict(counts[file])}", *faults, sep="\n", flush=True)
    rows = [[f"`{file}`", *(counts[file][key] for key in (0, 1, 2, "fault"))] for file in COMMANDS]
    write_report(
        "mutations",
        f"""
# Damaged files

{count:,} runs, each with one seeded change to one file: a changed byte or number, or a cut. A fault is a traceback, a
crash, a failed check of the compiler's own work, a run of over {SECONDS} s, or a file written despite an error. Many
changes only alter a weight or a sample. The result is then checked against the damaged file, as in any compile.
Each command first succeeds on the undamaged file.

{table(["File", "Done", "A verdict against it", "A clear error", "Faults"], rows)}
""",
    )
    return any(each["fault"] for each in counts.values())


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
