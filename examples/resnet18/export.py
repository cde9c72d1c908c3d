"""Writes timm's ResNet-18 as a float ONNX model, from its weights alone, without PyTorch."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "timm/resnet18.a1_in1k"
SIDE = 224


class _Writer:
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def node(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def normalized_conv(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        pads = [self.weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = self.node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        statistics = ("weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", norm, x, *(f"{norm}.{s}" for s in statistics))

    def block(self, x: str, name: str) -> str:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self.normalized_conv(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1)
        y = self.node("Relu", f"{name}.act1", y)
        if shrinks:
            x = self.normalized_conv(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        y = self.normalized_conv(y, f"{name}.conv2", f"{name}.bn2")
        return self.node("Relu", name, self.node("Add", f"{name}.sum", x, y))


def export() -> onnx.ModelProto:
    writer = _Writer(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    x = writer.node("Relu", "act1", writer.normalized_conv("image", "conv1", "bn1", 2))
    x = writer.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in range(1, 5):
        x = writer.block(writer.block(x, f"layer{layer}.0"), f"layer{layer}.1")
    x = writer.node("Flatten", "features", writer.node("GlobalAveragePool", "global_pool", x))
    writer.node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
    used = {name for node in writer.nodes for name in node.input}
    graph = helper.make_graph(
        writer.nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(v, name) for name, v in writer.weights.items() if name in used],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
