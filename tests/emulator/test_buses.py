"""SPI, I2C, the camera's port and the KPU, each with what is at its far end."""

import random
import struct
from dataclasses import replace

import numpy as np
import pytest

from kpukit.inference.engine import Engine, KpuRam
from kpukit.kmodel.estimate import convolution_ms
from kpukit.kmodel.v3 import parse
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.camera import FRAME_SECONDS, View
from kpukit.virtual.parts.fat import FatDisk
from kpukit.virtual.parts.lcd import DATA_LINE, St7789
from kpukit.virtual.parts.sd_card import SdCard
from kpukit.virtual.parts.sensors import Gc0328, Ov2640
from support.bench import DATA, DMAC, SYSCTL
from support.models import convolution, detector

SPI0, SPI1, SPI3, I2C2, DVP, KPU = 0x52000000, 0x53000000, 0x54000000, 0x502A0000, 0x50430000, 0x40800000
CTRLR0, CTRLR1, SSIENR, SER, BAUDR, RXFLR, SR, DR, SPI_CTRLR0, ENDIAN = 0, 4, 8, 16, 20, 36, 40, 0x60, 0xF4, 0x118
SEND, RECEIVE, SEND_THEN_RECEIVE = 1, 2, 3
GPIOHS = 0x38001000


def words(values):
    return struct.pack(f"<{len(values)}I", *values)


def transfer(chip, base, control, frames=(), count=0):
    """Send frames by hand, as spi.c does, and give the `count` that come back."""
    chip.write(base, {CTRLR0: control, CTRLR1: max(count - 1, 0), SSIENR: 1})
    for frame in frames:
        chip[base + DR] = frame
    chip[base + SER] = 1
    received = []
    while len(received) < count:
        received += [chip[base + DR] for _ in range(chip[base + RXFLR])]
    chip.wait_while(base + SR, 1)
    chip.write(base, {SER: 0, SSIENR: 0})
    return received


def test_flash_on_one_lane_and_on_four(chip):
    def command(frames, count=0):
        return transfer(chip, SPI3, 7 | (SEND_THEN_RECEIVE if count else SEND) << 10, frames, count)

    chip[SPI3 + BAUDR] = 2
    assert command([0x90, 0, 0, 0], 2) == [0xC8, 0x17]
    command([0x06])
    chip[SPI3 + SPI_CTRLR0] = 2 << 8 | 6 << 2  # an instruction of 8 bits, and an address of 24
    transfer(chip, SPI3, 7 | SEND << 10 | 2 << 22, [0x32, 0x123456, *b"quad"])
    assert chip.board.flash[0x123455:0x12345B] == b"\xffquad\xff"
    assert bytes(command([0x03, 0x12, 0x34, 0x56], 40)) == b"quad".ljust(40, b"\xff")


@pytest.mark.parametrize("endian", [0, 1])
def test_flash_read_by_dma_takes_the_time_of_its_bits(chip, endian):
    content = random.Random(0).randbytes(4096)
    chip.board.write_flash(0x300000, content)
    setup = {CTRLR0: 31 | RECEIVE << 10 | 2 << 22, SPI_CTRLR0: 2 << 8 | 8 << 2, CTRLR1: 1023, BAUDR: 2, ENDIAN: endian}
    chip.write(SPI3, setup | {SSIENR: 1})
    chip.start_dma(1, SPI3 + DR, DATA, 1024, request=6)
    chip[SPI3 + DR] = 0xEB
    chip[SPI3 + DR] = 0x300000 << 8
    assert chip[DMAC + 0x18] == 2
    chip[SPI3 + SER] = 1
    assert chip.wait_while(DMAC + 0x18, 2) == pytest.approx((5 + 4096) * 2 / 6.5e6, abs=2e-6)
    assert struct.unpack("<1024I", chip.ram(DATA, 4096)) == struct.unpack("><"[endian] + "1024I", content)


def test_the_lcd_takes_commands_by_hand_and_pixels_by_dma(remote):
    board = SimulatedBoard()
    chip = remote(board=board, spi={0: St7789(board.screen, lambda: board.pins.signal(DATA_LINE), lambda pixels: None)})
    chip[GPIOHS + 8] = 1 << 31
    chip[SPI0 + BAUDR] = 26  # 15 MHz

    def send(is_data, frames):
        chip[GPIOHS + 0x0C] = is_data << 31
        transfer(chip, SPI0, 7 << 16 | SEND << 8, frames)

    for command, data in ((0x2A, [0, 10, 0, 109]), (0x2B, [0, 20, 0, 69]), (0x2C, [])):
        send(False, [command])
        send(True, data)
    chip.put(DATA, words([0xF800001F]))  # red, and then blue
    chip.write(SPI0, {CTRLR0: 31 << 16 | SEND << 8 | 3 << 21, SPI_CTRLR0: 8 << 2, SSIENR: 1})
    chip.start_dma(2, DATA, SPI0 + DR, 2500, request=1, fixed_source=True)
    chip[SPI0 + SER] = 1
    assert chip.wait_while(SPI0 + SR, 1) == pytest.approx(10_000 / 15e6, abs=2e-6)
    expected = np.zeros((240, 320, 3), np.uint8)
    expected[20:70, 10:110:2, 0] = expected[20:70, 11:110:2, 2] = 255
    assert np.array_equal(board.screen.pixels, expected)


