"""The installed `cxrelay` command, and what comes with it."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import click
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CXRELAY = Path(sys.executable).with_name("cxrelay")


def run_cxrelay(
    *arguments: object, folder: Path | None = None, expected: str | None = None
) -> None:
    """With Python's bytecode cache on, as users have it. `expected` is part of an error."""
    done = subprocess.run(
        [CXRELAY, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode and not (expected and expected in done.stderr):
        raise click.ClickException(f"`cxrelay {arguments[0]}` failed:\n{done.stderr[-2000:]}")


def installed_with(extra: str) -> set[str]:
    """The distributions that this extra brings in, however indirectly."""
    seen: set[tuple[str, ...]] = set()

    def follow(name: str, extras: set[str]) -> None:
        for wanted in map(Requirement, metadata.requires(name) or []):
            step = canonicalize_name(wanted.name), *sorted(wanted.extras)
            applies = not wanted.marker or any(
                wanted.marker.evaluate({"extra": each}) for each in ("", *extras)
            )
            if applies and step not in seen:
                seen.add(step)
                follow(wanted.name, wanted.extras)

    follow("cxrelay", {extra})
    return {name for name, *_ in seen}
