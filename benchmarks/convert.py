"""Makes models with TensorFlow's converter, from seeded weights. It uses nothing of tpugen's.

TF_USE_LEGACY_KERAS=1 python convert.py FOLDER small|loops|large

`tests/converted` has the small ones from TensorFlow 2.22, and the loops from 2.13, as the
calibrator of 2.19 and 2.22 crashes in a loop.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras

Model, layers = keras.Model, keras.layers


def chain(shape: tuple[int, ...], *steps: Callable) -> Model:
    x = y = keras.Input(shape, batch_size=1)
    for step in steps:
        y = step(y)
    return Model(x, y)


def dense(units: int, activation: str | None = None) -> layers.Layer:
    return layers.Dense(units, activation, bias_initializer="random_normal")


def conv(filters: int, size: int, stride: int = 1, activation: str | None = "relu") -> layers.Layer:
    options = {"activation": activation, "bias_initializer": "random_normal"}
    return layers.Conv2D(filters, size, stride, "same", **options)


class Memory(layers.Layer):
    """Puts the last frames that it saw before each new one."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.frames = frames

    def build(self, shape: tf.TensorShape) -> None:
        self.past = self.add_weight("past", (1, self.frames, *shape[2:]), initializer="zeros")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        window = tf.concat([self.past, x], 1)
        with tf.control_dependencies([self.past.assign(window[:, -self.frames :])]):
            return tf.identity(window)


def streaming() -> Model:
    first, second = (layers.Conv2D(8, (frames, 1), activation="relu") for frames in (3, 4))
    return chain((1, 1, 6), Memory(2), first, Memory(3), second, layers.Flatten(), dense(3))


def residual_cnn(side: int = 10, width: int = 6) -> Model:
    def block(x: tf.Tensor) -> tf.Tensor:
        y = layers.DepthwiseConv2D(3, padding="same", bias_initializer="random_normal")(x)
        return layers.ReLU(6)(x + conv(width, 3, activation=None)(y))

    pools = layers.MaxPool2D(2), conv(2 * width, 3), layers.AveragePooling2D(3, 2, "same")
    ending = layers.GlobalAveragePooling2D(), dense(10), layers.Softmax()
    return chain((side, side, 3), conv(width, 3), block, *pools, *ending)


def gates() -> Model:
    def gated(x: tf.Tensor) -> tf.Tensor:
        a, b = conv(5, 1, activation="tanh")(x), conv(5, 1, activation="sigmoid")(x)
        c = layers.LeakyReLU(0.2)(a * b - conv(5, 1, activation=None)(x))
        return tf.concat([tf.pad(c, [(0, 0), (1, 0), (0, 0), (0, 0)]), a[:, :2]], 1)

    return chain((4, 5, 3), gated, layers.Conv2DTranspose(4, 2, 2, bias_initializer="ones"))


def elementwise() -> Model:
    def mixed(x: tf.Tensor) -> list[tf.Tensor]:
        gains = conv(6, 1, activation="sigmoid")(tf.reduce_mean(x, (1, 2), keepdims=True))
        y, z = x * gains, conv(1, 1, activation=None)(x)
        y = tf.minimum(tf.maximum(y, z), tf.math.squared_difference(y, gains))
        y = layers.PReLU("random_normal", shared_axes=(1, 2))(y - 0.1)
        y = tf.image.resize(tf.pad(y, [(0, 0), (2, 1), (1, 2), (0, 0)], "REFLECT"), (13, 16))
        return [tf.nn.softmax(y), tf.argmax(y, -1, tf.int32)]

    return chain((6, 5, 3), conv(6, 3, activation=None), mixed)


def encoder(tokens: int = 12, width: int = 16) -> Model:
    def block(x: tf.Tensor) -> tf.Tensor:
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, width // 2)(x, x))
        return layers.LayerNormalization()(x + dense(width)(dense(2 * width, "relu")(x)))

    return chain((tokens, 8), dense(width), block, block, dense(4, "softmax"))


def recurrent(kind: type[layers.Layer], **options: object) -> Model:
    first = kind(7, return_sequences=True, bias_initializer="random_normal", **options)
    return chain((4, 5), first, kind(6, **options), dense(3))


