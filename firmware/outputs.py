"""All that leaves the board for a robot or a PC: serial lines on USB and a header pin, and the command pins."""

from fpioa_manager import fm
from machine import UART

from actions import NO_TARGET
from family import MAIX
from protocol import action_line
from readerlink import ReaderLink
from wires import LINE_END, Pump, Wire, drain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from actions import Target
    from kpukit.device.settings import Settings

QUICK_FIFO_US = 8 * 3000  # a frame's lines go at once if they take 3 ms; a FIFO holds 8 bytes
MAX_WAITING_LINES = 16  # more make the sender wait
MAX_CUTS = 15  # after so many lines running were cut off by commands, a frame goes whole before the next is begun
NEWS_STEP = 5  # of a target's x, y or size


class BoardOutputs:
    """The serial ports and the command pins, set up as the settings say."""

    def __init__(self, settings: "Settings") -> None:
        self.settings = settings
        self.link = ReaderLink()
        self.wires = [self.link.wire]
        self.plain_uart = None
        if settings.tx_pin is not None:
            fm.register(settings.tx_pin, fm.fpioa.UART1_TX, force=True)
            uart = UART(UART.UART1, settings.baud, 8, 0, 0)  # 8 bits, no parity, one stop bit
            if settings.plain:
                self.plain_uart = uart
            else:
                self.wires.append(Wire(uart, settings.baud))
        self.pump = Pump(self.wires)
        self.is_streaming = False  # whether frames are coming
        self.has_commands = bool(settings.on or settings.app)
        self.last_command = None  # type: str | None
        self.last_target = NO_TARGET

        self.pins = []  # each GPIO, with the commands for which it is high
        numbers = sorted({pin for _, pin in settings.pins})
        for index, number in enumerate(numbers):
            name = "GPIOHS%d" % index
            fm.register(number, getattr(fm.fpioa, name), force=True)
            gpio = MAIX.GPIO(getattr(MAIX.GPIO, name), MAIX.GPIO.OUT, value=0)
            commands = [command for command, pin in settings.pins if pin == number]
            self.pins.append((gpio, commands))

    def send(self, line: str) -> None:
        """Send a line that must arrive. Between frames it may wait its turn, and otherwise it goes at once."""
        text = line.encode() + LINE_END
        self.pump.hold()
        for wire in self.wires:
            wire.lines.append(text)
            wire.start_next()
        if not self.is_streaming or max([len(wire.lines) for wire in self.wires]) > MAX_WAITING_LINES:
            drain(self.wires)
        self.pump.release()

    def send_frame(self, lines: "list[str]") -> None:
        """Send a frame's lines. If a newer frame comes before a wire has begun them, that wire skips them all."""
        text = ("\r\n".join(lines) + "\r\n").encode()
        self.pump.hold()
        self.is_streaming = True
        if self.link.baud:
            drain([self.link.wire])  # its reader wants every frame
        urgent = []
        for wire in self.wires:
            is_quick = not wire.text and len(text) * wire.fifo_us <= QUICK_FIFO_US
            if is_quick or wire.cuts >= MAX_CUTS:
                urgent.append(wire)
            wire.frame = text
            wire.start_next()
        drain(urgent)
        self.pump.release()

    def use_spare_time(self, deadline: int) -> None:
        """Call this before each picture. It hears the reader, and sends until `deadline`, a value of ticks_us."""
        link = self.link
        self.pump.hold()
        link.listen()
        if link.must_finish:
            drain(self.wires)
        elif link.baud and self.has_commands:
            drain([link.wire])  # so that the next command has no line to cut
        if self.is_streaming:
            drain(self.wires, deadline)
        self.pump.release()

    def command(self, sequence: int, command: str, target: "Target") -> None:
        """Give the robot a command, on the pins and on the serial ports.

        News cuts off a line that is half sent. A command that only repeats the last follows that line instead.
        """
        for gpio, commands in self.pins:  # lower first, so that two sides of a motor bridge are never on together
            if command not in commands:
                gpio.value(0)
        for gpio, commands in self.pins:
            if command in commands:
                gpio.value(1)
        if self.plain_uart:
            self.plain_uart.write(command + "\n")

        text = action_line(sequence, command, target).encode() + LINE_END
        is_news = command != self.last_command or has_moved(self.last_target, target)
        self.pump.hold()
        free = [wire for wire in self.wires if is_news or not wire.text]
        for wire in self.wires:
            wire.frame = b""  # which would come after a later frame's command
            wire.command = text
        if is_news or len(free) == len(self.wires):
            self.last_command = command
            self.last_target = target
        send_commands(free)
        self.pump.release()

    def idle(self, sequence: int) -> None:
        """Give the idle command, if there are commands at all, as the frames have stopped. Then send all that waits."""
        self.is_streaming = False
        self.last_command = None
        if self.has_commands:
            self.command(sequence, self.settings.idle, NO_TARGET)
        self.pump.hold()
        drain(self.wires)

    def close(self) -> None:
        """Leave USB at its usual speed, for the prompt."""
        self.link.switch(0)


def has_moved(before: "Target", after: "Target") -> bool:
    """Whether a target's place or size has changed by more than a box's jitter."""
    return max(abs(before[0] - after[0]), abs(before[1] - after[1]), abs(before[2] - after[2])) >= NEWS_STEP


def send_commands(wires: "list[Wire]") -> None:
    """Send each wire's command now, ahead of all else."""
    held = []
    for wire in wires:
        wire.cut()
        held.append(wire.lines)
        wire.lines = []
        wire.start_next()
    drain(wires)
    for wire, lines in zip(wires, held):
        wire.lines = lines
        wire.start_next()
