"""What `cxrelay doctor` checks. A check returns what it found, or raises what to do about it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from cryptography import x509
from cryptography.x509.oid import NameOID
from pydantic import ValidationError

from cxrelay.errors import CxrelayError, explain
from cxrelay.model.bundle import STEM, Bundle
from cxrelay.model.bundle_copy import device_files
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.network.connection import tls_context
from cxrelay.network.link import Link
from cxrelay.protocol.status import Pong
from cxrelay.protocol.topics import Address, Kind
from cxrelay.runtime.known_answer import check_stem
from cxrelay.settings.schema import Settings
from cxrelay_edge.analysis.backends import open_stem
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_edge.analysis.picture import PictureMaker
from cxrelay_edge.disks import is_on_encrypted_disk
from cxrelay_edge.health import Health
from cxrelay_edge.results.pacs import STORED_AS, associate
from cxrelay_hdl.compiler.program import compile_stem
from cxrelay_hdl.geometry import Geometry

PATIENCE_S, PING_AGAIN_S = 10, 2.5
RENEW_AHEAD = timedelta(30)
MAX_DRIFT = timedelta(minutes=2)
EARLIEST = datetime(2027, 1, 1, tzinfo=UTC)  # this code is no older, so no true date is
SET_THE_CLOCK = "Set the date, or turn on network time with `timedatectl set-ntp true`."


class Outcome(NamedTuple):
    """Its text comes from the settings and the bundle, and never from a film or its name."""

    check: str
    level: Literal["ok", "warn", "fail"]
    text: str


class RiskError(CxrelayError):
    """The device works as it is, but should not be left so."""


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pong: Pong | None = None
        self._offset = timedelta()

    def outcomes(self, *, from_within: bool = False) -> Iterator[Outcome]:
        """A device that asks from within already holds its backend and its link."""
        in_use = (self.backend, self.broker, self.worker) if from_within else ()
        for name, check in self._checks().items():
            if check not in in_use:
                yield _outcome(name, check)

    def _checks(self) -> dict[str, Callable[[], str]]:
        here = self.bundle, self.backend, self.folders, self.disk, self.encryption
        link = self.certificates, self.broker, self.worker, self.clock
        pacs = {"PACS": self.pacs} if self._settings.pacs else {}
        return {check.__name__: check for check in (*here, *link)} | pacs

    def bundle(self) -> str:
        device_files(self._bundle)
        Diagnoser(self._bundle, offline=True)  # which gives the head its known-answer test
        return f"{self._bundle.id} is whole."

    def backend(self) -> str:
        tflite, name = self._bundle.read(STEM), self._settings.backend
        with open_stem(name, tflite, self._settings.serial_port) as stem:
            check_stem(stem, tflite, name)
        return f"{name} gives the reference's bytes."

    def folders(self) -> str:
        for key, need in {"watch": os.R_OK, "results": os.W_OK, "state": os.W_OK}.items():
            folder: Path = getattr(self._settings, key)
            nearest = _nearest(folder)
            if not nearest.is_dir() or not os.access(
                nearest, os.X_OK | (need if folder.exists() else os.W_OK)
            ):
                raise CxrelayError(
                    f"{folder} cannot be used as `{key}`: {nearest} is no folder that this user "
                    "may use. Mount the share, change its owner, or name another folder."
                )
        if "watch" in self._settings.model_fields_set and not self._settings.watch.exists():
            return f"{self._settings.watch} is not there yet. Is it spelt right?"
        return f"Films are read from {self._settings.watch}, and results can be written."

    def disk(self) -> str:
        health = Health(_nearest(self._settings.state), self._settings.min_free_mb)
        if health.free_mb < health.reserve_mb:
            raise CxrelayError(
                f"{health.free_mb:,} MB are free, and the device takes no films under "
                f"{health.reserve_mb:,} MB. Free some space, or lower `keep_days`."
            )
        return f"{health.free_mb:,} MB are free."

    def encryption(self) -> str:
        if not is_on_encrypted_disk(_nearest(self._settings.state)):
            raise RiskError(
                "The state folder is not on an encrypted disk, so a thief could read patients' "
                "names and films. Follow “Encrypt the disk” in the clinic's guide."
            )
        return "The state folder is on an encrypted disk."

    def certificates(self) -> str:
        broker, now = self._settings.broker, datetime.now(UTC)
        if not tls_context(broker):
            return "None are needed: the link has no TLS."
        if not broker.certificate:
            return "The device has none of its own."
        ours, *_ = x509.load_pem_x509_certificates(broker.certificate.read_bytes())
        address = str(Address(self._settings.site, self._settings.device))
        for name in ours.subject.get_attributes_for_oid(NameOID.COMMON_NAME):
            if "/" in str(name.value) and name.value != address:
                raise CxrelayError(
                    f"{broker.certificate} is for {name.value!s}, and can speak for no other. "
                    f"Set `site` and `device` to that, or have {address} enrolled."
                )
        if now < (start := ours.not_valid_before_utc):
            raise CxrelayError(
                f"{broker.certificate} is not valid until {start:%Y-%m-%d}. {SET_THE_CLOCK}"
            )
        if now + RENEW_AHEAD > (end := ours.not_valid_after_utc):
            raise CxrelayError(
                f"{broker.certificate} {'ran' if now > end else 'runs'} out on {end:%Y-%m-%d}. "
                "Get a new one from whoever runs the cloud."
            )
        return f"The device's is valid until {end:%Y-%m-%d}."

    def broker(self) -> str:
        address = Address(self._settings.site, self._settings.device)
        # Under the device's own client id, it would push a running device off the broker.
        with Link(self._settings.broker, f"{address}/doctor", [address.topic(Kind.PONG)]) as link:
            deadline = time.monotonic() + PATIENCE_S
            while not link.ready.wait(0.05):
                if link.fault or time.monotonic() > deadline:
                    raise CxrelayError(
                        f"The broker at {link.address} {link.fault or 'does not answer'}. Check "
                        "the network, and the host, port, certificates and password under "
                        "[broker]. If they are right, ask whether this device has been revoked."
                    )
            deadline = time.monotonic() + PATIENCE_S
            while not self._pong and time.monotonic() < deadline:
                link.publish(address.topic(Kind.PING), b"")  # again, as a broker may drop one
                if message := link.receive(PING_AGAIN_S):
                    with suppress(ValidationError):
                        self._pong = Pong.model_validate_json(message.payload)
                        self._offset = datetime.now(UTC) - self._pong.time
        return f"Connected to {link.address}."

    def worker(self) -> str:
        if not self._pong:
            raise CxrelayError(
                "No worker answered. Mend the broker first if it failed; otherwise ask whoever "
                "runs the cloud to start one. Until then, results are provisional."
            )
        if self._bundle.stem_id.hex() not in self._pong.stems:
            raise CxrelayError(
                f"The worker cannot read the features of bundle {self._bundle.id}. Ask whoever "
                "runs the cloud to `cxrelay publish` it."
            )
        return "It answers, and can read this device's features."

    def clock(self) -> str:
        now = datetime.now(UTC)
        if abs(self._offset) > MAX_DRIFT or now < EARLIEST:
            raise CxrelayError(
                f"It says {now:%Y-%m-%d %H:%M} UTC, which is wrong. No case is lost by that, but "
                f"TLS may fail and the page shows wrong times. {SET_THE_CLOCK}"
            )
        checked = "as the cloud's does" if self._pong else "with no cloud to check it against"
        return f"It says {now:%Y-%m-%d %H:%M} UTC, {checked}."

    def pacs(self) -> str:
        pacs = self._settings.pacs
        assert pacs
        title = self._settings.dicom.ae_title
        try:
            with associate(pacs, title) as association:
                taken = {context.abstract_syntax for context in association.accepted_contexts}
        except CxrelayError as error:
            raise CxrelayError(
                f"{error} Check the settings under [pacs], and that the PACS knows {title}."
            ) from error
        if missing := [kind.name for kind in STORED_AS if kind not in taken]:
            raise CxrelayError(
                f"It does not take {' or '.join(missing)}. Ask its keeper to allow that."
            )
        return f"{pacs.ae_title} takes reports and heat maps."

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle(self._settings.bundle)


def check_usable(bundle: Bundle, settings: Settings) -> None:
    """Raises if a device could not start with the bundle. A running device keeps its board."""
    device_files(bundle)
    with open_encoder(bundle, "cpu"):
        Diagnoser(bundle, offline=True), PictureMaker(bundle), bundle.codec
    if settings.backend != "cpu":
        compile_stem(bundle.read(STEM), Geometry())


def _outcome(name: str, check: Callable[[], str]) -> Outcome:
    try:
        return Outcome(name, "ok", check())
    except CxrelayError as error:
        return Outcome(name, "warn" if isinstance(error, RiskError) else "fail", str(error))
    except OSError as error:
        return Outcome(name, "fail", explain(error))


def _nearest(folder: Path) -> Path:
    """The folder, or the closest one above it that exists."""
    return next(
        each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each)
    )
