"""What other people's scripts need of the emulator. Each script here is our own, and stands for some of theirs."""

import ast
import hashlib
import os

import numpy as np
import pytest

import kpukit
from kpukit.device.images import FirmwareImage
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.calls import Calls
from kpukit.virtual.emulator.placing import install
from kpukit.virtual.k210.otp import MANUFACTURE_DATA
from kpukit.virtual.parts.sd_folder import list_folder
from support.real import real

FIPS_TEXT = bytes.fromhex("00112233445566778899aabbccddeeff")
FIPS_CIPHER_TEXTS = {  # FIPS 197, appendix C
    16: "69c4e0d86a7b0430d8cdb78070b4c55a",
    24: "dda97ca4864cdfe06eaf70a0ec0d7191",
    32: "8ea2b7ca516745bfeafc49904b496089",
}
CBC_KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")  # NIST SP 800-38A, F.2.1
CBC_TEXT = bytes.fromhex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51")
CBC_CIPHER_TEXT = bytes.fromhex("7649abac8119b246cee98e9b12e9197d5086cb9b507219ee95db113a917678b2")
SAMPLES = np.random.default_rng(0).integers(-400, 400, 64)


def run(folder, files, image="minimum", **options):
    """Write the files, and run the first."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return kpukit.simulate(folder / next(iter(files)), firmware=real(image), **options)


def said(result):
    """The values that the script printed after "="."""
    return [ast.literal_eval(line[1:].strip()) for line in result.lines if line.startswith("= ")]


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    script = f"""
import machine, ucryptolib
from Maix import FFT
from modules import ws2812
results = dict(id=machine.unique_id())
for size in 16, 24, 32:
    cipher = ucryptolib.aes(bytes(range(size)), ucryptolib.MODE_ECB)
    secret = cipher.encrypt({FIPS_TEXT})
    results[size] = secret, cipher.decrypt(secret)
cipher = ucryptolib.aes({CBC_KEY}, ucryptolib.MODE_CBC, bytes(range(16)))
results["cbc"] = cipher.encrypt({CBC_TEXT}), cipher.decrypt({CBC_CIPHER_TEXT})
samples = {SAMPLES.astype("<i4").tobytes()}
results["fft"] = FFT.run(samples, 64), FFT.run(samples, 64, 0b111, 0)
ws2812(8, 3).display()
print("=", results)
ucryptolib.aes(bytes(16), ucryptolib.MODE_GCM).encrypt(bytes(16))
"""
    result = run(tmp_path_factory.mktemp("units"), {"units.py": script}, "standard")
    return result, said(result)[0]


def test_the_unique_id_is_the_hash_of_the_serial_number(units):
    assert units[1]["id"] == hashlib.sha256(MANUFACTURE_DATA).digest()


def test_aes_gives_the_standards_answers_and_names_the_mode_that_it_lacks(units):
    result, values = units
    for size, secret in FIPS_CIPHER_TEXTS.items():
        assert values[size] == (bytes.fromhex(secret), FIPS_TEXT)
    assert values["cbc"] == (CBC_CIPHER_TEXT, CBC_TEXT)
    assert "GCM mode, which the emulator does not model" in result.failure


def test_the_fft_goes_both_ways_and_halves_at_the_chosen_stages(units):
    forward, backward = (np.array(points) @ [1, 1j] for points in units[1]["fft"])
    turns = np.exp(-2j * np.pi * np.outer(range(64), range(64)) / 64)
    assert np.abs(forward - turns @ SAMPLES).max() < 0.71
    assert np.abs(backward - turns.conj() @ SAMPLES / 8).max() < 0.71


def test_a_script_that_lights_leds_runs_on(units):
    assert units[0].board.notes == ["The script plays sound, or lights WS2812 LEDs, which the emulator drops."]


def test_canmv_takes_a_layers_output_by_dma(tmp_path, shared):
    script = """
