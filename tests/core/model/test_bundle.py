import json
import shutil

import pytest

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import MANIFEST, STACKER, STEM, Bundle, write_bundle


def rewritten(bundle, folder, changed):
    files = {name: bundle.read(name) for name in bundle.manifest.sha256} | changed
    return write_bundle(folder, files, **bundle.manifest.model_dump(exclude={"sha256"}))


def test_a_new_stacker_changes_the_bundle_but_no_device(bundle, tmp_path):
    other = rewritten(bundle, tmp_path, {STACKER: b"new"})
    assert other.id != bundle.id
    assert other.stem_id == bundle.stem_id


def test_a_new_stem_changes_what_messages_name(bundle, tmp_path):
    assert rewritten(bundle, tmp_path, {STEM: b"new"}).stem_id != bundle.stem_id


def test_a_damaged_file_is_named(bundle, tmp_path):
    shutil.copy(bundle.folder / MANIFEST, tmp_path)
    (tmp_path / STEM).write_bytes(bundle.read(STEM)[:-1])
    with pytest.raises(CxrelayError, match=r"stem\.tflite differs from its hash"):
        Bundle(tmp_path).read(STEM)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (None, "is not a bundle"),
        ("[", "not a bundle's manifest"),
        (json.dumps({"format": 3}), "newer cxrelay"),
        (json.dumps({"format": 1}), "`labels`: Field required"),
        (json.dumps({"format": 1, "labels": 7}), "is not a bundle's manifest"),
    ],
)
def test_a_folder_that_is_no_usable_bundle_says_why(tmp_path, manifest, cause):
    if manifest:
        (tmp_path / MANIFEST).write_text(manifest)
    with pytest.raises(CxrelayError, match=cause):
        Bundle(tmp_path)


def edited(bundle, folder, edit, **options):
    edit(manifest := json.loads((bundle.folder / MANIFEST).read_bytes()))
    (folder / MANIFEST).write_text(json.dumps(manifest, **options), "utf-8-sig")
    return Bundle(folder)


def test_a_manifest_that_a_tool_has_saved_again_names_the_same_bundle(bundle, tmp_path):
    again = edited(bundle, tmp_path, lambda _: None, sort_keys=True, indent=4)
    assert (again.id, again.stem_id) == (bundle.id, bundle.stem_id)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda m: m.update(labels=dict(reversed(m["labels"].items()))), "alphabetical order"),
        (lambda m: m["thresholds"].update(abnormality=30), r"thresholds\.abnormality.* 1\.$"),
        (lambda m: m["thresholds"].update(abnormality=float("nan")), r"thresholds\.abnormality"),
        (lambda m: m["head_thresholds"]["findings"].pop("covid"), "their two thresholds"),
        (lambda m: m["labels"].pop("normal"), "`normal` is one of"),
        (lambda m: m["sha256"].pop(STEM), "lacks one of"),
    ],
)
def test_an_edit_that_would_give_wrong_results_is_refused(bundle, tmp_path, edit, cause):
    with pytest.raises(CxrelayError, match=cause):
        edited(bundle, tmp_path, edit)
