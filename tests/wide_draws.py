"""Random models of one operator on int16, and of the recurrent ones."""

import numpy as np

from tests.tflite_models import Model
from tpugen.compiler.graph.ir import Quantization

ACTIVATIONS = ("NONE", "RELU", "RELU6")
SHARES = Quantization((2**-15,), (0,))


class WideModel(Model):
    def __init__(self, seed):
        super().__init__(seed, "int16")

    def way(self, near=3e-4, dtype=None):
        way = super().way(near, "int8")
        return way if dtype == "int8" else Quantization(way.scales, (0,))

    def values(self, shape, dtype=None):
        """Of any size, and often at either end."""
        values = self.numpy.integers(-40000, 40000, shape) >> self.numpy.choice([0, 0, 3, 9], shape)
        limits = np.iinfo(dtype := dtype or self.dtype)
        return np.clip(values >> 8 * (dtype == "int8"), limits.min, limits.max).astype(dtype)

    def image(self):
        return self.input([self.random.randint(1, n) for n in (2, 7, 7, 9)])

    def weights(self, shape, channels=1, near=0.002):
        scales = tuple(super(WideModel, self).way(near, "int8").scales[0] for _ in range(channels))
        return self.constant(self.values(shape, "int8"), Quantization(scales, (0,) * channels))

    def bias(self, source, weights, count, dtype):
        scales = np.float32(weights.quantization.scales) * source.quantization.scales[0]
        way = Quantization(tuple(scales.tolist()), (0,) * len(scales))
        return self.constant(self.numpy.integers(-1 << 22, 1 << 22, count).astype(dtype), way)

    def activation(self):
        return self.random.choice(ACTIVATIONS)

    def sliding(self):
        stride = [self.random.randint(1, 2) for _ in "yx"]
        return {"stride": stride, "padding": "SAME", "activation": self.activation()}


def convolution(m, op):
    x, taps = m.image(), [m.random.randint(1, 3) for _ in "yx"]
    count = x.shape[3] if op == "DEPTHWISE_CONV_2D" else m.random.randint(1, 9)
    shape = (1, *taps, count) if op == "DEPTHWISE_CONV_2D" else (count, *taps, x.shape[3])
    weights, options = m.weights(shape, count), m.sliding()
    kinds = m.random.choice([[], ["int64"], ["int64" if op == "DEPTHWISE_CONV_2D" else "int32"]])
    bias = [m.bias(x, weights, count, kind) for kind in kinds]
    m.op(op, x, weights, *bias, way=m.way(), dilation=(1, 1), **options)
    return (x.shape[0], *-(np.negative(x.shape[1:3]) // options["stride"]), count)


def fully_connected(m, op):
    rows, depth, units = (
        m.random.choice([1, 3, 40]),
        m.random.randint(1, 70),
        m.random.randint(9, 30),
    )
    x, weights = m.input((rows, depth)), m.weights((units, depth), m.random.choice([1, units]))
    bias = [m.bias(x, weights, units, kind) for kind in m.random.choice([[], ["int32"], ["int64"]])]
    m.op(op, x, weights, *bias, way=m.way(6e-4), activation=m.activation())
    return rows, units


def pool(m, op):
    x, options = m.image(), m.sliding()
    m.op(op, x, window=[m.random.randint(1, 4) for _ in "yx"], **options)
    return (x.shape[0], *-(np.negative(x.shape[1:3]) // options["stride"]), x.shape[3])


def reduction(m, op):
    x = m.image()
    m.op(op, x, [1, 2], way=m.way(), keep_dims=True)
    return x.shape[0], 1, 1, x.shape[3]


def binary(m, op):
    x = m.image()
    shape = [m.random.choice([1, size]) for size in x.shape]
    chooses = op in ("MAXIMUM", "MINIMUM")
    options = {"activation": m.activation()} if op in ("ADD", "SUB", "MUL") else {}
    other = m.input(shape, x.quantization if chooses else None)
    m.op(op, x, other, way=x.quantization if chooses else m.way(1e-3), **options)
    return x.shape


def unary(m, op):
    """Of every seventh value."""
    values = np.arange(m.random.randint(-32768, -32762), 32768, 7).astype(np.int16)[None]
    x, options = m.input(values.shape, values=values), {"alpha": 0.3} if op == "LEAKY_RELU" else {}
    way = {"LOGISTIC": SHARES, "TANH": SHARES, "RELU6": x.quantization}.get(op) or m.way()
    m.op(op, x, way=way, **options)
    return x.shape


def softmax(m, op):
    x = m.input((9, m.random.randint(1, 90)))
    m.op(op, x, way=SHARES, beta=m.random.choice([1.0, 0.4]))
    return x.shape


def quantize(m, op):
    source, result = m.random.choice([("int8", "int16"), ("int16", "int8"), ("int16", "int32")])
    ways = [m.way(0.05 if dtype == "int8" else 3e-4, dtype) for dtype in (source, result)]
    m.op(op, m.input((3, 99), ways[0], m.values((3, 99), source)), dtype=result, way=ways[1])
    return 3, 99


def svdf(m, op):
    batch, depth, units, rank, memory = (m.random.randint(1, n) for n in (2, 9, 5, 2, 6))
    x = m.input((batch, depth), m.way(0.05, "int8"), m.values((batch, depth), "int8"))
    kind = m.random.choice(["int8", "int16"])
    near = 0.05 if kind == "int8" else 3e-4
    way = Quantization(m.way(near / 30).scales, (0,))
    in_time = m.constant(m.values((units * rank, memory), kind) >> 2, way)
    state = m.variable((batch, units * rank * memory), kind, m.way(near, kind))
    operands = m.weights((units * rank, depth)), in_time, m.bias(state, in_time, units, "int32")
    m.op(op, x, *operands, state, way=m.way(0.05, "int8"), rank=rank, activation="RELU")
    return batch, units


def lstm(m, op):
    kind = m.random.choice(["int8", "int16"])
    first, second, depth, units = (m.random.randint(1, n) for n in (3, 3, 9, 7))
    way = m.way(0.02 if kind == "int8" else 1e-4, kind)
    x = m.input((first, second, depth), way, m.values((first, second, depth), kind))
    of_input, of_hidden = (
        [m.weights((units, n), near=0.004) for _ in range(4)] for n in (depth, units)
    )
    biases = [m.bias(x, own, units, "int32" if kind == "int8" else "int64") for own in of_input]
    for bias in biases if kind == "int8" else ():
        bias.data[:] >>= 9
    time_major = m.random.random() < 0.5
    shape, way = (
        (second if time_major else first, units),
        m.way(0.008 if kind == "int8" else 4e-5, kind),
    )
    cell = Quantization((2.0 ** m.random.randint(-14, -10),), (0,))
    state = m.variable(shape, kind, way), m.variable(shape, "int16", cell)
    nothing = [None] * 3
    operands = *of_input, *of_hidden, *nothing, *biases, None, None, *state, None, *nothing
    options = {"cell_clip": m.random.choice([0.0, 0.7, 10.0]), "time_major": time_major}
    m.op(op, x, *operands, way=way, activation="TANH", **options)
    return first, second, units


DRAWS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), convolution),
    "FULLY_CONNECTED": fully_connected,
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), pool),
    **dict.fromkeys(("MEAN", "SUM"), reduction),
    **dict.fromkeys(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), binary),
    **dict.fromkeys(("LOGISTIC", "TANH", "LEAKY_RELU", "RELU", "RELU6", "ABS"), unary),
    "SOFTMAX": softmax,
    "QUANTIZE": quantize,
    "SVDF": svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
}
