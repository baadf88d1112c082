import struct

import numpy as np
import pytest

from kpukit.device.builds import BUILDS
from kpukit.device.models import read_model
from kpukit.inference.capture import capture
from kpukit.inference.model import Model
from kpukit.kmodel.layers import FullyConnected
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write
from kpukit.media.pictures import read_picture
from kpukit.virtual.maixpy.board import Board
from support.models import classifier, detector, squares
from support.scripts import CAMERA, Table, ending, run, variables

LOAD = "task = kpu.load(0x300000)"
YOLO = "kpu.init_yolo2(task, 0.5, 0.3, 5, (1, 1, 2, 2, 3, 3, 4, 4, 5, 5))"
FIND = "found = kpu.run_yolo2(task, sensor.snapshot())"
FORWARD = "fm = kpu.forward(task, sensor.snapshot())"
TWO_BOXES = "[((32, 48, 16, 16), 0, 2), ((160, 96, 16, 16), 2, 2)]"
VOC_ANCHORS = (1.08, 1.19, 3.42, 4.41, 6.63, 11.38, 9.42, 5.11, 16.62, 10.52)
FACE_ANCHORS = (1.889, 2.5245, 2.9465, 3.94056, 3.99987, 5.3658, 5.155437, 6.92275, 6.718375, 9.01025)
KMODEL_V5 = b"LDMK" + struct.pack("<7I", 5, 32, 0, 256, 2, 0, 0) + b"stackvm" + bytes(4096)  # as nncase 1.9 begins one


def row_of(count):
    return squares(*[("red", 16 * index, 32) for index in range(count)])


def with_working_memory(size):
    model = bytearray(detector())
    model[20:24] = size.to_bytes(4, "little")
    return bytes(model)


def test_run_yolo2_gives_boxes_in_grid_order_or_none():
    board = Board([squares(("blue", 160, 96), ("red", 32, 48)), squares()], model=detector())
    found = variables(board, CAMERA, LOAD, YOLO, FIND)["found"]
    assert [(box.rect(), box.classid(), box.index(), box.objnum()) for box in found] == [
        ((32, 48, 16, 16), 0, 0, 2),
        ((160, 96, 16, 16), 2, 1, 2),
    ]
    assert (
        repr(found[0])
        == f'{{"x":32, "y":48, "w":16, "h":16, "value":{found[0].value():f}, "classid":0, "index":0, "objnum":2}}'
    )
    assert variables(board, FIND)["found"] is None


def test_run_yolo2_clamps_left_and_top_only_and_suppresses_within_a_class():
    picture = squares(("red", 0, 0), ("red", 16, 0), ("green", 0, 16), ("blue", 304, 224))
    large = "kpu.init_yolo2(task, 0.5, 0.3, 1, [4, 4])"
    found = variables(Board([picture], model=detector()), CAMERA, LOAD, large, FIND)["found"]
    assert [box.rect() for box in found] == [(0, 0, 40, 40), (0, 0, 40, 56), (280, 200, 64, 64)]


def test_the_eleventh_box_is_a_fault():
    board = Board([row_of(10), row_of(11)], model=detector())
    assert len(variables(board, CAMERA, LOAD, YOLO, FIND)["found"]) == 10
    assert ending(board, f"try:\n {FIND}\nexcept Exception:\n pass").startswith("Fault: run_yolo2 found 11 boxes")


