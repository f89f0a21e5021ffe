"""Every bundled model, trained on MotionSense and compiled by one `edgegait batch`."""

import contextlib
import shutil
from pathlib import Path

from benchmarks.common import BUILD, ROOT, edgegait, table, trained, write_report
from edgegait.report import words
from edgegait.report.outline import VERDICTS
from edgegait.zoo import summary

MODELS = ("rf", "svm", "knn", "mlp", "lstm", "cnn-fixlstm", "gaitnet", "gaitformer-small")
BRIEFLY = ("--activity", "jog", "--epochs", "1")  # Enough for the sizes of the full transformer.
HEADER = ["Model", "Verdict", "Flash (B)", "RAM (B)", "Cycles", "Latency (estimated)", "F1 as trained", "F1 deployed"]


def compiled():
    (BUILD / "zoo").mkdir(parents=True, exist_ok=True)
    links = []
    with contextlib.chdir(BUILD / "zoo"):
        for name in MODELS:
            path, _ = trained(name)
            links.append(Path(name + path.suffix))
            links[-1].unlink(missing_ok=True)
            links[-1].symlink_to(path)
        # A copy cannot find its recordings, so it gets no accuracy.
        links.append(shutil.copy(trained("gaitformer", *BRIEFLY)[0], "gaitformer.pt"))
        printed, _ = edgegait("batch", *links, "--format", "c", "--out", "out", "--jobs", 1, "--json", check=False)
    result = summary.Summary.model_validate_json(printed)
    assert all(row.cycles for row in result.rows), summary.problems(result)
    return result


def main():
    result = compiled()
    # The reports that the page links to are not published.
    unlinked = summary.Summary(rows=[row.model_copy(update={"folder": None}) for row in result.rows])
    (ROOT / "reports" / "zoo.html").write_text(summary.files(unlinked)["batch.html"], encoding="utf-8")
    rows = [
        [
            f"`{Path(row.model).stem}`",
            VERDICTS[row.verdict],
            *(row.flash_bytes, row.ram_bytes, row.cycles),
            words.milliseconds(row.latency_ms),
            *("–" if score is None else f"{score:.3f}" for score in (row.source_accuracy, row.accuracy)),
        ]
        for row in result.rows
    ]
    write_report(
        "zoo",
        f"""# The bundled models

{table(HEADER, rows)}

[zoo.html](zoo.html) has the same rows, sortable, with plots of accuracy against cost.

Each model identifies 24 people in MotionSense, over all four activities, with the defaults of `edgegait train` and one
seed. F1 is weighted, on each person's last session, which is held out. The deployed figure comes from the generated C.
Costs are those of one prediction on `nano33ble`, with the defaults of `edgegait compile`: PTQ, every feature, and no
`--fit`. Sizes are read from the linked binary, and cycles are emulated with no wait states.

The full `gaitformer` was trained for one epoch of one activity, only to measure its costs.
""",
    )


if __name__ == "__main__":
    main()
