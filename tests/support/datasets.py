"""Small data sets, written the way labelling tools write them."""

import json

import numpy as np
from PIL import Image

SIZE = (200, 100)
BOX = (20, 10, 120, 60)
YOLO_ROW = "0 0.35 0.35 0.5 0.5\n"  # BOX in a picture of SIZE


def pattern(seed, size=SIZE):
    """A picture that looks like no other seed's."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def write_files(root, files):
    """Write {relative path: content}: text, bytes, JSON data, a picture, or None for a picture of its own."""
    for seed, (name, content) in enumerate(files.items()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None or isinstance(content, Image.Image):
            (content or pattern(seed)).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


def voc_object(name="cat", box=BOX, extra=""):
    corners = "".join(f"<{tag}>{v}</{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def voc(*objects, filename="a.jpg", size=SIZE):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n<filename>{filename}</filename>\n{stated}\n{''.join(objects)}\n</annotation>\n"


def coco(annotations=({},), categories=((1, "cat"),), names=("a.jpg",)):
    """Each annotation is BOX on the first picture, but for what it overrides."""
    return {
        "images": [{"id": i, "file_name": name, "width": SIZE[0], "height": SIZE[1]} for i, name in enumerate(names)],
        "categories": [{"id": key, "name": name} for key, name in categories],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [20, 10, 100, 50]} | each for each in annotations],
    }


def labelme(*shapes, path="a.jpg"):
    """Each shape is BOX, but for what it overrides."""
    rectangle = {"label": "cat", "points": [BOX[:2], BOX[2:]], "shape_type": "rectangle", "group_id": None}
    return {"shapes": [rectangle | each for each in shapes], "imagePath": path, "imageWidth": 200, "imageHeight": 100}


def boxes_of(dataset):
    """Every box as (label, x1, y1, x2, y2), to a hundredth of a pixel."""
    return [
        (dataset.labels[index], *(round(float(value), 2) for value in box))
        for samples in dataset.splits.values()
        for sample in samples
        for index, box in zip(sample.classes, sample.boxes, strict=True)
    ]


def stems(dataset):
    return {split: [sample.path.stem for sample in samples] for split, samples in dataset.splits.items()}


def kinds(dataset):
    return sorted(problem.kind for problem in dataset.problems)
