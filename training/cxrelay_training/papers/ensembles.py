"""The recipes that train networks: on whole images for research, or on the stem for a bundle."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from cxrelay.errors import CxrelayError
from cxrelay.findings import screen_names
from cxrelay.imaging.framing import to_tensor
from cxrelay.model import bundle
from cxrelay.model.bundle import Bundle
from cxrelay.model.manifest import Outputs, Thresholds
from cxrelay.runtime.files import write_durably
from cxrelay.runtime.litert import Model
from cxrelay_training.data.frames import Framer, Frames, lung_framer, pack_frames
from cxrelay_training.fitting.card import model_card
from cxrelay_training.fitting.export import scored_films
from cxrelay_training.fitting.job import Job, cached_file
from cxrelay_training.models import convert
from cxrelay_training.models.backbones import BACKBONES, Pretrained
from cxrelay_training.papers import members
from cxrelay_training.papers.committees import fit_committees
from cxrelay_training.papers.pictures import member_input, whole_picture
from cxrelay_training.papers.run import Trained
from cxrelay_training.papers.tuning import FineTuner, Schedule
from cxrelay_training.recipe import Ensemble
from cxrelay_training.thresholds import for_any_site

log = logging.getLogger(__name__)

DEVICE_HEAD = "fitnet"
# What a bundle shares with the one whose stem it is trained on.
DEVICE_PARTS = (
    *(bundle.LUNG_FINDER, bundle.VIEW_CHECK),
    *(bundle.STEM, bundle.FLOAT_STEM, bundle.TABLES, bundle.OOD_REFERENCE),
)

Floats = NDArray[np.float32]


def train_whole(job: Job, recipe: Ensemble) -> Trained:
    backbones = _backbones(job, recipe, recipe.members)
    trainer = MemberTrainer(job, recipe)
    files, logits = trainer.train(backbones)
    origins = {backbone.name: backbone.origin for backbone in backbones}
    return Trained(origins, files, logits, trainer.val.labels)


def write_on_stem(job: Job, recipe: Ensemble, base: Bundle, out: Path) -> Bundle:
    """The first combiner's members behind the base's own stem, so its messages stay readable."""
    if recipe.frozen:
        raise CxrelayError("`frozen` is for whole images: on the stem, a member's input is new.")
    if recipe.fuzzy_colour:
        log.info("Leaving out fuzzy colour: a stem reads only the frames that it was trained on.")
    backbones = _backbones(job, recipe, tuple(dict.fromkeys([*recipe.members, DEVICE_HEAD])))
    trainer = MemberTrainer(job, recipe, base)
    models, logits = trainer.train(backbones)
    val, normal = trainer.val, job.labels.index(job.normal)

    def serve(rules: Ensemble, among: tuple[str, ...]) -> tuple[tuple[str, ...], bytes, Thresholds]:
        offered = {name: logits[name] for name in among}
        _, chosen, combiner = next(fit_committees(rules, offered, val.labels, job.labels))
        stacker = convert.to_float(as_stacker(combiner, normal))
        votes = np.stack([logits[name] for name in chosen], axis=1)
        votes = np.pad(votes, ((0, 0), (0, 0), (0, 1)))  # for the members' abnormality, unread
        films = scored_films(val, trainer.outputs, map(Model(stacker), votes))
        return chosen, stacker, for_any_site(films, [])

    chosen, stacker, thresholds = serve(recipe, recipe.members)
    alone = recipe.model_copy(update={"combiners": ("logistic",), "emphasis": {}})
    _, head_stacker, head_thresholds = serve(alone, (DEVICE_HEAD,))
    written = bundle.write_bundle(
        out,
        {name: base.read(name) for name in DEVICE_PARTS}
        | {bundle.member_file(name): models[name] for name in chosen}
        | {bundle.STACKER: stacker, bundle.HEAD_STACKER: head_stacker}
        | {bundle.HEAD: models[DEVICE_HEAD]},
        labels=screen_names(job.labels),
        normal=job.normal,
        findings=screen_names(trainer.outputs.scored),
        independent_findings=False,
        named=trainer.outputs.scored,
        preprocessing=base.manifest.preprocessing,
        feature_shape=base.manifest.feature_shape,
        members=chosen,
        thresholds=thresholds,
        head_thresholds=head_thresholds,
    )
    rows = {
        backbone.name: (backbone.origin, {"float": _accuracy(logits[backbone.name], val)})
        for backbone in backbones
        if backbone.name in (*chosen, DEVICE_HEAD)
    }
    note = (
        f"The stem is that of bundle {base.id}, whose card says what it was trained on. The "
        f"combiner is `{recipe.combiners[0]}`, and the device's head is `{DEVICE_HEAD}`."
    )
    card = model_card(written, job.train + job.val, rows, note)
    write_durably(out / bundle.MODEL_CARD, card.encode())
    return written


def as_stacker(combiner: keras.Model, normal: int) -> keras.Model:
    """With the input and output of a bundle's stacker, which end in abnormality."""
    count, labels = combiner.input_shape[1:]
    logits = keras.Input((count, labels + 1))
    probabilities = combiner(logits[..., :-1])
    abnormality = ops.relu(1 - probabilities[:, normal : normal + 1])
    return keras.Model(logits, ops.concatenate([probabilities, abnormality], axis=-1))


