"""The chip's small peripherals, each driven as the SDK's driver drives it."""

import hashlib
import struct
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.virtual.halts import HARD_RESET, SOFT_RESET, WDT1_RESET, WDT_RESET, Reset
from kpukit.virtual.k210.sysctl import Sysctl
from support.bench import DATA, DMAC, FPIOA, HZ, SYSCTL, UARTHS

GPIOHS, GPIO, TIMER1, RTC, SHA256 = 0x38001000, 0x50200000, 0x502E0000, 0x50460000, 0x502C0000
UART2, I2S0, WATCHDOGS = 0x50220000, 0x50250000, (0x50400000, 0x50410000)
TOP_BIT = 1 << 31
MICROSECONDS = 1e-6


def test_bytes_and_halves_of_a_register(start):
    chip = start(f"""
        li s0, {GPIOHS + 0x14}; li t0, 0x11223344; sw t0, 0(s0)
        li t0, 0xAA; sb t0, 1(s0); lwu a0, 0(s0); jal ra, report
        lhu a0, 2(s0); jal ra, report
        lbu a0, 0(s0); jal ra, report
        li s0, {GPIOHS + 0x0C}; li t0, 0xBBCC; sh t0, 2(s0); lbu a0, 3(s0); jal ra, report
    """)
    assert chip.reports(4) == [0x1122AA44, 0x1122, 0x44, 0xBB]


def test_uarths_sends_at_its_baud_rate_behind_a_fifo_of_eight(start):
    chip = start("""
        li s0, UARTHS; li t0, 259; sw t0, 0x18(s0); li s1, 100
        send: lw t0, 0(s0); blt t0, zero, send
        sw a0, 0(s0); addi a0, a0, 1; jal ra, report; bne a0, s1, send
    """)
    chip.reports(100)
    assert chip.times[7] < 5 * MICROSECONDS
    assert chip.times[99] == pytest.approx(92 * 100 * MICROSECONDS, abs=2 * MICROSECONDS)
    chip.run_for(0.01)
    assert chip.board.console.sent == bytes(range(100))
    assert chip.chip.cores[0].instructions < 5000


def test_uarths_receives_at_its_baud_rate_and_loses_nothing(start):
    chip = start("""
        li s0, UARTHS; li t0, 259; sw t0, 0x18(s0)
        receive: lw a0, 4(s0); blt a0, zero, receive
        jal ra, report; j receive
    """)
    chip.clock.at(0.01, lambda: chip.board.console.feed(bytes(range(256))))
    assert chip.reports(256) == list(range(256))
    assert chip.times[0] > 0.01 + 100 * MICROSECONDS
    assert 0.0356 <= chip.times[-1] < 0.0356 * 1.1


def test_uarths_interrupts_while_it_holds_a_byte(chip):
    chip.board.console.feed(b"ab")
    chip.run_for(0.001)
    assert (chip.interrupts(), chip[UARTHS + 0x14]) == (set(), 2)
    chip[UARTHS + 0x10] = 2
    assert (chip[UARTHS + 4], chip.interrupts()) == (ord("a"), {33})
    assert (chip[UARTHS + 4], chip.interrupts()) == (ord("b"), set())
    assert chip[UARTHS + 4] == TOP_BIT


@pytest.fixture
def uart2(chip):
    """At 10,000 baud, which is 1 ms a byte: the APB's 13 MHz over 81 and 4/16, times 16."""
    chip.write(UART2, {0x0C: 0x80, 0x04: 0, 0x00: 81, 0xC0: 4})
    chip[UART2 + 0x0C] = 3
    return chip


def test_a_general_uart_both_ways(uart2):
    port = uart2.board.uarts[1]
    port.feed(b"hi")
    uart2.run_for(0.01)
    assert uart2[UART2 + 0x14] & 1 == 0  # as it has no pin yet
    uart2.connect(10, "UART2_RX")
    uart2.connect(11, "UART2_TX")
    uart2[UART2 + 4] = 1
    uart2.run_for(0.0019)
    assert uart2.interrupts() == set()
    uart2.run_for(0.0002)
    assert (uart2.interrupts(), uart2[UART2 + 8]) == ({12}, 4)
    assert bytes([uart2[UART2], uart2[UART2]]) == b"hi"
    assert (uart2.interrupts(), uart2[UART2 + 8]) == (set(), 1)

    for byte in b"8 bytes\n":
        uart2[UART2] = byte
    assert uart2.wait_while(UART2 + 0x14, 1 << 5) == pytest.approx(0.001, abs=10 * MICROSECONDS)
    assert (port.sent, uart2.board.console.sent) == (b"8 bytes\n", b"")


