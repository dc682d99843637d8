import os
from pathlib import Path

import pytest

from cxrelay_edge.results.folder import ResultsFolder


def test_a_results_folder_that_is_away_is_not_made_again_even_after_a_restart(tmp_path):
    (folder := ResultsFolder(root := tmp_path / "share/results", tmp_path)).require()
    root.rmdir()
    for each in (folder, ResultsFolder(root, tmp_path)):
        with pytest.raises(OSError, match="is gone"):
            each.require()
    assert not root.exists()
    ResultsFolder(other := tmp_path / "another setting", tmp_path).require()
    assert other.is_dir()


def test_an_empty_mount_point_is_not_taken_for_its_share(tmp_path, monkeypatch):
    mounts = {Path("/"), root := tmp_path.resolve() / "share"}
    monkeypatch.setattr(os.path, "ismount", mounts.__contains__)
    ResultsFolder(root, tmp_path).require()
    mounts.remove(root)
    with pytest.raises(OSError, match="not mounted"):
        ResultsFolder(root, tmp_path).require()
