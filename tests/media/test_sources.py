import itertools

import numpy as np
import pytest
from PIL import Image

from kpukit import KpukitError
from kpukit.media.sources import camera_shots, frames

GREY = np.full((4, 6), 7, np.uint8)
RGB = np.full((4, 6, 3), 7, np.uint8)


@pytest.mark.parametrize("picture", [RGB, GREY, GREY[..., None], Image.fromarray(GREY)])
def test_any_picture_in_memory_is_one_rgb_frame(picture):
    [(name, pixels)] = frames(picture)
    assert (name, pixels.tolist()) == ("", RGB.tolist())


def test_a_camera_gets_names_gaps_and_a_large_photo_smaller(tmp_path):
    Image.new("RGB", (2560, 1920)).save(tmp_path / "big.jpg")
    photo, gap, named, bare = camera_shots([tmp_path, None, ("mine", GREY), RGB])
    assert (photo[0], photo[1].shape) == (str(tmp_path / "big.jpg"), (480, 640, 3))
    assert (gap, named[0], named[1].shape, bare.shape) == (None, "mine", RGB.shape, RGB.shape)
    assert next(frames(tmp_path))[1].shape == (1920, 2560, 3)


def test_a_list_is_checked_at_once_and_an_iterator_as_it_is_read(tmp_path):
    sources = [RGB, tmp_path / "gone.png"]
    with pytest.raises(KpukitError, match="does not exist"):
        camera_shots(sources)
    shots = camera_shots(itertools.cycle(sources))
    assert next(shots).shape == RGB.shape
    with pytest.raises(KpukitError, match="does not exist"):
        next(shots)
