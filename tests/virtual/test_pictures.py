import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kpukit.inference.pixels import through_565
from kpukit.virtual.maixpy import drawing
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.rgb565 import RGB565, to_rgb, to_rgb565
from support.models import squares
from support.scripts import CAMERA, Table, ending, run, variables

NOISE = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)


def test_every_pixel_survives_a_trip_through_rgb():
    every = np.arange(1 << 16, dtype=RGB565)
    assert np.array_equal(to_rgb565(to_rgb(every)), every)
    assert [drawing.to_pixel(rgb) for rgb in ((255, 0, 0), (0, 255, 0), (0, 0, 999))] == [0x00F8, 0xE007, 0x1F00]


@given(st.integers(-20, 20), st.integers(-20, 20), st.integers(1, 30), st.integers(1, 30), st.integers(1, 4))
def test_drawing_off_the_edge_is_only_clipped(x, y, width, height, thickness):
    small, large = np.zeros((10, 12), np.uint8), np.zeros((100, 100), np.uint8)
    for canvas, shift in ((small, 0), (large, 40)):
        drawing.rectangle(canvas, x + shift, y + shift, width, height, 1, thickness)
        drawing.text(canvas, x + shift, y + shift, "a\né", 2, thickness / 2, (0, 2), mono=False)
        drawing.paste(canvas, NOISE[:3, :width, 0], x + shift, y + shift)
    assert np.array_equal(small, large[40:50, 40:52])


def view(setup, expected):
    """A probe of all the pixels that a snapshot has after `setup`."""
    look = "sensor.skip_frames(2); print(binascii.crc32(sensor.snapshot().to_bytes()))"
    again = "sensor.set_framesize(sensor.QVGA); sensor.set_vflip(0); sensor.set_hmirror(0)"
    return f"import binascii; {setup}; {look}; {again}", str(zlib.crc32(to_rgb565(expected).tobytes()))


def takes(call, milliseconds):
    """A probe of whether a call takes so long, to within a tenth."""
    timed = f"start = time.ticks_us(); {call}; took = time.ticks_us() - start"
    return f"{timed}; assert abs(took / {milliseconds * 1000} - 1) < 0.1, took", ""


PROBES = Table(
    [
        view("pass", NOISE),
        view("sensor.set_vflip(1)", NOISE[::-1]),
        view("sensor.set_hmirror(1)", NOISE[:, ::-1]),
        view("sensor.set_framesize(sensor.B128X128)", NOISE[:128, :128]),
        view("sensor.set_framesize(sensor.B240X240)", NOISE[:, 40:280]),
        view("sensor.set_windowing((224, 224))", NOISE[8:232, 48:272]),
        ("sensor.run(0)\ntry: sensor.snapshot()\nfinally: sensor.run(1)", "RuntimeError: Sensor timeout!"),
        ("sensor.set_pixformat(sensor.JPEG)", "OSError: Pixel format is not supported!"),
        ("sensor.set_windowing((100, 100))", "ValueError: value must be multiple of 8"),
        ("sensor.set_windowing((328, 8))", "ValueError: The selected window is outside"),
        ("image.Image().draw_rectangle(1.5, 2, 3, 4)", "TypeError: can't convert float to int"),
        ("image.Image().draw_rectangle(1, 2, 3)", "OSError: Not enough positional arguments!"),
        ("image.Image().draw_string(0, 0, 5)", "TypeError: can't convert 'int' object to str"),
        ("image.Image().compress().clear()", "OSError: Image format is not supported"),
        ("image.Image('startup.jpg')", "OSError: [Errno 5] EIO"),
        ("kept = [image.Image() for _ in range(4)]", "MemoryError: Out of normal MicroPython Heap"),
        ("image.Image().find_blobs([])", "", "Fault: Image.find_blobs is not simulated"),
        ("lcd.draw_string(0, 0, 'a')", "ValueError: not init"),
        ("lcd.rotation(2)", None, "Fault: lcd.rotation before lcd.init"),
        ("lcd.init(); lcd.fill_rectangle(0, 0, 320, 10, 0)", "ValueError: arg error"),
        ("print(image.Image(size=(4, 2)).to_grayscale())", '{"w":4, "h":2, "type"="grayscale", "size":8}'),
        ("print(image.Image().draw_rectangle(0, 0, 4, 4, (255, 0, 0)).cut(3, 0, 8, 8).get_pixel(0, 3))", "(255, 0, 0)"),
        takes("image.Image(size=(128, 128)).pix_to_ai()", 1.45),
        ("sensor.set_framesize(sensor.UXGA)", "OSError: [Errno 12] ENOMEM"),
        ("sensor.reset(); sensor.snapshot()", "RuntimeError: Not init!"),
    ],
    CAMERA,
    NOISE,
)
OV2640_PROBES = Table(
    [
        view("pass", NOISE[:, ::-1]),
        view("sensor.set_hmirror(0); sensor.set_windowing((224, 224))", NOISE[:224, :224]),
    ],
    CAMERA,
    NOISE,
    camera="ov2640",
)


@PROBES.each
def test_the_mock_gives_what_the_table_says(probe):
    PROBES.check_mock(probe)


