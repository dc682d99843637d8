import pytest

from cxrelay.errors import CxrelayError
from cxrelay.model.manifest import Outputs
from cxrelay_training.data.dataset import read_examples
from cxrelay_training.data.ground_truth import findings_to_learn, known_findings, labels_to_learn
from cxrelay_training.data.training_set import checked_for_training, set_unseen_aside

LABELS = ["normal", "pneumonia", "tuberculosis"]
OUTPUTS = Outputs(LABELS, "normal", ["effusion", "pneumonia", "tuberculosis"])


@pytest.fixture
def data_set(tmp_path_factory):
    def write(header, *rows, boxes=None):
        folder = tmp_path_factory.mktemp("films")
        for number in range(len(rows)):
            (folder / f"{number}.png").touch()
        lines = [f"path,{header}", *(f"{number}.png,{row}" for number, row in enumerate(rows))]
        (folder / "manifest.csv").write_text("\n".join(lines))
        if boxes:
            (folder / "boxes.csv").write_text(f"path,finding,x0,y0,x1,y1\n0.png,{boxes},0,0,1,1")
        return folder

    return write


@pytest.mark.parametrize(
    ("header", "row", "known"),
    [
        ("label", "normal", {"effusion": False, "pneumonia": False, "tuberculosis": False}),
        ("label", "tuberculosis", {"tuberculosis": True}),
        ("label,effusion", "tuberculosis,", {"tuberculosis": True}),
        ("label,Effusion", "tuberculosis,1.0", {"effusion": True, "tuberculosis": True}),
        ("label", "pneumonia", {"pneumonia": True, "tuberculosis": False}),
        ("label,pneumonia", "other,FALSE", {"pneumonia": False, "tuberculosis": False}),
        ("label,tuberculosis", "pneumonia,yes", {"pneumonia": True, "tuberculosis": True}),
    ],
)
def test_a_blank_is_unknown_and_only_a_label_rules_out_the_other_labels(
    data_set, header, row, known
):
    (film,) = read_examples(data_set(header, row))
    assert known_findings(film, OUTPUTS) == known


@pytest.mark.parametrize(("box", "finding"), [("Effusion", "effusion"), ("", "tuberculosis")])
def test_a_box_shows_its_own_finding_or_else_the_films_label(data_set, box, finding):
    (film,) = read_examples(data_set("label", "tuberculosis", boxes=box or " "))
    assert [lesion.finding for lesion in film.lesions] == [finding]
    assert known_findings(film, OUTPUTS)[finding]


@pytest.mark.parametrize(
    ("row", "words"),
    [("other,-1", "line 2: `effusion` is '-1'"), ("normal,1", "line 2: the label is 'normal'")],
)
def test_a_cell_that_is_unclear_or_contradicts_the_label_is_named(data_set, row, words):
    with pytest.raises(CxrelayError, match=words):
        read_examples(data_set("label,effusion", row))


def test_other_is_no_label_and_a_finding_is_learnt_only_if_some_film_shows_it(data_set):
    rows = "normal,0,0", "tuberculosis,,", "other,1,0"
    films = read_examples(data_set("label,effusion,cardiomegaly", *rows))
    assert labels_to_learn(films) == ["normal", "tuberculosis"]
    assert findings_to_learn(films, films, "normal") == ["effusion", "tuberculosis"]
    assert labels_to_learn(films[::2]) == ["normal", "other"]


def test_two_data_sets_may_each_have_a_patient_of_one_name(data_set):
    sets = [data_set("label,split,group", f"normal,{split},1") for split in ("train", "val")]
    assert len(checked_for_training(read_examples(*sets), "films")) == 2


def test_an_unseen_source_is_never_trained_on_and_only_half_of_it_chooses(data_set):
    rows = [f"{('normal', 'other')[n % 2]},{('near', 'far')[n > 9]},{n // 2}" for n in range(90)]
    films = read_examples(data_set("label,source,group", *rows))
    rest, choosing = set_unseen_aside(films, "far", "normal")
    assert {film.source for film in rest} == {"near"}
    reporting = [film for film in films if film.source == "far" and film.half == 2]
    assert len(choosing) + len(reporting) == 80
    assert min(len(choosing), len(reporting)) > 25
    assert not {film.group for film in choosing} & {film.group for film in reporting}
    with pytest.raises(CxrelayError, match="Sources: far, near"):
        set_unseen_aside(films, "nowhere", "normal")
