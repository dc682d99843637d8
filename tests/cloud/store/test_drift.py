from dataclasses import replace
from itertools import batched, count

import numpy as np
import pytest

from benchmarks.rig.seed import made_up_diagnosis
from cxrelay.errors import RefusedError
from cxrelay.imaging.reading import read_film
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.protocol.topics import Identity
from cxrelay.runtime.parallel import in_parallel
from cxrelay_cloud.store import cases
from cxrelay_cloud.store.fleet import devices, drift
from cxrelay_training.data.dataset import read_examples
from tests.stores import NORTH, SOUTH, made_up_bundle

_numbers = count()


def drifted_after(store, address, diagnoses):
    for batch in batched(diagnoses, 32, strict=False):
        keys = (Identity(address, f"{next(_numbers):032x}") for _ in batch)
        cases.add(store, [cases.NewCase(key, b"", it) for key, it in zip(keys, batch, strict=True)])
        drift.check(store, [address])
    return [each.site for each in devices.fleet(store, None) if each.drifted_at]


def test_a_device_is_judged_by_its_own_past(store):
    rng, diagnosis = (
        np.random.default_rng(0),
        made_up_diagnosis(made_up_bundle(), "0" * 32, "normal"),
    )

    def films(count, look):
        looks = (rng.normal(size=(count, 32)) + look).astype("<f2")
        return [replace(diagnosis, appearance=each.tobytes()) for each in looks]

    assert not drifted_after(store, NORTH, films(130, 0))
    assert not drifted_after(store, SOUTH, films(130, 1))
    assert drifted_after(store, NORTH, films(100, 1)) == [NORTH.site]


@pytest.mark.slow
def test_a_change_from_one_hospitals_films_to_anothers_shows_within_100(store, data, encoder):
    diagnoser, examples = Diagnoser(encoder.bundle), read_examples(data / "xray")

    def diagnosed(example):
        try:
            film = read_film(example.path)
            return diagnoser.diagnose(encoder.encode(film, encoder.frame(film)))
        except RefusedError:
            return None

    def films(source, count):
        its = [each for each in examples if each.source == source and each.split != "train"]
        chosen = [its[each] for each in np.random.default_rng(0).permutation(len(its))[:count]]
        return list(filter(None, in_parallel(diagnosed, chosen)))

    assert not drifted_after(store, NORTH, films("rsna", 200))
    assert drifted_after(store, NORTH, films("shenzhen", 100))
