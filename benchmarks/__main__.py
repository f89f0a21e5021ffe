"""Regenerate everything in reports/: `python -m benchmarks [SCRIPT ...]`. Exits with 1 if any script failed."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import BUILD, ONE_THREAD, ROOT

AT_ONCE = 2
# A neighbour would inflate their processor times, which are their subject. `mutations` fills every core itself.
ALONE = ("batch", "importing", "measurement", "mutations", "scaling")
# They train for longest, and so start first.
SLOWEST = ("verification", "owners", "thesis_comparison", "training", "walking", "fit")


def scripts():
    paths = sorted((ROOT / "benchmarks").glob("[a-z]*.py"))
    names = [path.stem for path in paths if path.stem != "common" and "write_report(" in path.read_text("utf-8")]
    return sorted(names, key=lambda name: name not in SLOWEST)


def succeeds(name):
    log, start = BUILD / f"{name}.log", time.monotonic()
    with log.open("wb") as file:
        command, environment = [sys.executable, "-m", f"benchmarks.{name}"], os.environ | ONE_THREAD
        status = subprocess.run(command, cwd=ROOT, env=environment, stdout=file, stderr=subprocess.STDOUT).returncode
    ending = f"FAILED with status {status}; see {log}" if status else "done"
    print(f"{name}: {time.monotonic() - start:,.0f} s, {ending}", flush=True)
    return status == 0


def main(names):
    BUILD.mkdir(parents=True, exist_ok=True)
    print(f"Each script's output is in {BUILD}", flush=True)
    paired = [name for name in names if name not in ALONE]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        results = dict(zip(paired, threads.map(succeeds, paired), strict=True))
    results |= {name: succeeds(name) for name in names if name in ALONE}
    if failed := [name for name, is_done in results.items() if not is_done]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:] or scripts())
