"""The `cxrelay hdl` commands. Each imports its own parts, which are slow to load."""

import json
from contextlib import closing
from pathlib import Path
from threading import Event

import click

from cxrelay.runtime.files import make_folder
from cxrelay.settings.options import setting_option
from cxrelay_hdl.geometry import Geometry

FILE = click.Path(dir_okay=False, path_type=Path)
PLOT = Path("cxrelay-cycles.svg")


@click.group()
def hdl() -> None:
    """Work with the accelerator's design."""


@hdl.command()
@click.option("--out", type=FILE, default="cxrelay_core.v", help="The file to write.")
def verilog(out: Path) -> None:
    """Convert the core to one Verilog module, with AXI4-Stream ports."""
    from cxrelay_hdl.flow.verilog import to_verilog

    _write(out, to_verilog(Geometry()))


@hdl.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--plot", type=FILE, help=f"The SVG to write.  [default: {PLOT}; none with --json]")
@setting_option("bundle")
def report(paths: tuple[Path, ...], as_json: bool, plot: Path | None, bundle: Path) -> None:
    """Count cycles in the simulated Verilog, on up to 12 films in PATHS or on a sample."""
    from cxrelay.imaging.folders import files_in
    from cxrelay.imaging.samples import sample_film
    from cxrelay.model.bundle import Bundle
    from cxrelay_hdl.report.figures import measure
    from cxrelay_hdl.report.views import as_svg, as_text

    figures = measure(Bundle(bundle), files_in(paths or [sample_film()]))
    click.echo(json.dumps(figures) if as_json else as_text(figures))
    if plot or not as_json:
        _write(plot or PLOT, as_svg(figures))


@hdl.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="cxrelay-bitstream",
    help="The folder for the bitstream and the tools' logs.",
)
@click.option("--seed", type=click.IntRange(1), default=1, help="Another gives another placement.")
def build(out: Path, seed: int) -> None:
    """Make the bitstream for a ULX3S with an ECP5-85F."""
    from cxrelay_hdl.flow import bitstream

    routing = bitstream.build(out, seed)
    click.echo(f"Meets its {routing.clock_mhz} MHz clock, and would run at {routing.fmax_mhz}.")
    for name, (used, available) in routing.resources.items():
        click.echo(f"{name}: {used:,} of {available:,}")
    click.echo(f"Load it with: openFPGALoader --board ulx3s {out / bitstream.BITSTREAM}")


@hdl.command()
def simulate() -> None:
    """Stand in for a board: run its Verilog behind a pseudo-terminal, for `--backend fpga`."""
    from cxrelay.runtime.services import run_services
    from cxrelay_hdl.flow.simulated_board import SimulatedBoard, pseudo_terminal

    def wait(stop: Event) -> None:
        stop.wait()

    with closing(SimulatedBoard(Geometry())) as board, pseudo_terminal(board) as port:
        click.echo(f"The simulated board is on {port}. Ctrl-C stops.")
        click.echo(f"Try: cxrelay diagnose --backend fpga --serial-port {port} FILM")
        run_services(wait)


def _write(file: Path, text: str) -> None:
    make_folder(file.parent)
    file.write_text(text, "utf-8")
    click.echo(f"Wrote {file}", err=True)
