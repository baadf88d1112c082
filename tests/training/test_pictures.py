"""What the network is shown and taught: augmentation, anchors and targets."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import load_dataset
from kpukit.core.geometry import overlaps
from kpukit.core.progress import SILENT
from kpukit.media.folders import natural_order
from kpukit.training import examples as store
from kpukit.training.augment import Augmenter
from kpukit.training.examples import Example, Examples
from kpukit.training.recipe import TrainOptions, make_plan
from kpukit.training.run_data import new_division
from kpukit.training.symmetry import ClassPredictions, SafeFlips, safe_flips
from kpukit.training.targets import assign, fit_anchors, shape_iou
from support.scenes import class_folders, detection_set

ANCHORS = np.array([(1, 1), (2, 2), (2, 4), (4, 2), (6, 6)], float)


@pytest.fixture(scope="module")
def lights(tmp_path_factory):
    dataset = load_dataset(detection_set(tmp_path_factory.mktemp("lights"), 20, ("green", "red")))
    return dataset.splits["train"], make_plan(dataset, TrainOptions(), pretrained=False)


@pytest.fixture(scope="module")
def augmenter(lights):
    return Augmenter(Examples(*lights, SILENT), lights[1])


@given(seed=st.integers(0, 10**6), strength=st.floats(0, 1), flip=st.booleans())
def test_boxes_and_colours_follow_the_objects(augmenter, seed, strength, flip):
    scene = augmenter.draw(
        np.random.default_rng(seed), SafeFlips((0, 1), True, True) if flip else SafeFlips(), strength
    )
    red, green, _ = np.moveaxis(scene.picture.astype(int), -1, 0)
    assert scene.picture.shape == (240, 320, 3)
    for box, label in zip(scene.xyxy[~scene.ignored], scene.classes[~scene.ignored], strict=True):
        x1, y1, x2, y2 = box.round().astype(int)
        own, other = (red, green) if label else (green, red)
        assert (own > 2 * other)[y1:y2, x1:x2].mean() > 0.55  # a disc fills 0.785 of its box


def test_a_handed_class_is_never_taught_from_a_mirror(lights):
    class HalfRed:
        """One picture with a handed object on its left, beside a symmetric one."""

        def __init__(self):
            picture = np.zeros((240, 320, 3), np.uint8)
            self.xyxy, self.classes = [np.float32([(100, 90, 150, 140), (170, 90, 220, 140)])], [np.array([0, 1])]
            self.example = Example(picture, self.xyxy[0], self.classes[0], np.zeros(2, bool))

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return self.example

    augmenter, rng = Augmenter(HalfRed(), lights[1]), np.random.default_rng(0)
    scenes = [augmenter.draw(rng, SafeFlips(mirrored=(1,)), 0.0) for _ in range(20)]
    seen = {(bool(scene.xyxy[0, 0] > scene.xyxy[1, 0]), *scene.classes.tolist()) for scene in scenes}
    assert seen == {(False, 0, 1), (True, -1, 1)}


def test_a_large_set_is_kept_compressed(lights, monkeypatch):
    raw = Examples(*lights, SILENT)
    monkeypatch.setattr(store, "RAW_BYTES", 0)
    packed = Examples(*lights, SILENT)
    assert sum(item.picture.nbytes for item in packed._items) < sum(item.picture.nbytes for item in raw._items) / 8
    assert cv2.PSNR(raw[3].picture, packed[3].picture) > 30


@given(st.lists(st.tuples(st.floats(2, 300), st.floats(2, 300)), min_size=1, max_size=3))
def test_anchors_cover_a_few_shapes(shapes):
    sizes = np.array(shapes * 10)
    anchors = fit_anchors(sizes, 5)
    assert anchors.shape == (5, 2)
    assert (np.diff(anchors.prod(1)) >= -1e-6).all()
    assert shape_iou(sizes, anchors).max(1).mean() > 0.4


def example(boxes, ignored=False):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Example(np.zeros((240, 320, 3), np.uint8), boxes, np.arange(len(boxes)), np.full(len(boxes), ignored))


@given(x=st.floats(0, 300), y=st.floats(0, 220), w=st.floats(3, 320), h=st.floats(3, 240))
def test_every_slot_of_a_box_can_predict_it(x, y, w, h):
    box = np.float32([x, y, min(x + w, 320), min(y + h, 240)])
    targets = assign([example([]), example(box)], ANCHORS, (20, 15))
    assert len(np.unique(targets.slots, axis=0)) == len(targets.slots) > 0
    assert (targets.slots[:, 0] == 1).all()
    cells = targets.slots[:, [2, 1]]
    centres, halves = targets.cxcywh[:, :2].clip(cells, cells + 1), targets.cxcywh[:, 2:] / 2
    reachable = overlaps(np.hstack([centres - halves, centres + halves]) * 16, box[None])
    assert reachable.max() == pytest.approx(1, abs=1e-3)
    assert reachable.min() > 0.81


def test_an_ignored_box_is_neither_object_nor_background():
    targets = assign([example([(32, 32, 60, 60)], ignored=True)], ANCHORS, (20, 15))
    assert len(targets.slots) == 0
    assert np.argwhere(targets.background_weights[0] == 0).tolist() == [[2, 2], [2, 3], [3, 2], [3, 3]]


def predictions(*rows):
    """Ten objects of each class, taken for each class with these probabilities."""
    return ClassPredictions(np.arange(len(rows)).repeat(10), np.repeat(rows, 10, 0), np.ones(10 * len(rows)))


SURE = predictions((0.9, 0.05, 0.05), (0.05, 0.9, 0.05), (0.05, 0.05, 0.9))
SWAPPED = predictions((0.05, 0.9, 0.05), (0.9, 0.05, 0.05), (0.05, 0.05, 0.9))
GUESSING = predictions((0.48, 0.48, 0.04), (0.48, 0.48, 0.04), (0.05, 0.05, 0.9))
ALWAYS_THE_COMMONER = predictions((0.8, 0.15, 0.05), (0.8, 0.15, 0.05), (0.05, 0.05, 0.9))


@pytest.mark.parametrize(
    ("plain", "mirrored", "safe"),
    [(SURE, SURE, (0, 1, 2)), (SURE, SWAPPED, (2,)), (GUESSING, GUESSING, (2,)), (*[ALWAYS_THE_COMMONER] * 2, (2,))],
)
def test_only_classes_known_in_a_mirror_are_mirrored(plain, mirrored, safe):
    assert safe_flips(SafeFlips(), plain, mirrored, plain, plain) == SafeFlips(safe, upside_down=False)


@pytest.mark.parametrize(
    ("upside_down", "sideways", "safe"),
    [(SURE, SURE, (True, True)), (SURE, SWAPPED, (True, False)), (SWAPPED, SURE, (False, False))],
)
def test_turning_needs_every_class(upside_down, sideways, safe):
    assert safe_flips(SafeFlips((0, 1, 2)), SURE, SURE, upside_down, sideways) == SafeFlips((0, 1, 2), *safe)


@given(st.lists(st.floats(1, 30, width=32), min_size=8, max_size=8))
def test_the_loss_measures_overlap_as_scoring_does(numbers):
    from kpukit.training.objectives import box_fit

    boxes = np.float32(numbers).reshape(2, 2, 1, 2)
    iou, misplacement = box_fit(*boxes[0], *boxes[1])
    corners = [np.hstack([centre - size / 2, centre + size / 2]) for centre, size in boxes]
    assert iou.numpy() == pytest.approx(overlaps(*corners)[0], abs=1e-4)
    assert (misplacement.numpy() == 0) == (numbers[:4] == numbers[4:])


def test_a_run_decodes_a_large_photograph_only_once(tmp_path, monkeypatch):
    data = class_folders(tmp_path, {"green": 6, "red": 6}, size=(800, 600))
    monkeypatch.setattr("kpukit.training.run_data.PHOTO_PIXELS", 1000)
    dataset = new_division(load_dataset(data), data, None, SILENT).dataset
    expected = [sample.read() for sample in load_dataset(data).samples]
    for sample in dataset.samples:
        sample.path.unlink()
    kept = [sample.read() for sample in sorted(dataset.samples, key=lambda sample: natural_order(str(sample.path)))]
    assert np.array_equal(kept, expected)