def test_a_sector_of_the_sd_card_comes_by_dma(remote):
    disk = FatDisk({"a.txt": b"hello"})
    card = SdCard(disk)
    select, card.select = card.select, lambda selected: None  # its select line is a GPIO, and not the controller's
    chip = remote(spi={1: card})
    select(True)

    def ask(number, argument=0):
        transfer(chip, SPI1, 7 << 16 | SEND << 8, [0x40 | number, *argument.to_bytes(4, "big"), 0x95])
        return answer()

    def answer():
        replies = (transfer(chip, SPI1, 7 << 16 | RECEIVE << 8, [0xFFFFFFFF], 1)[0] for _ in range(16))
        return next(byte for byte in replies if byte != 0xFF)

    assert [ask(0), ask(55), ask(41, 1 << 30), ask(17, 0), answer()] == [1, 1, 0, 0, 0xFE]
    chip.write(SPI1, {CTRLR1: 511, SSIENR: 1})
    chip.start_dma(0, SPI1 + DR, DATA, 512, request=2)
    chip.write(SPI1, {DR: 0xFFFFFFFF, SER: 1})
    assert chip.ram(DATA, 2048) == words(disk.read(0))


class I2cMaster:
    def __init__(self, chip, address):
        self.chip = chip
        chip[I2C2 + 0x04] = address

    def write(self, *data):
        for byte in data:
            self.chip[I2C2 + 0x10] = byte
        assert self.chip[I2C2 + 0x70] & 0b110 == 0b110

    def read(self, register):
        self.write(register)
        self.chip[I2C2 + 0x10] = 1 << 8
        assert self.chip[I2C2 + 0x78] == 1
        return self.chip[I2C2 + 0x10]


class SccbMaster:
    def __init__(self, chip, address):
        self.chip, self.address = chip, address

    def write(self, *data):
        self.start(len(data), self.address << 1 | 1 | int.from_bytes(bytes(data), "little") << 8)

    def read(self, register):
        self.write(register)
        self.start(1, self.address << 1)
        return self.chip[DVP + 0x14] >> 24

    def start(self, count, control):
        self.chip.write(DVP, {0x14: count, 0x18: control, 0x20: 0b11 << 24})


@pytest.fixture(params=[(I2cMaster, "I2C2_SCLK"), (SccbMaster, "SCCB_SCLK")], ids=["i2c", "sccb"])
def wire(request, remote):
    """Puts a sensor on one of the camera's two buses, and gives that bus's master."""
    master, bus = request.param

    def wired(sensor):
        chip = remote(i2c=lambda *place: sensor if place == (bus, sensor.ADDRESS) else None)
        return master(chip, sensor.ADDRESS)

    return wired


def test_the_gc0328(wire):
    sensor = Gc0328()
    master = wire(sensor)
    assert master.read(0xF0) == 0x9D
    assert sensor.view((320, 240)).size == (640, 480)
    window = {0x52: 8, 0x54: 48, 0x55: 0, 0x56: 224, 0x57: 0, 0x58: 224}
    for register, value in {0x59: 0x22, **window, 0x17: 0x15, 0xFE: 1}.items():
        master.write(register, value)
    master.write(0x17, 0xFF)  # on another page
    assert master.read(0x17) == 0xFF
    assert sensor.view((224, 224)) == View((320, 240), (48, 8, 224, 224), mirror=True, flip=False)
    assert sensor.view((232, 224)) is None


def test_the_ov2640(wire):
    sensor = Ov2640()
    master = wire(sensor)
    master.write(0xFF, 1)
    assert (master.read(0x0A), master.read(0x0B)) == (0x26, 0x42)
    for register, value in {0x04: 0x68, 0xFF: 0, 0x5A: 0x90, 0x5B: 0x2C, 0x5C: 0b101}.items():
        master.write(register, value)
    assert sensor.view((320, 240)) == View((1600, 1200), (0, 0, 320, 240), mirror=False, flip=True)


def test_an_address_that_nobody_answers(chip):
    I2cMaster(chip, 0x3C).write(1)
    assert [chip[I2C2 + offset] for offset in (0x80, 0x78, 0x54, 0x80)] == [1, 0, 0, 0]
    assert SccbMaster(chip, 0x3C).read(1) == 0xFF


