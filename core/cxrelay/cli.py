"""The `cxrelay` command. Subcommands load on use, so each needs only its own extra."""

import errno
import logging
import os
from pkgutil import resolve_name
from typing import Any, NamedTuple

import click

from cxrelay.errors import CxrelayError, explain

# Set before NumPy loads. Its matrices here are small, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Subcommand(NamedTuple):
    target: str
    extra: str
    summary: str


ENROLMENT = "cxrelay_cloud.enrolment.cli"
SUBCOMMANDS = {
    "demo": Subcommand("cxrelay_local.cli:demo", "demo", "Run everything on sample films."),
    "up": Subcommand("cxrelay_local.cli:up", "demo", "Run everything on this machine."),
    "diagnose": Subcommand("cxrelay_local.cli:diagnose", "edge", "Diagnose files, no services."),
    "edge": Subcommand("cxrelay_edge.cli:edge", "edge", "Run the device at the clinic."),
    "doctor": Subcommand("cxrelay_edge.cli:doctor", "edge", "Check a device's set-up."),
    "worker": Subcommand("cxrelay_cloud.cli:worker", "cloud", "Run the cloud worker."),
    "dashboard": Subcommand(
        "cxrelay_cloud.dashboard.cli:dashboard", "cloud", "Serve the dashboard."
    ),
    "export": Subcommand("cxrelay_cloud.cli:export", "cloud", "Print the stored diagnoses."),
    "import-labs": Subcommand("cxrelay_cloud.cli:import_labs", "cloud", "Add a lab's results."),
    "authority": Subcommand(f"{ENROLMENT}:authority", "cloud", "Make the cloud's certificates."),
    "enrol": Subcommand(f"{ENROLMENT}:enrol", "cloud", "Make a device's certificate and settings."),
    "revoke": Subcommand(f"{ENROLMENT}:revoke", "cloud", "End a device's access."),
    "user": Subcommand("cxrelay_cloud.dashboard.cli:user", "cloud", "Manage who may log in."),
    "publish": Subcommand("cxrelay_cloud.cli:publish", "cloud", "Give the workers a bundle."),
    "rollout": Subcommand(
        "cxrelay_cloud.enrolment.rollout:rollout", "cloud", "Send a bundle to devices."
    ),
    "findings": Subcommand("cxrelay.model.cli:findings", "edge", "Choose the findings to name."),
    "install": Subcommand("cxrelay_edge.cli:install", "edge", "Change a device's bundle."),
    "backup-device": Subcommand("cxrelay_edge.cli:backup_device", "edge", "Save a device's state."),
    "restore-device": Subcommand("cxrelay_edge.cli:restore_device", "edge", "Fill a new device."),
    "rescore": Subcommand("cxrelay_cloud.cli:rescore", "cloud", "Diagnose stored cases anew."),
    "backup": Subcommand("cxrelay_cloud.cli:backup", "cloud", "Save the cloud to one file."),
    "restore": Subcommand("cxrelay_cloud.cli:restore", "cloud", "Fill a new cloud from a backup."),
    "train": Subcommand("cxrelay_training.cli:train", "training", "Train a bundle or a recipe."),
    "evaluate": Subcommand(
        "cxrelay_local.evaluate:evaluate", "edge", "Measure and compare models."
    ),
    "hdl": Subcommand("cxrelay_hdl.cli:hdl", "hdl", "Work with the accelerator's design."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        ctx.invoked_subcommand = cmd_name
        return resolve_name(SUBCOMMANDS[cmd_name].target) if cmd_name in SUBCOMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, sub.summary) for name, sub in SUBCOMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CxrelayError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE or not error.strerror:
                raise
            raise click.ClickException(explain(error)) from error
        except ModuleNotFoundError as error:
            if ctx.invoked_subcommand is None:
                raise
            extra = SUBCOMMANDS[ctx.invoked_subcommand].extra
            raise click.ClickException(
                f"`cxrelay {ctx.invoked_subcommand}` needs the module {error.name}. "
                f"In the project's folder, run: pip install -c constraints.txt '.[{extra}]'"
            ) from error


@click.group(cls=LazyGroup, context_settings={"show_default": True})
@click.version_option(package_name="cxrelay")
def main() -> None:
    """Chest X-ray triage over poor links. For research use; not a medical device."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    for package in ("", "_local", "_edge", "_hdl", "_cloud", "_training"):
        logging.getLogger(f"cxrelay{package}").setLevel(logging.INFO)
