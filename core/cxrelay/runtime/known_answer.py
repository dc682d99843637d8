"""Known-answer tests. Some builds of LiteRT and NumPy have fast kernels that compute wrongly.

The answer comes from LiteRT's reference kernels, which are plain C++ and the same on every
processor. So any bundle can be tested, and holds nothing for it.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cxrelay.errors import CxrelayError
from cxrelay.runtime.litert import Model

FEATURE_LIMIT = 3  # most of a stem's features are this near to zero
# Sound kernels round differently, which moves a deep network's logits by a tenth of their spread.
MAX_ERROR, MAX_ERROR_SHARE = 0.1, 0.25

Array = NDArray[Any]

_known: dict[bytes, tuple[Array, Array]] = {}  # the reference kernels are slow


def check_stem(stem: Callable[[Array], Array], tflite: bytes, backend: str) -> None:
    image, answer = _question_and_answer(tflite, 127)
    if not np.array_equal(stem(image), answer):
        raise CxrelayError(
            f"The stem failed its known-answer test: {backend} gives wrong bytes. Install cxrelay "
            "again, or set another backend."
        )


def checked_model(tflite: bytes, name: str) -> Model:
    """A head or a member, once it has passed."""
    model = Model(tflite)
    features, answer = _question_and_answer(tflite, FEATURE_LIMIT)
    error = np.sqrt(np.mean((model(features) - answer) ** 2))
    if not error <= MAX_ERROR + MAX_ERROR_SHARE * answer.std():
        raise CxrelayError(
            f"The network `{name}` failed its known-answer test: LiteRT computes it wrongly on "
            "this computer. Install another release of ai-edge-litert, or use another computer."
        )
    return model


def _question_and_answer(tflite: bytes, limit: int) -> tuple[Array, Array]:
    if (key := hashlib.sha256(tflite).digest()) not in _known:
        reference, rng = Model(tflite, exact=True), np.random.default_rng(0)
        question = rng.integers(-limit, limit, reference.input_shape, np.int8, endpoint=True)
        _known[key] = question, reference(question)
    return _known[key]