def _accuracy(logits: Floats, films: Frames) -> float:
    return float(np.mean(logits.argmax(axis=-1) == films.labels))


def _backbones(job: Job, recipe: Ensemble, names: tuple[str, ...]) -> list[Pretrained]:
    """All that can be wrong with the members shows now, and not an hour from now."""
    if any(phase.coarse for phase in recipe.phases) and job.normal not in job.labels:
        raise CxrelayError(
            f"The recipe first learns which films are normal. Name their label with --normal: "
            f"one of {', '.join(job.labels)}."
        )
    backbones = [job.pretrained(name) for name in names]
    for name in names:
        if recipe.side < (needed := BACKBONES[name].min_side):
            raise CxrelayError(f"{name} needs a side of at least {needed}, not {recipe.side}.")
    return backbones


@dataclass(frozen=True)
class MemberTrainer:
    """Trains members one after another. One that is finished is never trained again."""

    job: Job
    recipe: Ensemble
    base: Bundle | None = None  # whose stem the members read; without one, they read whole images

    def train(self, backbones: list[Pretrained]) -> tuple[dict[str, bytes], dict[str, Floats]]:
        """Each member as `.tflite`, and that file's logits for `val`."""
        files: dict[str, bytes] = {}
        for backbone in backbones:
            at = self._work / (
                backbone.name if backbone.weights else f"{backbone.name}-from-random"
            )
            teacher = files.get(self.recipe.teachers.get(backbone.name, ""))
            at = at.with_name(f"{at.name}-taught") if teacher else at
            make = partial(self._member, backbone, teacher, at)
            files[backbone.name] = cached_file(at.with_suffix(".tflite"), make)
            for checkpoint in self._work.glob(f"{at.name}.*.*"):  # several times its size
                checkpoint.unlink()
        logits = {}
        for name, file in files.items():
            logits[name] = np.stack(list(map(self._logits_of(file), self._tuner.val_inputs)))
            log.info("%s: %.1f%% on val.", name, 100 * _accuracy(logits[name], self.val))
        return files, logits

    @property
    def outputs(self) -> Outputs:
        """The papers' networks give labels alone."""
        return Outputs(self.job.labels, self.job.normal, [])

    @cached_property
    def val(self) -> Frames:
        return pack_frames(self.job.val, self.outputs, self._framer, self._work / "val-frames")

    def _member(self, backbone: Pretrained, teacher: bytes | None, at: Path) -> bytes:
        job, recipe, base, tuner = self.job, self.recipe, self.base, self._tuner
        keras.utils.clear_session()
        keras.utils.set_random_seed(0)
        with job.precision():
            if base:
                body = members.on_stem(backbone, recipe.side, base.manifest.feature_shape)
            else:
                body = backbone.whole(recipe.side)
            head = members.Classifier(recipe.head, body.output_shape[1:], len(job.labels))
        frozen = recipe.frozen and BACKBONES[backbone.name].published is not None
        taught = self._logits_of(teacher) if teacher else None
        tuner.tune(body, head.logits, at, frozen=frozen, teacher=taught)
        log.info("Converting %s.", backbone.name)
        maps = head.maps(body.output, members.MAP_SIDE if base else None)
        if base:
            maps = members.with_lesions(maps, job.labels.index(job.normal))
        # Int8 harms some backbones far more than others, which would skew a comparison.
        return convert.to_float(keras.Model(body.input, maps))

    def _logits_of(self, member: bytes) -> Callable[[Floats], Floats]:
        model = Model(member)
        return lambda given: model(given).mean(axis=(0, 1))[: len(self.job.labels)]

    @cached_property
    def _tuner(self) -> FineTuner:
        job, val = self.job, self.val
        train = pack_frames(job.train, self.outputs, self._framer, self._work / "train-frames")
        normal = job.labels.index(job.normal) if job.normal in job.labels else None
        served = np.stack(list(map(self._preparer(exact=True), val.pixels)))
        schedule = Schedule(self.recipe, train.labels, normal)
        return FineTuner(
            self.recipe, schedule, train, self._preparer(exact=False), served, val.labels
        )

    def _preparer(self, *, exact: bool) -> Callable[[NDArray[np.uint8]], Floats]:
        """The fast kernels' few other roundings do no harm in training."""
        if not self.base:
            return partial(member_input, recipe=self.recipe)
        stem = Model(self.base.read(bundle.STEM), exact=exact)
        return lambda frame: stem(to_tensor(frame)).astype(np.float32)

    @cached_property
    def _framer(self) -> Framer:
        if not self.base:
            return partial(whole_picture, side=self.recipe.side)
        return lung_framer(self.base.read(bundle.LUNG_FINDER), self.base.manifest.preprocessing)

    @cached_property
    def _work(self) -> Path:
        """Other members or combiners leave a finished member as it is."""
        settings = self.recipe.model_dump(exclude={"members", "teachers", "combiners", "emphasis"})
        stem = self.base and self.base.stem_id
        return self.job.folder_for((settings, self.job.normal, self.job.weights, stem))
