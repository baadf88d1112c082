import pytest

from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.pins import FUNCTIONS
from support.scripts import Table, ending, run, variables

IMPORTS = """
import machine, network, time
from fpioa_manager import fm
from machine import PWM, UART, WDT, Timer
from Maix import GPIO, utils
"""
UART1 = "fm.register(21, fm.fpioa.UART1_TX); fm.register(22, fm.fpioa.UART1_RX); uart = UART(UART.UART1, 9600)"
ESP32 = """
for pin, function in zip((25, 8, 9, 28, 26, 27), "GPIOHS10 GPIOHS11 GPIOHS12 SPI1_D0 SPI1_D1 SPI1_SCLK".split()):
    fm.register(pin, getattr(fm.fpioa, function))
nic = network.ESP32_SPI(cs=fm.fpioa.GPIOHS10, rst=fm.fpioa.GPIOHS11, rdy=fm.fpioa.GPIOHS12, spi=1)
"""
RING = """
times, start = [], time.ticks_ms()
def ring(timer): times.append(round(time.ticks_ms() - start, -1))
often = Timer(0, 0, mode=Timer.MODE_PERIODIC, period=100, callback=ring)
once = Timer(%d, 1, period=150, callback=ring)
while time.ticks_ms() - start < 350: time.sleep_ms(1)
often.stop()
print(times)
"""
LOOP_SPEED = """
def work(values):
    for index in range(1000):
        scaled = values[0] * index + 1
        half = scaled * 0.5
        if half > 3: scaled = 0
start = time.ticks_us()
work([1])
print(3000 < time.ticks_us() - start < 4500)
"""


def test_functions_have_the_chips_numbers():
    known = {"GPIOHS0": 24, "GPIO0": 56, "UART1_TX": 65, "RESV0": 120, "TIMER0_TOGGLE1": 190, "CLK_I2C2": 203}
    assert {name: FUNCTIONS.index(name) for name in known} == known


PROBES = Table(
    [
        ("UART(3)", "ValueError: [MAIXPY]UART"),
        ("UART(0, 9600, 9)", "ValueError: [MAIXPY]UART:invalid data bits"),
        ("UART(0, 9600, 8, 0, 0, 1000)", "TypeError"),
        ("UART(0).write(5)", "TypeError: object with buffer protocol required"),
        ("Timer(3, 0)", "ValueError: [MAIXPY]Timer:Invalid timer"),
        ("Timer(0, 0)", "ValueError: [MAIXPY]Timer:Invalid callback"),
        ("Timer(0, 0, period=11000, callback=print)", "ValueError: [MAIXPY]Timer:Invalid period or div"),
        ("PWM(Timer(0, 0, mode=Timer.MODE_PWM), 50, 101, 21)", "ValueError: [MAIXPY]PWM:Invalid duty"),
        ("WDT(id=2)", "ValueError: WDT(2) does not exist"),
        ("GPIO(40)", "ValueError: invalid pin"),
        ("GPIO(0, GPIO.OUT, GPIO.PULL_UP)", "ValueError: When this pin is in output mode"),
        ("fm.register(49, fm.fpioa.GPIO0)", "ValueError: Don't have this Pin"),
        (
            "fm.register(21, 56); fm.register(22, 56, force=False)",
            "Exception: [Warning] function is used by fm.fpioa.GPIO0(pin:21)",
        ),
        ("from board import board_info; board_info.LED_R", "AttributeError"),
        ("utils.flash_read(0, 300000)", "MemoryError"),
        ("time.sleep_ms(1.5)", "TypeError: can't convert float to int"),
        (f"{ESP32}fm.unregister(26); nic.adc()", None, "ValueError: [MaixPy]: esp32 read adc failed!"),
        (f"{ESP32}nic.adc((6,))", "OSError: [Errno 22] EINVAL"),
        (f"{ESP32}nic.scan()", None, "Fault: ESP32_SPI.scan is not simulated"),
        ("fm.register(9)", "TypeError: register() "),
        ("print(utils.flash_read(0x300000, 3), utils.gc_heap_size())", r"b'\xff\xff\xff' 524288"),
        (f"{UART1}; print(uart.read(), uart.readchar(), uart.any())", "None -1 0"),
        (f"{UART1}; start = time.ticks_ms(); uart.write('x' * 104); print(round(time.ticks_ms() - start, -1))", "100"),
        (RING % 2, "[100, 150, 200, 300]"),
        (RING % 0, "[150]"),  # a timer's second channel silences its first
        ("fm.register(23, 25); led = GPIO(GPIO.GPIOHS1, GPIO.OUT); led.value(1); print(led.value())", "1"),
        ("print(PWM(Timer(1, 2, mode=Timer.MODE_PWM), freq=50, duty=7.5, pin=24).duty())", "7"),
        (LOOP_SPEED, "True"),
    ],
    IMPORTS,
)