def perceptron(*widths: int) -> Model:
    return chain(widths[:1], *(dense(n, "relu") for n in widths[1:-1]), dense(widths[-1]))


def application(name: str) -> Model:
    """Its batch norms learn their statistics from one batch, or its values would die away."""
    model = getattr(keras.applications, name)(weights=None, input_shape=(224, 224, 3))
    for layer in model.layers:
        layer.momentum = 0
    model(np.concatenate([x for (x,) in typical(model, 4)]), training=True)
    last = [layer for layer in model.layers if layer.weights][-1]
    last.kernel.assign(30 * last.kernel)  # TFLite's softmax aborts on 1,000 nearly equal values
    return chain((224, 224, 3), model)


def typical(model: Model, count: int) -> Iterator[list[np.ndarray]]:
    shape, dice = (1, *model.input_shape[1:]), np.random.default_rng(0)
    for _ in range(count):
        x = dice.normal(size=shape).astype(np.float32)
        yield [np.clip(128 + 60 * x, 0, 255) if 224 in shape else x]


def converted(model: Model, form: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form == "float":
        return converter.convert()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: typical(model, 4 if 224 in model.input_shape else 50)
    converter._experimental_variable_quantization = True
    kernels, edges = tf.lite.OpsSet.TFLITE_BUILTINS_INT8, tf.int8
    if form == "16x8":
        kernels = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        edges = tf.int16
    converter.target_spec.supported_ops = [kernels]
    converter.inference_input_type = converter.inference_output_type = edges
    return converter.convert()


def with_int4(model: Model) -> bytes:
    """As after training that was aware of them: the converter takes its widths from fake ones."""

    def fake(x: tf.Tensor, bits: int = 8, most: float = 4) -> tf.Tensor:
        return tf.quantization.fake_quant_with_min_max_args(x, -most, most, bits, bits < 8)

    arrays = [(layer.activation, *layer.get_weights()) for layer in model.layers[1:]]

    @tf.function(input_signature=[tf.TensorSpec(model.input_shape)])
    def forward(x: tf.Tensor) -> tf.Tensor:
        for activation, kernel, bias in arrays:
            weights = fake(tf.constant(kernel), 4, np.abs(kernel).max())
            x = activation(tf.nn.bias_add(fake(x) @ weights, bias))
        return fake(x)

    converter = tf.lite.TFLiteConverter.from_concrete_functions([forward.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter._experimental_low_bit_qat = True
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


MODELS: dict[str, dict[str, Callable[[], bytes]]] = {
    "small": {
        "streaming": lambda: converted(streaming(), "int8"),
        "lstm": lambda: converted(recurrent(layers.LSTM), "int8"),
        "lstm_float": lambda: converted(recurrent(layers.LSTM), "float"),
        "lstm_loop": lambda: converted(recurrent(layers.LSTM, activation="relu"), "float"),
        "gru_float": lambda: converted(recurrent(layers.GRU), "float"),
        "cnn_16x8": lambda: converted(residual_cnn(), "16x8"),
        "gates_16x8": lambda: converted(gates(), "16x8"),
        "int4": lambda: with_int4(perceptron(37, 21, 10)),
        "elementwise": lambda: converted(elementwise(), "int8"),
        "encoder": lambda: converted(encoder(), "int8"),
    },
    "loops": {
        "gru": lambda: converted(chain((4, 5), layers.GRU(6), dense(3)), "int8"),
        "gru_stack": lambda: converted(recurrent(layers.GRU), "int8"),
    },
    "large": {
        "cnn_16x8": lambda: converted(residual_cnn(32, 32), "16x8"),
        "int4": lambda: with_int4(perceptron(640, *[128] * 4, 640)),
        "encoder": lambda: converted(encoder(64, 64), "int8"),
        "mobilenet_v3": lambda: converted(application("MobileNetV3Small"), "int8"),
        "efficientnet_b0": lambda: converted(application("EfficientNetB0"), "int8"),
    },
}

if __name__ == "__main__":
    folder, size = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in MODELS[size]:
        keras.utils.set_random_seed(0)
        keras.backend.clear_session()
        Path(folder, f"{name}.tflite").write_bytes(MODELS[size][name]())
