"""From labelled films to a bundle, stage by stage."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path

import keras
import numpy as np
from numpy.typing import NDArray

from cxrelay import bundle
from cxrelay.codec import fit_tables
from cxrelay.files import make_folder, write_durably
from cxrelay.framing import Preprocessing, to_tensor
from cxrelay.litert import Model
from cxrelay_training import convert, stacking
from cxrelay_training.backbones import BACKBONES
from cxrelay_training.card import model_card
from cxrelay_training.dataset import NORMAL, Example
from cxrelay_training.frames import Frames, pack_frames
from cxrelay_training.gate import train_gate
from cxrelay_training.lettering import train_lettering_finder
from cxrelay_training.lungs import train_lung_finder
from cxrelay_training.recipe import Recipe
from cxrelay_training.stages import Stages

log = logging.getLogger(__name__)

SETTINGS = Preprocessing()
MIN_LUNG_MASKS = 100
CALIBRATION_FILMS = 256  # set the int8 ranges
TABLE_FILMS = 2_000  # set the entropy tables
SCREEN_NAMES = {"covid": "COVID-19"}

Files = dict[str, bytes]


@dataclass(frozen=True)
class Run:
    """One training run. It never sees a film of the test split."""

    train: list[Example]
    val: list[Example]
    views: list[Example]
    recipe: Recipe
    checkpoints: Path
    bfloat16: bool

    def write_bundle(self, out: Path) -> bundle.Bundle:
        make_folder(out)
        make_folder(self.work, private=True)
        log.info("Training on %d films. Checkpoints are in %s.", len(self.train), self.work)
        for name in self.recipe.backbones:
            BACKBONES[name].weights()  # fail now, not an hour from now
        keras.utils.set_random_seed(0)

        files = {bundle.LUNG_FINDER: self._lung_finder()}
        finder = Model(files[bundle.LUNG_FINDER])
        frames = pack_frames(self.train, self.labels, finder, SETTINGS, self.work / "train-frames")
        held_out = pack_frames(self.val, self.labels, finder, SETTINGS, self.work / "val-frames")

        keras.config.set_dtype_policy("mixed_bfloat16" if self.bfloat16 else "float32")
        files |= self._guards(frames) | self._stem_and_members(frames)
        keras.config.set_dtype_policy("float32")

        # The stacker learns from the int8 models that will serve, errors of rounding and all.
        names = self.recipe.backbones
        members = [Model(files[bundle.member_file(name)]) for name in names]
        features = _features(files[bundle.STEM], held_out.pixels)
        logits = np.array([[each(film).mean(axis=(0, 1)) for each in members] for film in features])
        stacker = stacking.fit_stacker(logits, held_out.labels, self.work / "stacker")
        files[bundle.STACKER] = convert.to_float(stacker)
        chances = stacker.predict_on_batch(logits)

        written = bundle.write_bundle(
            out,
            files,
            labels={label: SCREEN_NAMES.get(label, label) for label in self.labels},
            normal=NORMAL,
            preprocessing=SETTINGS,
            feature_shape=features.shape[1:],
            members=names,
            **stacking.thresholds(chances, held_out.labels, self.labels),
        )
        scores = dict(zip(names, logits.swapaxes(0, 1), strict=True)) | {"stacker": chances}
        accuracy = {
            name: np.mean(each.argmax(-1) == held_out.labels) for name, each in scores.items()
        }
        write_durably(
            out / "MODEL_CARD.md", model_card(written, self.train + self.val, accuracy).encode()
        )
        return written

    @cached_property
    def labels(self) -> list[str]:
        return sorted({example.label for example in self.train})

    @cached_property
    def work(self) -> Path:
        """Checkpoints resume a run only on the same films, labels and recipe."""
        digest = hashlib.sha256(repr(self.recipe).encode())
        for example in self.train + self.val + self.views:
            digest.update(repr((example.label, example.split, example.source)).encode())
            for file in filter(None, (example.path, example.lung_mask)):
                digest.update(file.read_bytes())
        return self.checkpoints / digest.hexdigest()[:12]

    def _lung_finder(self) -> bytes:
        if sum(bool(example.lung_mask) for example in self.train) < MIN_LUNG_MASKS:
            log.info("Keeping the shipped lung finder: a new one needs %d masks.", MIN_LUNG_MASKS)
            return bundle.Bundle().read(bundle.LUNG_FINDER)
        return train_lung_finder(self.train, SETTINGS, self.recipe.lung_steps, self.work / "lungs")

    def _guards(self, frames: Frames) -> Files:
        """What keeps wrong images from a diagnosis, and names from the cloud."""
        if not self.views:
            log.info("Keeping the shipped gate and lettering finder: new ones need --views.")
            return {
                name: bundle.Bundle().read(name) for name in (bundle.GATE, bundle.LETTERING_FINDER)
            }
        recipe, work = self.recipe, self.work
        return {
            bundle.GATE: train_gate(
                self.train, self.views, SETTINGS, recipe.gate_steps, work / "gate"
            ),
            bundle.LETTERING_FINDER: train_lettering_finder(
                frames.pixels, recipe.lettering_steps, work / "lettering"
            ),
        }

    def _stem_and_members(self, frames: Frames) -> Files:
        stages = Stages(frames, len(self.labels), self.recipe, self.work)
        first, *others = self.recipe.backbones
        stem, first_member = stages.stem_and_first_member(first, BACKBONES[first])
        members = {first: first_member}
        for name in others:
            members[name] = stages.member(name, BACKBONES[name], stem)

        log.info("Converting to int8.")
        sample = frames.pixels[
            np.random.default_rng(0).permutation(len(frames.pixels))[:TABLE_FILMS]
        ]
        int8_stem = convert.stem_to_int8(stem, sample[:CALIBRATION_FILMS])
        features = _features(int8_stem, sample)
        np.save(tables := BytesIO(), fit_tables(features))
        files = {
            bundle.STEM: int8_stem,
            bundle.FLOAT_STEM: convert.float_weights(stem),
            bundle.TABLES: tables.getvalue(),
        }
        for name, member in members.items():
            files[bundle.member_file(name)] = convert.to_int8(member, features[:CALIBRATION_FILMS])
        return files


def _features(stem: bytes, frames: NDArray[np.uint8]) -> NDArray[np.int8]:
    model = Model(stem, exact=True)
    return np.stack([model(to_tensor(frame)) for frame in frames])