import image, maix
kpu = maix.KPU()
kpu.load_kmodel("/sd/digits.kmodel")
picture = image.Image(size=(28, 28)).to_grayscale()
picture.pix_to_ai()
print("=", kpu.run_with_output(picture, getlist=True))
"""
    model = kpukit.load(shared / "kmodels" / "mnist.kmodel")
    result = run(tmp_path, {"digits.py": script}, "canmv", model=model)
    expected = model.run(np.zeros((1, 28, 28), np.uint8))
    assert said(result)[0] == pytest.approx(expected.ravel(), abs=1e-4)


def test_old_firmware_that_sets_no_window_gets_a_picture(tmp_path):
    script = """
import sensor
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.run(1)
print("=", sensor.snapshot().get_pixel(319, 239))
"""
    red = np.full((240, 320, 3), (255, 0, 0), np.uint8)
    assert said(run(tmp_path, {"old.py": script}, "v0.5.0", source=red)) == [(255, 0, 0)]


SHAPE = "def shape(place):\n    task = KPU.load(place)\n    print('=', KPU.netinfo(task)[0].wi())\n"


@pytest.mark.parametrize(
    ("loads", "restarts"),
    [
        ("colour = 0xA00000\nshape(5 * 2**20)\nshape('/sd/other.kmodel')", True),
        ("shape('/sd/' + 'mine.' + 'kmodel')\nshape('/sd/other.kmodel')", True),
        ("KPU.load('/sd/mine.kmodel')\nshape('/sd/mine.kmodel')\nshape('/sd/other.kmodel')", False),
    ],
)
def test_a_lone_model_goes_only_where_the_script_first_loads_one(tmp_path, shared, loads, restarts):
    files = {"two.py": f"import KPU\n{SHAPE}{loads}", "other.kmodel": (shared / "kmodels/mnist.kmodel").read_bytes()}
    result = run(tmp_path, files, model=shared / "kmodels" / "face_model_at_0x300000.kfpkg")
    assert said(result) == [320, 28]
    assert result.board.flash[0xA00000] == 0xFF
    assert any("started again" in note for note in result.board.notes) == restarts


def test_real_firmware_is_given_a_kmodel_v4(tmp_path, shared):
    model = shared / "kmodels" / "iris.v4.kmodel"
    script = "import KPU\nKPU.load(0x500000)\nprint('= True')"
    assert said(run(tmp_path, {"v4.py": script}, "openmv", model=model)) == [True]


def test_boot_py_runs_before_main_py_with_the_folders_files(tmp_path):
    files = {
        "main.py": "import tools.pins\nprint('=', (early, tools.pins.LED, open('data/a.txt').read()))\nopen('b.jpg')",
        "boot.py": "early = 1",
        "tools/__init__.py": "",
        "tools/pins.py": "LED = 13",
        "data/a.txt": "hello",
    }
    result = run(tmp_path, files)
    assert said(result) == [(1, 13, "hello")]
    assert "The last file that it tried to open was b.jpg." in result.failure
    assert result.lines[-1].endswith("with kendryte-k210")


def test_an_error_in_boot_py_is_not_hidden_by_main_py(tmp_path):
    result = run(tmp_path, {"boot.py": "1 / 0", "main.py": "print('hello')"})
    assert 'File "boot.py", line 1' in result.failure
    assert "ZeroDivisionError" in result.failure


def test_another_script_runs_without_the_folders_boot_py_and_ends_on_a_whole_line(tmp_path):
    files = {"count.py": "while True:\n    print('x' * 300)", "boot.py": "while True:\n    pass"}
    result = run(tmp_path, files, seconds=0.5)
    assert result.failure is None
    assert result.serial.endswith(b"\n" + b"x" * 300 + b"\r\n")


@pytest.mark.parametrize(
    ("boot", "reason"),
    [("import time\ntime.sleep(99)", "boot.py runs first"), ("import machine\nmachine.reset()", "again and again")],
)
def test_a_script_that_never_starts_has_failed(tmp_path, monkeypatch, boot, reason):
    monkeypatch.setattr("kpukit.virtual.emulator.script._MOST_BOOTS", 2)
    result = run(tmp_path, {"main.py": "print('hello')", "boot.py": boot})
    assert "never started main.py" in result.failure
    assert reason in result.failure


def test_a_wait_for_a_button_is_slept_through_but_a_count_is_not(tmp_path, monkeypatch):
    script = """
