"""The sections of the outline on accuracy, and on what was traded for it."""

from collections.abc import Iterator

from edgegait.fit.record import Fit
from edgegait.report import words
from edgegait.report.blocks import Block, Cell, Confusion, Details, Row, Table
from edgegait.report.charts import Axis, Chart, Point, Series, with_front
from edgegait.report.record import Accuracy, Attempts, Authentication, ErrorRate, Report
from edgegait.spec import Label

_NOTABLE_CHANGE = 0.005
_FEW_VALUES = 8
_FIT_AXES = {
    "flash_bytes": ("Flash (bytes)", words.count),
    "ram_bytes": ("RAM (bytes)", words.count),
    "latency_ms": ("Latency (ms)", words.figure),
}


def _score(value: float) -> str:
    return f"{value:.3f}"


def accuracy(report: Report) -> Iterator[Block]:
    if not (result := report.accuracy):
        if report.flash:
            yield "Not measured: pass --data to compare the deployed code with the source model."
        return
    if result.attempts:
        yield from _attempts(result.attempts)
    outputs, named = result.outputs or (result,), ["Output"] if result.outputs else []
    header = ["Metric", "Source", "Deployed", "Lost", "95% interval", "Agreement"]
    rows = [[*([each.output] if named else []), *_summary(each)] for each in outputs]
    yield Table([*named, *header], rows, numeric=header[1:])
    kind = "synthetic" if result.synthetic else "held-out"
    yield f"On {result.samples:,} {kind} samples: {result.data}. The deployed figure comes from the generated C."
    if result.earlier_drift is not None:
        yield f"The source is the model before --fit, which lost {words.points(result.earlier_drift)}."
    if result.doubt:
        yield f"These figures prove nothing, since {result.doubt}."
    for each in outputs:
        of = f" of output {each.output}" if named else ""
        if each.damage:
            yield f"Damage{of}: {each.damage}."
        if each.authentication:
            yield from _authentication(each.authentication)
        if alarms := each.alarms:
            yield (
                f"Alarms{of} at {alarms.threshold:.6g}: {alarms.deployed:,}, where the source raises "
                f"{alarms.source:,}. {alarms.missed:,} are missed, and {alarms.added:,} are added."
            )
        if each.classes:
            yield from _classes(each, report.labels if each is outputs[0] else (), of)
        if each.values:
            yield from _values(each, of)
    worst = max(report.layers, key=lambda layer: layer.clipped or 0, default=None)
    if worst and worst.clipped is not None:
        most = f"layer {worst.name} clips most: {words.figure(100 * worst.clipped)}% of its values"
        yield f"On validation data, {most if worst.clipped else 'no layer clips a value'}."


def interval(rate: ErrorRate) -> str:
    return " to ".join(words.percent(end, 1) for end in rate.interval)


def _attempts(result: Attempts) -> Iterator[Block]:
    header = ["Over up to ten windows", "Deployed", "95% interval", "Worst owner"]
    rates = {"False accepts (FAR)": result.far, "False rejects (FRR)": result.frr}
    rows = [
        [title, words.percent(rate.share, 2), interval(rate), words.percent(rate.worst_owner, 2)]
        for title, rate in rates.items()
    ]
    yield Table(header, rows, numeric=header[1:])
    who = f"Impostors who were never in training: {result.strangers}."
    yield (
        f"{who if result.strangers else 'Every impostor was in training, so strangers will fare better.'} "
        f"Owners: {result.owners}, whose attempts take {result.mean_windows:.1f} windows on average. {result.basis} "
        "The rates hold for another day only if the recordings span days."
    )


def _summary(result: Accuracy) -> list[str]:
    low, high = (f"{round(bound * 100, 2) + 0:.2f}" for bound in result.drift_interval)
    agreement = f"{result.agreement:.4f} (R²)" if result.values else words.percent(result.agreement, 2)
    scores = f"{result.source:.4f}", f"{result.deployed:.4f}", words.points(result.drift)
    return [result.metric, *scores, f"{low} to {high}", agreement]


def _values(result: Accuracy, of: str) -> Iterator[Block]:
    header = ["Value", "RMSE", "Largest error", "Source R²", "Deployed R²", "Error against the source"]
    rows = [
        [
            str(each.index),
            f"{each.rmse:.4g}",
            f"{each.largest_error:.4g}",
            f"{each.source:.4f}",
            f"{each.deployed:.4f}",
            words.percent(each.error_against_source, 2),
        ]
        for each in result.values
    ]
    table = Table(header, rows, numeric=header)
    yield table if len(rows) <= _FEW_VALUES and not of else Details(f"The values{of}", [table])


def repairs(report: Report) -> Iterator[Block]:
    rows = [[each.action, each.cause, f"{each.cycles:+,}", f"{each.flash_bytes:+,}"] for each in report.repairs]
    if rows:
        header = ["Change from plain int8", "Because, on validation data", "Cycles (estimated)", "Flash (estimated)"]
        yield Table(header, rows, numeric=header[2:])


