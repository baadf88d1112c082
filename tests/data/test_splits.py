import numpy as np
import pytest
from PIL import Image

from kpukit import KpukitError
from kpukit.data import likeness
from kpukit.data.load import load_dataset
from kpukit.data.splits import with_validation
from support.datasets import pattern, stems, voc, voc_object, write_files

SMALL = (48, 36)


def split(tmp_path, pictures, seed=0):
    """Split a detection set of {stem: (picture, class)}."""
    files = {f"{stem}.png": picture for stem, (picture, _) in pictures.items()}
    files |= {f"{stem}.xml": voc(voc_object(name, (2, 2, 20, 20)), size=SMALL) for stem, (_, name) in pictures.items()}
    return with_validation(load_dataset(write_files(tmp_path, files)), seed)


def retaken(scene, take):
    noise = np.random.default_rng(take).normal(0, 4, (36, 48, 3))
    brightness = 1 - take % 5 / 20
    pixels = np.asarray(pattern(scene, SMALL)) * brightness + noise
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def test_near_duplicates_stay_together_whatever_their_names(tmp_path):
    made = stems(split(tmp_path, {str(n): (retaken(n % 20, n // 20), "cat") for n in range(80)}))
    train, val = ({int(stem) % 20 for stem in made[name]} for name in ("train", "val"))
    assert (2 <= len(val) <= 4, train & val) == (True, set())


@pytest.mark.parametrize("name", ["clip{}_{}", "clip{} ({})", "clip{}_jpg.rf.{}f"])
def test_bursts_named_alike_stay_together_whatever_they_show(tmp_path, name):
    made = stems(split(tmp_path, {name.format(10 + n // 5, n): (pattern(n, SMALL), "cat") for n in range(60)}))
    train, val = ({stem[:6] for stem in made[name]} for name in ("train", "val"))
    assert (1 <= len(val) <= 2, train & val) == (True, set())


def test_the_quick_search_finds_what_comparing_every_pair_does():
    rng = np.random.default_rng(0)
    scenes = rng.integers(0, 200, (150, likeness.SIDE, likeness.SIDE, 3))[rng.integers(150, size=600)]
    vectors = likeness.signatures(list((scenes + rng.integers(0, 29, scenes.shape)).astype(np.uint8)))
    alike = np.tril(vectors @ vectors.T, -1)
    expected = [(i, (row > row.max() - 1e-5).argmax()) for i, row in enumerate(alike) if row.max() > 0.98]
    assert 100 < len(expected) < 440
    assert [link[1:] for link in likeness.nearest_earlier(vectors, np.arange(600), 0.98)] == expected


def test_of_exact_copies_the_first_is_the_nearest():
    vectors = likeness.signatures([np.asarray(pattern(n % 37, (likeness.SIDE,) * 2)) for n in range(700)])
    assert [j for *_, j in likeness.nearest_earlier(vectors, np.arange(700), 0.98)] == [n % 37 for n in range(37, 700)]


def test_rare_classes_stay_in_train_and_reach_val_if_they_can(tmp_path):
    names = ["single", "pair", "pair"] + ["common"] * 37
    dataset = split(tmp_path, {str(n): (pattern(n, SMALL), name) for n, name in enumerate(names)})
    seen = {key: {dataset.labels[s.classes[0]] for s in samples} for key, samples in dataset.splits.items()}
    assert seen == {"train": {"single", "pair", "common"}, "val": {"pair", "common"}}


def test_adding_pictures_moves_no_other(tmp_path):
    held = []
    for count in (200, 202, 260):
        files = {f"{'ab'[n % 2]}/{n}x.png": pattern(n, SMALL) for n in range(count)}
        made = stems(with_validation(load_dataset(write_files(tmp_path, files))))
        assert 0.1 < len(made["val"]) / count < 0.2
        held.append({stem for stem in made["val"] if int(stem[:-1]) < 200})
    assert held[0] == held[1] == held[2]


def test_the_seed_decides(tmp_path):
    pictures = {str(n): (pattern(n, SMALL), "cat") for n in range(40)}
    assert stems(split(tmp_path, pictures)) == stems(split(tmp_path, pictures)) != stems(split(tmp_path, pictures, 1))


def test_one_video_for_each_class_is_cut_into_few_stretches(tmp_path):
    panoramas = {name: pattern(seed, (200, 36)) for seed, name in enumerate(["cup", "pen"])}
    files = {}
    for name, panorama in panoramas.items():
        for x in range(50):
            files[f"{name}/f{x}.png"] = panorama.crop((x, 0, x + 48, 36))
    dataset = with_validation(load_dataset(write_files(tmp_path, files)))
    for label in (0, 1):
        frames = [int(sample.path.stem[1:]) for sample in dataset.splits["val"] if sample.label == label]
        assert 4 <= len(frames) <= 20
        assert (np.diff(frames) > 1).sum() <= 1


def test_a_given_split_is_kept(tmp_path):
    dataset = load_dataset(write_files(tmp_path, {f"{s}/{c}/a.png": None for s in ("train", "val") for c in "xy"}))
    assert with_validation(dataset) is dataset


@pytest.mark.parametrize(("folder", "message"), [("train", "too few"), ("test", "no training pictures")])
def test_nothing_to_split(tmp_path, folder, message):
    with pytest.raises(KpukitError, match=message):
        with_validation(load_dataset(write_files(tmp_path, {f"{folder}/{name}/a.png": None for name in "xy"})))
