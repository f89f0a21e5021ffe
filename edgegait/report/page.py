"""The report as one HTML page that needs no other file, no script and no network."""

from functools import cache

import jinja2
from markupsafe import Markup

from edgegait.report import outline, words
from edgegait.report.record import Report
from edgegait.templating import TemplateCache


@cache
def environment(*packages: str) -> jinja2.Environment:
    """With these templates, and those of other packages, which may extend base.html and import blocks.html."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in (*packages, "edgegait.report")]),
        bytecode_cache=TemplateCache(__file__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: (
            words.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )
    templates.globals["words"] = words
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["percent"] = lambda share: f"{share * 100:.2f}%"
    return templates


def render(report: Report) -> str:
    return (
        environment()
        .get_template("report.html")
        .render(
            report=report,
            verdict=outline.VERDICTS[report.verdict],
            subtitle=outline.subtitle(report),
            tiles=list(outline.tiles(report)),
            sections=outline.sections(report),
        )
    )
