import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from cxrelay.cli import main
from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import MANIFEST, MODEL_CARD, STACKER, Bundle

RELEASED = Path(__file__).parents[2] / "formats" / "samples" / "0.1" / "shipped"


def edited(folder, source, **changes):
    stored = json.loads((source / MANIFEST).read_bytes())
    (folder / MANIFEST).write_text(json.dumps(stored | changes))
    return Bundle(folder).manifest


def test_the_released_bundle_and_its_sites_copies_do_not_name_covid(tmp_path):
    for manifest in (Bundle(RELEASED).manifest, edited(tmp_path, RELEASED, purpose="site")):
        assert list(manifest.findings) == ["covid", "pneumonia", "tuberculosis"]
        assert manifest.named == ("pneumonia", "tuberculosis")


def test_a_bundle_that_a_user_trained_with_the_release_names_all_its_labels(tmp_path):
    hashes = Bundle(RELEASED).manifest.sha256 | {STACKER: "0" * 64}
    assert edited(tmp_path, RELEASED, sha256=hashes).named == ("covid", "pneumonia", "tuberculosis")


def test_format_1_takes_no_key_of_format_2(tmp_path):
    with pytest.raises(CxrelayError, match="format 1 has no `named`"):
        edited(tmp_path, RELEASED, named=["covid"])


def findings(*arguments):
    return CliRunner().invoke(main, ["findings", *map(str, arguments)])


def test_a_site_can_turn_a_name_on_and_keep_its_stem(bundle, tmp_path):
    before = bundle
    assert "covid: not named" in findings(before.folder).output
    changes = "--on", "covid", "--off", "pneumonia", "--new-bundle", tmp_path / "site"
    assert "covid: named" in findings(before.folder, *changes).output

    after = Bundle(tmp_path / "site")
    assert set(after.manifest.named) ^ set(before.manifest.named) == {"covid", "pneumonia"}
    assert (after.stem_id, after.manifest.purpose) == (before.stem_id, "site")
    assert after.manifest.thresholds == before.manifest.thresholds
    assert before.id in (after.folder / MODEL_CARD).read_text()
    assert "is not empty" in findings(before.folder, *changes).output
    with pytest.raises(CxrelayError, match="'flu' is not one of the `findings`"):
        edited(tmp_path, after.folder, named=["flu"])


def test_an_unknown_finding_is_refused_with_those_that_there_are(tmp_path):
    done = findings("default", "--on", "flu", "--new-bundle", tmp_path / "site")
    assert (done.exit_code, "tuberculosis" in done.output) == (1, True)
    assert not (tmp_path / "site").exists()
