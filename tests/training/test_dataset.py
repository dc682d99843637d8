import pytest

from cxrelay.errors import CxrelayError
from cxrelay_training.dataset import read_training_set, read_views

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
        return read_training_set(tmp_path / "list.csv")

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
    ],
)
def test_a_manifest_as_a_spreadsheet_saves_it_reads_the_same(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "\ngone.png,tb,x", "line 26: there is no file"),
        (CLEAN + "\ntb/0.png,,x", "line 26: every row needs"),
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


def test_another_encoding_is_named(read):
    with pytest.raises(CxrelayError, match="Save it as CSV UTF-8"):
        read(CLEAN, "utf-16")


def test_views_need_wrong_images(read, tmp_path):
    with pytest.raises(CxrelayError, match="lateral_chest"):
        read_views([tmp_path])
