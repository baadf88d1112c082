"""The pins: the FPIOA, which gives each its function, and the two blocks of GPIO.

It follows fpioa.c, gpiohs.c and gpio.c.
"""

from collections.abc import Iterator
from functools import partial

from kpukit.kmodel.registers import BitField
from kpukit.virtual.k210.bus import Bus, Peripheral, Register
from kpukit.virtual.k210.pin_wait import PinWait
from kpukit.virtual.pins import FUNCTIONS, PIN_COUNT, UNCONNECTED

FPIOA_BASE, GPIOHS_BASE, GPIO_BASE = 0x502B0000, 0x38001000, 0x50200000

_FUNCTION, _PULL_UP = BitField(0, 8), BitField(16, 1)
_TIE_WORDS = 16
_HOLD_SECONDS = 1e-6
_FIRST_GPIOHS_INTERRUPT = 34


class Fpioa(Peripheral):
    """A register for each pin. The ties, which hold unconnected inputs at a level, are only stored."""

    tie = Register(4 * PIN_COUNT, words=_TIE_WORDS)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "FPIOA", FPIOA_BASE)
        self._pins = bus.board.pins
        self._settings = [FUNCTIONS.index(pin.function or UNCONNECTED) for pin in self._pins]
        for number in range(PIN_COUNT):
            bus.attach(FPIOA_BASE + 4 * number, partial(self._settings.__getitem__, number), partial(self._set, number))

    def _set(self, number: int, value: int) -> None:
        self._settings[number] = value
        index = _FUNCTION.extract(value)
        function = FUNCTIONS[index] if index < len(FUNCTIONS) else UNCONNECTED
        self._pins.gpios[function].pull = _PULL_UP.extract(value)
        self._pins.connect(number, function)
        self.bus.board.on_input()  # a UART may now hear bytes that were waiting


class _GpioBlock(Peripheral):
    """What both blocks share: a bit in each register for each of their lines."""

    def __init__(self, bus: Bus, name: str, base: int, lines: int) -> None:
        super().__init__(bus, name, base)
        self._pins = bus.board.pins
        self._functions = [f"{name}{line}" for line in range(lines)]
        self._all_lines = (1 << lines) - 1
        self._levels = 0
        self._driven = 0
        self._wait = PinWait(bus)

    def _drive(self, levels: int, driven: int) -> None:
        """Put `levels` on the pins of the lines in `driven`, and let go of the others."""
        changed = (levels ^ self._levels) & driven | (driven ^ self._driven)
        self._levels, self._driven = levels, driven
        self._wait.forget()
        for line in _set_bits(changed & self._all_lines):
            self._pins.put(self._functions[line], levels >> line & 1 if driven >> line & 1 else None)

    def _sense(self, lines: int) -> int:
        """The levels on the pins of these lines."""
        levels = 0
        for line in _set_bits(lines & self._all_lines):
            levels |= self._pins.read(self._functions[line]) << line
        self.polled(levels)
        self._wait.on_read(levels)
        return levels


class Gpiohs(_GpioBlock):
    """The 32 fast lines, each with its own interrupt. Writing 1 clears a bit in a register of pending ones."""

    input_val = Register(0x00)
    input_en = Register(0x04)
    output_en = Register(0x08)
    output_val = Register(0x0C)
    pullup_en = Register(0x10)
    drive = Register(0x14)
    rise_ie = Register(0x18)
    rise_ip = Register(0x1C)
    fall_ie = Register(0x20)
    fall_ip = Register(0x24)
    high_ie = Register(0x28)
    high_ip = Register(0x2C)
    low_ie = Register(0x30)
    low_ip = Register(0x34)
    iof_en = Register(0x38)
    iof_sel = Register(0x3C)
    output_xor = Register(0x40)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "GPIOHS", GPIOHS_BASE, 32)
        self._released = 0  # the lines that last stopped being outputs
        self._released_at = 0.0
        self._rose = 0
        self._fell = 0
        self._interrupting = 0
        for line, function in enumerate(self._functions):
            self._pins.gpios[function].on_edge = partial(self._on_edge, line)

    def read_input_val(self) -> int:
        """The levels of the inputs. An output reads back its own level (assumed).

        `GPIO.value()` makes an output an input for a moment, and counts on the pin's charge to hold (assumed).
        """
        just_released = self._released if self.clock.now < self._released_at + _HOLD_SECONDS else 0
        own = self.output_en | just_released
        return self._sense(self.input_en & ~own) | self.output_val & own

    def write_output_val(self, value: int) -> None:
        """Change the outputs."""
        if released := self._driven & ~self.output_en:
            self._released, self._released_at = released, self.clock.now
        self._drive(self.output_val ^ self.output_xor, self.output_en)

    write_output_en = write_output_xor = write_output_val

    def read_rise_ip(self) -> int:
        """The lines that have risen."""
        return self._rose

    def write_rise_ip(self, value: int) -> None:
        """Forget that these lines rose."""
        self._rose &= ~value
        self._update_interrupts()

    def read_fall_ip(self) -> int:
        """The lines that have fallen."""
        return self._fell

    def write_fall_ip(self, value: int) -> None:
        """Forget that these lines fell."""
        self._fell &= ~value
        self._update_interrupts()

    def write_rise_ie(self, value: int) -> None:
        """Allow or forbid interrupts."""
        self._update_interrupts()

    write_fall_ie = write_high_ie = write_low_ie = write_rise_ie

    def _on_edge(self, line: int, level: int) -> None:
        if level:
            self._rose |= 1 << line
        else:
            self._fell |= 1 << line
        self._update_interrupts()

    def _update_interrupts(self) -> None:
        interrupting = self._rose & self.rise_ie | self._fell & self.fall_ie
        for line in _set_bits(self.high_ie | self.low_ie):
            wanted = self.high_ie if self._pins.read(self._functions[line]) else self.low_ie
            interrupting |= wanted & 1 << line
        for line in _set_bits(interrupting ^ self._interrupting):
            self.bus.on_interrupt(_FIRST_GPIOHS_INTERRUPT + line, bool(interrupting >> line & 1))
        self._interrupting = interrupting


class Gpio(_GpioBlock):
    """The 8 slow lines. The SDK gives them no interrupts."""

    data_output = Register(0x00)
    direction = Register(0x04)
    data_input = Register(0x50)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, "GPIO", GPIO_BASE, 8)

    def write_data_output(self, value: int) -> None:
        """Change the outputs."""
        self._drive(self.data_output, self.direction)

    write_direction = write_data_output

    def read_data_input(self) -> int:
        """The levels on the pins."""
        return self._sense(self._all_lines)


def _set_bits(bits: int) -> Iterator[int]:
    """The number of each bit that is 1."""
    while bits:
        lowest = bits & -bits
        bits ^= lowest
        yield lowest.bit_length() - 1
