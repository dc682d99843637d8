import keras
import numpy as np
import pytest
from keras import ops

from cxrelay.errors import CxrelayError
from cxrelay.runtime.litert import Model
from cxrelay_training.loop import Objective
from cxrelay_training.models import convert
from cxrelay_training.models.backbones import BACKBONES, Pretrained, find_weights
from cxrelay_training.models.backbones.weights import FromKeras
from cxrelay_training.papers import members
from cxrelay_training.recipe import RECIPES, Head, read_recipe

# The strongest pooled features that timm itself gives for the test's pattern. For InceptionV3 its
# pooling was set to leave the padding out, as TensorFlow's did when these weights were trained.
KNOWN_ANSWERS = {
    "resnet18": {203: 3.5540, 154: 2.2614, 312: 2.1338, 329: 1.7335},
    "mobilenetv2": {37: 4.5597, 863: 4.5102, 440: 3.7291, 975: 3.6904},
    "densenet121": {282: 18.6126, 319: 12.8875, 301: 9.191, 426: 8.5388},
    "resnet50": {904: 1.4763, 125: 1.4402, 276: 1.4311, 516: 1.2613},
    "efficientnet": {142: 3.7856, 78: 3.2434, 1200: 3.0126, 406: 2.9935},
    "vgg16": {63: 2.7317, 87: 2.1207, 351: 1.9059, 253: 1.393},
    "densenet201": {1101: 10.2718, 1657: 9.0831, 1707: 8.403, 1748: 8.2378},
    "inceptionresnetv2": {1333: 2.7846, 546: 2.7423, 118: 2.4216, 578: 2.2869},
    "inceptionv3": {1058: 4.1494, 789: 2.8912, 753: 2.3756, 1129: 2.3429},
    "convnext": {394: 1.1817, 635: 1.1179, 122: 1.0848, 235: 1.0599},
    "dinov2": {68: 11.3126, 323: 5.8809, 138: 5.233, 321: 4.987},
}
FEATURE_SHAPE = (14, 14, 16)


def slow_but(names, *quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", slow_but(KNOWN_ANSWERS, "resnet18", "mobilenetv2", "densenet121"))
def test_a_backbone_computes_what_its_weights_were_trained_to(pretrained, name):
    y, x = np.mgrid[:224, :224]
    pattern = (np.sin(x / 9) * np.cos(y / 5) + 1) / 2 * (x + y) / 446
    front, back = pretrained(name).halves(224)
    pooled = ops.convert_to_numpy(back(front(pattern[None, ..., None]))).mean(axis=(0, 1, 2))
    strongest = {int(index): pooled[index] for index in np.argsort(pooled)[-4:]}
    assert strongest == pytest.approx(KNOWN_ANSWERS[name], abs=2e-3)


@pytest.mark.parametrize("place", ["whole", "on the stem"])
@pytest.mark.parametrize("name", slow_but(BACKBONES, "aoctnet"))
def test_a_backbone_takes_a_step_and_converts_to_what_keras_computes(name, place):
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    start = Pretrained(name, None)
    body = start.whole(96) if place == "whole" else members.on_stem(start, 224, FEATURE_SHAPE)
    head = members.Classifier(Head(dense=(16,)), body.output_shape[1:], 3)
    rng = np.random.default_rng(0)
    inputs = rng.random((4, *body.input_shape[1:]), np.float32)
    for layer in body._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0  # or a deep network's output, after one step, is all but constant

    def terms(inputs, labels):
        logits = head.logits(body(inputs, training=True))
        return {"loss": ops.mean(ops.sparse_categorical_crossentropy(labels, logits, True))}

    first = body.trainable_weights[0]
    before, objective = first.numpy(), Objective([body, head.logits], terms)
    objective.compile(keras.optimizers.SGD(1e-4, clipvalue=1), run_eagerly=True)
    assert np.isfinite(objective.train_on_batch((inputs, np.array([0, 1, 2, 0]))))
    assert (first.numpy() != before).any()

    maps = members.with_lesions(head.maps(body.output, members.MAP_SIDE), normal=0)
    member = keras.Model(body.input, maps)
    expected = ops.convert_to_numpy(member(inputs))
    served = np.stack(list(map(Model(convert.to_float(member)), inputs)))
    assert served.shape == (4, 7, 7, 4)
    spread = expected[..., :-1].std(axis=0).mean()
    assert np.abs(served - expected).max() < 0.05 * spread


def test_every_recipe_names_only_backbones_of_the_table():
    recipes = [read_recipe(name).model_dump() for name in RECIPES.keys() - {"fine-tune"}]
    named = {name for each in recipes for name in each.get("members") or [each["backbone"]]}
    named |= set(read_recipe("standard", gpu=True).teachers)
    assert named == set(BACKBONES)


def test_missing_weights_are_an_error_unless_random_ones_are_asked_for(tmp_path):
    with pytest.raises(CxrelayError, match=r"as vgg19\.safetensors .* --random-weights"):
        find_weights("vgg19", tmp_path)
    assert find_weights("vgg19", tmp_path, or_random=True).origin == "random"
    with pytest.raises(CxrelayError, match="Backbones: vgg16"):
        find_weights("vgg", tmp_path)


def test_a_file_of_other_weights_is_named(pretrained, tmp_path):
    (tmp_path / "vgg16.safetensors").symlink_to(pretrained("resnet18").weights)
    with pytest.raises(CxrelayError, match="does not hold the weights of timm/vgg16"):
        find_weights("vgg16", tmp_path).whole(32)


@pytest.mark.slow
@pytest.mark.parametrize("application", ["ResNet152V2", "Xception", "MobileNet", "NASNetMobile"])
def test_keras_own_file_is_fetched_and_gives_what_keras_gives(application, tmp_path, monkeypatch):
    """Its store is stood in for by a file of the same format, with random weights."""
    name, asked = application.lower(), []
    options = {"include_top": False, "input_shape": (224, 224, 3)}
    getattr(keras.applications, application)(weights=None, **options).save(tmp_path / f"{name}.h5")

    def get_file(fname=None, origin=None, **_):
        asked.append(origin)
        return tmp_path / f"{name}.h5"

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", get_file)
    monkeypatch.setattr("keras.utils.get_file", get_file)
    theirs = getattr(keras.applications, application)(weights="imagenet", **options)
    assert isinstance(BACKBONES[name].published, FromKeras)
    assert find_weights(name) == find_weights(name, tmp_path)
    assert asked == [asked[0]] * 2
    grey = np.random.default_rng(0).random((1, 224, 224, 1), np.float32)
    expected = ops.convert_to_numpy(theirs(grey.repeat(3, axis=-1) * 2 - 1))
    ours = ops.convert_to_numpy(find_weights(name, tmp_path).whole(224)(grey))
    assert np.abs(ours - expected).max() < 1e-3 * expected.max()
