"""Wrong kernels cannot be had on this processor, so the fast ones' output is spoilt instead."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cxrelay.errors import CxrelayError
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.runtime import litert
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_hdl.cpu import CpuStem


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("spoil", [np.zeros_like, np.flip, lambda maps: maps * np.nan])
def test_a_head_or_a_member_on_wrong_kernels_does_not_start(bundle, monkeypatch, offline, spoil):
    class Wrong(Interpreter):
        def __init__(self, **options):
            super().__init__(**options)
            self.is_fast = options["experimental_op_resolver_type"] is OpResolverType.AUTO

        def get_tensor(self, index):
            return (spoil if self.is_fast else np.asarray)(super().get_tensor(index))

    Diagnoser(bundle, offline=offline)
    monkeypatch.setattr(litert, "Interpreter", Wrong)
    with pytest.raises(CxrelayError, match="failed its known-answer test"):
        Diagnoser(bundle, offline=offline)


def test_a_stem_with_one_wrong_bit_does_not_start(bundle, monkeypatch):
    right = CpuStem.__call__

    def wrong(stem, image):
        features = right(stem, image)
        features[-1, -1, -1] ^= 1
        return features

    monkeypatch.setattr(CpuStem, "__call__", wrong)
    with pytest.raises(CxrelayError, match="cpu gives wrong bytes"), open_encoder(bundle, "cpu"):
        pass
