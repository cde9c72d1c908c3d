"""Holds the readers of model files. Each gives the graph IR, and knows nothing of the hardware."""

from tpugen.compiler.graph.ir import Graph, Shapes, check_structure
from tpugen.spec.errors import InputError


def is_tflite(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def is_model(content: bytes) -> bool:
    """Returns whether the bytes look like a TFLite or an ONNX model.

    ONNX has no signature, but opens with its first field, the version of the format.
    """
    return is_tflite(content) or content.startswith(b"\x08")


def read_model(content: bytes, path: str, shapes: Shapes | None = None) -> Graph:
    if is_tflite(content):
        from tpugen.compiler.frontends.tflite import read_tflite  # slow to load

        graph = read_tflite(content, path, shapes or {})
    elif is_model(content):
        from tpugen.compiler.frontends.onnx.reader import read_onnx  # likewise

        graph = read_onnx(content, path, shapes or {})
    else:
        raise InputError(
            f"{path} is not a TFLite model, an ONNX model or a tpugen program; "
            "give a .tflite, .onnx or .tpu file"
        )
    check_structure(graph)
    return graph
