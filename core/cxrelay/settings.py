"""The services' settings: a TOML file, overridden by `CXRELAY_*` environment variables."""

import socket
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import click
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from cxrelay.bundle import DEFAULT_BUNDLE
from cxrelay.errors import CxrelayError
from cxrelay.topics import check_name

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
PATH_KEYS = {"state", "bundle", "watch", "results", "ca_file", "certificate", "key"}

Command = TypeVar("Command", bound=Callable[..., Any])
Backend = Literal["cosim", "cpu"]
Name = Annotated[str, AfterValidator(check_name)]
Port = Annotated[int, Field(ge=0, le=65535)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class BrokerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: Annotated[str, Field(pattern=r"^[^/\s]+$")] = "127.0.0.1"
    port: Port | None = None
    tls: bool | None = None
    ca_file: UserPath | None = None
    certificate: UserPath | None = None
    key: UserPath | None = None
    username: str | None = None
    password: SecretStr | None = None

    @property
    def uses_tls(self) -> bool:
        """Features are health data: in the clear only on loopback, unless the operator says so."""
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.certificate) or self.host not in LOOPBACK_HOSTS


class Settings(BaseSettings):
    """One set of keys for the edge, the worker and the dashboard, so they can share a file."""

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", env_prefix="CXRELAY_", env_nested_delimiter="__"
    )

    state: UserPath = Path("cxrelay-state")
    bundle: UserPath = DEFAULT_BUNDLE
    broker: BrokerSettings = BrokerSettings()
    # The edge
    site: Name = "local"
    device: Name = Field(default_factory=lambda: socket.gethostname()[:60])
    watch: UserPath = Path("cxrelay-inbox")
    results: UserPath = Path("cxrelay-results")
    backend: Backend = "cosim"
    # The dashboard
    port: Port = 8080

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]


def load_settings(file: Path | None) -> Settings:
    try:
        written = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
        return Settings(**_anchored(written, file.parent) if file else {})
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        source = f"{file} or the environment" if file else "the environment"
        raise CxrelayError(f"Wrong settings in {source}. {'; '.join(faults)}.") from error
    except SettingsError as error:
        raise CxrelayError(f"Wrong settings in the environment: {error}.") from error
    except (OSError, ValueError) as error:
        raise CxrelayError(f"{file} cannot be read as TOML in UTF-8: {error}.") from error


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a file count from that file, wherever the service is started."""
    anchored = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            anchored[key] = _anchored(value, folder)
        elif key in PATH_KEYS and isinstance(value, str):
            anchored[key] = folder / Path(value).expanduser()
    return anchored


config_option = click.option(
    "--config",
    "settings",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="CXRELAY_CONFIG",
    callback=lambda _context, _option, file: load_settings(file),
    help="A TOML file of settings. CXRELAY_* environment variables override it.",
)


_FOLDER = click.Path(file_okay=False, path_type=Path)
_OPTIONS: dict[str, tuple[click.ParamType[Any], str]] = {
    "state": (_FOLDER, "Where the outbox and the database are kept."),
    "watch": (_FOLDER, "The folder that films are put in."),
    "results": (_FOLDER, "Where each film's result is written."),
    "bundle": (_FOLDER, "A bundle that `cxrelay train` wrote.  [default: the one shipped]"),
    "backend": (click.Choice(get_args(Backend)), "Where the stem runs. All give the same bytes."),
    "port": (click.IntRange(0, 65535), "The dashboard's port; 0 takes a free one."),
}


def setting_option(key: str) -> Callable[[Command], Command]:
    """A setting as a flag, with the same default and environment variable."""
    kind, text = _OPTIONS[key]
    default, variable = Settings.model_fields[key].default, f"CXRELAY_{key.upper()}"
    return click.option(
        f"--{key}",
        type=kind,
        default=default,
        envvar=variable,
        help=text,
        show_default=key != "bundle",
    )
