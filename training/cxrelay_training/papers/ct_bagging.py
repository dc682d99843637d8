"""The CT recipe: clustering, selection and bagging on each family of features, and a network."""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from numpy.random import Generator
from sklearn.cluster import FeatureAgglomeration
from sklearn.feature_selection import f_classif

from cxrelay.errors import CxrelayError
from cxrelay.imaging.framing import Preprocessing
from cxrelay.imaging.reading import decode_film, read_file
from cxrelay.runtime.files import make_folder
from cxrelay.runtime.litert import Model
from cxrelay_training.data.augment import augment
from cxrelay_training.data.batches import sampling_weights
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.frames import check_none_lost, usable
from cxrelay_training.fitting.job import Job, cached_file
from cxrelay_training.loop import BATCH_SIZE, Batch, Objective, Tensor, Terms, fit
from cxrelay_training.models import convert
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.papers import classifiers, slices
from cxrelay_training.papers.classifiers import Floats, Samples
from cxrelay_training.papers.run import Trained
from cxrelay_training.recipe import Textures

PENALTY = 3  # an SVM's C
GRIDS = (56, 28, 14)  # a network's last layers know objects; these know textures
RATE, SMOOTHING = 2e-3, 0.1


def train_on_slices(job: Job, recipe: Textures) -> Trained:
    fixed, tuned = job.pretrained(recipe.backbone), job.pretrained(recipe.network)
    # Features depend on no label and no split, so every fold and every later run shares them.
    source = hashlib.sha256(fixed.weights.read_bytes() if fixed.weights else b"").hexdigest()[:12]
    store = job.checkpoints / f"{fixed.name}-{source}"
    make_folder(store, private=True)
    keras.utils.set_random_seed(0)
    backbone = cached_file(
        store / "backbone.tflite", lambda: convert.to_float(texture_network(fixed))
    )
    describe = partial(_describe, Model(backbone), store)
    (kept, train), (_, val) = (_read(each, job.labels, describe) for each in (job.train, job.val))

    pixels = train.pop(slices.NETWORK)
    at = job.folder_for((tuned, recipe.epochs)) / slices.NETWORK
    members = {name: convert.to_float(bagged(known, recipe)) for name, known in train.items()}
    weights = sampling_weights([(each.source, each.label) for each in kept])
    tune = partial(_fine_tuned, job, tuned, pixels, weights, recipe.epochs, at)
    members[slices.NETWORK] = cached_file(at.with_suffix(".tflite"), tune)
    logits = {
        name: np.stack(list(map(Model(file), val[name].features))).mean(axis=(1, 2))
        for name, file in members.items()
    }
    origins = dict.fromkeys(members, "") | {"cnn": fixed.origin, slices.NETWORK: tuned.origin}
    return Trained(origins, members, logits, val["cnn"].labels, backbone)


def _fine_tuned(
    job: Job, backbone: Pretrained, known: Samples, weights: Floats, epochs: float, checkpoint: Path
) -> bytes:
    """The backbone's early half, ending in a map for each label."""
    keras.utils.set_random_seed(0)
    with job.precision():
        front, _ = backbone.halves(slices.NETWORK_SIDE)
    # The first layers find edges in any image, and are the dearest to train.
    for layer in front.layers:
        layer.trainable = layer.output.shape[1] < slices.NETWORK_SIDE // 4
    pixels = keras.Input(front.input_shape[1:])
    truth = known.one_hot.astype(np.float32)
    maps = layers.Conv2D(truth.shape[1], 1, kernel_initializer="zeros")
    network = keras.Model(pixels, maps(front(pixels / 255)))

    def draw(rng: Generator) -> Batch:
        rows = rng.choice(len(truth), BATCH_SIZE, p=weights)
        drawn = known.features[rows].astype(np.uint8)
        varied = [augment(each, each[:1, :1], rng, Preprocessing())[0] for each in drawn]
        return np.stack(varied)[..., None].astype(np.float32), truth[rows]

    def terms(pixels: Tensor, truth: Tensor) -> Terms:
        logits = ops.mean(network(pixels, training=True), axis=(1, 2))
        misfit = keras.losses.categorical_crossentropy(truth, logits, True, SMOOTHING)
        return {"loss": ops.mean(misfit)}

    steps = math.ceil(epochs * len(truth) / BATCH_SIZE)
    fit(Objective([network], terms), draw, steps=steps, rate=RATE, checkpoint=checkpoint)
    return convert.to_float(network)


def texture_network(backbone: Pretrained) -> keras.Model:
    """The widest activations on each of three grids, side by side on the coarsest."""
    model, taps = backbone.whole(slices.SIDE), []
    for side in GRIDS:
        if not (found := [each.output for each in model.layers if each.output.shape[1] == side]):
            raise CxrelayError(
                f"{backbone.name} has no grid of {side} x {side}. Set another backbone."
            )
        widest = max(reversed(found), key=lambda activations: activations.shape[-1])
        taps.append(layers.AveragePooling2D(side // GRIDS[-1])(widest))
    return keras.Model(model.input, ops.concatenate(taps, axis=-1))


def bagged(known: Samples, recipe: Textures) -> keras.Model:
    """From one family's features to its margins, as maps of a single cell."""
    features = keras.Input(known.features.shape[1:])
    x, known = classifiers.standardised(features, known)
    means = cluster_means(known, recipe.clusters, recipe.selected)
    x = classifiers.linear(x, means)
    known = known.with_features(known.features @ means)
    margins = classifiers.svm_margins(x, known.bootstraps(), PENALTY)
    return keras.Model(features, layers.Reshape((1, 1, -1))(margins))


def cluster_means(known: Samples, clusters: int, selected: float) -> Floats:
    """A matrix that averages features which vary together, and keeps the most telling averages."""
    count = min(clusters, known.features.shape[1])
    belongs = np.eye(count)[FeatureAgglomeration(count).fit(known.features).labels_]
    means = belongs / belongs.sum(axis=0)
    fires = (known.features @ means).any(axis=0)  # one that never does tells nothing
    means = means[:, fires]
    telling, _ = f_classif(known.features @ means, known.labels)
    return np.asarray(means[:, np.argsort(-telling)[: max(1, round(selected * count))]])


def _read(
    examples: list[Example], labels: list[str], describe: Callable[[Path], dict[str, Floats]]
) -> tuple[list[Example], dict[str, Samples]]:
    """The slices that have lungs, and what each member reads of them."""
    described = usable(examples, f"{examples[0].split}-features", describe)
    kept = [examples[index] for index in described]
    rows = list(described.values())
    check_none_lost(kept, labels, examples[0].split)
    truth = np.array([labels.index(each.label) for each in kept], np.int32)
    return kept, {
        name: Samples(np.stack([row[name] for row in rows]), truth, np.ones(len(rows)))
        for name in rows[0]
    }


def _describe(backbone: Model, work: Path, file: Path) -> dict[str, Floats]:
    content = read_file(file)

    def make() -> bytes:
        families = slices.describe(*slices.frame_slice(decode_film(content, ct=True)), backbone)
        saved = BytesIO()
        np.savez(saved, allow_pickle=False, **families)
        return saved.getvalue()

    return dict(
        np.load(BytesIO(cached_file(work / f"{hashlib.sha256(content).hexdigest()}.npz", make)))
    )
