"""Real inputs for each model, and what it means for two sets of answers to agree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pydoc_data.topics import topics

import numpy as np
import onnx
import skimage
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from compare import workloads
from harness import resnet
from harness.tensors import Tensor

Inputs = dict[str, Tensor]

_TEXTS = 40


@dataclass(frozen=True)
class Subject:
    model: Callable[[], onnx.ModelProto]
    samples: Callable[[], list[Inputs]]
    # Takes the reference's answers and another's.
    agreement: Callable[[Tensor, Tensor], str]
    clients: int


@cache
def photographs() -> list[Inputs]:
    """Eight photographs from scikit-image and scikit-learn: each whole, and its corners."""
    names = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field")
    pictures = [getattr(skimage.data, name)() for name in names]
    pictures += [skimage.data.stereo_motorcycle()[0], *load_sample_images().images]  # type: ignore[no-untyped-call]
    views = []
    for picture in pictures:
        side = min(picture.shape[:2]) * 3 // 4
        ends = (slice(side), slice(-side, None))
        views += [picture, *(picture[rows, columns] for rows in ends for columns in ends)]
    return [{"image": resnet.as_input(view)} for view in views]


def texts(tokens: int) -> list[Inputs]:
    """Paragraphs of prose from Python's language reference, each cut to `tokens`."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(tokens)
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    prose = (tokenizer.encode(part).ids for part in paragraphs if part[:1].isupper())
    distinct = dict.fromkeys(tuple(ids) for ids in prose if len(ids) == tokens)
    ones = np.ones((1, tokens), np.int64)
    return [
        {"input_ids": np.array([ids]), "attention_mask": ones, "token_type_ids": ones * 0}
        for ids in list(distinct)[:_TEXTS]
    ]


def same_classes(wanted: Tensor, found: Tensor) -> str:
    """Where the top class differs, says how close a call it was for the reference."""
    passed_over = wanted.max(1) - wanted[np.arange(len(wanted)), found.argmax(1)]
    same = f"top class {np.sum(wanted.argmax(1) == found.argmax(1))}/{len(wanted)}"
    return f"{same}, the rest tied within {passed_over.max():.1g}" if passed_over.any() else same


def same_embeddings(wanted: Tensor, found: Tensor) -> str:
    """Compares the mean of each text's token vectors, which is how the model is used."""

    def embeddings(states: Tensor) -> Tensor:
        means: Tensor = states.mean(1, dtype=np.float64)
        return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True))

    def neighbours(vectors: Tensor) -> Tensor:
        return np.asarray((vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(1))

    a, b = embeddings(wanted), embeddings(found)
    same = np.sum(neighbours(a) == neighbours(b))
    return f"nearest text {same}/{len(a)}, least cosine {(a * b).sum(1).min():.5f}"


def _minilm() -> onnx.ModelProto:
    return workloads.minilm().model


SUBJECTS = {
    "resnet18": Subject(resnet.resnet18, photographs, same_classes, clients=1),
    "resnet50": Subject(resnet.resnet50, photographs, same_classes, clients=1),
    "minilm-16": Subject(_minilm, partial(texts, 16), same_embeddings, clients=16),
    "minilm-128": Subject(_minilm, partial(texts, 128), same_embeddings, clients=4),
}
