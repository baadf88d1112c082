"""OWL-ViT, the labelling model: one transformer describes a picture's boxes, and another describes words."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from PIL import Image
from safetensors import SafetensorError, safe_open

from kpukit.core.errors import KpukitError
from kpukit.core.files import file_digest
from kpukit.core.geometry import Floats, Picture, convert_boxes
from kpukit.inference.decode import sigmoid
from kpukit.labelling.candidates import Candidates, Embeddings
from kpukit.labelling.graph import Graph, Weights
from kpukit.labelling.model_files import WEIGHTS
from kpukit.labelling.tokenizer import Tokenizer

_VERSION = 1  # of the arithmetic here. Raise it with any change to what `look` gives, so that the cache is not used
_VISION, _TEXT = "owlvit.vision_model", "owlvit.text_model"
_HEADS = ("layer_norm", "box_head", "class_head")
_PATCH_KERNEL = f"{_VISION}.embeddings.patch_embedding.weight"
_PATCH_POSITIONS = f"{_VISION}.embeddings.position_embedding.weight"
_PIXEL_MEAN = 255 * np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
_PIXEL_DEVIATION = 255 * np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
_LOGIT_EPSILON = 1e-4  # as in the model's training
_DIGEST_LETTERS = 16


class OwlVit:
    """A `Finder` that runs on ONNX Runtime. Its sizes are read from its weights.

    Args:
        folder: Has the model's files, as Hugging Face keeps them.
        eight_bit: Whether pictures go through it in 8 bits. That is nearly twice as quick, and finds as much.

    Attributes:
        input_size: The square that a picture is fitted into.

    Raises:
        KpukitError: If the files are damaged, or are another kind of model's.
    """

    def __init__(self, folder: Path, eight_bit: bool = True) -> None:
        self._folder = folder
        self._eight_bit = eight_bit
        self._building = threading.Lock()
        with self._naming_damage():
            self._tokenizer = Tokenizer(folder)
            weights = self._read(_PATCH_KERNEL, _PATCH_POSITIONS)
            self._positions = weights[_PATCH_POSITIONS]  # the first is the class token's
            self._patch = weights[_PATCH_KERNEL].shape[-1]
        self._grid = math.isqrt(len(self._positions) - 1)
        self.input_size = (self._grid * self._patch,) * 2

    @cached_property
    def identity(self) -> str:
        """A digest of the weights, and the way that they are run."""
        digest = file_digest(self._folder / WEIGHTS)[:_DIGEST_LETTERS]
        return f"{digest}-{'int8' if self._eight_bit else 'float'}-{_VERSION}"

    def look(self, picture: Picture) -> Candidates:
        """Describe a picture. It keeps its shape, in the top left of the model's square, whose rest is not computed."""
        height, width = picture.shape[:2]
        columns, rows = (max(1, round(self._grid * side / max(width, height))) for side in (width, height))
        row, column = np.indices((rows, columns)).reshape(2, -1)
        positions = self._positions[np.concatenate([[0], 1 + row * self._grid + column])]
        with self._building:
            network = self._picture_network
        outputs = network.run(None, {"patches": self._patches(picture, columns, rows), "positions": positions})
        offsets, embeddings, shifts, scales = (output[0] for output in outputs)

        ones = np.ones_like(row)
        own_patches = np.column_stack([column + 1, row + 1, ones, ones]) / self._grid  # as the model was taught
        cxcywh = sigmoid(offsets + _logit(own_patches))
        xyxy = convert_boxes(cxcywh, "yolo", "voc", (self._grid / columns, self._grid / rows))
        return Candidates(xyxy.clip(0, 1).astype(np.float32), embeddings, shifts[:, 0], scales[:, 0] + 1)

    def embed(self, phrases: list[str]) -> Embeddings:
        """Describe some phrases.

        Raises:
            KpukitError: If one is too long for the model.
        """
        with self._naming_damage():
            weights = self._read(_TEXT, "owlvit.text_projection")
            token_vectors = weights[f"{_TEXT}.embeddings.token_embedding.weight"]
            positions = weights[f"{_TEXT}.embeddings.position_embedding.weight"]
            graph = Graph(weights)
            encoded = graph.encoder("tokens", f"{_TEXT}.encoder", causal=True)
            network = graph.session(["tokens"], [graph.layer_norm(encoded, f"{_TEXT}.final_layer_norm")])
            encodings = [self._tokenizer.encode(phrase) for phrase in phrases]

        lengths = np.array([len(numbers) for numbers in encodings])
        longest = lengths.max()
        if longest > len(positions):
            raise KpukitError(
                f"{phrases[lengths.argmax()]!r:.80} is too long for the labelling model. "
                "Use a few English words for each class, with commas between the classes."
            )
        padded = [numbers + [0] * (longest - len(numbers)) for numbers in encodings]  # no token sees those after it
        (states,) = network.run(None, {"tokens": token_vectors[padded] + positions[:longest]})
        at_ends = states[np.arange(len(phrases)), lengths - 1]
        embeddings = at_ends @ weights["owlvit.text_projection.weight"].T
        return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))

    @cached_property
    def _picture_network(self) -> InferenceSession:
        """It is built only when a picture is not in the cache."""
        with self._naming_damage():
            return _picture_network(self._read(_VISION, *_HEADS), self._eight_bit)

    def _patches(self, picture: Picture, columns: int, rows: int) -> Floats:
        """A batch of one picture, with a row of normalised pixels for each patch."""
        side = self._patch
        resized = Image.fromarray(picture).resize((columns * side, rows * side), Image.Resampling.BICUBIC)
        pixels = (np.asarray(resized, np.float32) - _PIXEL_MEAN) / _PIXEL_DEVIATION
        by_patch = pixels.reshape(rows, side, columns, side, 3).transpose(0, 2, 4, 1, 3)
        return by_patch.reshape(1, rows * columns, -1)

    def _read(self, *prefixes: str) -> Weights:
        with safe_open(self._folder / WEIGHTS, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(prefixes)]  # noqa: SIM118  (it is no dict)
            return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in names}

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise KpukitError(
                f"{self._folder} is not a whole OWL-ViT model ({cause}). Other kinds, such as OWLv2, cannot be used. "
                "Copy it again, or delete the folder and download it again."
            ) from error


