"""The words, the arithmetic and the carrying of boxes, each alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit import KpukitError, Sample
from kpukit.core.geometry import overlaps
from kpukit.inference.decode import sigmoid
from kpukit.labelling import choosing
from kpukit.labelling.boxes import decide, propose, with_best_boxes_sure
from kpukit.labelling.calibration import lowered_for_crowds
from kpukit.labelling.carrying import carry_boxes
from kpukit.labelling.logistic import fit_logistic
from kpukit.labelling.words import read_words
from kpukit.media.pictures import write_picture
from support import videos

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("cup, red ball", {"cup": ("cup",), "red ball": ("red ball",)}),
        (" 'Cup' ；red_ball,", {"Cup": ("cup",), "red_ball": ("red ball",)}),
        ("cup = a mug OR teacup", {"cup": ("mug", "teacup")}),
        (["cup=mug", "CUP=glass|TeaCup"], {"cup": ("mug", "glass", "tea cup")}),
        ("mug or teacup", {"mug": ("mug", "teacup")}),
        ({"杯子": "cup", "pet": ["cat", "dog"]}, {"杯子": ("cup",), "pet": ("cat", "dog")}),
    ],
)
def test_what_people_type_is_understood(typed, expected):
    assert read_words(typed) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (" , ", "names nothing"),
        ("cup=", "cannot be read"),
        ("a=b=c", "cannot be read"),
        ("杯子", "only English"),
        ("cup?", "question mark"),
        ([f"w{number}" for number in range(101)], "over 100"),
    ],
)
def test_a_mistake_is_named(typed, message):
    with pytest.raises(KpukitError, match=message):
        read_words(typed)


@given(st.text("ab =,|'_\t?é", max_size=12))
def test_any_text_gives_named_classes_with_words_or_a_clear_error(typed):
    try:
        words = read_words(typed)
    except KpukitError as error:
        assert "`find`" in str(error)
    else:
        assert all(name and name == name.strip() and phrases and all(phrases) for name, phrases in words.items())


@given(seeds)
def test_logistic_regression_ends_where_the_gradient_is_flat(seed):
    rng = np.random.default_rng(seed)
    features, offsets, weights = rng.normal(size=(60, 3)), rng.normal(-3, 4, 60), rng.uniform(1, 3, 60)
    truth = features[:, 0] > rng.normal(size=60)
    coefficients = fit_logistic(features, truth, weights, offsets, penalty=1)
    errors = weights * (sigmoid(offsets + features @ coefficients[:-1] + coefficients[-1]) - truth)
    assert abs(errors @ features + coefficients[:-1]).max() < 0.3


@given(seeds)
def test_each_box_is_in_the_picture_and_sure_ones_reach_their_threshold(seed):
    rng = np.random.default_rng(seed)
    xyxy = np.sort(rng.uniform(-0.2, 1.2, (30, 2, 2)).clip(0, 1), axis=1).reshape(-1, 4)
    thresholds = rng.uniform(0.05, 0.9, 3)
    (boxes,) = decide([propose(xyxy, rng.normal(-3, 3, (30, 3)))], thresholds, np.zeros(3, bool))
    assert ((boxes.xyxy > -1e-9) & (boxes.xyxy < 1 + 1e-9)).all() and (boxes.sizes > 0).all()
    assert (boxes.sure.scores >= thresholds[boxes.sure.classes]).all()


@pytest.mark.parametrize(
    ("other", "logit", "doubtful"),
    [
        ([0.6, 0.1, 0.9, 0.5], 0, [False, False]),  # another object
        ([0.1, 0.1, 0.3, 0.3], 0, [False, True]),  # a part of the first
        ([0.8, 0.8, 0.85, 0.85], 2, [False, True]),  # a speck
        ([0.6, 0.1, 0.9, 0.5], -1.5, [False, True]),  # just under the threshold
        ([0.6, 0.1, 0.9, 0.5], -4, [False]),
        ([0.1, 0.1, 0.5, 0.55], 2, [False]),  # the same object
    ],
)
def test_which_boxes_are_doubtful(other, logit, doubtful):
    proposals = propose(np.array([[0.1, 0.1, 0.5, 0.5], other]), np.array([[3.0], [logit]]))
    assert decide([proposals], np.array([0.3]), np.array([False]))[0].doubtful.tolist() == doubtful


@pytest.mark.parametrize(("clear_pictures", "doubtful"), [(1, [True]), (9, [False])])
def test_a_near_miss_is_sure_only_among_pictures_that_nearly_all_show_the_object(clear_pictures, doubtful):
    logits = [3.0] * clear_pictures + [-6.0, -1.0]
    proposals = [propose(np.array([[0.1, 0.1, 0.5, 0.5]]), np.array([[logit]])) for logit in logits]
    *_, empty, near_miss = with_best_boxes_sure(decide(proposals, np.array([0.4]), np.array([False])))
    assert (len(empty.scores), near_miss.doubtful.tolist()) == (0, doubtful)


def test_a_crowd_gets_as_many_sure_boxes_as_the_examples_have(tmp_path):
    xyxy = np.array([[x, 0, x + 0.1, 1] for x in np.arange(8) / 8])
    proposals = propose(xyxy, np.linspace(2, -2, 8)[:, None])
    example = Sample(tmp_path, (1, 1), xyxy[:6], np.zeros(6, int))
    assert (proposals.scores >= lowered_for_crowds(np.array([0.5]), [example], [proposals])).sum() == 6


def test_the_next_pictures_to_label_are_of_kinds_that_have_no_label_yet():
    looks = np.repeat(np.eye(4), [20, 9, 5, 3], axis=0)
    chosen = choosing.next_to_label(looks, np.zeros(len(looks)), np.eye(4)[:1])
    assert (looks[chosen[:3]].argmax(axis=1).tolist(), len(set(chosen))) == ([1, 2, 3], 10)


def test_of_many_labelled_pictures_the_examples_include_the_rarest_class(tmp_path):
    samples = [Sample(tmp_path, (9, 9), [[0, 0, 1, 1]], [int(number == 44)]) for number in range(45)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choosing, "MOST_EXAMPLES", 3)
        examples = choosing.examples_among(samples, unlabelled=100)
    assert sorted(sample.classes[0] for sample in examples) == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "boxed", "by_person", "expected"),
    [
        ("clip_{:07d}ms", (0, 4), False, "sure"),
        ("clip_{:07d}ms", (0,), False, "doubtful"),
        ("20260101-120000_{:04d}", (4,), True, "sure"),
        ("IMG_{:04d}", (0, 4), False, "none"),
    ],
)
def test_boxes_are_carried_along_a_video(tmp_path, name, boxed, by_person, expected):
    frames = []
    for number in range(5):
        path = tmp_path / f"{name.format(number)}.png"
        write_picture(path, videos.frame(number))
        boxes = [videos.square_at(number)] if number in boxed else []
        reviewed = by_person and bool(boxes)
        frames.append(Sample(path, videos.SIZE, boxes, [0] * len(boxes), reviewed=reviewed, from_words=not reviewed))
    middle = carry_boxes(frames).get(frames[2], frames[2])
    assert middle.ignored.tolist() == {"sure": [False], "doubtful": [True], "none": []}[expected]
    assert (overlaps(middle.boxes, np.array([videos.square_at(2)])) > 0.8).all()


def test_no_box_is_carried_across_a_cut(tmp_path):
    paths = [tmp_path / f"frame{number}.png" for number in range(2)]
    for number, path in enumerate(paths):
        write_picture(path, videos.frame(40 * number, seed=5 * number))
    first = Sample(paths[0], videos.SIZE, [videos.square_at(0)], [0])
    assert carry_boxes([first, Sample(paths[1], videos.SIZE, reviewed=False, from_words=True)]) == {}
