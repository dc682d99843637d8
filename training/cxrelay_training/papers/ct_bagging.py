"""The CT recipe: for each family of features, clustering, selection and a bag of classifiers."""

import hashlib
from io import BytesIO
from pathlib import Path

import keras
import numpy as np
from keras import layers
from sklearn.cluster import FeatureAgglomeration
from sklearn.feature_selection import f_classif

from cxrelay.files import make_folder
from cxrelay.film import decode_film, read_file
from cxrelay.litert import Model
from cxrelay_training import classifiers, convert
from cxrelay_training.classifiers import Floats, Samples
from cxrelay_training.dataset import Example
from cxrelay_training.frames import check_none_lost, usable
from cxrelay_training.job import Job, once
from cxrelay_training.papers import slices
from cxrelay_training.papers.recipe import Textures
from cxrelay_training.papers.run import Trained

PENALTY = 3  # an SVM's C


def train_on_slices(job: Job, recipe: Textures) -> Trained:
    start = job.start(recipe.backbone)
    # Features depend on no label and no split, so every fold and every later run shares them.
    source = hashlib.sha256(start.weights.read_bytes() if start.weights else b"").hexdigest()[:12]
    make_folder(work := job.checkpoints / f"{start.name}-{source}", private=True)
    keras.utils.set_random_seed(0)
    backbone = once(
        work / "backbone.tflite", lambda: convert.to_int8_weights(start.halves(slices.SIDE)[0])
    )
    train, val = (
        _families(examples, job.labels, Model(backbone), work) for examples in (job.train, job.val)
    )
    members = {name: convert.to_float(bagged(known, recipe)) for name, known in train.items()}
    logits = {
        name: np.stack(list(map(Model(file), val[name].features)))[:, 0, 0]
        for name, file in members.items()
    }
    origins = dict.fromkeys(members, "") | {"cnn": start.origin}
    return Trained(origins, members, logits, val["cnn"].labels, backbone)


def bagged(known: Samples, recipe: Textures) -> keras.Model:
    """From one family's features to its margins, as maps of a single cell."""
    features = keras.Input(known.features.shape[1:])
    x, known = classifiers.standardised(features, known)
    means = cluster_means(known, recipe.clusters, recipe.selected)
    x, known = classifiers.linear(x, means), known.with_features(known.features @ means)
    margins = classifiers.svm_margins(x, known.bootstraps(), PENALTY)
    return keras.Model(features, layers.Reshape((1, 1, -1))(margins))


def cluster_means(known: Samples, clusters: int, selected: float) -> Floats:
    """A matrix that averages features which vary together, and keeps the most telling averages."""
    count = min(clusters, known.features.shape[1])
    belongs = np.eye(count)[FeatureAgglomeration(count).fit(known.features).labels_]
    means = belongs / belongs.sum(axis=0)
    means = means[
        :, (known.features @ means).any(axis=0)
    ]  # a channel that never fires tells nothing
    telling, _ = f_classif(known.features @ means, known.labels)
    return np.asarray(means[:, np.argsort(-telling)[: max(1, round(selected * count))]])


def _families(
    examples: list[Example], labels: list[str], backbone: Model, work: Path
) -> dict[str, Samples]:
    def describe(file: Path) -> dict[str, Floats]:
        content = read_file(file)

        def make() -> bytes:
            families = slices.describe(*slices.frame_slice(decode_film(content, ct=True)), backbone)
            np.savez(saved := BytesIO(), allow_pickle=False, **families)
            return saved.getvalue()

        return dict(
            np.load(BytesIO(once(work / f"{hashlib.sha256(content).hexdigest()}.npz", make)))
        )

    described = usable(examples, f"{examples[0].split}-features", describe)
    check_none_lost(kept := [examples[index] for index in described], labels, examples[0].split)
    truth = np.array([labels.index(example.label) for example in kept], np.int32)
    rows = list(described.values())
    return {
        name: Samples(np.stack([row[name] for row in rows]), truth, np.ones(len(rows)))
        for name in rows[0]
    }
