"""Writes the named export to ./model/ and inputs for it to ./inputs.npz."""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "model/model.onnx"
SENTENCES = ["What a lovely film.", "The food was cold and the staff were rude."]


def small_network():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 100)).eval()


def convnet():
    """All defaults: a fixed batch size, and weights in model.onnx.data."""
    images = torch.randn(2, 3, 16, 16)
    program = torch.onnx.export(small_network(), (images,), MODEL)
    return {program.model.graph.inputs[0].name: images}


def convnet_torchscript():
    images, axes = torch.randn(2, 3, 16, 16), {"images": {0: "batch"}}
    torch.onnx.export(
        small_network(), (images,), MODEL, input_names=["images"], dynamic_axes=axes, dynamo=False
    )
    return {"images": images}


def tokens(repository):
    return dict(
        AutoTokenizer.from_pretrained(repository)(SENTENCES, padding=True, return_tensors="pt")
    )


def sentiment():
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = AutoModelForSequenceClassification.from_pretrained(repository).eval()
    inputs = {k: v for k, v in tokens(repository).items() if k != "token_type_ids"}
    shapes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    torch.onnx.export(
        model, (), MODEL, kwargs=inputs, dynamic_shapes=shapes, output_names=["logits"]
    )
    model.config.save_pretrained("model")
    return inputs


def minilm():
    """The file as its publisher exported it."""
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), MODEL)
    shutil.copyfile(hf_hub_download(repository, "config.json"), "model/config.json")
    return tokens(repository)


torch.manual_seed(0)
Path("model").mkdir()
exports = {f.__name__: f for f in (convnet, convnet_torchscript, sentiment, minilm)}
np.savez("inputs.npz", **{name: x.numpy() for name, x in exports[sys.argv[1]]().items()})
