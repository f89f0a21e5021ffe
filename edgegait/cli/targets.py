"""`edgegait targets`."""

import click


@click.command()
@click.argument("target", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print every figure, with its source.")
def command(target: str | None, as_json: bool) -> None:
    """List the boards, with the memory that each leaves free.

    With TARGET, check it and print its file, which is a starting point for a board of your own.
    """
    import json

    from rich.console import Console

    from edgegait.device.target import bundled, load_target, target_file
    from edgegait.report import terminal, words
    from edgegait.report.blocks import Table

    targets = [load_target(name) for name in ([target] if target else bundled())]
    if as_json:
        click.echo(json.dumps([each.model_dump() for each in targets], indent=2))
    elif target:
        click.echo(target_file(target).read_text(encoding="utf-8-sig"), nl=False)
    else:
        rows = [
            [
                each.name,
                each.title,
                *(words.size(each.free_bytes(memory)) for memory in ("flash", "ram")),
                ", ".join(part.option for part in each.reserved if part.option),
                ", ".join(f"{imu.part} {imu.rate_hz:g} Hz" for imu in each.imu),
            ]
            for each in targets
        ]
        header = ["Target", "Board", "Free flash", "Free RAM", "--include", "IMU"]
        Console().print(terminal.table(Table(header, rows, numeric=header[2:4])))
