import os

import pytest

from cxrelay_edge.analysis import analyser
from cxrelay_edge.capture.folder import Arrival
from tests.films import chest, dataset, dicom


@pytest.fixture
def read(encoder, tmp_path):
    read_arrival = analyser.Analyser(encoder, b"", tmp_path)

    def from_tags(**tags):
        (path := tmp_path / "film").write_bytes(dicom(dataset(chest(), **tags)))
        return read_arrival(Arrival(path, "film", "1", 0))

    return from_tags


def test_a_refused_film_still_names_its_patient(read):
    identity, refusal = read(PatientName="Doe^Jane", Modality="CT")
    assert (identity["PatientName"], "modality is CT" in str(refusal)) == ("Doe^Jane", True)


def test_a_heat_map_that_the_pacs_sends_back_is_not_diagnosed(read):
    assert "own results" in str(read(Manufacturer=analyser.MANUFACTURER)[1])


def test_a_fault_of_ours_refuses_one_file_and_stops_nothing(read, monkeypatch):
    monkeypatch.setattr(analyser, "decode_film", lambda _: bytes(2**62))
    assert "MemoryError" in str(read()[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_file_that_keeps_killing_the_process_is_refused_in_the_end(read, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(analyser, "decode_film", lambda _: os._exit(1))
        for _ in range(analyser.MAX_CRASHES):
            if not (child := os.fork()):
                read()
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert "stopped the device 5 times" in str(read()[1])
    assert isinstance(read()[1], analyser.Analysis)
