import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cxrelay.imaging.film import Film
from cxrelay.imaging.reading import read_film
from cxrelay.imaging.samples import sample_film
from cxrelay.model.bundle import STEM
from cxrelay_edge.analysis.backends import open_stem
from cxrelay_edge.analysis.encoder import case_key
from tests.films import chest


def assert_backends_equal_the_reference(bundle, images):
    reference = Interpreter(
        model_content=bundle.read(STEM), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    run = reference.get_signature_runner()
    (name,) = run.get_input_details()
    for backend in ("cpu", "cosim"):
        with open_stem(backend, bundle.read(STEM)) as stem:
            for image in images:
                (expected,) = run(**{name: image[None]}).values()
                assert expected.std() > 0
                assert stem(image).tobytes() == expected.tobytes(), backend


def test_both_backends_equal_the_reference_kernels_on_the_sample_and_on_noise(bundle, encoder):
    noise = np.random.default_rng(0).integers(-128, 128, (224, 224, 1), np.int8)
    assert_backends_equal_the_reference(
        bundle, [encoder.frame(read_film(sample_film())).tensor, noise]
    )


def test_both_backends_equal_the_reference_kernels_on_films_of_every_label(bundle, encoder, data):
    paths = [
        path for label in (data / "xray" / "val").iterdir() for path in sorted(label.iterdir())[:3]
    ]
    assert_backends_equal_the_reference(
        bundle, [encoder.frame(read_film(path)).tensor for path in paths]
    )


def test_a_case_is_its_pixels_its_patient_and_the_devices_secret():
    pixels = chest().astype(np.float32)
    key = case_key(Film(pixels, "7"), b"secret")
    assert key == case_key(Film(pixels.copy(), "7"), b"secret")
    assert len(bytes.fromhex(key)) == 16
    assert key not in {
        case_key(Film(pixels, "8"), b"secret"),
        case_key(Film(pixels, "7"), b"another"),
        case_key(Film(pixels[:, ::-1], "7"), b"secret"),
    }
