from contextlib import closing
from functools import partial

import pytest

from benchmarks.rig.bundles import retrained
from cxrelay.model.bundle import STEM
from cxrelay.model.bundle_copy import device_files
from cxrelay.settings.schema import Settings
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.analysis.running import RunningBundle
from cxrelay_edge.capture.folder import Arrival
from tests.films import chest, saved
from tests.hdl.cable import Cable


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cosim", "fpga"])
def test_a_new_stem_is_loaded_into_the_accelerator_with_no_restart(bundle, tmp_path, backend):
    newer, cable = retrained(bundle, tmp_path / "new", [STEM]), Cable(tmp_path)
    settings = Settings(state=tmp_path, backend=backend, serial_port=str(cable.port))
    (film := tmp_path / "film.png").write_bytes(saved(chest()))
    analyser_for = partial(Analyser, secret=b"", state=tmp_path)
    with closing(RunningBundle(settings, analyser_for)) as running:
        running.install(device_files(newer))
        _, analysis = running.analyser(Arrival(film, film.name, "1", 1.0))
    cable.pull_out()
    assert analysis.features.stem == newer.stem_id
