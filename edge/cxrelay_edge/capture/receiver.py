"""The DICOM port: C-ECHO, and C-STORE of anything in any transfer syntax."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from weakref import WeakKeyDictionary

from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, _config, evt, pdu, sop_class
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.events import Event, EventHandlerType

from cxrelay.imaging.dicom.stored_values import can_decode
from cxrelay.imaging.film import MAX_FILE_BYTES
from cxrelay.network.ports import bind
from cxrelay.settings.schema import DicomSettings
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.health import Health

log = logging.getLogger(__name__)

USUAL_PORT = 11112
MAX_ASSOCIATIONS = 32
MAX_PDU_BYTES = 1 << 20
SILENCE_S = 20  # in the middle of a PDU; a device that is stopping waits that long too
SUCCESS, OUT_OF_RESOURCES = 0x0000, 0xA700
UNKNOWN_SENDER = (1, 1, 3)  # rejected for good, by the service's user, for its calling AE title
C_STORE_REQUEST, MAX_UID_LENGTH = 0x0001, 64
STAND_INS = {"AffectedSOPInstanceUID": "0", "AffectedSOPClassUID": "0", "Priority": 0}


def _lenient_title(raw: bytes) -> str:
    """Some machines send a title that is blank or padded with NUL, on which pynetdicom aborts."""
    text = raw.partition(b"\0")[0].decode("ascii", "ignore").replace("\\", "")
    return "".join(filter(str.isprintable, text)).strip() or "UNNAMED"


def _complete_request(event: Event) -> None:
    """pynetdicom never answers a C-STORE that lacks one of these, so its sender would hang."""
    command = event.message.command_set
    if command.CommandField == C_STORE_REQUEST:
        for keyword, stand_in in STAND_INS.items():
            if (value := command.get(keyword)) in (None, "") or len(str(value)) > MAX_UID_LENGTH:
                setattr(command, keyword, stand_in)


vars(pdu)["decode_bytes"] = _lenient_title
# What is no X-ray is taken too, so that it shows as not assessed and does not just go missing.
_config.UNRESTRICTED_STORAGE_SERVICE = True
_config.LOG_HANDLER_LEVEL = "none"
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)  # its messages quote headers


class Receiver:
    def __init__(self, settings: DicomSettings, spool: Spool, health: Health) -> None:
        self._settings = settings
        self._spool = spool
        self._health = health
        self._received: WeakKeyDictionary[Association, int] = WeakKeyDictionary()

    @contextmanager
    def listening(self) -> Iterator[str]:
        """Gives the address, as a sender is set up with it."""
        settings, entity = self._settings, AE(self._settings.ae_title)
        entity.add_supported_context(vars(sop_class)["Verification"], ALL_TRANSFER_SYNTAXES)
        entity.maximum_associations = MAX_ASSOCIATIONS
        entity.maximum_pdu_size = MAX_PDU_BYTES
        handlers: list[EventHandlerType] = [
            (evt.EVT_CONN_OPEN, self._limit_reading),
            (evt.EVT_REQUESTED, self._consider),
            (evt.EVT_DIMSE_RECV, _complete_request),
            (evt.EVT_C_STORE, self._store),
        ]
        server = bind(
            "dicom",
            settings,
            USUAL_PORT,
            lambda address: entity.start_server(address, block=False, evt_handlers=handlers),
        )
        assert server
        try:
            yield f"{settings.ae_title} at {settings.host}:{server.server_address[1]}"
        finally:
            entity.shutdown()

    def _consider(self, event: Event) -> None:
        peer = event.assoc.requestor
        assert peer.primitive
        title = peer.primitive.calling_ae_title
        if not self._settings.allows(title, ip_address(peer.address)):
            log.warning(
                "Turned away %r. To take its films, list it in dicom.senders.",
                f"{title}@{peer.address}",
            )
            event.assoc.acse.send_reject(*UNKNOWN_SENDER)
            event.assoc.kill()
        # Of the syntaxes that are offered together, pynetdicom takes the first.
        for context in peer.primitive.presentation_context_definition_list:
            context.transfer_syntax.sort(key=can_decode, reverse=True)

    def _limit_reading(self, event: Event) -> None:
        """pynetdicom would wait for ever on a sender that has vanished, and read any length."""
        association, transport = event.assoc, event.assoc.dul.socket
        assert transport
        assert transport.socket
        connection = transport.socket
        connection.settimeout(SILENCE_S)

        def receive(size: int) -> bytearray:
            # An image is in memory until it is whole, so it cannot be left to grow.
            total = self._received[association] = self._received.get(association, 0) + size
            if total > (limit := MAX_FILE_BYTES if association.is_established else MAX_PDU_BYTES):
                log.error("Broke off a DICOM object of over %d MB.", limit // 10**6)
                raise ConnectionAbortedError
            received = bytearray()
            while (left := size - len(received)) and (part := connection.recv(min(left, 1 << 20))):
                received += part
            return received

        vars(transport)["recv"] = receive

    def _store(self, event: Event) -> int:
        assert isinstance(event.request, C_STORE)
        self._received[event.assoc] = 0
        # In two parts, as joining them would copy the image.
        opening = bytes(128) + b"DICM" + encode_file_meta(event.file_meta)
        content = event.encoded_dataset(False)
        try:
            if self._health.has_room(len(content)):
                self._spool.add(str(event.request.AffectedSOPInstanceUID), opening, content)
                return SUCCESS
        except OSError as error:
            log.error("An image cannot be saved: %s. Its sender was told so.", error.strerror)
        return OUT_OF_RESOURCES
