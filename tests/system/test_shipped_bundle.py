"""The shipped bundle against the figures that it must reach."""

import csv
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cxrelay.bundle import STEM
from cxrelay.film import read_film
from tests.processes import json_lines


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
    work = list(map(macs, weights, outputs))
    assert sum(work) <= 100e6
    assert work[0] <= 0.12 * sum(work)
    assert min(outputs[-1].shape[1:3]) >= 14
    assert all(output.shape[-1] % 16 == 0 for output in outputs)
    assert min(weights[0].shape[1:3]) >= 5
    assert (inputs[0].shape[-1], inputs[0].shape[1] // outputs[0].shape[1]) == (1, 2)
    live = max(source.size + output.size for source, output in zip(inputs, outputs, strict=True))
    assert live + sum(each.size + 4 * len(each) for each in weights) <= 380_000


def test_most_of_the_later_layers_inputs_are_zero(bundle, encoder, test_split):
    zeros, work = [], []
    for path in [Path(result["file"]) for _, result in test_split if result["status"] == "ok"][
        ::10
    ]:
        _, *later = stem_layers(bundle, encoder.frame(read_film(path)).tensor)
        zeros += [np.mean(source == zero) for _, source, zero, _ in later]
        work += [macs(weights, output) for weights, *_, output in later]
    print(f"zeros, weighted by MACs: {np.average(zeros, weights=work):.1%}")
    assert np.average(zeros, weights=work) >= 0.70


@pytest.fixture(scope="module")
def test_split(data):
    with (data / "xray" / "manifest.csv").open() as manifest:
        truth = {
            str(data / "xray" / row["path"]): row["label"]
            for row in csv.DictReader(manifest)
            if row["split"] == "test"
        }
    results = json_lines("diagnose", data / "xray" / "test", "--json", "--backend", "cpu")
    assert len(results) == len(truth)
    return [(truth[result["file"]], result) for result in results]


def test_accuracy_over_four_classes_with_refusals_counted_wrong(test_split):
    assert np.mean([label == result["label"] for label, result in test_split]) >= 0.85


def test_nearly_every_message_is_at_most_1300_bytes(test_split):
    sizes = [result["payload_bytes"] for _, result in test_split if result["status"] == "ok"]
    assert np.percentile(sizes, 95, method="higher") <= 1300


def test_the_bundle_is_small_enough_to_ship(bundle):
    assert sum(path.stat().st_size for path in bundle.folder.rglob("*")) <= 30e6
