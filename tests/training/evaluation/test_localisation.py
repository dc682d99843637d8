from types import SimpleNamespace

import numpy as np

from cxrelay.imaging.framing import Box
from cxrelay_training.data.dataset import Lesion
from cxrelay_training.evaluation.localisation import hits_by_finding


def test_a_findings_heat_map_is_held_against_its_own_boxes_as_the_frame_sees_them():
    left_half = SimpleNamespace(pixels=np.zeros((224, 224)), box=Box(0, 0, 0.5, 1))
    top_left = [[1, 0], [0, 0]]
    maps = dict.fromkeys(("effusion", "pneumonia", "pneumothorax"), top_left)
    lesions = Lesion(Box(0, 0, 0.25, 0.5), "pneumonia"), Lesion(Box(0, 0.5, 1, 1), "effusion")
    assert hits_by_finding(maps, left_half, lesions) == {
        "pneumonia": (True, 0.25),
        "effusion": (False, 0.5),
    }
