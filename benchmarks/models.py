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
_MICRO = "https://raw.githubusercontent.com/tensorflow/tflite-micro/90b983c2b3/"
SEQUENCE_MODELS = {
    "hey_jarvis": Model(
        "https://raw.githubusercontent.com/esphome/micro-wake-word-models/05b65922cc/"
        "models/v2/hey_jarvis.tflite",
        "21a7976add39ee24ec96c63d96b7aaa18e24d1d9824b963e451da8feb4b78b77",
        "sequences/hey_jarvis.tflite",
    ),
    "dtln": Model(
        _MICRO + "tensorflow/lite/micro/examples/dtln/dtln_noise_suppression.tflite",
        "91e94316d1a4747dd3bddcf58423927e97213913a9b4210edca3f9402b2ff0fe",
        "sequences/dtln.tflite",
    ),
    "micro_speech_lstm": Model(
        _MICRO + "third_party/xtensa/examples/micro_speech_lstm/micro_speech_lstm.tflite",
        "94375ed22731cbad5a76490c9458ef51345789afe1b80f5c7461d2494bccaa19",
        "sequences/micro_speech_lstm.tflite",
    ),
    "keyword_scrambled": Model(
        _MICRO + "tensorflow/lite/micro/models/keyword_scrambled.tflite",
        "2335faf0a066193cfbd499ebabcce06629c223ec24afbd1f27aaaf0a4273b1a1",
        "sequences/keyword_scrambled.tflite",
    ),
}


def model_file(name: str) -> Path:
    """From the folder that TPUGEN_MODELS names, or else downloaded once into the cache."""
    model = (MODELS | LARGE_MODELS | SEQUENCE_MODELS)[name]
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