@PROBES.each
def test_the_mock_gives_what_the_table_says(probe):
    PROBES.check_mock(probe)


def test_the_real_image_gives_what_the_table_says():
    PROBES.check_real()


def test_flash_read_came_with_v0_5_1():
    read = "data = utils.flash_read(0x300000, 3)"
    assert variables(Board(model=b"ab", version=(0, 5, 1)), IMPORTS, read)["data"] == b"ab\xff"
    assert ending(Board(version=(0, 5, 0)), IMPORTS, read).startswith("AttributeError")


def test_a_write_blocks_until_its_last_byte_is_in_the_fifo():
    board = Board()
    names = variables(
        board, IMPORTS, UART1, "start = time.ticks_ms(); uart.write('x' * 104); ms = time.ticks_ms() - start"
    )
    assert (names["ms"], board.uarts[0].sent) == (100, b"x" * 104)


def test_a_uart_on_no_pin_sends_nothing_and_says_so():
    board = Board()
    variables(board, IMPORTS, "UART(UART.UART2).write('lost')")
    assert board.uarts[1].sent == b""
    assert "UART2_TX is on no pin" in board.notes[0]


def test_reads_give_what_has_come_and_a_full_buffer_drops_the_rest():
    board = Board()
    assert variables(board, IMPORTS, UART1, "got = uart.read(), uart.readchar()")["got"] == (None, -1)
    board.uarts[0].feed(b"go\n" + bytes(3000))
    assert variables(board, "got = uart.readline(), uart.any(), len(uart.read())")["got"] == (b"go\n", 2045, 2045)


def test_pins_follow_their_function_and_float_after_a_reset():
    board = Board()
    script = """
        fm.register(21, fm.fpioa.GPIOHS0)
        led = GPIO(GPIO.GPIOHS0, GPIO.OUT)
        time.sleep(1)
        led.value(1)
        fm.register(22, fm.fpioa.GPIOHS0)
        PWM(Timer(Timer.TIMER1, Timer.CHANNEL2, mode=Timer.MODE_PWM), freq=50, duty=5, pin=23).duty(7.5)
    """
    variables(board, IMPORTS, script)
    assert [(round(when), level) for when, level in board.pins[21].history] == [(0, 0), (1, 1), (1, None)]
    assert (board.pins[22].level, board.pins[23].pwm, board.pins[23].function) == (1, (50, 7.5), "TIMER1_TOGGLE3")
    board.reset()
    assert (board.pins[22].level, board.pins[23].pwm) == (None, None)


def test_a_button_raises_its_interrupt():
    board = Board()
    board.clock.at(0.25, lambda: board.pins[16].drive(0))
    board.clock.at(0.5, lambda: board.pins[16].drive(1))
    script = """
        fm.register(16, fm.fpioa.GPIOHS1)
        presses = []
        GPIO(GPIO.GPIOHS1, GPIO.IN).irq(lambda key: presses.append((time.ticks_ms(), key.value())), GPIO.IRQ_FALLING)
        time.sleep(1)
    """
    assert variables(board, IMPORTS, script)["presses"] == [(250, 0)]


def test_timer_callbacks_run_on_time_and_their_errors_are_only_printed():
    board = Board()
    script = """
        times = []
        def ring(timer):
            times.append(time.ticks_ms())
            1 // timer.callback_arg()
        Timer(0, 0, mode=Timer.MODE_PERIODIC, period=100, callback=ring, arg=1)
        Timer(1, 1, period=150, callback=ring, arg=0)
        while time.ticks_ms() < 350: pass
    """
    assert variables(board, IMPORTS, script)["times"] == [100, 150, 200, 300]
    assert board.console.sent.count(b"ZeroDivisionError") == 1


def test_the_watchdog_bites_only_when_unfed():
    board = Board()
    variables(board, IMPORTS, "dog = WDT(timeout=1000)\nfor _ in range(10): time.sleep(0.9); dog.feed()")
    fed = board.clock.now
    assert run(board, "time.sleep(60)").kind == "reset"
    assert 1 <= board.clock.now - fed < 2
    board.reset()
    assert variables(board, IMPORTS, "WDT().stop(); time.sleep(60); ok = machine.reset_cause() == machine.WDT_RESET")[
        "ok"
    ]


def test_the_esp32_reads_the_analog_pins():
    board = Board()
    board.analog[:] = [10, 11, 12, 13, 14, 4095]
    assert variables(board, IMPORTS, ESP32, "got = nic.adc(), nic.adc((5, 0))")["got"] == (
        tuple(board.analog),
        (4095, 10),
    )


def test_a_loop_turn_takes_two_microseconds_and_a_deadline_ends_it():
    board = Board()
    assert board.run("turns = 0\nwhile True: turns += 1", seconds=0.02).kind == "stopped"
    assert board.globals["turns"] == pytest.approx(10_000, abs=2)
    assert board.run("pass").kind == "finished"
