"""The `cxrelay hdl` commands."""

import click


@click.group()
def hdl() -> None:
    """Work with the accelerator's design."""


@hdl.command()
@click.option(
    "--out", type=click.Path(dir_okay=False), default="cxrelay_core.v", help="The file to write."
)
def verilog(out: str) -> None:
    """Convert the accelerator to one Verilog module."""
    from pathlib import Path

    from cxrelay_hdl.geometry import Geometry
    from cxrelay_hdl.verilog import to_verilog

    text = to_verilog(Geometry())
    try:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        Path(out).write_text(text)
    except OSError as error:
        raise click.ClickException(f"Cannot write {out}: {error.strerror}.") from error
    click.echo(f"Wrote {out}")
