import numpy as np
import pytest

# The strongest pooled features that timm itself gives for the test's pattern.
KNOWN_ANSWERS = {
    "resnet18": {203: 3.5540, 154: 2.2614, 312: 2.1338, 329: 1.7335},
    "mobilenetv2": {37: 4.5597, 863: 4.5102, 440: 3.7291, 975: 3.6904},
    "densenet121": {282: 18.6126, 319: 12.8875, 301: 9.191, 426: 8.5388},
}


def test_every_backbone_computes_what_its_weights_were_trained_to(backbones):
    y, x = np.mgrid[:224, :224]
    pattern = (np.sin(x / 9) * np.cos(y / 5) + 1) / 2 * (x + y) / 446
    for name, backbone in backbones.items():
        front, back = backbone.build(224)
        pooled = back.predict_on_batch(front.predict_on_batch(pattern[None, ..., None])).mean(
            axis=(0, 1, 2)
        )
        strongest = {int(index): pooled[index] for index in np.argsort(pooled)[-4:]}
        assert strongest == pytest.approx(KNOWN_ANSWERS[name], abs=2e-3)