def _picture_network(weights: Weights, eight_bit: bool) -> InferenceSession:
    """From patches and their positions to each patch's box offsets, embedding, shift and scale less one."""
    graph = Graph(weights)
    kernel = weights[_PATCH_KERNEL]
    class_token = weights[f"{_VISION}.embeddings.class_embedding"].reshape(1, 1, -1)
    tokens = graph.node("MatMul", "patches", kernel.reshape(len(kernel), -1).T)
    tokens = graph.node("Add", graph.node("Concat", class_token, tokens, axis=1), "positions")
    tokens = graph.encoder(
        graph.layer_norm(tokens, f"{_VISION}.pre_layernorm"), f"{_VISION}.encoder", eight_bit=eight_bit
    )
    tokens = graph.layer_norm(tokens, f"{_VISION}.post_layernorm")

    whole_picture = graph.node("Slice", tokens, [0], [1], [1])
    patches = graph.node("Slice", tokens, [1], [len(weights[_PATCH_POSITIONS])], [1])
    features = graph.layer_norm(graph.node("Mul", patches, whole_picture), "layer_norm")

    hidden = graph.node("Gelu", graph.dense(features, "box_head.dense0"))
    hidden = graph.node("Gelu", graph.dense(hidden, "box_head.dense1"))
    outputs = [
        graph.dense(hidden, "box_head.dense2"),
        graph.node("LpNormalization", graph.dense(features, "class_head.dense0")),
        graph.dense(features, "class_head.logit_shift"),
        graph.node("Elu", graph.dense(features, "class_head.logit_scale")),
    ]
    return graph.session(["patches", "positions"], outputs)


def _logit(fractions: Floats) -> Floats:
    return np.log(fractions + _LOGIT_EPSILON) - np.log1p(_LOGIT_EPSILON - fractions)