def _classes(result: Accuracy, labels: tuple[Label, ...], of: str) -> Iterator[Block]:
    ranked = sorted(result.classes, key=lambda each: each.deployed - each.source)
    if ranked[0].source - ranked[0].deployed >= _NOTABLE_CHANGE:
        worst = ranked[0]
        yield f"Class {worst.label}{of} loses most: its F1 goes from {worst.source:.3f} to {worst.deployed:.3f}."
    if result.confusion:
        yield Confusion([str(label) for label in labels or range(len(result.confusion))], result.confusion)
    rows: list[Row] = []
    for each in ranked:
        change = each.deployed - each.source
        tone = "quiet" if abs(change) < _NOTABLE_CHANGE else "good" if change > 0 else "bad"
        scores: Row = [_score(each.source), _score(each.deployed), Cell(f"{change:+.3f}", tone=tone)]
        rows.append([str(each.label), f"{each.samples:,}", *scores])
    header = ["Class", "Samples", "Source F1", "Deployed F1", "Change"]
    yield Details(f"Each class{of}", [Table(header, rows, numeric=header[1:])])


def _authentication(result: Authentication) -> Iterator[Block]:
    versions = {"Source": result.source, "Deployed": result.deployed}
    names = {"far": "False accepts (FAR)", "stranger_far": "FAR for people never in training"}
    names |= {"frr": "False rejects (FRR)", "eer": "Equal error rate"}
    rows = [
        [title, *(words.percent(getattr(rates, key), 2) for rates in versions.values())]
        for key, title in names.items()
        if getattr(result.deployed, key) is not None
    ]
    yield Table(["Rate", *versions], rows, numeric=versions)
    attempts = f"{result.genuine_attempts:,} genuine and {result.impostor_attempts:,} impostor attempts"
    if result.threshold is None:
        yield f"From {attempts}, one window each, scored against each person's earlier windows."
    else:
        yield f"From {attempts}, at the model's threshold of {result.threshold:.6g}."
    series = [Series(name, [Point(*pair) for pair in rates.det], dots=False) for name, rates in versions.items()]
    if result.deployed.far is not None and result.deployed.frr is not None:
        series.append(Series("", [Point(result.deployed.far, result.deployed.frr, marked="threshold")], line=False))
    x, y = (Axis(names[key], lambda share: f"{share * 100:g}%", log=True) for key in ("far", "frr"))
    yield Chart("Detection error trade-off", x, y, series)


def selection(report: Report) -> Iterator[Block]:
    if not (result := report.selection):
        return
    yield result.summary
    y = Axis(f"{result.metric} on validation data", _score, rule=(result.baseline, "all features"))
    for title, key in (("cycles", "cycles"), ("flash", "flash_bytes")) if result.curve else ():
        labelled = ((trial, f"{trial.features} features") for trial in result.curve)
        points = [
            Point(getattr(trial, key), trial.score, label, label if trial.chosen else "") for trial, label in labelled
        ]
        x = Axis(f"Estimated {key.replace('_', ' ')}", words.count, log=True)
        yield Chart(f"Accuracy against {title}", x, y, with_front(points))
    header = ["Features", "Cycles", "Flash", result.metric]
    rows = [[str(t.features), f"{t.cycles:,}", f"{t.flash_bytes:,}", _score(t.score)] for t in result.curve]
    yield Details(f"The {len(result.kept)} features kept", [", ".join(result.kept)])
    yield Details("Each set tried, with estimated costs", [Table(header, rows, numeric=header)])


def fit(report: Report) -> Iterator[Block]:
    if not (result := report.fit):
        return
    yield result.summary
    if result.front:
        yield _front(result)
        header = ["Flash", "RAM", "Latency", result.metric, "Costs", "Result", "Changes"]
        rows: list[Row] = [
            [
                f"{each.cost.flash_bytes:,}",
                f"{each.cost.ram_bytes:,}",
                "–" if each.cost.latency_ms is None else words.milliseconds(each.cost.latency_ms),
                _score(each.score),
                "measured" if each.measured else "estimated",
                Cell(
                    ("chosen" if result.met else "nearest") if each.chosen else "fits" if each.fits else "too big",
                    tone="good" if each.fits else "bad",
                ),
                "; ".join(each.changes) or "none",
            ]
            for each in result.front
        ]
        table = Table(header, rows, numeric=header[:4], detail=["Changes"])
        yield Details("Each candidate on the front", [table]) if result.met else table
    if result.sensors:
        losses = [[each.name, words.points(each.loss), _retraining(each.channels)] for each in result.sensors]
        table = Table(["Without", "Lost", "To do without it"], losses, numeric=["Lost"])
        yield Details(
            "What each sensor is worth", [table, "A sketch does not switch on a sensor that its model lacks."]
        )


def _retraining(channels: tuple[str, ...]) -> str:
    return (
        f"edgegait train --channels {','.join(channels)}"
        if channels
        else "Train without it, and compile with --channels"
    )


def _front(result: Fit) -> Chart:
    """Against the resource that the largest candidate is shortest of."""
    largest = result.front[-1].cost
    key = max(_FIT_AXES, key=lambda key: (getattr(largest, key) or 0) / (getattr(result.limits, key) or float("inf")))
    mark = "chosen" if result.met else "nearest"
    points = [
        Point(
            getattr(each.cost, key) or 0,
            each.score,
            str(each.cost),
            marked=mark if each.chosen else "",
            hollow=not each.measured,
        )
        for each in result.front
    ]
    x = Axis(*_FIT_AXES[key], log=True, rule=(getattr(result.limits, key), "limit"))
    y = Axis(f"{result.metric} on validation data", _score, rule=(result.baseline, "as given"))
    return Chart("Accuracy against cost (hollow points are estimated)", x, y, with_front(points))
