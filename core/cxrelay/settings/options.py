"""Settings as the command line takes them: a whole file, or one as a flag."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from cxrelay.model.bundle import bundle_folder
from cxrelay.settings.loading import load_settings
from cxrelay.settings.schema import Backend, Settings

config_option = click.option(
    "--config",
    "settings",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="CXRELAY_CONFIG",
    callback=lambda _context, _option, file: load_settings(file),
    help="A TOML file of settings. CXRELAY_* environment variables override it.",
)


class _BundleFolder(click.ParamType[Path]):
    name = "bundle"

    def convert(self, value: Any, *_: Any, **__: Any) -> Path:
        return bundle_folder(Path(value))


BUNDLE = _BundleFolder()
_FOLDER = click.Path(file_okay=False, path_type=Path)
_OPTIONS: dict[str, tuple[click.ParamType[Any], str]] = {
    "state": (_FOLDER, "Where the outbox and the database are kept."),
    "watch": (_FOLDER, "The folder that films are put in."),
    "results": (_FOLDER, "Where each film's result is written."),
    "bundle": (BUNDLE, "A folder that `cxrelay train` wrote.  [default: the one shipped]"),
    "backend": (
        click.Choice(get_args(Backend), case_sensitive=False),
        "Where the stem runs. All give the same bytes.",
    ),
    "serial_port": (click.STRING, "The board's, for fpga.  [default: the one ULX3S on USB]"),
}


def setting_option[Command: Callable[..., Any]](key: str) -> Callable[[Command], Command]:
    """A setting as a flag, with the same default and environment variable."""
    kind, text = _OPTIONS[key]
    default = Settings.model_fields[key].default
    variable = f"CXRELAY_{key.upper()}"
    return click.option(
        f"--{key.replace('_', '-')}",
        type=kind,
        default=default,
        envvar=variable,
        help=text,
        show_default=key != "bundle",
    )
