"""The CT recipe: for each family of features, clustering, selection and a bag of classifiers."""

import hashlib
import logging
from collections import Counter
from functools import partial
from io import BytesIO
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from sklearn.cluster import FeatureAgglomeration
from sklearn.feature_selection import f_classif
from sklearn.model_selection import StratifiedGroupKFold

from cxrelay.errors import CxrelayError
from cxrelay.files import make_folder
from cxrelay.film import decode_film, read_file
from cxrelay.litert import Model
from cxrelay_training import classifiers, convert
from cxrelay_training.backbones import Start
from cxrelay_training.classifiers import Floats, Samples
from cxrelay_training.frames import check_none_lost, usable
from cxrelay_training.job import Job, once
from cxrelay_training.papers import slices
from cxrelay_training.papers.recipe import Textures
from cxrelay_training.papers.run import Trained

log = logging.getLogger(__name__)

PENALTY = 3  # an SVM's C
INNER_FOLDS = 4
GRIDS = (56, 28, 14)  # a network's last layers know objects; these know textures


def train_on_slices(job: Job, recipe: Textures) -> Trained:
    """The meta-model learns from cross-validation: a `val` of a few scans would mislead it."""
    start = job.start(recipe.backbone)
    # Features depend on no label and no split, so every fold and every later run shares them.
    source = hashlib.sha256(start.weights.read_bytes() if start.weights else b"").hexdigest()[:12]
    make_folder(work := job.checkpoints / f"{start.name}-{source}", private=True)
    keras.utils.set_random_seed(0)
    backbone = once(work / "backbone.tflite", lambda: convert.to_float(texture_network(start)))
    examples = job.train + job.val
    described = usable(examples, "features", partial(_describe, Model(backbone), work))
    kept, rows = [examples[index] for index in described], list(described.values())
    for split in ("train", "val"):
        check_none_lost([each for each in kept if each.split == split], job.labels, split)

    truth = np.array([job.labels.index(each.label) for each in kept], np.int32)
    patients = Counter(label for label, _ in {(each.label, each.group) for each in kept})
    dealer = StratifiedGroupKFold(
        min(INNER_FOLDS, *patients.values()), shuffle=True, random_state=0
    )
    folds = list(dealer.split(truth, truth, [each.group for each in kept]))
    members, logits = {}, {}
    for name in rows[0]:
        known = Samples(np.stack([row[name] for row in rows]), truth, np.ones(len(truth)))
        logits[name] = np.empty(known.one_hot.shape, np.float32)
        for seen, held_out in folds:
            margins = bagged(known.rows(seen), recipe)(known.features[held_out])
            logits[name][held_out] = ops.convert_to_numpy(margins)[:, 0, 0]
        members[name] = convert.to_float(bagged(known, recipe))
        accuracy = np.mean(logits[name].argmax(axis=-1) == truth)
        log.info("%s: %.1f%% in cross-validation.", name, 100 * accuracy)
    origins = dict.fromkeys(members, "") | {"cnn": start.origin}
    return Trained(origins, members, logits, truth, backbone)


def texture_network(start: Start) -> keras.Model:
    """The widest activations on each of three grids, side by side on the coarsest."""
    model, taps = start.whole(slices.SIDE), []
    for side in GRIDS:
        if not (found := [each.output for each in model.layers if each.output.shape[1] == side]):
            raise CxrelayError(
                f"{start.name} has no grid of {side} x {side}. Set another backbone."
            )
        widest = max(reversed(found), key=lambda activations: activations.shape[-1])
        taps.append(layers.AveragePooling2D(side // GRIDS[-1])(widest))
    return keras.Model(model.input, ops.concatenate(taps, axis=-1))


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


def _describe(backbone: Model, work: Path, file: Path) -> dict[str, Floats]:
    content = read_file(file)

    def make() -> bytes:
        families = slices.describe(*slices.frame_slice(decode_film(content, ct=True)), backbone)
        np.savez(saved := BytesIO(), allow_pickle=False, **families)
        return saved.getvalue()

    return dict(np.load(BytesIO(once(work / f"{hashlib.sha256(content).hexdigest()}.npz", make))))
