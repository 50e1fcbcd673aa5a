"""Exports a real network to ./model/ with a dynamic batch, and inputs for it to ./inputs.npz.

Usage: export_networks.py NETWORK EXPORTER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

MODEL = "model/model.onnx"
SENTENCES = ["What a lovely film.", "The food was cold and the staff were rude.", "No."]
NETWORKS = {
    "resnet": ("microsoft/resnet-50", "image-classification"),
    "vit": ("google/vit-base-patch16-224", "image-classification"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction"),
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "text-classification",
    ),
    "bert": ("dslim/bert-base-NER", "token-classification"),
}
CLASSES = {
    "image-classification": transformers.AutoModelForImageClassification,
    "feature-extraction": transformers.AutoModel,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
}


def example(repository, task):
    if task == "image-classification":
        return {"pixel_values": torch.randn(3, 3, 224, 224)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * ("distil" not in repository)
    return {name: tokens[name] for name in names}


class Positional(torch.nn.Module):
    """The TorchScript exporter cannot trace a call by keywords, nor transformers' own outputs."""

    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *tensors):
        return self.network(**dict(zip(self.names, tensors, strict=True))).to_tuple()


def optimum(repository, task, _):
    from optimum.exporters.onnx import main_export

    main_export(repository, "model", task, do_validation=False, library_name="transformers")


def dynamic_axes(inputs):
    return {
        n: {0: "batch", 1: "tokens"} if x.dim() == 2 else {0: "batch"} for n, x in inputs.items()
    }


def dynamo(repository, task, inputs):
    network = CLASSES[task].from_pretrained(repository).eval()
    torch.onnx.export(network, (), MODEL, kwargs=inputs, dynamic_shapes=dynamic_axes(inputs))


def torchscript(repository, task, inputs):
    network = Positional(CLASSES[task].from_pretrained(repository), list(inputs)).eval()
    options = {"input_names": list(inputs), "dynamic_axes": dynamic_axes(inputs)}
    torch.onnx.export(network, tuple(inputs.values()), MODEL, dynamo=False, **options)


torch.manual_seed(0)
Path("model").mkdir()
network, exporter = NETWORKS[sys.argv[1]], sys.argv[2]
inputs = example(*network)
{f.__name__: f for f in (optimum, dynamo, torchscript)}[exporter](*network, inputs)
np.savez("inputs.npz", **{name: x.numpy() for name, x in inputs.items()})
