"""Each feature at its usual size and at ten times that. Given words, it only prints the rows that have one of them."""

import contextlib
import os
import subprocess
import sys
import tempfile

from threadpoolctl import threadpool_limits

from benchmarks.common import ONE_THREAD, cpu_seconds, table, write_report
from benchmarks.workloads import CASES
from edgegait.report.record import Report

# A child inherits its parent's peak memory, so a small process stands between this one and the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def through_the_command_line(arguments):
    """Processor seconds, and the peak memory of its largest process in MiB."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "edgegait", *map(str, arguments)]
    seconds, peak_kib = subprocess.check_output(command, env=os.environ | ONE_THREAD).split()
    return float(seconds), int(peak_kib) // 1024


def through_python(call):
    """Processor seconds, and the cycles of the C, if it made some."""
    start = cpu_seconds()
    with threadpool_limits(1):
        result = call()
    seconds = cpu_seconds() - start
    if not isinstance(result, Report):
        return seconds, ""
    assert result.verdict == "fits"
    return seconds, result.hop_cycles or result.cycles


def figures(case, scale):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        arguments, call = case(scale)
        (command_s, peak_mib), (python_s, cycles) = through_the_command_line(arguments), through_python(call)
    return f"{command_s:.1f}", f"{python_s:.1f}", peak_mib, cycles


def main(words):
    rows = []
    for title, case in CASES.items():
        if not words or any(word in title for word in words):
            pairs = zip(figures(case, 1), figures(case, 10), strict=True)
            rows.append([title, *(figure for pair in pairs for figure in pair)])
            print(rows[-1], flush=True)
    if words:
        return
    header = [cell for title in ("Command, s", "Python, s", "Peak MiB", "C, cycles") for cell in (title, "× 10")]
    help_seconds = min(through_the_command_line(["--help"])[0] for _ in range(5))
    write_report(
        "scaling",
        f"""# Time and memory, at the usual size and at ten times that

All inputs are synthetic. What follows a job's colon is made ten times as large. Times are processor seconds on one
thread, with child processes, so they bound the wall time. A compile writes and checks its three default formats,
unless the row names others. The Python calls share one process, so only the first of each kind pays for its imports.
Memory is the command's. Cycles are emulated for `nano33ble`, and are those of one call or, in a stream, one hop.

{table(["Job, at its usual size", *header], rows)}

`edgegait --help` takes {help_seconds:.2f} s.""",
    )


if __name__ == "__main__":
    main(sys.argv[1:])
