import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

import kpukit
from kpukit.data.load import load_dataset
from kpukit.data.synth import scenes
from kpukit.data.synth.artwork import read_artwork, write_sheet
from kpukit.data.synth.signs import draw_signs
from kpukit.media.pictures import read_picture
from support.datasets import boxes_of, write_files


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    return draw_signs(tmp_path_factory.mktemp("signs"))


@pytest.fixture
def bare(monkeypatch):
    """Scenes of nothing but the signs, on black."""
    monkeypatch.setattr(scenes, "backdrop", lambda *_: np.zeros((240, 320, 3), np.uint8))
    monkeypatch.setattr(scenes, "_photographed", lambda picture, _: picture)
    for name in ("draw_decoy", "_draw_paper", "_draw_thumb"):
        monkeypatch.setattr(scenes, name, lambda *_: None)


def test_two_signs_differ_only_by_direction_and_two_only_by_colour(signs):
    left, right, red, green = (read_picture(signs / f"{n}.png").astype(int) for n in ("left", "right", "red", "green"))
    assert np.abs(left - right[:, ::-1]).mean() < 2 < np.abs(left - right).mean()
    assert ((red == 255).all(axis=2) == (green == 255).all(axis=2)).all()
    assert (red[250, 250].argmax(), green[250, 250].argmax()) == (0, 1)


def test_paper_shows_inside_a_line_drawing_and_the_room_round_it(tmp_path):
    ring = Image.new("RGBA", (320, 320))
    ImageDraw.Draw(ring).ellipse((0, 0, 319, 319), outline="black", width=20)
    (artwork,) = read_artwork(write_files(tmp_path, {"ring.png": ring}))["ring"]
    middle, line, corner = (artwork.mipmaps[0][y, x].tolist() for x, y in ((160, 160), (10, 160), (30, 30)))
    assert (middle, line, corner) == ([255, 255, 255, 255], [0, 0, 0, 255], [0, 0, 0, 0])


def test_boxes_hug_the_sign_and_it_is_never_mirrored(tmp_path, bare):
    card = Image.new("RGBA", (300, 200))  # with a transparent margin
    card.paste("red", (50, 40, 150, 160))
    card.paste("blue", (150, 40, 250, 160))
    artwork, rng = read_artwork(write_files(tmp_path, {"flag.png": card})), np.random.default_rng(0)
    for _ in range(40):
        picture, (box,), _ = scenes.draw_scene(artwork, rng, signs=1)
        drawn = np.array(Image.fromarray(picture.max(axis=2) > 70).getbbox())
        inside = (box > 0).all() and (box[2:] < (320, 240)).all()
        assert not inside or np.abs(drawn - box).max() < 2.5
        lead = picture[..., 0].astype(int) - picture[..., 2]
        assert np.nonzero(lead > 50)[1].mean() < np.nonzero(lead < -50)[1].mean()


@pytest.mark.parametrize("name", ["house.png", "house.jpg"])
def test_a_paint_programs_white_canvas_is_no_part_of_the_card(tmp_path, name):
    canvas = Image.new("RGB", (1152, 648), "white")
    canvas.paste("yellow", (100, 50, 300, 450))
    (artwork,) = read_artwork(write_files(tmp_path, {name: canvas}))["house"]
    assert artwork.mipmaps[0].shape[:2] == pytest.approx((320, 160), abs=4)


def test_a_cut_out_keeps_its_white_border(tmp_path):
    card = Image.new("RGBA", (400, 400))
    card.paste("white", (0, 100, 400, 300))
    card.paste("red", (150, 150, 250, 250))
    (artwork,) = read_artwork(write_files(tmp_path, {"plate.png": card}))["plate"]
    assert artwork.mipmaps[0].shape[:2] == (160, 320)