def test_a_uart_goes_where_its_pin_leads(uart2):
    uart2[UART2] = ord("\n")
    assert "UART2_TX is on no pin" in uart2.board.notes[0]
    uart2.connect(5, "UART2_TX")
    uart2.put(DATA, struct.pack("<20I", *b"by DMA, a word each\n"))
    uart2.run_for(0.01)
    uart2.start_dma(3, DATA, UART2, 20, request=17)
    assert uart2.wait_while(DMAC + 0x18, 1 << 3) == pytest.approx(0.012, abs=10 * MICROSECONDS)
    assert uart2.board.console.sent == b"by DMA, a word each\n"


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_dma_copies_and_fills_ram(chip, width):
    content = bytes(range(256)) * 64
    chip.put(DATA, content)
    chip.start_dma(1, DATA, 0x40600000, len(content) // width, width=width)
    assert chip.wait_while(DMAC + 0x18, 0xFF) == pytest.approx(len(content) / 4 / HZ, abs=MICROSECONDS)
    assert chip.ram(0x80600000, len(content) + 1) == content + b"\0"
    chip.start_dma(1, DATA + 8, DATA + 0x8000, 3, width=width, fixed_source=True)
    assert chip.ram(DATA + 0x8000, 3 * width + 1) == content[8 : 8 + width] * 3 + b"\0"


def test_dma_interrupts_when_it_is_done_unless_it_is_stopped(chip):
    channel = DMAC + 0x300
    chip[channel + 0x80] = 2
    chip.start_dma(2, DATA, DATA + 0x40000, 26_000)
    assert (chip[channel + 0x88], chip.interrupts()) == (0, set())
    chip.run_for(0.001)
    assert (chip[channel + 0x88], chip.interrupts()) == (2, {29})
    chip.start_dma(2, DATA, DATA + 0x40000, 26_000)
    chip[DMAC + 0x18] = 0  # with no write-enable bit
    assert chip[DMAC + 0x18] == 4
    chip[DMAC + 0x18] = 0x400
    assert chip[DMAC + 0x18] == 0
    chip.run_for(0.002)
    assert (chip[channel + 0x88], chip.interrupts()) == (0, set())


def test_sound_takes_its_time_and_the_microphone_hears_silence(chip):
    chip[SYSCTL + 0x44] = 389  # a bit clock of 1 MHz
    chip.put(DATA, b"\xff" * 401)
    chip.start_dma(0, DATA, I2S0 + 0x1C8, 100, request=25)
    assert chip.wait_while(DMAC + 0x18, 1) == pytest.approx(100 * 16 * MICROSECONDS, rel=0.01)
    chip.start_dma(0, I2S0 + 0x1C0, DATA, 100, request=26)
    assert chip.ram(DATA, 401) == bytes(400) + b"\xff"
    assert ["plays sound" in chip.board.notes[0], "silence" in chip.board.notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("function", "output", "direction", "levels"),
    [("GPIOHS3", GPIOHS + 0x0C, GPIOHS + 0x08, GPIOHS), ("GPIO3", GPIO, GPIO + 0x04, GPIO + 0x50)],
)
def test_a_gpio_drives_and_reads_its_pin(chip, function, output, direction, levels):
    pin = chip.board.pins[21]
    chip.connect(21, function, pull_up=True)
    chip[GPIOHS + 4] = 8
    assert chip[levels] == 8
    pin.drive(0)
    assert chip[levels] == 0
    pin.drive(None)
    chip[output] = 8
    assert pin.level is None
    chip[direction] = 8
    chip[output] = 0
    assert chip[levels] == 0
    chip[direction] = 0
    assert [signal for _, signal in pin.history] == [1, 0, None]


def test_a_pin_keeps_its_settings(chip):
    assert [chip[FPIOA + 4 * number] for number in (4, 5, 6)] == [18, 19, 120]  # UARTHS's two, and FUNC_RESV0
    chip[FPIOA + 4 * 47] = 0x00901F18
    assert (chip[FPIOA + 4 * 47], chip.board.pins[47].function) == (0x00901F18, "GPIOHS0")


def test_edges_interrupt_until_they_are_cleared_and_levels_while_they_last(chip):
    button, line = chip.board.pins[16], 1 << 5
    chip.connect(16, "GPIOHS5")
    chip.write(GPIOHS, {0x04: line, 0x20: line})
    button.drive(0)
    button.drive(1)
    assert (chip[GPIOHS + 0x1C], chip[GPIOHS + 0x24], chip.interrupts()) == (line, line, {39})
    chip[GPIOHS + 0x24] = line
    assert chip.interrupts() == set()
    chip[GPIOHS + 0x18] = line
    assert chip.interrupts() == {39}
    chip.write(GPIOHS, {0x18: 0, 0x20: 0, 0x30: line})
    for level, pending in ((1, set()), (0, {39}), (1, set())):
        button.drive(level)
        assert chip.interrupts() == pending


@pytest.mark.parametrize(("channel", "source"), [(0, 16), (1, 16), (2, 17), (3, 17)])
def test_a_timer_interrupts_each_period_until_it_is_stopped(chip, channel, source):
    base = TIMER1 + 0x14 * channel
    chip.write(base, {0x00: 129_999, 0x08: 0b011})  # 10 ms at 13 MHz
    began = chip.clock.now
    for period in (1, 2, 50):
        chip.run_for(began + period * 0.01 - 0.0001 - chip.clock.now)
        chip[base + 0x0C]
        assert (chip[base + 4], chip.interrupts()) == (pytest.approx(1300, abs=30), set())
        chip.run_for(0.0002)
        assert (chip[TIMER1 + 0xA0], chip.interrupts()) == (1 << channel, {source})
    chip[base + 8] = 0
    chip.run_for(0.1)
    assert chip.interrupts() == set()


def test_a_masked_timer_counts_on(chip):
    chip.write(TIMER1, {0x00: 129_999, 0x08: 0b111})
    chip.run_for(0.0375)
    assert (chip[TIMER1 + 4], chip.interrupts()) == (pytest.approx(32_500, abs=30), set())
    chip[TIMER1 + 8] = 0b011
    chip.run_for(0.0026)
    assert chip.interrupts() == {16}


def test_pwm_reaches_its_pin(chip):
    chip.connect(13, "TIMER1_TOGGLE3")
    chip.write(TIMER1, {0x28: 240_500, 0xB8: 19_500, 0x30: 0b1111})
    chip.write(TIMER1, {0x28: 6500, 0xB8: 6500, 0x30: 0b0100})
    assert [signal for _, signal in chip.board.pins[13].history] == [(50, 7.5), (1000, 50), None]


@pytest.mark.parametrize(("number", "cause"), [(0, WDT_RESET), (1, WDT1_RESET)])
def test_a_watchdog_interrupts_after_one_unfed_period_and_resets_after_two(chip, number, cause):
    base, period = WATCHDOGS[number], 2**20 / 13e6
    chip.write(base, {0x04: 4, 0x00: 0b11})
    for _ in range(3):
        chip.run_for(1.9 * period)
        assert (chip[base + 0x10], chip.interrupts()) == (1, {21 + number})
        chip[base + 0x0C] = 0x76
        fed_at = chip.clock.now
        assert chip.interrupts() == set()
    with pytest.raises(Reset, match="watchdog was not fed") as reset:
        chip.run_for(1)
    assert (reset.value.cause, chip.clock.now - fed_at) == (cause, pytest.approx(2 * period, abs=MICROSECONDS))


def test_a_watchdog_can_be_stopped(chip):
    chip[WATCHDOGS[0]] = 0b11
    chip[WATCHDOGS[0]] = 0b10
    chip.run_for(1)
    assert chip.interrupts() == set()


@pytest.mark.parametrize(("cause", "bit"), [(HARD_RESET, 1), (WDT_RESET, 2), (WDT1_RESET, 3), (SOFT_RESET, 4)])
def test_the_cause_of_a_reset(remote, cause, bit):
    assert remote(reset_cause=cause)[SYSCTL + 0x60] == 1 << bit


@pytest.mark.parametrize("text", ["2024-02-28 23:59:58", "1999-12-31 23:59:58", "2000-12-31 23:59:58"])
def test_the_calendar_runs_on_from_where_it_is_set(chip, text):
    set_to = datetime.fromisoformat(text)
    century, year = divmod(set_to.year, 100)
    date = year << 20 | set_to.month << 16 | set_to.day << 8
    chip.write(RTC, {0x00: date, 0x04: set_to.hour << 24 | set_to.minute << 16 | set_to.second << 10, 0x28: century})
    chip.run_for(3.5)
    date, time, century = chip[RTC], chip[RTC + 4], chip[RTC + 0x28] & 31
    day = 100 * century + (date >> 20), date >> 16 & 15, date >> 8 & 31
    now = datetime(*day, time >> 24, time >> 16 & 63, time >> 10 & 63)
    assert now == set_to + timedelta(seconds=3)
    assert date & 7 == int(now.strftime("%w"))


def test_sha_256(chip):
    for message in (b"", b"abc", bytes(range(55)), bytes(range(56)), bytes(range(150))):
        padded = message + b"\x80" + bytes(-(len(message) + 9) % 64) + struct.pack(">Q", 8 * len(message))
        chip.write(SHA256, {0x28: len(padded) // 64, 0x2C: 0x10001})
        for (word,) in struct.iter_unpack("<I", padded):
            chip[SHA256 + 0x20] = word
        words = [chip[SHA256 + 4 * index] for index in reversed(range(8))]
        assert struct.pack("<8I", *words) == hashlib.sha256(message).digest()


plls = st.tuples(st.integers(1, 16), st.integers(1, 64), st.integers(1, 16))
thresholds = st.lists(st.integers(0, 255), min_size=4, max_size=4)


@given(plls, plls, st.booleans(), st.integers(0, 3), st.integers(0, 7), st.integers(0, 15), thresholds)
def test_the_clock_tree(pll0, pll1, on_pll, cpu_divider, apb_divider, selected, bytes_):
    """The formulas are those of `sysctl_clock_get_freq`."""
    sysctl = Sysctl(HARD_RESET)
    for offset, (r, f, od) in ((0x08, pll0), (0x0C, pll1)):
        struct.pack_into("<I", sysctl.page, offset, r - 1 | (f - 1) << 4 | (od - 1) << 10)
    struct.pack_into("<I", sysctl.page, 0x20, on_pll | cpu_divider << 1 | apb_divider << 3 | selected << 12)
    struct.pack_into("<I", sysctl.page, 0x38, selected << 8)
    for offset in (0x3C, 0x40, 0x50):
        sysctl.page[offset : offset + 4] = bytes(bytes_)
    sysctl.refresh()

    pll0_hz, pll1_hz = (HZ / r * f / od for r, f, od in (pll0, pll1))
    cpu_hz = pll0_hz / 2 ** (cpu_divider + 1) if on_pll else HZ
    spi3_source, *timer_sources = (pll0_hz if selected >> bit & 1 else HZ for bit in range(4))
    divisors = [2 * (threshold + 1) for threshold in bytes_]
    assert (sysctl.cpu_hz, sysctl.uarths_hz()) == pytest.approx((cpu_hz, cpu_hz))
    assert sysctl.apb0_hz() == pytest.approx(cpu_hz / (apb_divider + 1))
    assert sysctl.kpu_hz() == pytest.approx(pll1_hz / (selected + 1))
    assert sysctl.spi_hz(3) == pytest.approx(spi3_source / divisors[3])
    for number in range(2):
        assert sysctl.spi_hz(number) == pytest.approx(pll0_hz / divisors[number])
        assert sysctl.watchdog_hz(number) == pytest.approx(HZ / divisors[number])
    for number in range(3):
        assert sysctl.timer_hz(number) == pytest.approx(timer_sources[number] / divisors[number])
