"""Stand-ins for the labelling model: one that knows coloured discs, and the files of a tiny OWL-ViT."""

import json

import cv2
import numpy as np
from safetensors.numpy import save_file

from kpukit.labelling.candidates import Candidates
from kpukit.labelling.tokenizer import BYTE_LETTERS
from kpukit.media.pictures import write_picture
from support.datasets import labelme, write_files
from support.scenes import backdrop

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
KNOWN_WORDS = ("red", "green")  # it sees blue discs too, but has no word for them
SIZE = (160, 120)
_WIDTH = 8
_BACKGROUND = 3


class DiscFinder:
    """A `Finder` that gives a box for each coloured disc, a weaker one for each dim disc, and a grid of empty boxes."""

    identity = "discs"
    input_size = SIZE

    def __init__(self):
        self.looks = 0

    def look(self, picture):
        self.looks += 1
        size = np.tile(picture.shape[1::-1], 2)
        corners = np.stack(np.meshgrid(np.arange(4), np.arange(4)), axis=-1).reshape(-1, 2) / 4
        rows = [(np.concatenate([corner, corner + 0.25]), _BACKGROUND, 0) for corner in corners]
        for channel in range(3):
            lead = picture[..., channel].astype(int) - np.delete(picture, channel, axis=2).max(axis=2)
            _, regions, stats, _ = cv2.connectedComponentsWithStats((lead > 100).astype(np.uint8))
            for region, (x, y, w, h, area) in enumerate(stats[1:], 1):
                if area > 50:
                    strength = np.median(lead[regions == region]) / 190
                    rows.append((np.array([x, y, x + w, y + h]) / size, channel, strength))
        embeddings = np.random.default_rng(int(picture.sum())).normal(0, 0.02, (len(rows), _WIDTH))
        for embedding, (_, channel, strength) in zip(embeddings, rows, strict=True):
            embedding[channel] += strength
            embedding[_BACKGROUND] += 1 - strength
        ones = np.ones(len(rows))
        return Candidates(np.array([row[0] for row in rows]), embeddings, -0.85 * ones, 8 * ones)

    def embed(self, phrases):
        places = [next((n for n, word in enumerate(KNOWN_WORDS) if word in each), _WIDTH - 1) for each in phrases]
        return np.eye(_WIDTH, dtype=np.float32)[places]


def disc_photos(folder, colours, labelled=0, name=None):
    """A picture of one disc for each colour. The first few get a person's label. Gives the boxes by file name."""
    boxes = {}
    for number, colour in enumerate(colours):
        rng = np.random.default_rng(number)
        picture = backdrop(rng, SIZE)
        x, y = int(rng.integers(30, 130)), int(rng.integers(30, 90))
        path = folder / f"{number}x.png"
        boxes[path.name] = [x - 20, y - 20, x + 21, y + 21]
        if colour:
            cv2.circle(picture, (x, y), 20, COLOURS.get(colour, colour), cv2.FILLED)
        write_picture(path, picture)
        if number < labelled:
            shape = {"label": name or colour, "points": [boxes[path.name][:2], boxes[path.name][2:]]}
            document = labelme(shape, path=path.name) | {"imageWidth": SIZE[0], "imageHeight": SIZE[1]}
            write_files(folder, {f"{number}x.json": document})
    return boxes


def tiny_owlvit(folder, merges=("c u", "cu p</w>"), width=64, grid=4, patch=8):
    """The files of an OWL-ViT with one layer of random weights in each transformer."""
    letters = list(BYTE_LETTERS.values())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), *(merge.replace(" ", "") for merge in merges)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vision, text = "owlvit.vision_model", "owlvit.text_model"
    shapes = {
        f"{vision}.embeddings.class_embedding": (width,),
        f"{vision}.embeddings.patch_embedding.weight": (width, 3, patch, patch),
        f"{vision}.embeddings.position_embedding.weight": (grid * grid + 1, width),
        f"{text}.embeddings.token_embedding.weight": (len(tokens), width),
        f"{text}.embeddings.position_embedding.weight": (32, width),
        "owlvit.text_projection.weight": (width, width),
    }
    norms = ["layer_norm", f"{vision}.pre_layernorm", f"{vision}.post_layernorm", f"{text}.final_layer_norm"]
    outputs = {"box_head.dense0": width, "box_head.dense1": width, "box_head.dense2": 4, "class_head.dense0": width}
    outputs |= {"class_head.logit_shift": 1, "class_head.logit_scale": 1}
    for layer in (f"{vision}.encoder.layers.0", f"{text}.encoder.layers.0"):
        norms += [f"{layer}.layer_norm1", f"{layer}.layer_norm2"]
        parts = ["mlp.fc1", "mlp.fc2", *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out"))]
        outputs |= {f"{layer}.{part}": width for part in parts}
    for name, count in outputs.items():
        shapes |= {f"{name}.weight": (count, width), f"{name}.bias": (count,)}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    for name in norms:
        weights |= {f"{name}.weight": np.ones(width, np.float32), f"{name}.bias": np.zeros(width, np.float32)}

    vocabulary = json.dumps({token: number for number, token in enumerate(dict.fromkeys(tokens))})
    write_files(folder, {"vocab.json": vocabulary, "merges.txt": "\n".join(["#version: 0.2", *merges])})
    save_file(weights, folder / "model.safetensors")
    return folder