import time
from Maix import GPIO
from fpioa_manager import fm
fm.register(16, fm.fpioa.GPIOHS0)
button = GPIO(GPIO.GPIOHS0, GPIO.IN, GPIO.PULL_UP)
while button.value():
    pass
print("=", time.ticks_ms())
turns = 0
while not button.value():
    turns += 1
print("=", turns)
"""
    reads = []

    def count_reads(board):
        read = board.pins.read
        monkeypatch.setattr(board.pins, "read", lambda function: reads.append(function) or read(function))

    result = run(tmp_path, {"wait.py": script}, inputs=["BOOT=0@3", "BOOT=1@3.1"], prepare=count_reads)
    pressed_at, turns = said(result)
    assert pressed_at == pytest.approx(3000, abs=20)
    assert turns > 15_000
    assert len(reads) < 2 * turns  # though the wait is 25 times as long as the count


def test_a_very_fast_timer_does_not_hold_the_run_for_minutes(tmp_path, monkeypatch):
    monkeypatch.setattr("kpukit.api.simulate._BUSY_EVENTS", 3000)
    script = """
import time
from machine import Timer
timer = Timer(0, 0, mode=Timer.MODE_PERIODIC, period=20, unit=Timer.UNIT_US, callback=lambda timer: None)
time.sleep(99)
"""
    result = run(tmp_path, {"timer.py": script})
    assert result.board.clock.now < 1
    assert "a very fast timer" in result.board.notes[0]


def test_a_folder_that_cannot_be_read_is_left_off_the_sd_card(tmp_path, monkeypatch):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "photos").mkdir()
    monkeypatch.setattr(os, "access", lambda path, mode: path.name == "photos")
    assert list(list_folder(tmp_path)) == ["photos/"]


def test_a_huge_or_unreadable_folder_leaves_flash_with_what_the_script_names(tmp_path, monkeypatch):
    for name in ("photos", "locked"):
        (tmp_path / name).mkdir()
    for number in range(2500):
        (tmp_path / "photos" / f"{number}.jpg").touch()
    (tmp_path / "words.txt").write_bytes(bytes(100_000))
    (tmp_path / "film.avi").write_bytes(bytes(4_000_000))
    (tmp_path / "broken").symlink_to("nowhere")
    listdir = os.listdir

    def refuse_locked(path):
        if path.name == "locked":
            raise PermissionError(path)
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refuse_locked)
    board = SimulatedBoard()
    board.mount("/flash", tmp_path)
    install(board, FirmwareImage("image.bin", bytes(64)), "open('words.txt'); open('film.avi')", "show.py")
    assert len(board.files["/flash/words.txt"]) == 100_000
    assert len(board.files) < 60
    assert board.notes == ["film.avi cannot be read, or does not fit in /flash. To put it on an SD card, give `sd`."]


def test_old_and_new_strings_are_read_without_searching_the_ram_for_each(tmp_path, monkeypatch):
    searches = []
    find_pools = Calls._find_pools
    monkeypatch.setattr(Calls, "_find_pools", lambda calls: searches.append(1) or find_pools(calls))
    script = (
        "import lcd\nlcd.init()\nfor _ in range(20):\n lcd.draw_string(0, 0, 'print')\n lcd.draw_string(0, 0, 'zebra')"
    )
    result = run(tmp_path, {"text.py": script})
    assert result.frames[-1].texts[-40:] == ("print", "zebra") * 20
    assert len(searches) < 5
