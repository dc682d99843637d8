"""Reading the settings from a TOML file and `CXRELAY_*` variables, and saying what is wrong."""

import difflib
import logging
import os
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import (
    BaseModel,
    ValidationError,
)
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from cxrelay.errors import CxrelayError
from cxrelay.settings.schema import (
    Settings,
)

log = logging.getLogger(__name__)

PREFIX = "CXRELAY_"
PATH_KEYS = {"state", "bundle", "watch", "results", "authority", "signer"}
PATH_KEYS |= {"ca_file", "certificate", "key"}


def load_settings(file: Path | None) -> Settings:
    _warn_of_misspelt_variables()
    try:
        written = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
        return Settings(**_anchored(written, file.parent) if file else {})
    except ValidationError as error:
        raise CxrelayError("\n".join(_fault(each, file) for each in error.errors())) from error
    except SettingsError as error:
        raise CxrelayError(f"Wrong settings in the environment: {error}.") from error
    except (OSError, ValueError) as error:
        raise CxrelayError(f"{file} cannot be read as TOML in UTF-8: {error}.") from error


def _fault(error: ErrorDetails, file: Path | None) -> str:
    """Where the setting was given, its key, and the cause. Never its value, which may be secret."""
    keys = [str(key) for key in error["loc"]]
    variable = f"{PREFIX}{'__'.join(keys)}".upper()
    source = variable if variable in os.environ else str(file or "the environment")
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        cause = _unknown(keys)
    elif error["type"] == "tuple_type":
        cause = 'give a list, such as ["one", "two"]'
    elif error["type"] == "too_short":
        cause = f"give at least {error['ctx']['min_length']} characters"
    return f"In {source}, `{'.'.join(keys)}`: {cause}{'' if cause.endswith('?') else '.'}"


def _unknown(keys: list[str]) -> str:
    if len(keys) > 1 and keys[-1] in Settings.model_fields:
        return f"move `{keys[-1]}` above the first [section], as all below one belongs to it"
    close = difflib.get_close_matches(".".join(keys), all_keys(Settings), 1, 0.5)
    return f"there is no such setting{f'. Did you mean `{close[0]}`?' if close else ''}"


def _warn_of_misspelt_variables() -> None:
    """It is no error, as Kubernetes makes such names for a service called cxrelay-broker."""
    known = [key.replace(".", "__").upper() for key in all_keys(Settings)]
    for name in (each[len(PREFIX) :] for each in os.environ if each.startswith(PREFIX)):
        if name.upper() not in known and (close := difflib.get_close_matches(name, known, 1, 0.8)):
            log.warning("%s%s is no setting. Did you mean %s%s?", PREFIX, name, PREFIX, close[0])


def all_keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        kind, *_ = get_args(field.annotation) or [field.annotation]
        keys.append(prefix + name)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            keys += all_keys(kind, f"{name}.")
    return keys


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a file count from that file, wherever the service is started."""
    anchored = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            anchored[key] = _anchored(value, folder)
        elif key in PATH_KEYS and isinstance(value, str):
            anchored[key] = folder / Path(value).expanduser()
    return anchored
