"""What the report says, in order. The terminal, Markdown and HTML all render this."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from edgegait.report import quality, self_test, words
from edgegait.report.blocks import ArenaMap, Bar, Block, Bullets, Cell, Details, Row, Section, Table, Tile
from edgegait.report.record import WIDE, Layer, Memory, Report
from edgegait.report.verdict import RESOURCES, amount

VERDICTS = {
    "fits": "Fits",
    "too_big": "Too big",
    "unsupported": "Unsupported",
    "over_budget": "Over budget",
    "inaccurate": "Inaccurate",
}
_MOST_LAYERS = 24  # A longer table is folded away.
_MOST_NAMES = 8
_MOST_CYCLES_PER_MAC = 100
_FORMATS = {"c": "C", "tflite": "TFLite Micro", "onnx": "ONNX", "arduino": "Arduino", "zephyr": "Zephyr"}
_QUANTIZATION = {
    "none": "not quantized",
    "ptq": "quantized after training",
    "qat": "quantization-aware training",
    "imported": "its own quantization",
}


def subtitle(report: Report) -> str:
    model = report.model
    facts = [
        model.file,
        model.origin,
        model.quantization and _QUANTIZATION[model.quantization],
        model.inputs
        and "{} in, {} out".format(
            *(" + ".join(words.shape(p.shape) for p in side) for side in (model.inputs, model.outputs))
        ),
        not report.streaming and report.state_bytes and f"{words.size(report.state_bytes)} of state",
        model.macs and f"{words.count(model.macs)} MACs",
    ]
    return " · ".join(fact for fact in facts if isinstance(fact, str) and fact)


def _is_mostly_macs(report: Report) -> bool:
    """A forest has next to none."""
    return 0 < (report.cycles or 0) < _MOST_CYCLES_PER_MAC * report.model.macs


def tiles(report: Report) -> Iterator[Tile]:
    if report.flash and report.ram:
        ram_basis = "measured" if report.timing else "estimated"
        for title, used, memory, basis in (
            ("Flash", report.flash_bytes, report.flash, "measured"),
            ("RAM", report.ram_bytes, report.ram, ram_basis),
        ):
            yield Tile(title, words.size(used or 0), f"of {words.size(max(memory.available_bytes, 0))} free", basis)
    if report.timing:
        emulated = "estimated" if report.timing.cycles_estimated else "measured"
        per_mac = f"{(report.cycles or 0) / report.model.macs:,.2f} for each MAC" if _is_mostly_macs(report) else ""
        remark = per_mac or "with no wait states"
        if report.hop_cycles and report.hop_cycles < (report.cycles or 0):
            remark += f"; a hop takes {words.count(report.hop_cycles)}"
        yield Tile("Cycles", words.count(report.cycles or 0), remark, emulated)
        clock = f"at {report.target.clock_mhz:g} MHz"
        yield Tile("Latency", words.milliseconds(report.latency_ms or 0), clock, "estimated")
    if report.accuracy and (tried := report.accuracy.attempts):
        for title, rate in ("False accepts", tried.far), ("False rejects", tried.frr):
            remark = quality.interval(rate) + (", synthetic data" if report.accuracy.synthetic else "")
            yield Tile(title, words.percent(rate.share, 2), remark, "measured")
    elif accuracy := report.accuracy:
        title = accuracy.metric[0].upper() + accuracy.metric[1:]
        remark = f"from {accuracy.source:.3f}" + (", synthetic data" if accuracy.synthetic else "")
        yield Tile(title, f"{accuracy.deployed:.3f}", remark, "measured")


def sections(report: Report) -> list[Section]:
    contents = {
        "What to try": _advice,
        "Budgets": _budgets,
        "Fitting": quality.fit,
        "Memory": _memory,
        "Time and energy": _timing,
        "Self-test": self_test.blocks,
        "Layers": _layers,
        "Accuracy": quality.accuracy,
        "Precision": quality.repairs,
        "Features": quality.selection,
        "Operator support": _support,
        "Files": _outputs,
        "Notes": lambda report: [Bullets(report.notes)] if report.notes else [],
        "Method": _method,
    }
    return [Section(title, blocks) for title, make in contents.items() if (blocks := list(make(report)))]


def _advice(report: Report) -> Iterator[Block]:
    if report.advice:
        yield Table(["Try", "Effect (estimated)"], [[each.action, each.effect] for each in report.advice])


def _budgets(report: Report) -> Iterator[Block]:
    rows: list[Row] = [
        [
            RESOURCES[each.name],
            amount(each.name, each.used),
            amount(each.name, each.limit),
            Cell("met", tone="good") if each.met else Cell("broken", tone="bad"),
        ]
        for each in report.budgets
    ]
    if rows:
        yield Table(["Budget", "Used", "Limit", "Result"], rows, numeric=["Used", "Limit"])


def _bar(title: str, memory: Memory) -> Bar:
    def row(name: Cell, size_bytes: int, tone: str = "") -> Row:
        return [
            name,
            Cell(f"{size_bytes:,}", tone=tone),
            Cell(words.percent(size_bytes / memory.total_bytes), tone=tone),
        ]

    rows = [
        row(Cell(part.name + (", estimated" if part.estimated else ""), swatch=part.kind), part.size_bytes)
        for part in memory.parts
    ]
    if memory.left_bytes >= 0:
        rows.append(row(Cell("Left", swatch="left"), memory.left_bytes, "good"))
    else:
        rows.append(row(Cell("Short by", swatch="short"), -memory.left_bytes, "bad"))
    legend = Table(["Part", "Bytes", "Share"], rows, numeric=["Bytes", "Share"])
    return Bar(f"{title}, {words.size(memory.total_bytes)}", memory, legend)


def _memory(report: Report) -> Iterator[Block]:
    if report.flash and report.ram:
        yield _bar("Flash", report.flash)
        yield _bar("RAM", report.ram)


def _timing(report: Report) -> Iterator[Block]:
    if not (timing := report.timing) or report.latency_ms is None:
        return
    target, windowing = report.target, report.model.windowing
    cycles_basis = "estimated by the cost model" if timing.cycles_estimated else "counted in the emulator"
    waits = f"{target.flash_wait_states:g} wait states for each of {timing.flash_reads:,} flash reads"
    if timing.cache_misses and target.flash_wait_states:
        waits += f", and the waits for {timing.cache_misses:,} instruction-cache misses"
    rows = [
        ["Cycles", f"{report.cycles:,}", f"{report.model.entry}, {cycles_basis}, with no wait states"],
        ["Latency", words.milliseconds(report.latency_ms), f"estimated at {target.clock_mhz:g} MHz, adding {waits}"],
    ]
    if timing.duty_cycle is not None and windowing:
        every = f"at one window every {words.figure(windowing.hop_samples / windowing.rate_hz)} s"
        if timing.sampling_duty_cycle:
            every += f", including an estimated {words.percent(timing.sampling_duty_cycle, 2)} to read the IMU"
        else:
            every += ", without reading the sensor"
        behind = "; the chip cannot keep up" if timing.duty_cycle > 1 else ""
        rows.append(["Duty cycle", words.percent(timing.duty_cycle, 2), every + behind])
    if timing.energy_uj is not None:
        basis = f"estimated for one prediction at {target.active_power_mw:g} mW, for the chip alone"
        rows.append(["Energy", words.microjoules(timing.energy_uj), basis])
    yield Table(["Figure", "Value", "Basis"], [*rows, *_hop_rows(report)], numeric=["Value"])


def _hop_rows(report: Report) -> Iterator[list[str]]:
    stream, windowing, push = report.streaming, report.model.windowing, f"{report.model.name}_push"
    if not (stream and windowing and report.cycles and report.hop_cycles):
        return
    share = f"{words.percent(report.hop_cycles / report.cycles, 0)} of a whole window's"
    remedy = f"; --hop {stream.cheaper_hop} would reuse more work" if stream.cheaper_hop else ""
    yield ["Hop cycles", f"{report.hop_cycles:,}", f"{windowing.hop_samples:,} calls of {push}, {share}{remedy}"]
    if stream.energy_uj is not None:
        basis = f"estimated, in {words.milliseconds(stream.latency_ms)}"
        yield ["Hop energy", words.microjoules(stream.energy_uj), basis]
    kept = f", with {words.size(stream.kept_bytes)} of state" if stream.kept_bytes else ""
    totals = f"{words.size(stream.flash_bytes)} of flash and {words.size(stream.ram_bytes)} of RAM"
    yield ["Stream", words.size(stream.stream_bytes), f"of RAM{kept}; {push} takes {totals} in all"]


def _layer_table(layers: Sequence[Layer], shown: Iterable[int]) -> Table:
    most = {key: max(getattr(layer, key) for layer in layers) or 1 for key in ("cycles", "flash_bytes", "ram_bytes")}
    has_errors = any(layer.error is not None for layer in layers)
    header = ["#", "Layer", "Operators", "Output", "Kernel", "Cycles", "Per MAC", "Flash", "RAM"] + [
        "Error"
    ] * has_errors
    rows: list[Row] = []
    for index in shown:
        layer = layers[index]
        cycles, flash, ram = (Cell(f"{getattr(layer, key):,}", getattr(layer, key) / most[key]) for key in most)
        method = re.sub(r"^(float|int16)\b,? ?", "", layer.method)  # The precision says that.
        kernel = Cell(f"{layer.precision}; {method}".rstrip("; "), tone="quiet")
        per_mac = f"{layer.cycles / layer.macs:,.2f}" if layer.macs else "–"
        what: Row = [str(index + 1), layer.name, " + ".join(layer.operators), words.shape(layer.output_shape), kernel]
        rows.append([*what, cycles, per_mac, flash, ram, *[words.percent(layer.error)] * has_errors])
    return Table(
        header,
        rows,
        numeric=["#", *header[5:]],
        detail=["#", "Output", "Kernel", "Per MAC"],
        not_on_phone=["Operators"],
    )


def _layers(report: Report) -> Iterator[Block]:
    layers, cycles, flash_bytes = report.layers, report.cycles or 1, report.flash_bytes or 1
    if len(layers) > _MOST_LAYERS:
        shares = [max(layer.cycles / cycles, layer.flash_bytes / flash_bytes) for layer in layers]
        costliest = sorted(range(len(layers)), key=lambda index: -shares[index])[: _MOST_LAYERS // 2]
        yield f"The {len(costliest)} costliest of {len(layers)}, in cycles or flash:"
        yield _layer_table(layers, sorted(costliest))
        yield Details(f"All {len(layers)} layers", [_layer_table(layers, range(len(layers)))])
    elif layers:
        yield _layer_table(layers, range(len(layers)))
    if any(layer.error is not None for layer in layers):
        worst = max(layers, key=lambda layer: layer.error_cost or 0)
        yield (
            "Error is against the float model, as a share of each output's standard deviation. "
            f"Quantizing layer {worst.name} costs most: alone, it moves the model's output by "
            f"{words.percent(worst.error_cost)}."
        )
    floats = [layer for layer in layers if layer.precision == "float32"]
    if floats and any(layer.precision in ("int8", "int16") for layer in layers):
        share = words.percent(sum(layer.cycles for layer in floats) / cycles)
        names = _some(layer.name for layer in floats)
        yield f"In float, for {share} of the cycles and {sum(f.flash_bytes for f in floats):,} B of flash: {names}."
    if wide := [layer.name for layer in layers if layer.precision == WIDE]:
        yield f"With int8 products, but weights and results that are finer than int8: {_some(wide)}."
    if report.arena:
        yield ArenaMap(report.arena, layers)


def _some(names: Iterable[str]) -> str:
    return words.series(dict.fromkeys(names), most=_MOST_NAMES)


def _support(report: Report) -> Iterator[Block]:
    if not report.support:
        return
    formats = list(dict.fromkeys(name for row in report.support for name in row.refusals))

    def cell(refusals: dict[str, str | None], name: str) -> Cell:
        if name not in refusals:
            return Cell("–", tone="quiet")
        return Cell(f"no: {refusals[name]}", tone="bad") if refusals[name] else Cell("yes", tone="good")

    header = ["Layer", "Operator", *(_FORMATS.get(name, name) for name in formats)]
    rows: list[Row] = [
        [row.layer, row.operator, *(cell(row.refusals, name) for name in formats)] for row in report.support
    ]
    alike = defaultdict(list)  # Layers that are refused for the same reasons share a row.
    for row, cells in zip(report.support, rows, strict=True):
        if any(row.refusals.values()):
            alike[tuple(cells[2:])].append(row)
    refused: list[Row] = [
        [_some(row.layer for row in group), _some(row.operator for row in group), *answers]
        for answers, group in alike.items()
    ]
    yield Table(header, refused) if refused else f"Every layer runs in {words.series(header[2:])}."
    if len(refused) < len(rows):
        yield Details(f"All {len(rows)} layers", [Table(header, rows)])


def _outputs(report: Report) -> Iterator[Block]:
    rows: list[Row] = [
        [
            _FORMATS.get(each.format, each.format),
            ", ".join(each.files) if each.written else Cell("not written", tone="bad"),
            each.remark,
        ]
        for each in report.outputs
    ]
    if rows:
        yield Table(["Format", "Files", "Remark"], rows)
    if edges := report.edges:
        pairs = enumerate(zip(edges.input_scales, edges.input_offsets, strict=True))
        single = len(edges.input_scales) == 1
        scales = [["input" if single else f"input channel {i}", f"{a:.7g}", f"{b:.7g}"] for i, (a, b) in pairs]
        scales.append(["output", f"{edges.output_scale:.7g}", str(edges.output_zero_point)])
        table = Table(["Tensor", "Scale", "Offset"], scales, numeric=["Scale", "Offset"])
        text = f"integer = real / scale + offset. {report.model.name}_predict converts both ways by itself."
        yield Details("Scales of the integer input and output", [text, table])


def _method(report: Report) -> Iterator[Block]:
    if report.flash and not report.timing:
        yield (
            "Nothing was run on a board. Flash is the TFLite file's size. RAM is its arena, worked out from the way "
            "that TFLite Micro and CMSIS-NN allocate on a Cortex-M4."
        )
    elif report.timing:
        yield (
            f"{'Only the self-test' if report.self_test else 'Nothing'} was run on a board. "
            "Flash and the arena are read from a linked binary. Stack and cycles "
            "come from running it in an emulator, with Arm's instruction timings. Latency and energy are estimates."
        )
    tools = Table(["Tool", "Version"], [list(pair) for pair in report.tools.items()])
    parts = [part for memory in (report.flash, report.ram) if memory for part in memory.parts]
    sources = [list(pair) for pair in {part.name: part.source for part in parts if part.source}.items()]
    yield Details("Tools and sources", [tools, *([Table(["Memory", "Source"], sources)] if sources else [])])
