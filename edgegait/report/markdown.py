"""The report as GitHub's Markdown, for a pull request."""

import html
import re
from collections.abc import Iterator

from edgegait.report import outline
from edgegait.report.blocks import Bar, Block, Bullets, Details, Table
from edgegait.report.record import Report
from edgegait.report.words import plain

# An underscore inside a word is never emphasis. The last three would become links, mentions or emoji.
_SPECIAL = re.compile(r"[\\`*\[\]|~#$!]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=www)\.|@|:(?=\S)")
_FOLDED_ROWS = 30


def escape(text: object) -> str:
    """Users' text, as text."""
    return html.escape(_SPECIAL.sub(r"\\\g<0>", plain(text)), quote=False)


def table(content: Table) -> str:
    rule = ["--:" if title in content.numeric else "---" for title in content.header]
    rows = ([f"**{escape(c)}**" if c.tone == "bad" else escape(c) for c in row] for row in content.cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in (map(escape, content.header), rule, *rows))


def render(report: Report) -> str:
    pieces = [f"## {escape(report.model.name)}: {outline.VERDICTS[report.verdict].lower()}", escape(report.reason)]
    if tiles := list(outline.tiles(report)):
        pieces.append(table(Table([t.title for t in tiles], [[f"{t.value} ({t.basis})" for t in tiles]])))
    pieces.append(escape(outline.subtitle(report)))
    for section in outline.sections(report):
        pieces += [f"### {section.title}", *(piece for block in section.blocks for piece in _block(block))]
    return "\n\n".join(filter(None, pieces)) + "\n"


def _folded(title: str, pieces: list[str]) -> str:
    return "\n\n".join([f"<details><summary>{html.escape(plain(title))}</summary>", *pieces, "</details>"])


def _block(block: Block) -> Iterator[str]:
    match block:
        case str():
            yield escape(block)
        case Table():
            yield _folded(f"{len(block.rows)} rows", [table(block)]) if len(block.rows) > _FOLDED_ROWS else table(block)
        case Bullets():
            yield "\n".join(f"- {escape(item)}" for item in block.items)
        case Bar():
            used = 1 - block.memory.left_bytes / block.memory.total_bytes
            filled = min(round(used * 30), 30)
            yield f"**{block.title}** `{'█' * filled}{'░' * (30 - filled)}` {used:,.0%} in use"
            yield table(block.legend)
        case Details():
            inner = (table(b) if isinstance(b, Table) else "\n\n".join(_block(b)) for b in block.blocks)
            yield _folded(block.title, list(inner))
