import json
import re
import signal
import socket
import subprocess
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.rig.commands import installed_with
from benchmarks.rig.servers import is_alive
from cxrelay.cli import SUBCOMMANDS
from cxrelay.imaging.framing import crop
from cxrelay.network.link import Link
from cxrelay.next_step import next_step_words
from cxrelay.protocol.messages import Features, PicturePiece
from cxrelay.result import Result
from cxrelay.settings.schema import BrokerSettings
from tests.films import chest, dataset, dicom, saved
from tests.processes import cxrelay, json_lines, program, results_in, wait_for

RESULT_KEYS = {
    *("file", "case", "status", "reason", "headline", "label", "probabilities", "abnormality"),
    *("flagged", "needs_review", "provisional", "payload_bytes", "features_sha256", "bundle"),
    *("review_reasons", "previous_headline", "verdict", "findings", "next_step", "profile"),
    *("labs", "overridden_verdict"),
}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_demo_diagnoses_a_chest_refuses_a_leg_and_serves_until_stopped(start, stop):
    demo = start("demo")
    with httpx.Client(base_url=demo.dashboard, trust_env=False) as browser:
        assert browser.get("api/cases").status_code == 401
        assert [browser.get(demo.entry).status_code for _ in range(2)] == [303, 410]
        (case,) = browser.get("api/cases").json()
    assert f"RG1_UNCR.dcm: {case['headline']}" in demo.output
    assert "RG3_UNCR.dcm: Not assessed" in demo.output
    assert case["flagged"] or case["needs_review"]
    assert "through cosim" in demo.output
    assert "masses" in demo.output
    assert f"Next step: {next_step_words(Result(**case))}\n" in demo.output
    for _ in range(20):  # as make, or an impatient user, sends it more than once
        demo.process.send_signal(stop)
    assert demo.process.wait(60) == 0
    assert "Traceback" not in demo.output


def test_the_demo_answers_each_file_that_it_is_given(tmp_path):
    for folder, content in (("a", saved(chest())), ("b", b"no image")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "film.png").write_bytes(content)
    output = cxrelay("demo", tmp_path, "--once", "--backend", "cpu").stdout
    assert output.count("film.png: ") == 2
    assert output.count("Not assessed") == 1


def test_diagnose_gives_one_result_a_file_and_the_same_on_both_backends(tmp_path):
    (tmp_path / "film.png").write_bytes(saved(chest()))
    (tmp_path / "notes.txt").write_text("no image")
    film, notes = results = json_lines("diagnose", tmp_path, "--json")
    assert set(film) == set(notes) == RESULT_KEYS
    assert (film["status"], notes["status"]) == ("ok", "refused")
    assert results == json_lines("diagnose", tmp_path, "--json", "--backend", "cpu")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_diagnose_leaves_no_process_behind(start, tmp_path, stop):
    (film := tmp_path / "film.png").write_bytes(saved(chest()))
    command = start("diagnose", *[film] * 5000, "--backend", "cpu")
    command.wait_for_output("bytes")
    family = psutil.Process(command.process.pid).children()
    command.process.send_signal(stop)
    command.process.wait(60)
    wait_for(lambda: not any(map(is_alive, family)))
    assert not re.search("Traceback|INFO", command.output)


def test_a_path_that_cannot_be_written_is_named_with_no_traceback(tmp_path):
    (tmp_path / "file").touch()
    done = cxrelay("up", "--state", tmp_path / "file" / "state", check=False, cwd=tmp_path)
    assert done.stderr == (
        f"Error: {tmp_path}/file/state cannot be used: Not a directory. "
        "Check the path, or name another.\n"
    )


def test_the_offline_result_is_provisional_and_from_the_same_features(tmp_path):
    (film := tmp_path / "child.dcm").write_bytes(dicom(dataset(chest(), PatientAge="007Y")))
    (final,), (offline,) = (
        json_lines("diagnose", film, "--json", "--backend", "cpu", *more)
        for more in ([], ["--offline"])
    )
    assert (final["provisional"], offline["provisional"]) == (False, True)
    assert final["features_sha256"] == offline["features_sha256"]
    assert final["probabilities"] != offline["probabilities"]
    assert "under_15" in set(final["review_reasons"]) & set(offline["review_reasons"])


