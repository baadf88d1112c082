"""What only real firmware can show of main.py: memory, time, a second run, and CanMV's pointers."""

import itertools
import re
import struct

import numpy as np
import pytest

import kpukit
from kpukit.board.health import Health, check_memory, check_python_heap
from kpukit.core.errors import KpukitError
from kpukit.device.builds import BUILDS, CAMERA_AND_LCD_BYTES, GC_HEAP_BYTES
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.linker import excerpt
from kpukit.device.settings import Settings
from kpukit.inference.model import Model
from kpukit.kmodel.card import with_card
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.model_file import ModelFile
from kpukit.onboard import protocol
from support import models
from support.apps import write_app
from support.firmware import boot_main, commands, heard
from support.real import images_for, real

RED = models.squares(("red", 32, 48))
RED_BOX = (0, 100, 32, 48, 16, 16)
ROBOT = {"on": (("red", "GO"),), "hold": 1, "pins": (("GO", 21),)}
BOTH = pytest.mark.parametrize("image", images_for("standard", "canmv"))


def run_text(image, text, folder, model, pictures, **options):
    (folder / "script.py").write_text(text)
    return kpukit.simulate(folder / "script.py", {MODEL_ADDRESS: model}, pictures, firmware=real(image), **options)


def needing(ram_bytes):
    """The detector, made to ask for so much memory by its header's figure for its working memory."""
    file = ModelFile.from_bytes(models.detector())
    data = bytearray(file.data)
    struct.pack_into("<I", data, 20, ram_bytes - estimate(file.kmodel).model_bytes)
    return with_card(bytes(data), file.card)


def assert_fault(run, code):
    (fault,) = set(heard(run.board.console, protocol.Fault))
    assert fault.code == code
    screen = run.board.screen
    assert fault.text in " ".join(" ".join(screen.texts).split()) and screen.pixels.any()
    assert commands(run.board.console)[-1] == "STOP" and run.pins[21].level == 0


@pytest.mark.parametrize(("image", "code"), [("v0.5.0", "old-maixpy"), ("canmv", "no-camera")])
def test_a_fault_shows_on_the_lcd_and_stops_the_robot(image, code):
    run = kpukit.simulate(None, models.detector(), [RED], settings=ROBOT, firmware=real(image), camera=None)
    assert_fault(run, code)


def test_deploys_verdict_on_memory_is_the_firmwares():
    build = BUILDS["standard"]
    health = Health("MaixPy", "0.6.2", build.heap_bytes, GC_HEAP_BYTES, 0)
    most = build.heap_bytes - CAMERA_AND_LCD_BYTES
    check_memory(health, ModelFile.from_bytes(needing(most)), "COM3")
    board = boot_main(real("standard"), [RED], needing(most), tx_pin=22, **ROBOT)
    assert heard(board.console, protocol.Boxes) == [(0, 1, [RED_BOX])]

    too_large = needing(most + 24 * 1024)
    with pytest.raises(KpukitError, match="smaller build"):
        check_memory(health, ModelFile.from_bytes(too_large), "COM3")
    assert_fault(kpukit.simulate(None, too_large, [RED], settings=ROBOT, firmware=real("standard")), "memory")


def test_deploy_passes_the_largest_crop_and_names_a_heap_for_an_input_that_does_not_fit(tmp_path):
    fits, too_large = (models.classifier(input_size=size) for size in [(320, 232), (448, 256)])
    check_python_heap(ModelFile.from_bytes(fits))
    assert len(heard(boot_main(real("standard"), [RED] * 3, fits).console, protocol.Verdict)) == 3

    with pytest.raises(KpukitError, match="gc_heap_size") as refusal:
        check_python_heap(ModelFile.from_bytes(too_large))
    advised = re.search(r"gc_heap_size\((\d+)", str(refusal.value))[1]
    enlarge_on_a_fault = f"""
if MAIX.utils.gc_heap_size() != {advised}:
    print(Firmware(Settings).run_until_fault().args[0])
    MAIX.utils.gc_heap_size({advised})
    machine.reset()
main(Settings)"""
    text = main_py().replace("\nmain(Settings)", enlarge_on_a_fault)
    run = run_text("standard", text, tmp_path, too_large, [RED] * 4)
    assert "heap" in run.lines and len(heard(run.board.console, protocol.Verdict)) >= 3


def test_a_model_that_would_crash_the_loader_is_a_fault():
    """It fits the heap, but leaves less than the 256 KiB that loading takes."""
    file = ModelFile.from_bytes(models.detector())
    padding = BUILDS["standard"].heap_bytes - 152 * 1024 - 128 * 1024
    data = bytearray(file.data[: file.kmodel.length] + bytes(padding))
    last_size_at = 28 + 8 + 8 * len(file.kmodel.layers) - 4
    struct.pack_into("<I", data, last_size_at, struct.unpack_from("<I", data, last_size_at)[0] + padding)
    model = with_card(bytes(data), file.card)
    assert_fault(kpukit.simulate(None, model, [RED], settings=ROBOT, firmware=real("standard")), "memory")


