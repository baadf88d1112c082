"""All that leaves the board for a robot or a PC: serial lines on USB and a header pin, and the command pins."""

from fpioa_manager import fm
from machine import UART

from actions import NO_TARGET
from family import MAIX
from protocol import action_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from actions import Target
    from kpukit.device.settings import Settings

FIFO_BYTES = 8  # a UART takes this much without making the writer wait


class BoardOutputs:
    """The serial ports and the command pins, set up as the settings say."""

    def __init__(self, settings: "Settings") -> None:
        self.settings = settings
        self.uart = None
        if settings.tx_pin is not None:
            fm.register(settings.tx_pin, fm.fpioa.UART1_TX, force=True)
            self.uart = UART(UART.UART1, settings.baud, 8, 0, 0)  # 8 bits, no parity, one stop bit

        self.pins = []  # each GPIO, with the commands for which it is high
        numbers = sorted({pin for _, pin in settings.pins})
        for index, number in enumerate(numbers):
            name = "GPIOHS%d" % index
            fm.register(number, getattr(fm.fpioa, name), force=True)
            gpio = MAIX.GPIO(getattr(MAIX.GPIO, name), MAIX.GPIO.OUT, value=0)
            commands = [command for command, pin in settings.pins if pin == number]
            self.pins.append((gpio, commands))

    def send(self, line: str) -> None:
        """Send a line to USB, and to the header pin unless that takes plain commands only.

        Writing blocks, so two ports are fed by turns and drain together, in the time of one.
        """
        if self.uart is None or self.settings.plain:
            print(line)
            return
        for start in range(0, len(line), FIFO_BYTES):
            piece = line[start : start + FIFO_BYTES]
            print(piece, end="")
            self.uart.write(piece)
        print()
        self.uart.write("\r\n")

    def send_frame(self, lines: "list[str]") -> None:
        """Send all of one frame's lines."""
        for line in lines:
            self.send(line)

    def command(self, sequence: int, command: str, target: "Target") -> None:
        """Give the robot a command, on the pins and on the serial ports."""
        for gpio, commands in self.pins:  # lower first, so that two sides of a motor bridge are never on together
            if command not in commands:
                gpio.value(0)
        for gpio, commands in self.pins:
            if command in commands:
                gpio.value(1)
        if self.uart is not None and self.settings.plain:
            self.uart.write(command + "\n")
        self.send(action_line(sequence, command, target))

    def idle(self, sequence: int) -> None:
        """Give the idle command, if there are commands at all."""
        if self.settings.on:
            self.command(sequence, self.settings.idle, NO_TARGET)
