from pathlib import Path
from typing import Any

import click

from edgegait.cli._recordings import File, reading_options
from edgegait.errors import InputError
from edgegait.files import write_all
from edgegait.gait.options import SCORERS


@click.command("enroll")
@click.argument("model", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), required=True, help="Recordings of the owner walking.")
@click.option("--scorer", type=click.Choice(SCORERS, case_sensitive=False), default=SCORERS[0], show_default=True)
@click.option("--subject", help="The owner, where the recordings are of several people.")
@click.option("--out", type=File(".egm"), help="The verifier's file.  [default: MODEL-SCORER.egm, beside MODEL]")
@reading_options
def command(
    model: Path, data: Path, scorer: str, subject: str | None, out: Path | None, activity: str | None, **reading: Any
) -> None:
    """Teach an embedding its owner. The result is a verifier, which compiles like any model."""
    from edgegait.frontends import native
    from edgegait.gait.verification.enrolment import enroll
    from edgegait.spec import Reading

    if reading.pop("resample_hz"):
        raise InputError("--resample does not apply: recordings are brought to the model's own rate")
    default = model.with_name(f"{model.stem}-{scorer}.egm")
    if out is None and default.exists():
        raise InputError(
            f"{default} exists, and may be someone else's verifier; pass --out to replace it or to go elsewhere"
        )
    out = out or default
    if out.resolve() == model.resolve():
        raise InputError(f"--out would replace the embedding {model}")
    verifier = enroll(model, data, scorer, subject, Reading(**reading), activity)
    write_all({out: native.dump(verifier.model, out.parent)})
    click.echo(f"{verifier.summary}\nWrote {out}")
