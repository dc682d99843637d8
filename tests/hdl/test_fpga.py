"""The fpga backend, joined by a pseudo-terminal to the board's Verilog, UART included."""

import random
from contextlib import closing

import numpy as np
import pytest

from cxrelay.errors import BoardError
from cxrelay.imaging.samples import sample_film
from cxrelay_hdl.cpu import CpuStem
from cxrelay_hdl.flow.simulated_board import pseudo_terminal
from cxrelay_hdl.fpga import Board
from cxrelay_hdl.link import serial_link
from cxrelay_hdl.link.frames import END, REQUEST_BYTES, Receipt, frame, unframe
from cxrelay_hdl.protocol import pack, unpack
from tests.films import another_chest, saved
from tests.hdl.cable import Cable
from tests.hdl.stems import ACTIVATIONS, Spec, build_stem, random_image
from tests.processes import cxrelay, json_lines, results_in, wait_for

SHAPE = (40, 40, 3)  # more than one request, and an answer of more than one reply
RNG = np.random.default_rng(0)
STEM = build_stem(
    RNG, SHAPE, [Spec(16, stride=(2, 2)), Spec(8, activation=ACTIVATIONS.NONE, zero_point=0)]
)
IMAGES = [random_image(RNG, SHAPE) for _ in range(2)]


@pytest.fixture
def cable(tmp_path):
    yield (cable := Cable(tmp_path))
    cable.pull_out()


@pytest.fixture
def board(cable):
    with closing(Board(STEM, str(cable.port))) as opened:
        yield opened


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(serial_link, "FIRST_WAIT_S", 0.01)


def assert_right(board, image=IMAGES[0]):
    np.testing.assert_array_equal(board(image), CpuStem(STEM)(image), strict=True)


def test_it_gives_the_bytes_of_cpu_and_loads_the_weights_once(cable, board, monkeypatch):
    monkeypatch.setattr(Board, "_connect", None)
    for image in IMAGES:
        assert_right(board, image)


@pytest.mark.parametrize("seed", range(2))
def test_dropped_and_corrupted_bytes_change_nothing(cable, seed):
    rng, faults = random.Random(seed), []

    def spoil(way):
        def carry(sent):
            carried = bytearray()
            for byte in sent:
                if rng.random() > 1 / 2000:
                    carried.append(byte)
                else:
                    faults.append(way)
                    carried += rng.choice(
                        [b"", bytes([END]), bytes([byte ^ 1 << rng.randrange(8)])]
                    )
            return bytes(carried)

        return carry

    cable.to_board, cable.from_board = spoil("out"), spoil("back")
    with closing(Board(STEM, str(cable.port))) as board:
        while len(set(faults)) < 2 or len(faults) < 5:
            assert_right(board)


def test_a_request_is_carried_out_once_however_often_it_is_sent(cable):
    greeting = cable.board(frame(b"\0"))
    read_a_word = frame(bytes([1, 5, 0, 0, 0, 0, 1, 0, 0]))
    first, again = cable.board(read_a_word), cable.board(read_a_word)
    assert first == again
    assert len(unframe(first[1:-1])) > len(unframe(greeting[1:-1]))
    assert unpack(Receipt, unframe(cable.board(frame(b"\2"))[1:-1])).taken == 0


def test_the_board_says_nothing_to_noise_or_to_a_frame_that_is_too_long(cable, board):
    noise = np.random.default_rng(0).bytes(3000)
    for bad in (noise, frame(b""), frame(b"\x63" * REQUEST_BYTES), frame(b"\x63\1")[:-2]):
        assert cable.board(bad + bytes([END])) == b""
    assert_right(board)


def test_a_board_that_lost_power_between_films_gets_its_weights_again(cable, board):
    cable.cut_the_power()
    assert_right(board)


def test_an_unplugged_board_fails_by_name_and_works_when_it_is_back(cable, board):
    cable.pull_out()
    with pytest.raises(BoardError, match=r"Cannot open the board's port .* plugged in"):
        board(IMAGES[0])
    cable.plug_in()
    assert_right(board)


def test_a_port_is_not_shared(cable, board):
    with pytest.raises(BoardError, match="no other program"):
        Board(STEM, str(cable.port))
    assert_right(board)


@pytest.mark.parametrize(
    ("respond", "message"),
    [(lambda _: b"", "timed out"), (lambda _: frame(b"\1" * 30)[:-3] + b"\xc0", "bad checksums")],
)
def test_a_line_that_carries_no_good_reply_fails_by_name(impatient, respond, message):
    with pseudo_terminal(respond) as port, pytest.raises(BoardError, match=message):
        Board(STEM, port)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 9}, "holds version 9"), ({"signature": 0}, "failed its self-test")],
)
def test_another_version_or_a_wrong_signature_is_refused(cable, change, message):
    receipt = unpack(Receipt, unframe(cable.board(frame(b"\0"))[1:-1]))
    reply = frame(pack(receipt._replace(**change)))
    with pseudo_terminal(lambda _: reply) as port, pytest.raises(BoardError, match=message):
        Board(STEM, port)


def test_diagnose_gives_a_real_film_the_result_of_cpu(cable):
    diagnose = ("diagnose", sample_film(), "--json", "--backend")
    (on_board,) = json_lines(*diagnose, "fpga", "--serial-port", cable.port)
    assert [on_board] == json_lines(*diagnose, "cpu")


def test_a_missing_board_is_an_error_and_no_silent_switch(tmp_path):
    options = ("--backend", "fpga", "--serial-port", tmp_path / "nothing")
    done = cxrelay("diagnose", sample_film(), *options, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Cannot open the board's port" in done.stderr


def test_a_film_waits_while_the_cable_is_out(cable, start, tmp_path):
    ports = ("--port", 0, "--page-port", 0, "--dicom-port", 0)
    up = start("up", *ports, "--backend", "fpga", "--serial-port", cable.port)
    up.wait_for_output("Put films in")
    loaded = cable.sent
    (film := tmp_path / "cxrelay-inbox" / "film.png").write_bytes(saved(another_chest(0)))
    wait_for(lambda: cable.sent > loaded + 10_000)
    cable.pull_out()
    up.wait_for_output("Films wait until then")
    assert not results_in(tmp_path, final=False)
    cable.plug_in()
    (on_cpu,) = json_lines("diagnose", film, "--json", "--backend", "cpu")
    result = wait_for(lambda: results_in(tmp_path), 600)["film.png"]
    assert result["features_sha256"] == on_cpu["features_sha256"]
