import pytest
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.imaging import file_kinds, view_check
from cxrelay.imaging.reading import decode_film
from cxrelay_edge.storage.refusals import OTHER, cause_of
from tests.films import chest, dataset, dicom, saved


def test_a_real_refusal_gets_its_cause(encoder):
    ct = dataset(chest())
    ct.Modality = "CT"
    for content, cause in {
        b"%PDF-1.4": "not an image",
        b"Doe^Jane": "not an image",
        b"PK\x03\x04": "archive",
        saved(chest())[:2000]: "damaged or incomplete",
        saved(Image.new("L", (8, 8))): "too small",
        saved(Image.new("L", (300, 300))): "blank",
        saved(Image.fromarray(chest()).rotate(180)): "sideways or upside down",
        dicom(ct): "not a frontal chest",
    }.items():
        with pytest.raises(RefusedError) as refusal:
            encoder.frame(decode_film(content))
        assert cause_of(str(refusal.value)) == cause, refusal.value


def test_every_listed_reason_has_a_cause_and_no_other_words_get_out():
    reasons = [*file_kinds.REASONS.values(), *view_check.REASONS.values(), view_check.CUT_SHORT]
    assert OTHER not in map(cause_of, reasons)
    assert cause_of("Doe^Jane.dcm") == OTHER
