"""A bundle keeps the ids that the release gave it. Each id here is one that the release printed."""

import json
from pathlib import Path

import pytest
from pydantic import create_model

from cxrelay.model import bundle as bundle_module
from cxrelay.model.bundle import MANIFEST, Bundle
from cxrelay.model.bundle_copy import copy_bundle
from cxrelay.model.bundle_ids import bundle_id, stem_id

SAMPLE = Path(__file__).with_name("samples") / "0.1"
SHIPPED = SAMPLE / "shipped"  # the released bundle's manifest, without its files
ID, STEM = "16e0de32db11", "3f5a7631b96e32b5"


def stored():
    return json.loads((SHIPPED / MANIFEST).read_bytes())


def ids(bundle):
    return bundle.id, bundle.stem_id.hex()


def test_the_released_bundle_keeps_its_ids():
    assert ids(Bundle(SHIPPED)) == (ID, STEM)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda m: m.pop("purpose"), (ID, STEM)),
        (lambda m: m.update(purpose="site"), ("25f40104757b", STEM)),
        (lambda m: m["thresholds"].update(abnormality=1), ("f64e612de10f", STEM)),
        (lambda m: m["thresholds"].update(abnormality="0.50"), ("f727e0a27e15", STEM)),
        (lambda m: m["head_thresholds"]["findings"].update(covid=0), ("6e4b38560420", STEM)),
        (lambda m: m["labels"].update(pneumonia="pneumonía"), ("a9da0e93ee4d", STEM)),
        (lambda m: m["preprocessing"].update(percentiles=[1, 99], side=224.0), (ID, STEM)),
        (lambda m: m["preprocessing"].pop("margin"), (ID, STEM)),
        (lambda m: m.update(feature_shape=[14.0, "14", 16], format="1"), (ID, STEM)),
        (lambda m: m.update(preprocessing={}), ("91d70c8793d6", "4c1a899e56a9c3a3")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_edited_manifest_keeps_its_ids(tmp_path, edit, expected, encoding):
    edit(manifest := stored())
    text = json.dumps(manifest, sort_keys=True, indent="\t", ensure_ascii=False)
    (tmp_path / MANIFEST).write_text(text.replace(": 0.5,", ": 0.50,"), encoding, newline="\r\n")
    assert ids(Bundle(tmp_path)) == expected


def test_a_new_field_in_the_code_renames_no_bundle(monkeypatch):
    later = create_model("Later", __base__=bundle_module.Manifest, added=(int, 7))
    monkeypatch.setattr(bundle_module, "Manifest", later)
    opened = Bundle(SHIPPED)
    assert (opened.manifest.added, *ids(opened)) == (7, ID, STEM)


def test_a_later_format_is_named_by_all_that_it_stores_and_can_keep_its_stem():
    later = stored() | {"format": 2, "added": {"share": 1, "of": None}}
    assert stem_id(later).hex() == STEM
    assert bundle_id(later) == bundle_id(later | {"added": {"of": None, "share": 1.0}})
    assert bundle_id(later) != bundle_id(later | {"added": {"share": 0, "of": None}})


def test_a_copy_keeps_the_bytes_of_the_manifest(tmp_path):
    first = copy_bundle(Bundle(SAMPLE / "bundle"), tmp_path / "first").folder / MANIFEST
    first.write_text(json.dumps(json.loads(first.read_bytes()) | {"preprocessing": {}}), "utf-16")
    copy = copy_bundle(Bundle(first.parent), tmp_path / "second")
    assert (copy.folder / MANIFEST).read_bytes() == first.read_bytes()