@BOTH
def test_ctrl_c_frees_everything_and_a_second_run_starts_with_a_true_frame(image, tmp_path):
    """The model takes over half of the memory. A frame that the camera never filled would have no red square."""
    twice = """
for _ in range(2):
    try:
        main(Settings)
    except KeyboardInterrupt:
        print("stopped")
        utime.sleep(5)
"""
    text = main_py(Settings(watchdog=2, **ROBOT)).replace("\nmain(Settings)", twice)

    def interrupt_each_third_frame(board):
        board.camera.on_picture = lambda number: number % 3 or board.console.feed(b"\x03")

    model = needing(1500 * 1024)
    run = run_text(image, text, tmp_path, model, itertools.repeat(RED), prepare=interrupt_each_third_frame)
    assert (run.outcome.kind, run.lines.count("stopped")) == ("finished", 2)  # and no watchdog bit in the sleep
    frames = heard(run.board.console, protocol.Boxes)
    assert [frame.sequence for frame in frames].count(0) == 2
    assert all(frame.boxes == [RED_BOX] for frame in frames)
    assert commands(run.board.console)[-1] == "STOP" and run.pins[21].level == 0


def test_the_camera_comes_back_after_time_outs_and_the_watchdog_bites_if_it_does_not():
    pictures = itertools.chain([RED, RED], [None] * 4, [RED] * 3, itertools.repeat(None))
    run = kpukit.simulate(
        None, models.detector(), pictures, settings={"watchdog": 6}, seconds=30, firmware=real("standard")
    )
    assert "camera-timeout" in {fault.code for fault in heard(run.board.console, protocol.Fault)}
    assert [frame.boxes for frame in heard(run.board.console, protocol.Boxes)] == [[RED_BOX]] * 5
    assert run.outcome.kind == "reset"


@pytest.mark.parametrize(("image", "camera"), [("standard", "ov2640"), ("canmv", "gc0328")])
def test_a_224_classifier_gives_predicts_answers_and_keeps_up_with_the_camera(image, camera):
    model = models.classifier(input_size=(224, 224))
    pictures = [models.squares(("blue", 60, 20), ("green", 180, 150), side=60 + step) for step in range(16)]
    times = []

    def note_times(board):
        board.camera.on_picture = lambda number: times.append(board.clock.now)

    board = boot_main(real(image), pictures, model, camera=camera, prepare=note_times)
    for picture, verdict in zip(pictures, heard(board.console, protocol.Verdict), strict=True):
        expected = Model(model).predict(picture)
        assert models.LABELS[verdict.class_id] == expected.label
        assert verdict.score == pytest.approx(expected.score * 100, abs=0.51)
    assert 1 / np.diff(times[4:]).mean() > 29


def test_canmvs_record_of_a_model_is_checked_before_it_is_trusted(tmp_path):
    probe = """
head = MAIX.utils.flash_read(0x300000, 36)
task = new_task()
task.load(0x300000, head, %d)
def verdict(context, head):
    try:
        return output_address(context, head) == task.output
    except UnknownFirmware:
        return "refused"
print("whole", verdict(task.context, head))
print("other model", verdict(task.context, head[:16] + b"1234" + head[20:]))
print("no pointer", verdict(5, head))
print("moved", verdict(task.context + 8, head))
record = memory_at(task.context, 60)
for offset in (0, 8, 19, 24, 32, 56):
    record[offset] ^= 0x10
    print("field", verdict(task.context, head))
    record[offset] ^= 0x10
"""
    model = models.detector()
    text = "\n".join(excerpt("family", ["new_task"])) + probe % len(model)
    run = run_text("canmv", text, tmp_path, model, None)
    assert {"whole True", "other model refused", "no pointer refused", "moved refused"} < set(run.lines)
    assert run.lines.count("field refused") == 6


def test_an_unknown_record_is_a_fault(tmp_path):
    text = main_py(Settings(**ROBOT)).replace("OUTPUT_ROWS_OFFSET=28", "OUTPUT_ROWS_OFFSET=32")
    assert_fault(run_text("canmv", text, tmp_path, models.detector(), [RED], seconds=4), "unknown-firmware")


@BOTH
def test_a_garbage_collection_at_any_moment_changes_nothing(image, tmp_path):
    """MaixPy's collector frees what is held only in a register. A threshold of 1 makes it run at every allocation."""

    def lines_with(threshold):
        text = f"import gc\ndef on_frame(frame):\n    gc.threshold({threshold} if frame.number == 0 else -1)"
        crowd = models.squares(*(("red", 64 * number, 48) for number in range(5)))
        settings = ROBOT | {"count_line": (160, 0, 160, 240), "app": write_app(tmp_path, text)}
        pictures = [models.squares(), crowd, RED]
        run = kpukit.simulate(None, models.detector(), pictures, settings=settings, firmware=real(image))
        run.check()
        return [line for line in run.lines if line.startswith(("$T", "$N", "$D"))]

    usual = lines_with(-1)
    assert lines_with(1) == usual and len(usual) == 9
