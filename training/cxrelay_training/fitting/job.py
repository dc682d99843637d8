"""What every recipe is given, and where it keeps its unfinished work."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras

from cxrelay.runtime.files import exists, make_folder, write_durably
from cxrelay_training.data.dataset import NORMAL, Example
from cxrelay_training.models.backbones import Pretrained, find_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """It never holds a film of the test split."""

    train: list[Example]
    val: list[Example]
    checkpoints: Path
    bfloat16: bool
    normal: str = NORMAL  # a research run's data need not have it
    weights: Path | None = None
    random_weights: bool = False

    @cached_property
    def labels(self) -> list[str]:
        return sorted({example.label for example in self.train})

    def pretrained(self, backbone: str) -> Pretrained:
        return find_weights(backbone, self.weights, or_random=self.random_weights)

    def folder_for(self, settings: object, others: Sequence[Example] = ()) -> Path:
        """Checkpoints resume a run only on the same films, labels and settings."""
        digest = hashlib.sha256(repr(settings).encode())
        for each in (*self.train, *self.val, *others):
            digest.update(
                repr((each.label, each.split, each.source, each.lesions, each.findings)).encode()
            )
            for file in filter(None, (each.path, each.lung_mask)):
                digest.update(file.read_bytes())
        folder = self.checkpoints / digest.hexdigest()[:12]
        doing = "Carrying on with" if exists(folder) else "Training on"
        make_folder(folder, private=True)
        log.info("%s %d films. Checkpoints are in %s.", doing, len(self.train), folder)
        log.info("After Ctrl-C or a crash, the same command carries on from there.")
        return folder

    @contextmanager
    def precision(self) -> Iterator[None]:
        """For the layers that are made inside it."""
        keras.config.set_dtype_policy("mixed_bfloat16" if self.bfloat16 else "float32")
        try:
            yield
        finally:
            keras.config.set_dtype_policy("float32")


def cached_file(file: Path, make: Callable[[], bytes]) -> bytes:
    if not exists(file):
        write_durably(file, make())
    return file.read_bytes()
