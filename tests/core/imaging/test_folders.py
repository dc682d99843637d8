import pytest

from cxrelay.imaging.folders import walk_files


def names(folder):
    return [str(path.relative_to(folder)) for path in walk_files(folder)]


def test_a_linked_folder_is_read_and_a_link_back_up_is_not(tmp_path):
    for folder in ("films/tb", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.png").touch()
    links = {"normal": "../elsewhere", "up": "..", "tb/round": "..", "gone": "nowhere"}
    for name, target in links.items():
        (tmp_path / "films" / name).symlink_to(target)
    assert names(tmp_path / "films") == ["normal/a.png", "tb/a.png"]


def test_a_folder_that_cannot_be_read_is_not_passed_over_in_silence(tmp_path):
    with pytest.raises(FileNotFoundError):
        names(tmp_path / "unmounted")
