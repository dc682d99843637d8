"""After the outbox is lost, a film is given the key in its result file only if it is that film."""

import time
from dataclasses import replace

import pytest

from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.picture import Pictures
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox
from tests.edge.cases import PICTURE, A, B, told


@pytest.mark.parametrize(
    ("features", "bundle", "is_newer", "keeps_key"),
    [
        ("same", "same", False, True),
        ("other", "other", False, True),
        ("same", "same", True, False),
        ("other", "same", False, False),
        ("other", "other", True, False),
    ],
)
def test_only_the_same_film_gets_its_former_key(
    database, tmp_path, features, bundle, is_newer, keeps_key
):
    outbox, paths = Outbox(database), {name: tmp_path / name for name in ("a.png", "notes", "gone")}
    before = told(A, features_sha256="same", bundle="same")
    paths["a.png"].write_text(before.json_for("a.png"))
    paths["notes"].write_text("No result")
    for _ in range(2):
        outbox.former_keys.read_from(paths)

    changed = time.time_ns() + (10**10 if is_newer else -(10**10))
    provisional = told(B, features_sha256=features, bundle=bundle, provisional=True)
    analysis = Analysis(replace(A, case=B.case), provisional, [[0]], Pictures(PICTURE, None))
    outbox.add_film(SourceFile("a.png", f"1 {changed} {changed}", {}), analysis)
    assert outbox.files.names_of(A.case if keeps_key else B.case) == ["a.png"]