def test_the_sheet_names_a_class_that_has_accents(tmp_path):
    def page_of(name):
        cards = write_files(tmp_path / name, {f"{name}.png": Image.new("RGB", (9, 9), "red")})
        write_sheet(read_artwork(cards), cards / "sheet.pdf")
        return (cards / "sheet.pdf").read_bytes().partition(b"endstream")[0].partition(b"stream")[2]

    assert page_of("école") == page_of("ecole") != page_of("学校")


def test_an_svg_is_refused_until_its_png_is_beside_it(tmp_path):
    cards = write_files(tmp_path, {"left.png": None, "stop.svg": b"<svg/>"})
    with pytest.raises(kpukit.KpukitError, match=r"Save it as stop\.png"):
        read_artwork(cards)
    assert list(read_artwork(write_files(cards, {"stop.png": None}))) == ["left", "stop"]


def test_each_box_has_its_own_signs_class(tmp_path, bare):
    cards = {f"{index}.png": Image.new("RGB", (50, 50), name) for index, name in enumerate(["red", "lime", "blue"])}
    artwork, rng = read_artwork(write_files(tmp_path, cards)), np.random.default_rng(0)
    for _ in range(20):
        picture, boxes, classes = scenes.draw_scene(artwork, rng, signs=3)
        xs, ys = ((boxes[:, :2] + boxes[:, 2:]) / 2).astype(int).T
        assert picture[ys, xs].argmax(axis=1).tolist() == classes.tolist()


def test_the_set_loads_back_and_a_seed_repeats_it(tmp_path, signs):
    made = kpukit.synth(signs, tmp_path / "a", 60)
    read = load_dataset(tmp_path / "a")
    assert (read.labels, read.problems) == (("danger", "green", "left", "red", "right", "stop"), ())
    assert {split: len(samples) for split, samples in read.splits.items()} == {"train": 48, "val": 6, "test": 6}
    assert np.array([b[1:] for b in boxes_of(read)]) == pytest.approx(
        np.array([b[1:] for b in boxes_of(made)]), abs=0.02
    )
    assert {len(sample.boxes) for sample in read.splits["train"]} >= {0, 1, 2, 3}
    first = [
        d.splits["train"][0].path.read_bytes()
        for d in (made, *(kpukit.synth(str(signs), str(tmp_path / str(s)), 10, s) for s in (0, 1)))
    ]
    assert first[0] == first[1] != first[2]


def test_own_backgrounds_several_pictures_of_a_class_and_the_sheet(tmp_path, run_cli):
    cards = write_files(
        tmp_path / "cards", {f"猫/{n}.jpg": None for n in range(6)} | {"thin.png": Image.new("RGB", (900, 2))}
    )
    room = write_files(tmp_path / "room", {"wall.jpg": Image.new("RGB", (500, 900), "lime")})
    assert run_cli("synth", cards, tmp_path / "out", "--count", 20, "--backgrounds", room).exit_code == 0
    dataset = load_dataset(tmp_path / "out")
    colours = [np.median(read_picture(sample.path), axis=(0, 1)) for sample in dataset.splits["train"]]
    assert dataset.labels == ("thin", "猫")
    assert sum(green > 2 * max(red, blue) for red, green, blue in colours) >= 8
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "out/cards.pdf").read_bytes())) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [({}, "named after its class"), ({"a.png": Image.new("RGBA", (9, 9))}, "transparent"), ({"a.png": b"x"}, "a.png")],
)
def test_bad_artwork(tmp_path, run_cli, files, message):
    result = run_cli("synth", write_files(tmp_path / "cards", files), tmp_path / "out")
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (1, True, False)


@pytest.mark.parametrize(("name", "value"), [("seed", -1), ("turn", -5), ("turn", 200), ("smallest", 0)])
def test_a_number_out_of_range_is_named(tmp_path, signs, name, value):
    with pytest.raises(kpukit.KpukitError, match=f"`{name}` is {value}"):
        kpukit.synth(signs, tmp_path / "out", **{name: value})