@pytest.mark.parametrize(
    ("model", "picture", "anchors", "expected"),
    [
        ("face_model_at_0x300000.kfpkg", "astronaut", FACE_ANCHORS, [(0, 0.950, 123.4, 62.0, 82.5, 110.8)]),
        (
            "voc20.kmodel",
            "dog",
            VOC_ANCHORS,
            [
                (1, 0.967, 36.2, 41.1, 219.4, 159.2),
                (6, 0.747, 181.1, 37.0, 54.1, 40.8),
                (11, 0.595, 39.0, 76.5, 91.9, 154.8),
                (6, 0.502, 212.0, 36.9, 55.6, 42.0),
            ],
        ),
    ],
)
def test_the_vendors_detectors_give_their_known_boxes(shared, model, picture, anchors, expected):
    board = Board([read_picture(shared / f"kmodels/{picture}.png")], model=read_model(shared / "kmodels" / model).data)
    found = variables(board, CAMERA, LOAD, f"kpu.init_yolo2(task, 0.5, 0.3, 5, {anchors})", FIND)["found"]
    for box, (label, score, x, y, w, h) in zip(sorted(found, key=lambda b: -b.value()), expected, strict=True):
        assert (box.classid(), round(box.value(), 3)) == (label, score)
        corners = np.array([box.x(), box.y(), box.x() + box.w(), box.y() + box.h()])
        assert corners + 0.5 == pytest.approx([x, y, x + w, y + h], abs=0.6)  # truncated, from figures to one decimal


def with_dense_relu():
    """A model whose last layer gives -2 and 3 before its ReLU."""
    layers = parse(classifier()).layers[:-1]
    weights_and_biases = np.array([0] * 8 + [-2, 3], "<f4")
    return write([*layers, FullyConnected(0, 64, 4, 2, 1, weights_and_biases.tobytes())])


PROBES = Table(
    [
        (f"{YOLO}; {FIND}; print([(box.rect(), box.classid(), box.objnum()) for box in found])", TWO_BOXES),
        (f"{FORWARD}; print(fm[0], fm[4 * 300], fm.size(), task.model_size())", "0.0 -8.0 48000 2792"),
        (f"{YOLO}; {FORWARD}; {FIND}; print(fm[0])", "0.5"),
        (
            "dense = kpu.load(0x400000); print(kpu.forward(dense, sensor.snapshot())[:]); kpu.deinit(dense)",
            "(-2.0, 3.0)",
        ),
        ("kpu.forward(task, image.Image(size=(8, 8)))", "ValueError: [MAIXPY]kpu: check img format err"),
        ("kpu.load(0)", "ValueError: [MAIXPY]kpu: model_addr must > 0"),
        ("kpu.load(1.5)", "TypeError: [MAIXPY]kpu: only accept int or string"),
        ("kpu.load('m.bin')", "ValueError: [MAIXPY]kpu: model format don't match"),
        ("open('m.kmodel', 'w'); kpu.load('m.kmodel')", "ValueError: [MAIXPY]kpu: load error:2005"),
        ("kpu.load('/sd/m.kmodel')", "ValueError: [MAIXPY]kpu: load error:2005"),
        (
            "kpu.load(0x500000)",
            "ValueError: [MAIXPY]kpu: load error:2002, ERR_KMODEL_VERSION: only support kmodel V3/V4",
        ),
        ("kpu.load(0x600000)", "ValueError: [MAIXPY]kpu: load error:2003, ERR_KMODEL_FORMAT"),
        ("open('v5.kmodel', 'wb').write(b'LDMK\\5' + bytes(99)); kpu.load('v5.kmodel')", None, "Fault: A kmodel v5"),
        ("kpu.init_yolo2(task, 1.5, 0.3, 1, (1, 1))", "ValueError: [MAIXPY]kpu: threshold only support 0 to 1"),
        ("kpu.init_yolo2(task, 0.5, 0.3, 5, (1, 1))", "ValueError: requested length 10 but object has length 2"),
        ("kpu.init_yolo2(None, 0.5, 0.3, 1, (1, 1))", "TypeError: [MAIXPY]kpu: kpu_net type error"),
        ("kpu.forward(task, 5)", "ValueError: input not support"),
        ("kpu.forward(task, 'image')", None, "Fault: kpu.forward can take a string for a pointer"),
        ("kpu.get_output(task, 1)", "OSError: 2001"),
        (f"{FORWARD}; len(fm)", "TypeError"),
        (f"{FORWARD}; list(fm)", "TypeError"),
        (f"{FORWARD}; fm[::2]", "OSError: only slices with step=1"),
        (f"{FORWARD}; kept = image.Image(); fm[:]", "MemoryError"),
        (f"{FORWARD}; kpu.fmap(fm, 0)", "ValueError"),  # the board's message is stray memory
        (f"{FORWARD}; fm.typecode()", None, "Fault: fmap.typecode()"),
        (f"{FORWARD}; kpu.deinit(task); fm[0]", None, "Fault: The 48000 bytes at"),
        (f"kpu.deinit(task); kpu.deinit(task); {FORWARD}", None, "Fault: This task was freed"),
        (FIND, None, "Fault: run_yolo2 before init_yolo2"),
        (f"kpu.init_yolo2(task, 0.5, 0.3, 6, (1,) * 12); {FIND}", None, "Fault: run_yolo2 would read stray memory"),
        ("kpu.set_layers(task, 0)", None, "Fault: set_layers cannot make layer 4"),
        ("kpu.forward(task, sensor.snapshot().copy())", None, "Fault: This image came from copy()"),
        ("kpu.load_flash(0x300000, 1, 0xC000, 80000000)", None, "Fault: KPU.load_flash is not simulated"),
        ("kept = [kpu.load(0x300000) for _ in range(5)]", "ValueError: [MAIXPY]kpu: load error:2009"),
    ],
    CAMERA + LOAD,
    squares(("blue", 160, 96), ("red", 32, 48)),
    model={0x300000: detector(), 0x400000: with_dense_relu()},
    prepare=lambda board: board.store(0x600000, KMODEL_V5),  # which `model` would refuse
)


