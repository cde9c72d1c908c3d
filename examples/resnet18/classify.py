"""Exports ResNet-18, calibrates it, and classifies a photograph on the 16×16 RTL."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import tpugen
from examples.resnet18.export import SIDE, export

CONFIG = tpugen.Config(rows=16, cols=16, buffer_bytes=1 << 20)
FOLDER = Path("build/resnet18")
PORTRAIT = get_sample_data("grace_hopper.jpg", asfileobj=False)
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's pixels


def prepared(photo: Image.Image) -> np.ndarray:
    """Its middle square, normalised, as CHW."""
    square = ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=0.025)
    return ((np.asarray(square) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1).astype(np.float32)


def calibration_samples(crops_of_each: int = 6) -> np.ndarray:
    """Only the portrait shows things that ImageNet knows, and so excites the last layers."""
    pick, samples = np.random.default_rng(0), []
    for pixels in (*load_sample_images().images, np.asarray(Image.open(PORTRAIT))):
        for side in pick.integers(SIDE // 2, min(pixels.shape[:2]), crops_of_each):
            top, left = pick.integers(np.subtract(pixels.shape[:2], side))
            samples.append(prepared(Image.fromarray(pixels[top : top + side, left : left + side])))
    return np.stack(samples)


def class_names() -> list[str]:
    """timm's repository has none, and this one has ImageNet's in the same order."""
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    return [config["id2label"][str(number)].split(",")[0] for number in range(1000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", default=PORTRAIT)
    try:
        x = prepared(ImageOps.exif_transpose(Image.open(parser.parse_args().photo)))[None]
    except OSError as error:
        parser.error(str(error))

    model, samples, names = FOLDER / "model.onnx", calibration_samples(), class_names()
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(export(), model)
    np.save(FOLDER / "calibration.npy", samples)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"image": x})

    start = time.perf_counter()
    program = tpugen.compile(model, CONFIG, calibration=samples)
    seconds = time.perf_counter() - start
    with tpugen.open("rtl", CONFIG) as tpu:
        result = tpu.run(program, x)

    logits = result.outputs
    cosine = np.vdot(logits, expected) / (np.linalg.norm(logits) * np.linalg.norm(expected))
    for title, scores in (("int8, RTL", logits), ("float", expected)):
        print(f"{title:13}{', '.join(names[n] for n in np.argsort(-scores[0])[:3])}")
    print(f"cosine       {cosine:.4f}")
    print(f"cycles       {result.counters.cycles:,}, for {program.macs:,} MACs")
    print(f"utilisation  {result.utilization:.1%}")
    print(f"on the host  {', '.join(program.host_ops)}")
    print(f"compiled in  {seconds:.0f} s")
    if logits.argmax() != expected.argmax():
        sys.exit("The two differ in their first class.")


if __name__ == "__main__":
    main()
