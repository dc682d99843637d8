import socket
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from cxrelay.errors import CxrelayError
from cxrelay.settings.schema import DicomSettings
from cxrelay_edge.capture import receiver
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.health import Health
from tests.films import chest, dataset

FILM = dataset(chest())


@pytest.fixture
def spool(database, tmp_path):
    return Spool(tmp_path, lambda: database.age, ())


@pytest.fixture
def listen(spool, tmp_path):
    def open_port(min_free_mb=0, **settings):
        settings, health = DicomSettings(**{"port": 0} | settings), Health(tmp_path, min_free_mb)
        address = stack.enter_context(receiver.Receiver(settings, spool, health).listening())
        return int(address.rpartition(":")[2])

    with ExitStack() as stack:
        yield open_port


def send(port, film=FILM, title="CR1", source="127.0.0.1", **options):
    """The status of a C-STORE, or None where there was none."""
    sender = AE(title)
    sender.add_requested_context(Verification)
    sender.add_requested_context(film.SOPClassUID, film.file_meta.TransferSyntaxUID)
    association = sender.associate("127.0.0.1", port, bind_address=(source, 0), **options)
    if not association.is_established:
        return None
    assert association.send_c_echo().Status == 0
    status = association.send_c_store(film).get("Status")
    association.release()
    return status


def test_success_means_that_the_image_is_on_disk(listen, spool):
    assert send(listen()) == receiver.SUCCESS
    (arrival,) = spool.waiting
    assert np.array_equal(pydicom.dcmread(arrival.path).pixel_array, chest())


def test_a_nearly_full_or_failing_disk_is_no_success(listen, spool, tmp_path):
    assert send(listen(min_free_mb=10**9)) == receiver.OUT_OF_RESOURCES
    (new := tmp_path / ".dicom-new").rmdir()
    new.touch()
    assert send(listen()) == receiver.OUT_OF_RESOURCES


def test_only_listed_senders_are_taken(listen, spool, caplog):
    port = listen(senders=["CR1@127.0.0.2", "127.0.1.0/24"])
    assert send(port, title="CR1", source="127.0.0.3") is None
    assert send(port, title="CR2", source="127.0.0.2") is None
    assert not spool.waiting
    assert "'CR2@127.0.0.2'. To take its films, list it" in caplog.text
    assert send(port, title="CR1", source="127.0.0.2") == receiver.SUCCESS
    assert send(port, title="ANY", source="127.0.1.9") == receiver.SUCCESS


@pytest.mark.parametrize("title", [b" " * 16, bytes(16), b"CR1".ljust(16, b"\0")])
def test_a_blank_or_nul_padded_title_is_accepted(listen, title):
    port, sent = listen(), []
    send(port, evt_handlers=[(evt.EVT_DATA_SENT, lambda event: sent.append(event.data))])
    with socket.create_connection(("127.0.0.1", port)) as raw:
        raw.sendall(sent[0][:10] + title + title + sent[0][42:])
        assert raw.recv(1) == b"\x02"  # A-ASSOCIATE-AC


def test_an_object_past_the_size_limit_is_broken_off(listen, spool, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_FILE_BYTES", 3 * 10**6)
    port = listen()
    assert send(port, dataset(np.zeros((3000, 3000), np.uint8))) is None
    assert (len(spool.waiting), send(port)) == (0, receiver.SUCCESS)


def test_a_port_that_is_taken_is_an_error_only_if_someone_chose_it(listen, monkeypatch):
    monkeypatch.setattr(receiver, "USUAL_PORT", taken := listen())
    assert listen(port=None) != taken
    with pytest.raises(CxrelayError, match=r"Choose another port with `dicom\.port`"):
        listen(port=taken)


def test_of_several_syntaxes_one_that_can_be_decoded_is_chosen(listen):
    sender = AE()
    sender.add_requested_context(FILM.SOPClassUID, [uid.MPEG2MPML, "1.2.3", uid.JPEGLSLossless])
    association = sender.associate("127.0.0.1", listen())
    (context,) = association.accepted_contexts
    association.release()
    assert context.transfer_syntax == [uid.JPEGLSLossless]


@pytest.mark.parametrize("announced", [100, 2**32 - 1], ids=["vanishes", "would fill the memory"])
def test_a_sender_that_does_not_finish_its_pdu_is_cut_off(listen, monkeypatch, announced):
    monkeypatch.setattr(receiver, "SILENCE_S", 0.2 if announced == 100 else 600)
    with socket.create_connection(("127.0.0.1", listen()), timeout=25) as raw:
        raw.sendall(b"\x01\0" + announced.to_bytes(4))
        assert raw.recv(1) == b""


@pytest.mark.parametrize("keyword", receiver.STAND_INS)
def test_a_request_with_an_empty_element_is_answered(listen, spool, keyword):
    def empty(event):
        if keyword in (command := event.message.command_set) and command.CommandField == 1:
            command[keyword].clear()

    assert send(listen(), evt_handlers=[(evt.EVT_DIMSE_SENT, empty)]) == receiver.SUCCESS
    assert len(spool.waiting) == 1
