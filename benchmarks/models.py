"""The networks that the benchmarks run."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pooch

import tpugen
from tpugen_cosim.cache import cache_root

_TINY = (
    "https://raw.githubusercontent.com/mlcommons/tiny/"
    "1afd2c9820f795965a6134facd0b4dfae41ef23f/benchmark/training/"
)


@dataclass(frozen=True)
class Model:
    url: str
    sha256: str
    path: str = ""  # under TPUGEN_MODELS, if it is not NAME/model.tflite


MODELS = {
    "kws": Model(
        _TINY + "keyword_spotting/trained_models/kws_ref_model.tflite",
        "aeea436800704fce17b17292e4412630ad856e9d777c044c64ef748a880bd0ae",
    ),
    "vww": Model(
        _TINY + "visual_wake_words/trained_models/vww_96_int8.tflite",
        "597a384c8c2c8a1276f04702f25013b7838f2f814f1ca7c174d295b73e3d6b7b",
    ),
    "resnet8": Model(
        _TINY + "image_classification/trained_models/pretrainedResnet_quant.tflite",
        "3c002613d1b2475eb51dd78dfb85a546c8ae658dee71cf6ade43b022fe205415",
    ),
    "anomaly": Model(
        _TINY + "anomaly_detection/trained_models/ad01_int8.tflite",
        "87cf24194ef93d1d9b11a591d805526b98008e351655d29883c825c9c106ba24",
    ),
}

LARGE_MODELS = {
    "MobileNetV2": Model(
        "https://raw.githubusercontent.com/tensorflow/tflite-micro/90b983c2b3/third_party/xtensa/"
        "examples/pytorch_to_tflite/mobilenet_v2_quantized_1x3x224x224.tflite",
        "2778683128d56fe4a3da6b8cdbbb00ec12663553f30a9b4fe927747ba637bb2f",
        "large/mobilenet_v2_224.tflite",
    ),
}


def model_file(name: str) -> Path:
    """From the folder that TPUGEN_MODELS names, or else downloaded once into the cache."""
    model = (MODELS | LARGE_MODELS)[name]
    path, cache = model.path or f"{name}/model.tflite", str(cache_root() / "models" / name)
    if folder := os.environ.get("TPUGEN_MODELS"):
        return Path(folder) / path
    try:
        return Path(pooch.retrieve(model.url, model.sha256, "model.tflite", cache))
    except (OSError, ValueError) as error:
        raise tpugen.ToolError(
            f"cannot download {name}: {error}\nSet TPUGEN_MODELS to a folder that holds {path}."
        ) from None


def random_input(program: tpugen.Program) -> np.ndarray:
    """Cycles do not depend on the data."""
    shape = program.graph.tensors[program.graph.inputs[0]].shape
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)
