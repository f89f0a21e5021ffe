"""Regenerate everything in reports/: `python -m benchmarks`."""

import subprocess
import sys

from benchmarks.common import ROOT

for script in sorted((ROOT / "benchmarks").glob("[a-z]*.py")):
    if script.stem != "common" and "write_report(" in script.read_text(encoding="utf-8"):
        print(script.stem, flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{script.stem}"], cwd=ROOT, check=True)
