"""Keras models to `.tflite`. The one file that needs TensorFlow itself."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils
from numpy.typing import NDArray

from cxrelay.runtime.native_logs import without_native_logs


def to_float(model: keras.Model) -> bytes:
    return _convert(model)


def to_int8(model: keras.Model, samples: Iterable[NDArray[Any]], **options: Any) -> bytes:
    """Int8 inside, with ranges taken from the samples. Input and output stay float."""
    return _convert(
        model,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: (
            [np.asarray(sample, np.float32)[None]] for sample in samples
        ),
        target_spec=tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS_INT8]),
        **options,
    )


def stem_to_int8(stem: keras.Model, frames: NDArray[np.uint8]) -> bytes:
    """Int8 throughout. An output step of exactly 1 makes requantising the trained rounding."""
    samples = frames[..., None] / np.float32(255)
    tflite = to_int8(stem, samples, inference_input_type=tf.int8, inference_output_type=tf.int8)
    # The schema types every field as optional, and the converter fills these.
    model: Any = flatbuffer_utils.convert_bytearray_to_object(bytearray(tflite))
    (graph,) = model.subgraphs
    output = graph.tensors[graph.outputs[0]].quantization
    output.scale, output.zeroPoint = [1.0], [0]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def float_weights(model: keras.Model) -> bytes:
    """For `load_weights`, so that later members can train on this very stem."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.weights.h5")
        model.save_weights(path)
        return path.read_bytes()


def in_float32(model: keras.Model) -> keras.Model:
    """A copy that computes in float32, whatever precision it trained in."""

    def copy(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        return type(layer).from_config(
            config | {"dtype": "float32"} if "dtype" in config else config
        )

    twin = keras.models.clone_model(model, clone_function=copy, recursive=True)
    twin.set_weights(model.get_weights())
    return twin


def _convert(model: keras.Model, **options: Any) -> bytes:
    one = keras.Input(model.input_shape[1:], batch_size=1)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(one, in_float32(model)(one)))
    vars(converter).update(options)
    # Keras prints every captured weight, and the converter warns of ranges that it has.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        without_native_logs(),
        warnings.catch_warnings(action="ignore"),
    ):
        return bytes(converter.convert())
