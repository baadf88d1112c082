import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from kpukit import KpukitError
from kpukit.data.load import load_dataset
from kpukit.media import pictures
from kpukit.media.pictures import read_header, read_picture
from support.datasets import BOX, SIZE, YOLO_ROW, boxes_of, kinds, pattern, stems, voc, voc_object, write_files

GREY = pattern(1).convert("L")


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def stored(upright, orientation):
    """The pixels that a camera would store under this EXIF orientation."""
    turned = upright.copy()
    turned.info["exif"] = exif({6: 8, 8: 6}.get(orientation, orientation))
    return Image.fromarray(np.asarray(ImageOps.exif_transpose(turned)))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.JPG", GREY),
        ("palette.png", GREY.convert("P")),
        ("alpha.png", GREY.convert("RGBA")),
        ("deep.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)),
        ("deep.tiff", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)),
        ("cmyk.jpg", GREY.convert("CMYK")),
        ("phone.HEIC", GREY.convert("RGB")),
    ],
)
def test_every_kind_of_picture_gives_the_same_pixels_and_boxes(tmp_path, name, image):
    write_files(tmp_path, {name: image, name.split(".")[0] + ".txt": YOLO_ROW, "classes.txt": "cat"})
    picture = read_picture(tmp_path / name)
    assert (picture.shape, picture.dtype) == ((100, 200, 3), np.uint8)
    assert np.abs(picture - np.asarray(GREY, int)[..., None]).mean() < 3
    assert boxes_of(load_dataset(tmp_path)) == [("cat", *BOX)]


def test_transparency_becomes_white(tmp_path):
    Image.new("RGBA", SIZE).save(tmp_path / "a.png")
    assert read_picture(tmp_path / "a.png").min() == 255


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_pictures_are_turned_upright(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    stored(pattern(1), orientation).save(path, exif=exif(orientation))
    assert read_header(path).size == SIZE
    assert np.abs(read_picture(path) - np.asarray(pattern(1), int)).mean() < 6


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("tool_turned_it", [True, False])
def test_boxes_follow_a_photo_stored_on_its_side(tmp_path, orientation, tool_turned_it):
    upright = Image.new("L", SIZE)
    upright.paste(255, BOX)
    sideways = stored(upright, orientation)
    sideways.save(tmp_path / "a.jpg", exif=exif(orientation))
    shown = upright if tool_turned_it else sideways
    write_files(tmp_path, {"a.xml": voc(voc_object(box=shown.getbbox()), size=shown.size)})
    assert boxes_of(load_dataset(tmp_path)) == [("cat", *BOX)]


@pytest.mark.parametrize(("orientation", "shape"), [(1, (300, 400, 3)), (6, (400, 300, 3))])
def test_a_large_photo_is_decoded_small_but_still_fills_the_frame(tmp_path, orientation, shape):
    Image.new("RGB", (1600, 1200)).save(tmp_path / "a.jpg", exif=exif(orientation))
    assert read_picture(tmp_path / "a.jpg", at_least=(320, 240)).shape == shape


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_pictures_cut_short_are_left_out_but_trailing_bytes_do_no_harm(tmp_path, suffix):
    whole = (write_files(tmp_path, {f"a.{suffix}": None}) / f"a.{suffix}").read_bytes()
    files = {f"b.{suffix}": whole[: len(whole) // 2], f"c.{suffix}": b"", f"d.{suffix}": whole + b"maker's notes"}
    dataset = load_dataset(write_files(tmp_path, files | {f"{name}.xml": voc(voc_object()) for name in "abcd"}))
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a", "d"]}, ["unreadable"] * 2)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("lost", [1, 2, 20])
def test_a_jpeg_short_of_its_end_is_read(tmp_path, lost, progressive):
    path = tmp_path / "a.jpg"
    pattern(1).save(path, progressive=progressive)
    whole = read_picture(path)
    path.write_bytes(path.read_bytes()[:-lost])
    assert read_header(path).size == SIZE
    assert np.abs(read_picture(path).astype(int) - whole)[:80].max() <= 2


def with_text_for_a_fraction():
    """EXIF that turns the picture, and gives its resolution as text, as GIMP does to an iPhone's notes."""
    orientation = struct.pack("<HHLHH", 0x0112, 3, 1, 6, 0)
    resolution = struct.pack("<HHL4s", 0x011A, 2, 4, b"1/2")
    return b"Exif\0\0II*\0" + struct.pack("<LH", 8, 2) + orientation + resolution + bytes(4)


@pytest.mark.parametrize(("notes", "orientation"), [(with_text_for_a_fraction(), 6), (b"Exif\0\0II*\0\xff", 1)])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_odd_exif_notes_do_no_harm(tmp_path, suffix, notes, orientation):
    path = tmp_path / f"a.{suffix}"
    stored(pattern(1), orientation).save(path, exif=notes)
    with pictures.whole_picture(path) as whole:
        readings = [read_picture(path), np.array(whole), np.array(pictures.read_cutout(path))[..., :3]]
    for pixels in readings:
        assert np.abs(pixels - np.asarray(pattern(1), int)).mean() < 6


def test_damaged_pictures_do_not_stop_predict_and_are_named(tmp_path, run_cli):
    whole = (write_files(tmp_path, {"d.jpg": None}) / "d.jpg").read_bytes()
    pointer = "version https://git-lfs.github.com/spec/v1"
    write_files(tmp_path, {"a.jpg": whole[: len(whole) // 2], "b.jpg": pointer, "c.jpg": whole[:-20]})
    result = run_cli("predict", "demo", tmp_path, "--json")
    assert result.exit_code == 1
    assert ["c.jpg" in line or "d.jpg" in line for line in result.stdout.splitlines()] == [True, True]
    assert "a.jpg cannot be read as a picture (image file is truncated" in result.stderr
    assert "b.jpg cannot be read as a picture (a Git LFS pointer" in result.stderr


def test_a_picture_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(KpukitError, match="megapixels"):
        read_picture(write_files(tmp_path, {"a.png": None}) / "a.png")


@pytest.mark.parametrize("wanted", [(48, 48), (320, 240)])
def test_a_phones_photo_that_is_wanted_small_comes_at_the_cameras_size(tmp_path, wanted):
    Image.new("RGB", (2400, 1200), "white").save(tmp_path / "photo.jpg")
    np.testing.assert_array_equal(read_picture(tmp_path / "photo.jpg", wanted), np.full((160, 320, 3), 255))
