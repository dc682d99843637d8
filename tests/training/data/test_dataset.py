from collections import Counter

import pytest

from cxrelay.errors import CxrelayError
from cxrelay_training.data.dataset import Example, check_one_label_each, read_examples
from cxrelay_training.data.training_set import (
    checked_for_training,
    read_training_set,
    read_views,
    source_to_leave_out,
)
from tests.films import chest, saved

ROWS = [
    f"{label}/{number}.png,{label},patient {label} {number // 2}"
    for label in ("normal", "tb")
    for number in range(12)
]
CLEAN = "\n".join(["path,label,group", *ROWS])


@pytest.fixture
def read(tmp_path):
    for row in ROWS:
        (path := tmp_path / row.split(",")[0]).parent.mkdir(exist_ok=True)
        path.touch()

    def from_manifest(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_text(text, encoding)
        return checked_for_training(read_training_set(tmp_path / "list.csv"), "list.csv")

    return from_manifest


def test_val_is_set_aside_by_patient_for_every_label(read):
    examples = read(CLEAN)
    val, train = (
        {each.group for each in examples if each.split == split} for split in ("val", "train")
    )
    assert not val & train
    assert {each.label for each in examples if each.split == "val"} == {"normal", "tb"}


def test_a_folder_per_label_needs_no_manifest(read, tmp_path):
    (tmp_path / "tb" / "Thumbs.db").touch()
    from_folders = {(each.path, each.label) for each in read_training_set(tmp_path)}
    assert from_folders == {(each.path, each.label) for each in read(CLEAN)}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("path", "Path").replace(" , tb", " , TB"),
        "Our films,,\n,,\n" + CLEAN + "\n,,\n\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("group", "Patient ID"),
    ],
)
def test_a_manifest_as_a_spreadsheet_saves_it_reads_the_same(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "\ngone.png,tb,x", "line 26: there is no file"),
        (CLEAN + "\ntb/0.png,,x", "line 26: every row needs"),
        (CLEAN + "\ntb/0.png,normal,x", "listed as tb in train, and as normal"),
        (CLEAN.replace(",normal,", ",tb,"), "at least two labels"),
        (CLEAN.replace("label", "class"), "no header row"),
        (CLEAN.replace(",normal,", ",healthy,"), "needs films labelled `normal`.*healthy, tb"),
        ("path,label,split\nnormal/0.png,normal,dev", "the split 'dev'"),
        (
            "path,label,split\nnormal/0.png,normal,val\ntb/0.png,tb,train",
            "'normal' has no films for train",
        ),
        (
            "path,label,split,group\nnormal/0.png,normal,train,a\nnormal/1.png,normal,val,b\ntb/0.png,tb,train,c\ntb/1.png,tb,val,a",
            "'a' is in both train and val",
        ),
    ],
)
def test_a_fault_in_the_data_is_named_before_training(read, text, cause):
    with pytest.raises(CxrelayError, match=cause):
        read(text)


@pytest.mark.parametrize("folder", ["effusion", "train/effusion"])
def test_a_labels_empty_folder_is_named(read, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "Thumbs.db").touch()
    with pytest.raises(CxrelayError, match="effusion is empty"):
        read_training_set(tmp_path)


@pytest.mark.parametrize(
    ("labels", "kept"),
    [("TB, other", {"tb": 12, "other": 6}), ("tb,rest", {"tb": 12, "rest": 12})],
)
def test_a_task_keeps_some_labels_or_sets_one_against_the_rest(read, tmp_path, labels, kept):
    read(CLEAN.replace(",normal,", ",other,", 6))
    examples = read_training_set(tmp_path / "list.csv", labels=labels, normal=None)
    assert Counter(each.label for each in examples) == kept


def test_another_encoding_is_named(read):
    with pytest.raises(CxrelayError, match="Save it as CSV UTF-8"):
        read(CLEAN, "utf-16")


def test_views_need_wrong_images(read, tmp_path):
    with pytest.raises(CxrelayError, match="lateral_chest"):
        read_views([tmp_path])