@PROBES.each
def test_the_mock_gives_what_the_table_says(probe):
    PROBES.check_mock(probe)


def test_the_real_image_gives_what_the_table_says():
    PROBES.check_real()


def test_a_build_with_no_v4_takes_a_v5_for_no_kmodel():
    board = Board(model=KMODEL_V5, build="minimum")
    assert "load error:2002" in ending(board, "import KPU as kpu", LOAD)


@pytest.mark.parametrize(("spare_kib", "kind"), [(255, "fault"), (256, "finished")])
def test_loading_from_flash_briefly_needs_256_kib_more_than_the_file(spare_kib, kind):
    board = Board(model=detector())
    board.store("/flash/m.kmodel", detector())
    board.system_heap.used = board.system_heap.size - parse(detector()).length - spare_kib * 1024
    variables(board, "import KPU as kpu; kpu.deinit(kpu.load('m.kmodel'))")
    assert run(board, LOAD).kind == kind


def test_a_fine_grid_overflows_run_yolo2s_stack():
    assert "overflow the board's stack" in ending(Board([squares()], model=detector(cell=8)), CAMERA, LOAD, YOLO, FIND)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("img = image.Image()", "pix_ai is NULL!"),
        ("img = sensor.snapshot().resize(320, 240)", "pix_ai is NULL!"),
        ("sensor.set_windowing((224, 224)); img = sensor.snapshot()", "img w=224,h=224, but model w=320,h=240"),
        ("img = sensor.snapshot().to_grayscale()", "grayscale img, but model channel=3"),
    ],
)
def test_an_unfit_image_is_refused_with_the_boards_reason(source, reason):
    board = Board([squares()], model=detector())
    assert "check img format err" in ending(board, CAMERA, LOAD, source, "kpu.forward(task, img)")
    assert board.console.sent.decode().endswith(f"[MAIXPY]kpu: {reason}\r\n")


def test_the_kpu_sees_drawing_only_after_pix_to_ai():
    board = Board([squares()], model=detector())
    paint = "img = sensor.snapshot().draw_rectangle(64, 32, 16, 16, (0, 255, 0), fill=True)"
    assert variables(board, CAMERA, LOAD, YOLO, paint, "found = kpu.run_yolo2(task, img)")["found"] is None
    (box,) = variables(board, "img.pix_to_ai(); found = kpu.run_yolo2(task, img)")["found"]
    assert (box.rect(), box.classid()) == ((64, 32, 16, 16), 1)


