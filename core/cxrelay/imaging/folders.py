"""Finding films in folders, among what systems and copying leave there."""

import os
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path

from cxrelay.runtime.files import is_folder

CLUTTER_NAMES = {
    "thumbs.db",
    "desktop.ini",
    "dicomdir",
    "lost+found",
    "$recycle.bin",
    "system volume information",
}
PARTIAL_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


def is_clutter(name: str) -> bool:
    return _is_hidden(name) or name.lower().endswith(PARTIAL_SUFFIXES)


def files_in(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (walk_files(path) if is_folder(path) else [path])]


def walk_files(folder: Path) -> Iterator[Path]:
    """Every file below `folder` but the clutter, in name order. Linked folders count too."""

    def fail(error: OSError) -> None:
        raise error

    return map(Path, walk_entries(folder, fail, follow_links=True))


def walk_entries(
    folder: Path,
    on_error: Callable[[OSError], None],
    *,
    follow_links: bool,
    above: frozenset[Path] = frozenset(),
) -> Iterator[os.DirEntry[str]]:
    """An entry costs a fraction of a `Path`, which counts in a folder of many years' films."""
    try:
        here = Path(os.path.realpath(folder))
        entries = [] if here in above else sorted(os.scandir(folder), key=attrgetter("name"))
    except OSError as error:
        on_error(error)
        return
    above |= {here, *here.parents}  # a link to one of these would lead round for ever
    for entry in entries:
        try:
            if entry.is_file() and not is_clutter(entry.name):
                yield entry
            elif not _is_hidden(entry.name) and entry.is_dir(follow_symlinks=follow_links):
                yield from walk_entries(
                    Path(entry), on_error, follow_links=follow_links, above=above
                )
        except OSError as error:
            on_error(error)


def _is_hidden(name: str) -> bool:
    return name[0] == "." or name.lower() in CLUTTER_NAMES