@pytest.mark.parametrize("size_bits", [8 << 12 | 6 << 20, 1 << 8 | 2 << 12 | 6 << 20], ids=["single", "burst"])
def test_the_camera_port_captures_only_when_asked(remote, size_bits):
    picture = np.random.default_rng(0).choice(np.array([0, 255], np.uint8), (6, 64, 3))
    sizes = []
    chip = remote(camera=lambda size: sizes.append(size) or picture)
    planes = {offset: DATA + 0x1000 * index for index, offset in enumerate((0x04, 0x08, 0x0C))}
    chip.write(DVP, planes | {0x28: DATA + 0x3000, 0x00: size_bits | 0b1111, 0x10: 1 << 8})
    chip.run_for(2.1 * FRAME_SECONDS)
    assert (chip[DVP + 0x20], chip.interrupts(), sizes) == (1, {24}, [])
    chip[DVP + 0x20] = 1 << 16 | 1  # with neither's write-enable bit
    assert chip[DVP + 0x20] == 1
    chip[DVP + 0x20] = 0b11 << 16 | 0b11
    assert (chip[DVP + 0x20], chip.interrupts()) == (1 << 16, set())
    chip.run_for(0.85 * FRAME_SECONDS)
    assert (chip[DVP + 0x20], chip.interrupts(), sizes) == (1 << 8, {24}, [(64, 6)])

    for channel, address in enumerate(planes.values()):
        assert chip.ram(address, 385) == picture[..., channel].tobytes() + b"\0"
    pixels = (picture.reshape(-1, 3) // 255 @ [0xF800, 0x07E0, 0x001F]).tolist()
    assert chip.ram(DATA + 0x3000, 768) == words([a << 16 | b for a, b in zip(pixels[::2], pixels[1::2], strict=True)])


def test_the_camera_port_keeps_thirty_frames_a_second(start):
    chip = start(f"""
        li s0, {DVP}; li t0, 0x100; sw t0, 0x10(s0); li s1, 3
        wait: lw t0, 0x20(s0); beqz t0, wait
        sw s1, 0x20(s0); jal ra, report; j wait
    """)
    chip.reports(30, seconds=1.1)
    assert chip.times == pytest.approx([frame / 30 for frame in range(1, 31)], abs=0.0011)


def run_on_kpu(chip, layer):
    """Send one layer as kpu.c does, with its tables at DATA. Gives the seconds until it interrupts."""
    halves = list(struct.unpack("<24I", replace(layer.registers, interrupt=1).pack()))
    tables = {9: layer.batch_norm.pack(), 15: layer.activation.pack(), 11: layer.weights.tobytes()}
    for number, (index, table) in enumerate(tables.items()):
        halves[index] = DATA + 0x1000 * number
        chip.put(halves[index], table)
    chip.write(KPU, {0x40: 1, 0x20: 7, 0x18: 6})
    for index, half in enumerate(halves):
        chip[KPU + 4 * (index % 2)] = half
    began = chip.clock.now
    assert chip.interrupts() == set()
    chip.run_until(lambda: chip[KPU + 8], step=1e-5)
    assert chip.interrupts() == {25}
    return chip.clock.now - began


def test_the_kpu_gives_what_the_simulator_does(chip):
    model = parse(detector(input_size=(128, 96)))
    source = np.random.default_rng(0).choice(np.array([0, 255], np.uint8), (3, 6, 8)).repeat(16, 1).repeat(16, 2)
    ram = KpuRam(np.frombuffer(chip.ram(0x80600000, 2 << 20), np.uint8))
    chip[SYSCTL + 0x38] = 15 << 8  # 48.75 MHz
    ram.write(model.layers[0].registers.source_line, source)
    for count, layer in enumerate(model.convolutions, 1):
        assert run_on_kpu(chip, layer) == pytest.approx(convolution_ms(layer.shape, 48.75) / 1000, abs=4e-5)
        output = ram.read(layer.registers.target_line, layer.shape.output)
        assert np.array_equal(output, Engine(model).run(source, count))
        assert output.std() > 20


def test_the_kpu_notices_new_weights_in_the_same_place(chip):
    shape = parse(detector(input_size=(128, 96))).layers[0].shape.input
    ram = KpuRam(np.frombuffer(chip.ram(0x80600000, 2 << 20), np.uint8))
    source = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for order in ([0, 1, 2], [2, 0, 1], [0, 1, 2]):
        layer = convolution(shape, np.eye(3, dtype=int)[order])
        layer = replace(layer, registers=replace(layer.registers, source_line=0, target_line=10_000))
        ram.write(0, source)
        run_on_kpu(chip, layer)
        assert np.array_equal(ram.read(10_000, shape), source[order])
