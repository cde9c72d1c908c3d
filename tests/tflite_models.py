"""TFLite models whose stored shapes are placeholders, and what their own runtimes make of them."""

import dataclasses
import math
import random

import numpy as np

import tpugen
from examples.tflite_writer import Graph, Node, write_tflite
from tests.oracle import litert_tensors
from tpugen.compiler.graph.ir import Quantization, Tensor

SAME = object()  # a result's scale, if it is that of the operand


class Model:
    """Its tensors are of `dtype` unless they are said not to be. A size of −1 is the open batch."""

    def __init__(self, seed, dtype="int8", batch=1):
        self.random = random.Random(seed)
        self.numpy = np.random.default_rng(self.random.getrandbits(32))
        self.dtype, self.batch = dtype, batch
        self.tensors, self.nodes, self.samples, self.variables = {}, [], {}, []

    def way(self, near=0.05, dtype=None):
        """A random scale and zero point, for a type that has them."""
        dtype = dtype or self.dtype
        if dtype not in ("int8", "uint8"):
            return None
        scale = near * 2 ** self.random.uniform(-2, 2)
        # A power of two makes many ties, and a round number many that are all but ties.
        simple = [2.0 ** round(math.log2(scale)), *[float(f"{scale:.1g}")] * 3]
        scale = self.random.choice([scale, *simple])
        zero = self.random.choice([-128, 0, 127, *self.random.choices(range(-128, 128), k=5)])
        return Quantization((float(np.float32(scale)),), (zero + 128 * (dtype == "uint8"),))

    def fixed_way(self, scale, zero):
        zero += 128 * (self.dtype == "uint8")
        return Quantization((float(np.float32(scale)),), (zero,)) if self.way() else None

    def values(self, shape, dtype=None):
        dtype, shape = np.dtype(dtype or self.dtype), self.sizes(shape)
        if dtype.kind == "f":
            return self.numpy.normal(0, 3, shape).astype(dtype)
        if dtype.kind == "b":
            return self.numpy.random(shape) < 0.5
        most = 1 << 26 if dtype.itemsize > 2 else 128  # more than a float32 counts exactly
        return self.numpy.integers(-most, most, shape).astype(dtype)

    def sizes(self, shape):
        return [self.batch if size == -1 else size for size in shape]

    def input(self, shape, way=None, values=None):
        values = self.values(shape) if values is None else values
        tensor = self._tensor(shape, values.dtype.name, way or self.way(dtype=values.dtype.name))
        self.samples[tensor.name] = values
        return tensor

    def constant(self, values, way=None, dtype=None):
        return self._tensor(values.shape, dtype or values.dtype.name, way, values)

    def variable(self, shape, dtype, way):
        self.variables.append((tensor := self._tensor(shape, dtype, way)).name)
        return tensor

    def ints(self, values):
        return self.constant(np.array(values, np.int32))

    def op(self, op, *operands, way=SAME, dtype=None, count=1, **options):
        """Lists and numbers among the operands become int32 constants. None is left out."""
        like = next((t for t in operands if isinstance(t, Tensor)), None)
        operands = [t if isinstance(t, Tensor | None) else self.ints(t) for t in operands]
        way = (None if dtype else like.quantization) if way is SAME else way
        placeholder = self.random.choice([(), (1,), (1, 1, 1, 1), (-1, 3)])
        results = [self._tensor(placeholder, dtype or like.dtype, way) for _ in range(count)]
        names = (tuple(t.name if t else "" for t in tensors) for tensors in (operands, results))
        self.nodes.append(Node(op, *names, options))
        return results[0] if count == 1 else results

    def content(self, shapes=None, **options):
        tensors = {
            name: dataclasses.replace(tensor, shape=(shapes or {}).get(name, tensor.shape))
            for name, tensor in self.tensors.items()
        }
        edges = tuple(self.samples), self.nodes[-1].outputs, tuple(self.variables)
        graph = Graph(tensors, tuple(self.nodes), *edges)
        return write_tflite(graph, **options)

    def expected(self, micro=None, shape=None):
        """By LiteRT; or by TFLite Micro, which needs the result's `shape`, or those of LiteRT's."""
        shapes = {name: shape or (-1, 3) for node in self.nodes for name in node.outputs}
        shapes |= {name: values.shape for name, values in self.samples.items()}
        if not shape:
            made = litert_tensors(self.content(shapes), *self.samples.values())
            shapes |= {name: values.shape for name, values in made.items()}
        if micro:
            made = micro(self.content(shapes), *self.samples.values())
        last = self.nodes[-1]
        outputs = [made[name] for name in last.outputs]
        return outputs if last.op.isupper() else _without_stale_rows(last.attributes, *outputs)

    def compiled(self, folder, config=None, **options):
        path = folder / "model.tflite"
        path.write_bytes(self.content(old_codes=self.random.random() < 0.5))
        return tpugen.compile(path, config, **options)

    def outputs(self, tpu, folder):
        """It is compiled for its whole batch."""
        shapes = {name: values.shape for name, values in self.samples.items() if self.batch > 1}
        outputs = tpu.run(self.compiled(folder, tpu.config, shapes=shapes), self.samples).outputs
        return list(outputs.values()) if isinstance(outputs, dict) else [outputs]

    def _tensor(self, shape, dtype, way, data=None):
        tensor = Tensor(f"t{len(self.tensors)}", tuple(shape), dtype, way, data)
        self.tensors[tensor.name] = tensor
        return tensor


def _without_stale_rows(options, boxes, classes, scores, count):
    """The runtimes leave whatever was in memory in the rows that hold no detection."""
    step = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
    box, label = np.divmod(np.arange(scores.size), step)
    used = (box < count) & (label < options["num_classes"])
    return [np.where(used[:, None], boxes, 0), *np.where(used, [classes, scores], 0), count]


def assert_same(outputs, expected, note=""):
    """Floats may differ in their last places, and all else in nothing."""
    for ours, theirs in zip(outputs, expected, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 2e-5, 2e-5, err_msg=str(note), strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, str(note), strict=True)
