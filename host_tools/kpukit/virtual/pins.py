"""The K210's 48 IO pins, and the FPIOA, which connects any function of the chip to any of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kpukit.device.settings import HEADER_PINS
from kpukit.virtual.clock import Clock

PIN_COUNT = 48
CONSOLE_RX, CONSOLE_TX, BOOT_KEY = 4, 5, 16
ANALOG_CHANNELS = 6  # A0 to A5, which belong to the ESP32
UNCONNECTED = "RESV0"
MAIXDUINO_PIN_NAMES = {
    "BOOT_KEY": BOOT_KEY, "LED_R": 13, "LED_G": 12, "LED_B": 14, "WIFI_TX": 6, "WIFI_RX": 7, "WIFI_EN": 8,
    "MIC0_WS": 19, "MIC0_DATA": 20, "MIC0_BCK": 18, "I2S_WS": 33, "I2S_DA": 34, "I2S_BCK": 35,
    "ESP32_CS": 25, "ESP32_RST": 8, "ESP32_RDY": 9, "ESP32_MOSI": 28, "ESP32_MISO": 26, "ESP32_SCLK": 27,
    "PIN0": CONSOLE_RX, "PIN1": CONSOLE_TX, **{name.replace("D", "PIN"): io for name, io in HEADER_PINS.items()},
}  # fmt: skip

Signal = int | tuple[float, float] | None  # a level, a PWM's (hertz, percent), or undriven


def _named(prefix: str, suffixes: str) -> list[str]:
    return [prefix + suffix for suffix in suffixes.split()]


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


def _function_names() -> Iterator[str]:
    """Every function, in the order of the numbers that the chip gives them."""
    spi_lines = "D0 D1 D2 D3 D4 D5 D6 D7 SS0 SS1 SS2 SS3 ARB SCLK"
    yield from _named("JTAG_", "TCLK TDI TMS TDO")
    yield from _named("SPI0_", spi_lines)
    yield from _named("", "UARTHS_RX UARTHS_TX RESV6 RESV7 CLK_SPI1 CLK_I2C1")
    yield from _numbered("GPIOHS", 32)
    yield from _numbered("GPIO", 8)
    yield from _named("UART", "1_RX 1_TX 2_RX 2_TX 3_RX 3_TX")
    yield from _named("SPI1_", spi_lines)
    yield from _named("SPI_SLAVE_", "D0 SS SCLK")
    for bus in _numbered("I2S", 3):
        yield from _named(bus, "_MCLK _SCLK _WS")
        yield from _numbered(f"{bus}_IN_D", 4)
        yield from _numbered(f"{bus}_OUT_D", 4)
    yield from _numbered("RESV", 6)
    yield from _named("I2C", "0_SCLK 0_SDA 1_SCLK 1_SDA 2_SCLK 2_SDA")
    yield from _named("CMOS_", "XCLK RST PWDN VSYNC HREF PCLK")
    yield from _numbered("CMOS_D", 8)
    yield from _named("SCCB_", "SCLK SDA")
    for uart in _named("UART", "1_ 2_ 3_"):
        yield from _named(uart, "CTS DSR DCD RI SIR_IN DTR RTS OUT2 OUT1 SIR_OUT BAUD RE DE RS485_EN")
    for timer in _numbered("TIMER", 3):
        yield from _named(f"{timer}_TOGGLE", "1 2 3 4")
    yield from _named("CLK_", "SPI2 I2C2")


FUNCTIONS = tuple(_function_names())


@dataclass
class GpioState:
    """One GPIO's registers, which all of a script's objects for it share."""

    mode: int = 0
    latch: int = 0
    pull: int = 0
    on_edge: Callable[[int], None] | None = None


class Pin:
    """One IO pin of a simulated board.

    Attributes:
        number: Its IO number, from 0 to 47.
        function: What the script has connected to it, such as "GPIOHS0", or None.
        signal: What the board puts on the pin now: its `level`, its `pwm`, or None.
        history: Each change of its `signal`, as (seconds of board time, the new signal).
        outside: The level at which the world outside holds it, or None.

    Example:
        >>> lamp = kpukit.simulate("lamp.py", source="stop.png").pins[21]
        >>> print(lamp.level, lamp.history)
    """

    def __init__(self, number: int, pins: "Pins") -> None:
        self.number = number
        self.function: str | None = None
        self.signal: Signal = None
        self.history: list[tuple[float, Signal]] = []
        self.outside: int | None = None
        self._pins = pins

    def __repr__(self) -> str:
        return f"Pin({self.number}, function={self.function!r}, signal={self.signal!r})"

    @property
    def level(self) -> int | None:
        """0 or 1 while the pin is a GPIO output."""
        return self.signal if isinstance(self.signal, int) else None

    @property
    def pwm(self) -> tuple[float, float] | None:
        """Hertz and percent while the pin carries a PWM."""
        return self.signal if isinstance(self.signal, tuple) else None

    def drive(self, level: int | None) -> None:
        """Hold the pin at 0 or 1 from outside, as a button would, or let go with None."""
        before = self._pins.read(self.function)
        self.outside = level
        after = self._pins.read(self.function)
        on_edge = self._pins.gpios[self.function].on_edge
        if on_edge and after != before:
            on_edge(after)


class Pins:
    """All the pins, indexed by IO number. The chip's own parts know only the names of their functions.

    Attributes:
        unrecorded: Functions whose changes stay out of any pin's history, as they only clock data to a part.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pins = [Pin(number, self) for number in range(PIN_COUNT)]
        self._pins[BOOT_KEY].outside = 1  # a resistor on the board pulls it up
        self._by_function: dict[str | None, Pin] = {}
        self._signals: dict[str | None, Signal] = {}
        self._listeners: dict[int | str, Callable[[Signal], None]] = {}
        self.unrecorded: set[str | None] = set()
        self.gpios: dict[str | None, GpioState] = defaultdict(GpioState)

    def __getitem__(self, number: int) -> Pin:
        return self._pins[number]

    def __iter__(self) -> Iterator[Pin]:
        return iter(self._pins)

    def reset(self) -> None:
        """Disconnect all but the console."""
        self._signals.clear()
        self._listeners.clear()
        self.gpios.clear()
        for pin in self:
            self.connect(pin.number, UNCONNECTED)
        self.connect(CONSOLE_RX, "UARTHS_RX")
        self.connect(CONSOLE_TX, "UARTHS_TX")

    def carrying(self, function: str | None) -> Pin | None:
        """The pin that a function is connected to, if any."""
        return self._by_function.get(function)

    def connect(self, number: int, function: str) -> None:
        """Put a function on a pin. A function is on one pin at most, so this takes it from where it was."""
        pin = self[number]
        self._by_function.pop(pin.function, None)
        pin.function = None
        if function != UNCONNECTED:
            if former := self.carrying(function):
                self.connect(former.number, UNCONNECTED)
            pin.function = function
            self._by_function[function] = pin
        self._update(pin)

    def listen(self, place: int | str, listener: Callable[[Signal], None]) -> None:
        """Tell a part of each signal on a pin, or from a function, until the next reset."""
        self._listeners[place] = listener

    def signal(self, function: str | None) -> Signal:
        """What a function sends."""
        return self._signals.get(function)

    def put(self, function: str, signal: Signal) -> None:
        """Set what a function sends, to whichever pin it has now or gets later."""
        self._signals[function] = signal
        if listener := self._listeners.get(function):
            listener(signal)
        if pin := self.carrying(function):
            self._update(pin)

    def read(self, function: str | None) -> int:
        """The level that a GPIO sees: its own output, else what is outside, else its pull."""
        pin = self.carrying(function)
        if pin and pin.level is not None:
            return pin.level
        if pin and pin.outside is not None:
            return pin.outside
        return self.gpios[function].pull

    def _update(self, pin: Pin) -> None:
        signal = self._signals.get(pin.function)
        if signal == pin.signal:
            return
        pin.signal = signal
        if pin.function is None or pin.function not in self.unrecorded:
            pin.history.append((self._clock.now, signal))
        if listener := self._listeners.get(pin.number):
            listener(signal)