def test_the_real_image_gives_what_the_table_says():
    PROBES.check_real()


def test_an_ov2640_starts_mirrored_and_does_not_move_its_window():
    for probe in OV2640_PROBES.probes:
        OV2640_PROBES.check_mock(probe)
    OV2640_PROBES.check_real()


def test_v0_5_0_does_not_move_a_window():
    board = Board([NOISE], version=(0, 5, 0))
    image = variables(board, CAMERA, "sensor.set_windowing((224, 224)); img = sensor.snapshot()")["img"]
    assert bytes(image) == to_rgb565(NOISE[:224, :224]).tobytes()


@pytest.mark.parametrize(("dual", "kept"), [(False, (0, 0, 255)), (True, (255, 0, 0))])
def test_a_snapshot_is_a_view_of_a_frame_buffer(dual, kept):
    board = Board([squares(("red", 0, 0)), squares(("blue", 0, 0))])
    setup = CAMERA.replace("reset()", f"reset(dual_buff={dual})")
    assert variables(board, setup, "first = sensor.snapshot(); sensor.snapshot()")["first"].get_pixel(0, 0) == kept
    assert board.system_heap.used == 320 * 240 * 5 * (1 + dual)


@pytest.mark.parametrize(
    ("options", "source", "expected"),
    [
        ({"camera": None}, "", "OSError: Reset Failed"),
        ({}, "sensor.snapshot(); sensor.snapshot()", "RuntimeError: Sensor timeout!"),
        ({"build": "minimum"}, "image.Image().find_blobs([])", "AttributeError: 'Image' object has no attribute"),
        ({"build": "minimum"}, "image.Image().invert()", "AttributeError"),
    ],
)
def test_errors_of_other_boards(options, source, expected):
    assert ending(Board([NOISE, None], **options), CAMERA, source).startswith(expected)


def test_dropped_images_give_their_memory_back():
    board = Board()
    variables(board, "import image\nfor _ in range(10): img = image.Image()")
    assert board.gc_heap.used == 320 * 240 * 2


def test_a_call_with_no_effect_says_so_once():
    board = Board([NOISE])
    variables(board, CAMERA, "sensor.set_brightness(1); sensor.set_brightness(2); lcd.display(sensor.snapshot())")
    assert [note.split()[0] for note in board.notes] == ["sensor.set_brightness", "lcd.display"]
    assert board.screen.frames == []


def test_the_lcd_keeps_one_frame_for_each_snapshot():
    board = Board([("a", NOISE), ("b", squares())])
    loop = """
        lcd.init()
        while True:
            img = sensor.snapshot()
            lcd.display(img)
            lcd.display(img.draw_rectangle((10, 20, 30, 40), color=lcd.RED, tickness=5).draw_string(0, 200, "hi"))
    """
    assert run(board, CAMERA, loop).kind == "stopped"
    assert [(f.name, f.number, f.texts) for f in board.screen.frames] == [
        ("", 0, ()),
        ("a", 1, ("hi",)),
        ("b", 2, ("hi",)),
    ]
    last = board.screen.frames[-1].pixels
    red = (last == (255, 0, 0)).all(axis=2)
    assert red.sum() == red[20:60, 10:40].sum() == 30 * 40 - 28 * 38
    assert (last[200:212, :16] == 255).any()


def test_display_centres_and_crops_but_never_scales():
    board = Board([NOISE])
    variables(board, CAMERA, "lcd.init(); lcd.rotation(1); lcd.display(sensor.snapshot())")
    expected = np.zeros((320, 240, 3), np.uint8)
    expected[40:280] = through_565(NOISE[:, 40:280])
    assert np.array_equal(board.screen.pixels, expected)


@pytest.mark.parametrize("turn", ["lcd.mirror(1)", "lcd.direction(lcd.YX_RLUD)"])
def test_the_lcd_can_be_mirrored(turn):
    board = Board([NOISE])
    variables(board, CAMERA, "lcd.init()", turn, "lcd.display(sensor.snapshot())")
    assert np.array_equal(board.screen.pixels, through_565(NOISE[:, ::-1]))


def test_images_save_load_and_compress():
    board = Board([squares(("red", 16, 16))])
    steps = "sensor.snapshot().save('a.bmp'); jpeg = bytes(image.Image('a.bmp').compress(quality=90).to_bytes())"
    picture = Image.open(io.BytesIO(variables(board, CAMERA, steps)["jpeg"]))
    assert (picture.format, picture.size) == ("JPEG", (320, 240))
    assert picture.getpixel((24, 24)) == pytest.approx((255, 0, 0), abs=8)


def test_rotation_corr_turns_clockwise_about_the_middle_on_black():
    turn = "img = sensor.snapshot().rotation_corr(z_rotation=90.0, x_translation=5)"
    turned = variables(Board([NOISE]), CAMERA, turn)["img"]
    assert turned.get_pixel(165, 130) == tuple(through_565(NOISE)[120, 170])  # from right of the middle to below it
    assert turned.get_pixel(10, 120) == (0, 0, 0)
    assert "AttributeError" in ending(Board([NOISE], build="minimum"), CAMERA, turn)
