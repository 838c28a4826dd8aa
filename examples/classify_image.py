"""Exports ResNet-50 from PyTorch, and names what a picture shows: `python classify_image.py [PICTURE]`.

It needs the `onnx` and `oracles` extras. With no picture, it draws a clock.
"""

import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from transformers import AutoModelForImageClassification

import ggjit as gg

MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # of ImageNet's colours


def clock() -> Image.Image:
    picture = Image.new("RGB", (448, 448), "tan")
    pen = ImageDraw.Draw(picture)
    pen.circle((224, 224), 200, "white", "black", 12)
    for hour in range(1, 13):
        place = 224 + 155 * math.sin(hour * math.pi / 6), 224 - 155 * math.cos(hour * math.pi / 6)
        pen.text(place, str(hour), "black", anchor="mm", font_size=44)
    pen.line([(150, 175), (224, 224), (335, 160)], "black", 10)
    return picture


module = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    path, names = Path(folder, "resnet.onnx"), {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, verbose=False, **names)
    plan = gg.compile(gg.top_k(gg.softmax(gg.load_onnx(path).outputs["logits"][0]), 3))

    picture = Image.open(sys.argv[1]).convert("RGB") if sys.argv[1:] else clock()
    colours = (np.asarray(ImageOps.fit(picture, (224, 224))) / 255 - MEAN) / SPREAD
    probabilities, classes = plan(pixels=colours.transpose(2, 0, 1)[None])

labels = [module.config.id2label[number] for number in classes]
for probability, label in zip(probabilities, labels, strict=True):
    print(f"{probability:6.1%}  {label}")
assert sys.argv[1:] or "clock" in labels[0]