@pytest.mark.parametrize("row", ["tb/0.png,0.1,0.2,0.5,1", 'tb\\0.png,"0,1","0,2","0,5",1'])
def test_lesion_boxes_come_from_the_table_beside_the_manifest(read, tmp_path, row):
    (tmp_path / "boxes.csv").write_text(f"path,x0,y0,x1,y1\n{row}")
    boxed = {each.path: each.lesions for each in read(CLEAN) if each.lesions}
    assert boxed == {tmp_path / "tb" / "0.png": (((0.1, 0.2, 0.5, 1), "tb"),)}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("effusion,covid,pneumothorax", "1,0,"),
        ("Pleural Effusion,COVID-19,Pneumothorax", "TRUE,No, "),
        ("effusion,covid,pneumothorax", '"1,000",0E+00,'),
    ],
)
def test_finding_columns_read_the_same_however_they_are_spelt(read, tmp_path, header, cells):
    (tmp_path / "list.csv").write_text(f"path,label,{header}\ntb/0.png,other,{cells}")
    (film,) = read_examples(tmp_path / "list.csv")
    assert dict(film.findings) == {"effusion": True, "covid": False}


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("other,-1", "`tuberculosis` is '-1'"),
        ("other,NaN", "`tuberculosis` is 'NaN'"),
        ("TB,0", "the label is 'TB', but `tuberculosis` is 0"),
        ("No finding,1", "the label is 'No finding', but `tuberculosis` is 1"),
    ],
)
def test_a_finding_cell_that_cannot_be_right_is_named(read, cells, cause):
    with pytest.raises(CxrelayError, match=f"line 2: {cause}"):
        read(f"path,label,tuberculosis\ntb/0.png,{cells}")


def test_a_box_takes_the_key_of_its_finding_or_else_its_films_label(read, tmp_path):
    keys = {"Pleural Effusion": "effusion", "effusion.": "effusion", "TB": "tb", "": "tb"}
    keys |= {"Atelectasis": "atelectasis"}
    rows = [f"tb/0.png,{name},0,0,1,1" for name in keys]
    (tmp_path / "boxes.csv").write_text("\n".join(["path,finding,x0,y0,x1,y1", *rows]))
    found = [lesion.finding for each in read(CLEAN) for lesion in each.lesions]
    assert found == list(keys.values())


def test_an_empty_data_set_among_several_is_named(read, tmp_path):
    (tmp_path / "empty.csv").write_text("path,label\n")
    with pytest.raises(CxrelayError, match=r"empty\.csv has no labelled films"):
        read_examples(tmp_path, tmp_path / "empty.csv")


def test_a_box_in_pixels_is_named(read, tmp_path):
    (tmp_path / "boxes.csv").write_text("path,x0,y0,x1,y1\ntb/0.png,10,20,50,90")
    with pytest.raises(CxrelayError, match=r"boxes\.csv, line 2.*fractions"):
        read(CLEAN)


def test_the_smallest_source_that_can_judge_a_model_is_left_out():
    sizes = {"large": (90, 90), "small": (60, 60), "tiny": (9, 9), "all sick": (0, 70)}
    examples = [
        Example(None, label, split, "", source)
        for source, counts in sizes.items()
        for label, count in zip(("normal", "tb"), counts, strict=True)
        for split in ("train", "val") * count
    ]
    assert source_to_leave_out(examples, None) == "small"
    assert source_to_leave_out(examples, "tiny") == "tiny"
    with pytest.raises(CxrelayError, match="Sources: all sick, large"):
        source_to_leave_out(examples, "typo")
    with pytest.raises(CxrelayError, match="a label has no films"):
        source_to_leave_out([each for each in examples if each.source == "small"], "small")


@pytest.mark.parametrize("stray", ["stray.png", "test/IM0001"])
def test_a_film_beside_the_label_folders_stops_the_run_and_a_note_does_not(tmp_path, stray):
    (tmp_path / "test" / "normal").mkdir(parents=True)
    (tmp_path / "test" / "normal" / "1.png").touch()
    (tmp_path / "README.txt").write_text("Our films")
    assert len(read_examples(tmp_path)) == 1
    (tmp_path / stray).write_bytes(saved(chest()))
    with pytest.raises(CxrelayError, match=f"{stray} lies beside the label folders"):
        read_examples(tmp_path)


def test_one_image_under_two_labels_is_named(tmp_path):
    def add(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
        check_one_label_each(read_examples(tmp_path))

    for name, content in {
        "TB/1.png": b"a",
        "tuberculosis/2.png": b"a",
        "normal/3.png": b"b",
    }.items():
        add(name, content)
    with pytest.raises(CxrelayError, match=r"two labels: .*1\.png is 'tb', and .*copy\.png"):
        add("normal/copy.png", b"a")


@pytest.mark.parametrize(
    "rest",
    ["1.png,normal,b\n", '1.png,normal,"b"\n', '1.png,normal,b"\n', "1.png,normal,b\n" * 20_000],
    ids=["to the end", "to another cell", "to a stray quote", "past the reader's limit"],
)
def test_an_unclosed_quote_is_named_by_its_line(tmp_path, rest):
    (tmp_path / "1.png").touch()
    start = 'path,label,note\n1.png,normal,"two,\nlines"\n'
    (manifest := tmp_path / "manifest.csv").write_text(start)
    assert len(read_examples(manifest)) == 1
    manifest.write_text(f'{start}1.png,normal,"open\n{rest}')
    with pytest.raises(CxrelayError, match="line 4: a quote opens here"):
        read_examples(manifest)
