"""The results folder. It is made once, and never again in the place of a share that is away."""

import errno
import logging
import os
from contextlib import suppress
from pathlib import Path

from cxrelay.runtime.files import is_folder, make_folder, write_durably

log = logging.getLogger(__name__)

RECORD = ".results-folder"  # in the state folder: its path, and the mount point that it was under


class ResultsFolder:
    def __init__(self, root: Path, state: Path) -> None:
        self.root = root
        self._record = state / RECORD
        self._path = os.fsencode(root.absolute())
        self._mount: Path | None = None
        with suppress(FileNotFoundError):
            path, _, mount = self._record.read_bytes().partition(b"\0")
            self._mount = Path(os.fsdecode(mount)) if path == self._path else None

    def require(self) -> None:
        """Raises `OSError` while it is away. An empty mount point is not the share."""
        if self._mount is None and not is_folder(self.root):
            make_folder(self.root)
            log.info("Made the folder %s, which was not there.", self.root)
        if not is_folder(self.root):
            raise OSError(errno.ENOENT, "the results folder is gone. Mount it, or make it again")
        place = self.root.resolve()
        mount = next(filter(os.path.ismount, (place, *place.parents)))
        if self._mount and mount in self._mount.parents:
            raise OSError(errno.ENOENT, "the results folder's share is not mounted")
        if mount != self._mount:
            write_durably(self._record, self._path, b"\0", os.fsencode(mount))
            self._mount = mount