def test_no_identity_leaves_the_device_or_reaches_a_log(start, tmp_path):
    up = start("up", "--port", 0, "--backend", "cpu")
    port = int(up.wait_for_output(r"Broker: 127.0.0.1:(\d+)\n")[1])
    image, ink = Image.fromarray(chest(1800)), Image.new("L", chest(1800).shape[::-1])
    ImageDraw.Draw(ink).text((80, 90), "PLANTED^NAME", 255, ImageFont.load_default(60))
    image.paste(255, mask=ink)
    names = dict.fromkeys(("PatientName", "PatientID", "AccessionNumber", "StudyID"), "PLANTED")
    uids = dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"), "1.2.987654")
    age = {"PatientAge": "007Y"}  # a child's picture is sent whatever the model makes of it
    film, negative = (dataset(each, **names, **uids, **age) for each in (np.array(image), ~chest()))
    with Link(BrokerSettings(port=port), "listener", ["#"]) as link:
        wait_for(link.ready.is_set)
        (tmp_path / "cxrelay-inbox" / "PLANTED.dcm").write_bytes(dicom(film))
        (refused := tmp_path / "PLANTED.dcm").write_bytes(dicom(negative))
        subprocess.run([program("storescu"), "127.0.0.1", str(up.dicom_port), refused], check=True)
        sent, pieces = {}, {}
        while not pieces or len(pieces) < pieces[min(pieces)].count:
            topic, sent[topic] = message = wait_for(lambda: link.receive(1))
            assert not re.search(rb"PLANTED|987654", topic.encode() + message.payload)
            if topic.endswith("picture"):
                piece = PicturePiece.unpack(message.payload)
                pieces[piece.number] = piece
    wait_for(lambda: len(results_in(tmp_path)) == 2)
    up.wait_for_output("Not assessed. Next step: Take or send the film again")
    state = tmp_path / "cxrelay-state"
    files = [*state.glob("cloud.db*"), *state.glob(".cloud-files/[fp]*/*/*")]
    stored = b"".join(bytes(path.relative_to(state)) + path.read_bytes() for path in files)
    assert not re.search(rb"PLANTED|987654", stored + up.output.encode())

    picture = Image.open(BytesIO(b"".join(pieces[n].content for n in sorted(pieces)))).convert("L")
    box = Features.unpack(sent["cxrelay/v1/local/this-machine/features"]).box
    line = Image.fromarray(crop(ink, box, picture.size))
    shades, is_ink = np.asarray(picture.crop(line.getbbox())), np.asarray(line.crop(line.getbbox()))
    assert abs(shades[is_ink > 128].mean() - shades[is_ink == 0].mean()) < 10
    assert shades.max() < 200  # the stripes that hide it are grey, and the ink is white


def test_the_watched_folder_may_lie_inside_the_state_folder(start, tmp_path):
    assert start("up", "--state", ".", "--watch", "in", "--port", 0, "--backend", "cpu").dashboard
    (tmp_path / "in" / "film.png").write_bytes(saved(chest()))
    wait_for((result := tmp_path / "cxrelay-results" / "film.png.json").exists)
    assert json.loads(result.read_text())["status"] == "ok"


def test_a_second_up_on_the_same_state_or_port_says_what_is_in_the_way(start):
    assert start("up", "--port", 0, "--backend", "cpu").dashboard
    assert start("up", "--port", 0, "--backend", "cpu").wait_for_output("Another cxrelay device")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        clash = start("up", "--state", "other", "--port", busy.getsockname()[1], "--backend", "cpu")
        assert clash.process.wait(60) == 1
    assert "Choose another port" in clash.output
    assert "Traceback" not in clash.output


def test_export_does_not_mistake_a_wrong_folder_for_an_empty_store(tmp_path):
    done = cxrelay("export", "--state", tmp_path, check=False)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "holds no cloud.db" in done.stderr


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_command_has_help(name):
    assert f"Usage: cxrelay {name}" in cxrelay(name, "--help").stdout


def test_the_wheel_alone_runs_the_demo_outside_the_checkout(tmp_path):
    project = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", tmp_path, project], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site packages")
    script = (
        f"import sys; sys.path.insert(0, {str(site)!r}); "
        "import cxrelay.cli as cli; print(cli.__file__); cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "demo", "--once"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(site))
    assert "Dashboard: " in done.stdout, done.stderr


@pytest.mark.parametrize("extra", ["edge", "cloud", "demo"])
def test_only_training_installs_tensorflow(extra):
    names = installed_with(extra)
    assert "ai-edge-litert" in names
    assert not {name for name in names if name.startswith(("tensorflow", "keras"))}
