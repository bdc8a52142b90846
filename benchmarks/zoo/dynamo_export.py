"""Exports DINOv2 with dynamic sides: `python dynamo_export.py REPOSITORY FOLDER`."""

import sys

import torch
from transformers import AutoModel

if __name__ == "__main__":
    repository, folder = sys.argv[1:]
    torch.onnx.export(
        AutoModel.from_pretrained(repository).eval(),
        (torch.zeros(2, 3, 224, 280),),
        f"{folder}/model.onnx",
        input_names=["pixel_values"],
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
        dynamo=True,
    )
