"""The bundle that a device runs. It changes with no restart, so the ports and the link stay up."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cxrelay.errors import BoardError, CxrelayError
from cxrelay.imaging.framing import WHOLE
from cxrelay.model.bundle import DEFAULT_BUNDLE, MANIFEST, ON_DEVICES, Bundle
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.protocol.messages import Features
from cxrelay.protocol.parcels import parcel_id
from cxrelay.settings.schema import Settings
from cxrelay_edge.analysis import installed
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.analysis.encoder import Encoder, open_encoder
from cxrelay_edge.health import Health

log = logging.getLogger(__name__)


class RunningBundle:
    """A bundle that fails its known-answer tests is never used, and the one before carries on."""

    def __init__(self, settings: Settings, analyser_for: Callable[[Encoder], Analyser]) -> None:
        self._settings = settings
        self._backend = ExitStack()
        self.analyser = analyser_for(self._open(Bundle(self._chosen)))
        self.screen_names = dict(self.bundle.manifest.screen_names)  # of all that it has run
        self._unusable: Path | None = None

    @property
    def bundle(self) -> Bundle:
        return self.analyser.bundle

    def close(self) -> None:
        self._backend.close()

    def follow_installs(self, health: Health) -> None:
        """Changes to the bundle that `cxrelay install` has chosen meanwhile."""
        if (chosen := self._chosen) == self._unusable:
            return
        fault = None
        try:
            if chosen != self.bundle.folder:
                self._change_to(Bundle(chosen))
        except BoardError:
            raise
        except CxrelayError as error:
            fault = f"The installed bundle cannot run. {error} Run `cxrelay install --rollback`."
        self._unusable = chosen if fault else None
        health.report("the bundle", fault)

    def check_free(self) -> None:
        installed.check_not_pinned(self._settings)

    def files(self) -> dict[str, bytes]:
        """Of every bundle on the device, by their hashes."""
        contents = []
        for folder in (DEFAULT_BUNDLE, *installed.folders(self._settings)):
            for name in (*ON_DEVICES, MANIFEST):
                with suppress(FileNotFoundError):
                    contents.append((folder / name).read_bytes())
        return {parcel_id(content): content for content in contents}

    def install(self, files: dict[str, bytes]) -> None:
        with TemporaryDirectory(prefix="cxrelay-bundle-") as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            installed.install(self._settings, Bundle(Path(folder)), self._change_to)

    def leave(self, bundle: str) -> None:
        """For the previous one. A device that never changed to this bundle stays as it is."""
        if Bundle(self._chosen).id == bundle:
            installed.roll_back(self._settings, self._change_to)

    @property
    def _chosen(self) -> Path:
        return installed.with_installed_bundle(self._settings).bundle

    def _change_to(self, bundle: Bundle) -> None:
        if bundle.folder == self.bundle.folder:
            return
        _try_out(bundle)  # the slow part, for which no film waits
        with self.analyser.lock:
            before = self.bundle
            self._backend.close()  # a board has one port
            try:
                encoder = self._open(bundle)
            except CxrelayError as error:
                self.analyser.use(self._open(before))  # which raises if the board is at fault
                raise CxrelayError(str(error)) from error
            self.screen_names.update(bundle.manifest.screen_names)
            self.analyser.use(encoder)
        log.info("Running bundle %s.", bundle.id)

    def _open(self, bundle: Bundle) -> Encoder:
        opening = open_encoder(bundle, self._settings.backend, self._settings.serial_port)
        return self._backend.enter_context(opening)


def _try_out(bundle: Bundle) -> None:
    """Runs each network once on the processor, with the tests of the stem and the head."""
    sides = bundle.manifest.preprocessing
    try:
        with open_encoder(bundle, "cpu") as encoder:
            for network in (encoder.view_check, encoder.lung_finder):
                network(np.zeros((sides.finder_side, sides.finder_side)))
            features = encoder.stem(np.zeros((sides.side, sides.side, 1), np.int8))
        message = Features("00" * 16, bundle.stem_id, WHOLE, bundle.codec.encode(features))
        Diagnoser(bundle, offline=True).diagnose(message)
    except CxrelayError:
        raise
    except Exception as error:  # LiteRT and NumPy have many ways to say so
        raise CxrelayError(f"Bundle {bundle.id} does not run on this device: {error}") from error