def test_cut_resize_and_forward_give_what_the_pc_computes():
    picture = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    model = Model(classifier(input_size=(128, 128)))
    steps = "img = sensor.snapshot().cut(40, 0, 240, 240).resize(128, 128); img.pix_to_ai()"
    names = variables(Board([picture], model=model.file.data), CAMERA, LOAD, steps, "got = kpu.forward(task, img)[:]")
    assert names["got"] == tuple(model.run(capture(picture, model.card)).ravel())


def test_set_layers_exposes_the_bytes_and_reports_one_too_few():
    picture = row_of(3)
    reach = "import uctypes; raw = bytes(uctypes.bytearray_at(uctypes.addressof(fm), 12000))"
    names = variables(Board([picture], model=detector()), CAMERA, LOAD, "kpu.set_layers(task, 3)", FORWARD, reach)
    assert (names["fm"].size(), names["fm"].w(), names["fm"].h(), names["fm"].ch()) == (11999, 20, 15, 40)
    expected = Model(detector()).run(picture.transpose(2, 0, 1))
    assert np.array_equal(np.frombuffer(names["raw"], np.uint8) / 16 - 8, expected.ravel())


def test_an_inner_feature_map_is_a_grey_image():
    board = Board([squares(("green", 16, 32))], model=detector())
    names = variables(board, CAMERA, LOAD, "kpu.set_layers(task, 2)", FORWARD, "green = kpu.fmap(fm, 1)")
    assert (names["green"].get_pixel(1, 2), names["green"].get_pixel(0, 0)) == (255, 0)
    layers = variables(board, "layers = kpu.netinfo(task)")["layers"]
    assert [(layer.wi(), layer.wo(), layer.cho()) for layer in layers] == [(320, 80, 3), (80, 20, 3)]


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("excess", [0, 20 << 10])
def test_a_model_loads_when_the_builds_budget_says_so(build, excess):
    """The budget keeps 19 KiB for the drivers of main.py, which this script does not start."""
    room = BUILDS[build].spare_bytes(Model(detector()).kmodel.length)
    outcome = run(Board(model=with_working_memory(room + excess), build=build), CAMERA, "lcd.init()", LOAD)
    assert ("load error:2006" in outcome.text) if excess else outcome.kind == "finished"


def test_a_smaller_gc_heap_makes_room_after_a_reset():
    board = Board(model=with_working_memory(BUILDS["standard"].heap_bytes + 100_000))
    load = f"import KPU as kpu; {LOAD}"
    assert "2006" in ending(board, "from Maix import utils; utils.gc_heap_size(256 * 1024)", load)
    board.reset()
    assert variables(board, load)["task"].model_addr() == 0x300000


def test_a_dropped_task_holds_its_memory_until_a_collection():
    board = Board(model=detector())
    variables(board, CAMERA, LOAD)
    board.run("import gc", fresh=True)
    assert len(board.models) == 1
    board.run("gc.collect()")
    assert board.models == []
    assert board.console.sent.endswith(b"kpu_net __del__\r\n")


def loop_ms(model, dual_buff):
    """By the script's own `clock.fps()`: board time, which no PC's speed affects."""
    board = Board([squares()] * 6, model=model)
    setup = CAMERA.replace("reset()", f"reset(dual_buff={dual_buff})") + "lcd.init(); clock = time.clock()"
    loop = """
        sensor.snapshot()
        while True:
            clock.tick()
            img = sensor.snapshot()
            kpu.run_yolo2(task, img)
            lcd.display(img)
            fps = clock.fps()
    """
    assert run(board, setup, LOAD, YOLO, loop).kind == "stopped"
    return 1000 / board.globals["fps"]


def test_a_second_frame_buffer_saves_waiting_a_frame():
    assert loop_ms(detector(), False) - loop_ms(detector(), True) == pytest.approx(1000 / 30, abs=6)


def test_the_20_class_loops_published_time_lies_between_the_two_camera_modes(shared):
    model = read_model(shared / "kmodels/voc20.kmodel").data
    assert 30 < loop_ms(model, True) < 51 < loop_ms(model, False) < 75
