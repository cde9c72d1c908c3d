"""Turns a TensorFlow Lite flatbuffer into the graph."""

import struct

from tpugen.compiler.frontends.tflite.translation import Translation
from tpugen.compiler.graph.batching import with_batching
from tpugen.compiler.graph.ir import Graph, Shapes
from tpugen.spec.errors import InputError


def read_tflite(content: bytes, name: str, shapes: Shapes) -> Graph:
    try:
        translation = Translation(content)
        if not translation.main.has_open_batch(shapes):
            return translation.graph(shapes)
        return with_batching(lambda batch: Translation(content).graph(shapes, batch))
    except InputError:
        raise
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError):
        # Flatbuffers' Python reader has no verifier, and fails wherever a bad offset leads it.
        raise InputError(f"{name} is a truncated or damaged TFLite model; get it again") from None
