"""The shipped bundle against the figures that it must reach."""

import json
from operator import attrgetter

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image, ImageOps

from cxrelay.errors import RefusedError
from cxrelay.imaging.reading import decode_film, read_film
from cxrelay.model.bundle import STEM
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.result import Result
from tests.films import photographed, saved
from tests.processes import FULL_SIZE, cxrelay


def stem_layers(bundle, image):
    """Each convolution's weights, input, input zero point and output, as the reference runs it."""
    stem = Interpreter(
        model_content=bundle.read(STEM),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    stem.allocate_tensors()
    stem.set_tensor(stem.get_input_details()[0]["index"], image[None])
    stem.invoke()
    zero_points = {each["index"]: each["quantization"][1] for each in stem.get_tensor_details()}
    for operator in stem._get_ops_details():
        assert operator["op_name"] == "CONV_2D"
        (source, weights, _), (output,) = operator["inputs"], operator["outputs"]
        yield (
            stem.get_tensor(weights),
            stem.get_tensor(source),
            zero_points[source],
            stem.get_tensor(output),
        )


def macs(weights, output):
    return weights.size * output.shape[1] * output.shape[2]


def test_the_stem_is_shaped_for_the_chip(bundle):
    weights, inputs, _, outputs = zip(
        *stem_layers(bundle, np.zeros((224, 224, 1), np.int8)), strict=True
    )
    work = list(map(macs, weights, outputs, strict=True))
    assert sum(work) <= 100e6
    assert work[0] <= 0.12 * sum(work)
    assert min(outputs[-1].shape[1:3]) >= 14
    assert all(output.shape[-1] % 16 == 0 for output in outputs)
    assert min(weights[0].shape[1:3]) >= 5
    assert (inputs[0].shape[-1], inputs[0].shape[1] // outputs[0].shape[1]) == (1, 2)
    live = max(source.size + output.size for source, output in zip(inputs, outputs, strict=True))
    assert live + sum(each.size + 4 * len(each) for each in weights) <= 380_000


def test_most_of_the_later_layers_inputs_are_zero(bundle, encoder, films):
    zeros, work = [], []
    for path in films[::10]:
        _, *later = stem_layers(bundle, encoder.frame(read_film(path)).tensor)
        zeros += [np.mean(source == zero) for _, source, zero, _ in later]
        work += [macs(weights, output) for weights, *_, output in later]
    print(f"zeros, weighted by MACs: {np.average(zeros, weights=work):.1%}")
    assert np.average(zeros, weights=work) >= 0.70


@pytest.fixture(scope="module")
def evaluate(data, tmp_path_factory):
    def figures(data_set, *options):
        report = tmp_path_factory.mktemp("report") / "report.html"
        cxrelay("evaluate", "default", data / data_set, *options, "--out", report)
        return json.loads(report.with_suffix(".json").read_text())

    return figures


@pytest.fixture(scope="module")
def figures(evaluate):
    return evaluate("xray")


@pytest.fixture(scope="module")
def unseen(evaluate):
    """The half of the Indiana films on which nothing was trained or chosen."""
    return evaluate("findings", "--source", "indiana", "--split", "all", "--half", "2")


@pytest.fixture(scope="module")
def films(data, figures):
    refused = {refusal["file"] for refusal in figures["refusals"]}
    return [path for path in sorted(data.glob("xray/test/*/*")) if str(path) not in refused]


def test_it_sees_disease_within_each_source(figures):
    assert (figures["split"], figures["films"]) == ("test", 1258)
    assert figures["accuracy"] >= 0.87
    assert figures["refused"] <= 0.005 * figures["films"]
    for source, least in {"rsna": 0.97, "kermany": 0.98, "shenzhen": 0.90}.items():
        its = figures["sources"][source]
        # A refused film has the worst score, though the model never saw it.
        assert its["screening"]["auc"] + its["refused"] / its["diseased_films"] >= least


def test_it_sees_disease_at_a_hospital_that_it_has_never_seen(unseen):
    assert unseen["films"] == 659
    assert unseen["screening"]["auc"] >= 0.815
    assert unseen["screening"]["diseased_passing"] <= 0.12
    assert unseen["screening"]["normal_passing"] >= 0.43
    assert unseen["triage"]["normal_sputum_test"] <= 0.30
    assert unseen["triage"]["normal_held_by_high_scores"] <= 0.05
    assert unseen["triage"]["normal_named"] <= 0.10
    named = {key: each["auc"] for key, each in unseen["findings"].items() if each["named"]}
    assert named.keys() == {"cardiomegaly", "effusion", "pneumonia", "tuberculosis"}
    for finding, least in {"cardiomegaly": 0.88, "effusion": 0.90, "pneumonia": 0.80}.items():
        assert named[finding] >= least


def test_most_normal_films_pass_and_few_diseased_ones(figures):
    assert figures["screening"]["normal_passing"] >= 0.65
    assert figures["screening"]["diseased_passing"] <= 0.05
    assert figures["triage"]["tuberculosis_sputum_test"] >= 0.90


def test_its_probabilities_mean_what_they_say(figures):
    assert figures["calibration"]["label"]["error"] <= 0.04
    assert figures["calibration"]["abnormality"]["error"] <= 0.075


def test_the_head_is_within_four_points_of_the_ensemble(figures):
    assert figures["members"]["head"]["accuracy"] >= figures["accuracy"] - 0.04


def test_no_message_is_over_a_kilobyte(figures):
    assert figures["payload_bytes"]["largest"] <= 1000
    assert figures["payload_bytes"]["p95"] <= 800


COPIES = {
    "saved again": lambda image, _: saved(image, "JPEG", quality=75),
    "enlarged": lambda image, _: saved(image.resize((2000, 2000)), "TIFF"),
    "given a margin": lambda image, n: saved(ImageOps.expand(image, (40, 25), 255 * (n % 2))),
    "exported flat": lambda image, _: saved(image.point(lambda level: 70 + level // 2)),
    "photographed": lambda image, n: photographed(np.asarray(image), n),
}


@pytest.fixture(scope="module")
def diagnose(bundle, encoder):
    diagnoser = Diagnoser(bundle)

    def result(content):
        film = decode_film(content)
        try:
            return diagnoser.diagnose(encoder.encode(film, encoder.frame(film))).result
        except RefusedError as refusal:
            return Result.refusal(str(refusal))

    return result


@pytest.fixture(scope="module")
def originals(diagnose, films):
    return {path: diagnose(path.read_bytes()) for path in films[:: 1 if FULL_SIZE else 10]}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_a_film_keeps_its_result(diagnose, originals, copy):
    pairs = [
        (original, diagnose(COPIES[copy](Image.open(path), number)))
        for number, (path, original) in enumerate(originals.items())
    ]
    label, passing, headline = (
        np.mean([aspect(one) == aspect(other) for one, other in pairs])
        for aspect in (
            attrgetter("label"),
            lambda it: it.next_step == "none",
            attrgetter("headline"),
        )
    )
    print(f"{copy}, of {len(pairs)}: {label=:.1%}, {passing=:.1%}, {headline=:.1%}")
    # int8 kernels move two or three films between processors. The label decides nothing.
    assert passing >= (0.8 if copy == "photographed" else 0.93)
    assert label >= (0.75 if copy == "photographed" else 0.90)


def test_the_bundle_is_small_enough_to_ship(bundle):
    assert sum(path.stat().st_size for path in bundle.folder.rglob("*")) <= 40e6
